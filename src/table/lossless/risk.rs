//! What a cast from a file's type to the table's can do to a value.

use datafusion::arrow::datatypes::{DataType, FieldRef};

use crate::key::{logical_type, scale_of};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Risk {
    None,
    /// A value that does not fit is an error.
    Fails,
    /// A value may be rounded or truncated.
    ChangesValues,
}

impl Risk {
    pub fn of(stored: &DataType, wanted: &DataType) -> Self {
        Self::between(&logical_type(stored), &logical_type(wanted))
    }

    fn between(stored: &DataType, wanted: &DataType) -> Self {
        use DataType::*;
        let width = |data_type: &DataType| data_type.primitive_width();
        let of_fields =
            |(stored, wanted): (&FieldRef, &FieldRef)| Self::between(stored.data_type(), wanted.data_type());
        match (stored, wanted) {
            _ if stored == wanted => Self::None,
            (Null, _) => Self::None,
            (Struct(stored), Struct(wanted)) => {
                let pairs = wanted.iter().filter_map(|field| Some((stored.find(field.name())?.1, field)));
                pairs.map(of_fields).max().unwrap_or(Self::None)
            }
            (List(a) | FixedSizeList(a, _), List(b) | FixedSizeList(b, _)) => of_fields((a, b)),
            // A map's keys and values go by position, whatever their names.
            (Map(a, _), Map(b, _)) if let (Struct(a), Struct(b)) = (a.data_type(), b.data_type()) => {
                a.iter().zip(b).map(of_fields).max().unwrap_or(Self::None)
            }
            (_, Utf8 | Binary) => Self::Fails,
            (Utf8, _) if wanted.is_decimal() || *wanted == Date32 => Self::ChangesValues,
            (Utf8 | Binary, _) => Self::Fails,
            _ if stored.is_integer() && wanted.is_integer() => Self::Fails,
            _ if wanted.is_floating()
                && (stored.is_floating() || stored.is_integer())
                && width(stored) < width(wanted) =>
            {
                Self::None
            }
            _ if let (Some(stored), Some(wanted)) = (scale_of(stored), scale_of(wanted))
                && stored <= wanted =>
            {
                Self::Fails
            }
            (Timestamp(stored, _), Timestamp(wanted, _)) if stored <= wanted => Self::Fails,
            (Date32, Timestamp(..) | Date64) => Self::Fails,
            _ => Self::ChangesValues,
        }
    }
}

/// Whether some struct in `stored` has a member that the file marks as never NULL.
pub(super) fn has_required_member(stored: &DataType) -> bool {
    use DataType::*;
    match stored {
        Struct(members) => members.iter().any(|field| !field.is_nullable() || has_required_member(field.data_type())),
        List(item) | LargeList(item) | FixedSizeList(item, _) => has_required_member(item.data_type()),
        Map(entries, _) => {
            matches!(entries.data_type(), Struct(parts) if parts.iter().any(|field| has_required_member(field.data_type())))
        }
        _ => false,
    }
}
