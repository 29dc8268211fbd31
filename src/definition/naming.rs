//! Naming an index that was given no name.

use datafusion::common::TableReference;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::spec::IndexSpec;

/// Leaves room for the suffix within PostgreSQL's limit of 63 characters.
const LONGEST_STEM: usize = 56;

impl IndexSpec {
    /// The first of `events_user_id_idx`, `events_user_id_idx1` and so on that is not taken.
    pub(crate) fn default_name(&self, table: &str, is_taken: impl Fn(&str) -> bool) -> String {
        let stem = self.stem(table);
        let named = |number: usize| if number == 0 { format!("{stem}_idx") } else { format!("{stem}_idx{number}") };
        named((0..).take_while(|number| is_taken(&named(*number))).count())
    }

    /// The names of the table and of each key's columns, as a word that needs no quotes.
    fn stem(&self, table: &str) -> String {
        let table = TableReference::parse_str(table);
        let columns =
            |key: &Expr| key.column_refs().into_iter().map(|column| column.name.clone()).sorted().collect_vec();
        let columns = self.keys.iter().flat_map(|spec| columns(&spec.key.expr));
        let words = [table.table().to_owned()].into_iter().chain(columns.unique()).join("_").to_ascii_lowercase();
        let plain = words.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        let lead = words.starts_with(|c: char| c.is_ascii_digit()).then_some('_');
        lead.into_iter().chain(plain).take(LONGEST_STEM).collect()
    }
}
