//! Naming an index that was given no name.

use datafusion::common::TableReference;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::IndexSpec;

/// PostgreSQL's names have up to 63 characters, with the ending.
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
        let columns = self.keys.iter().flat_map(|own| columns(&own.key.expr));
        let words = [table.table().to_owned()].into_iter().chain(columns.unique()).join("_").to_ascii_lowercase();
        let plain = words.chars().map(|own| if own.is_ascii_alphanumeric() { own } else { '_' });
        let lead = words.starts_with(|own: char| own.is_ascii_digit()).then_some('_');
        lead.into_iter().chain(plain).take(LONGEST_STEM).collect()
    }
}
