//! Keeps an index's entries when a column that it reads gets a wider numeric type.

use datafusion::arrow::datatypes::DataType;

use super::codec::Node;
use super::stored::{Definition, TableColumns};
use crate::key::{is_wider_number, logical_type, scale_of};

/// The operators whose result depends only on their operands' values, and not on their types.
const COMPARISONS: [&str; 14] = [
    "=",
    "<>",
    "<",
    "<=",
    ">",
    ">=",
    "distinct",
    "not distinct",
    "null",
    "not null",
    "between",
    "not between",
    "in",
    "not in",
];

impl Definition {
    /// Takes the table's type for each widened column whose stored entries are still right. Readers cast those.
    pub fn follow_widening(mut self, table: &TableColumns) -> Self {
        for position in 0..self.columns.len() {
            let column = self.columns[position].clone();
            let Ok(wide) = table.schema.field_with_name(&column.name).map(|field| logical_type(field.data_type()))
            else {
                continue;
            };
            let is_followed = |narrow: DataType| {
                narrow != wide
                    && is_wider_number(&narrow, &wide)
                    && self.survives_widening(&column.name, &narrow, &wide)
            };
            if wide.is_numeric() && column.data_type.parse().is_ok_and(is_followed) {
                self.columns[position].data_type = wide.to_string();
                let keys = self.keys.iter_mut().filter(|key| is_column(&key.clause.expr, &column.name));
                keys.for_each(|key| key.data_type = wide.to_string());
            }
        }
        self
    }

    fn survives_widening(&self, name: &str, narrow: &DataType, wide: &DataType) -> bool {
        // A key is ordered and hashed as a count of its smallest unit.
        let keeps_its_unit = scale_of(narrow).is_some() && scale_of(narrow) == scale_of(wide);
        let is_unaffected = |node: &Node| ignores_the_type(node, name, narrow);
        let mut keys = self.keys.iter().map(|key| &key.clause.expr);
        keys.all(|key| if is_column(key, name) { keeps_its_unit } else { is_unaffected(key) })
            && self.predicate.iter().all(|predicate| is_unaffected(&predicate.expr))
    }
}

fn is_column(node: &Node, name: &str) -> bool {
    matches!(node, Node::Column(column) if column == name)
}

/// Whether `node` gives the same results if the column `name` is read in a wider type than `narrow`. Arithmetic does
/// not, since it overflows later, and nor does a cast to text.
fn ignores_the_type(node: &Node, name: &str, narrow: &DataType) -> bool {
    let is_unaffected = |node| ignores_the_type(node, name, narrow);
    match node {
        Node::Column(column) => column != name,
        Node::Literal(..) | Node::Arrow(_) => true,
        Node::Op(op, operands) if COMPARISONS.contains(&op.as_str()) => {
            operands.iter().all(|operand| is_column(operand, name) || is_unaffected(operand))
        }
        Node::Cast(to, inner) if is_column(inner, name) => to.parse().is_ok_and(|to| is_wider_number(narrow, &to)),
        Node::Op(_, operands) | Node::Function(_, operands) => operands.iter().all(is_unaffected),
        Node::Cast(_, inner) | Node::TryCast(_, inner) => is_unaffected(inner),
    }
}
