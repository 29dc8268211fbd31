//! Naming an index that was given no name.

use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::attempts::Attempts;
use super::{IndexChange, Maintainer, Status};
use crate::definition::{Definition, IndexSpec};
use crate::error::ErrorKind;
use crate::kind::kind_named;

/// PostgreSQL's names have up to 63 characters, with the ending.
const LONGEST_STEM: usize = 56;

impl Maintainer {
    /// Unlike PostgreSQL, it makes no second index that is the same as one there is, so that a script can run again.
    pub(super) async fn create_unnamed(&self, spec: &IndexSpec) -> Result<IndexChange> {
        let stem = self.stem_for(spec);
        let named = |number: usize| {
            let number = if number == 0 { String::new() } else { number.to_string() };
            IndexSpec { name: format!("{stem}_idx{number}"), is_unnamed: false, if_not_exists: false, ..spec.clone() }
        };
        let first = named(0);
        let wanted = Definition::try_new(&first, &kind_named(spec.kind)?, &self.table.columns(), self.session.as_ref());
        let wanted = wanted.map_err(|error| self.cannot("create", &first.name, error))?;
        let mut attempts = Attempts::new();
        loop {
            let snapshot = self.snapshot().await?;
            let mut usable = snapshot.indexes.iter().flat_map(|slot| &slot.open);
            if let Some(same) = usable.find(|index| index.bound.definition.is_same_as(&wanted)) {
                return Ok(IndexChange::new(same.bound.name(), Status::Skipped));
            }
            let number = (0..).take_while(|number| snapshot.slot(&named(*number).name).is_some()).count();
            match self.create_named(&named(number)).await {
                Err(error) if ErrorKind::AlreadyExists.caused(&error) => attempts.wait().await?,
                outcome => return outcome,
            }
        }
    }

    /// The names of the table and of each key's columns, as a word that needs no quotes.
    fn stem_for(&self, spec: &IndexSpec) -> String {
        let table = TableReference::parse_str(&self.table_name);
        let columns =
            |key: &Expr| key.column_refs().into_iter().map(|column| column.name.clone()).sorted().collect_vec();
        let columns = spec.keys.iter().flat_map(|own| columns(&own.key.expr));
        let words = [table.table().to_owned()].into_iter().chain(columns.unique()).join("_").to_ascii_lowercase();
        let plain = words.chars().map(|own| if own.is_ascii_alphanumeric() { own } else { '_' });
        let lead = words.starts_with(|own: char| own.is_ascii_digit()).then_some('_');
        lead.into_iter().chain(plain).take(LONGEST_STEM).collect()
    }
}
