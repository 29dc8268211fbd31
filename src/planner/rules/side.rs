//! An input of a join, and what each type of join does with its rows.

use datafusion::common::JoinType;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Right,
}

impl Side {
    pub fn other(self) -> Self {
        self.and_other(Self::Right, Self::Left).0
    }

    /// Orders `left` and `right` as this side's value, and then the other's.
    pub fn and_other<T>(self, left: T, right: T) -> (T, T) {
        if self == Self::Left { (left, right) } else { (right, left) }
    }

    /// The type that the join would have if this side were its left.
    fn as_left(self, join: JoinType) -> JoinType {
        if self == Self::Left { join } else { join.swap() }
    }

    /// Whether this side's unmatched rows have no effect on the result.
    pub fn needs_only_its_matches(self, join: JoinType) -> bool {
        use JoinType::*;
        matches!(self.as_left(join), Inner | Right | LeftSemi | RightSemi | RightAnti | RightMark)
    }

    /// Whether every row of this side is output, and every output row comes from one.
    pub fn keeps_every_row(self, join: JoinType) -> bool {
        matches!(self.as_left(join), JoinType::Left | JoinType::LeftMark)
    }

    /// Whether the join can give new rows once some of this side's are dropped.
    pub fn can_create_rows(self, join: JoinType) -> bool {
        self.is_padded(join) || matches!(self.as_left(join), JoinType::RightAnti | JoinType::RightMark)
    }

    /// Whether this side's columns are NULL-padded for the other side's unmatched rows.
    pub fn is_padded(self, join: JoinType) -> bool {
        matches!(self.as_left(join), JoinType::Right | JoinType::Full)
    }
}
