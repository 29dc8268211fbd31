//! The procedures of `CALL`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;

use super::results;
use super::statement::Argument;
use crate::api::TableIndexes;
use crate::error::{bail, failure};
use crate::log::{CleanMode, CleanPolicy};
use crate::maintain::Status;

/// Each procedure, and its parameters in order.
const PROCEDURES: [(&str, &[&str]); 6] = [
    ("adopt", &["table", "dry_run", "mode"]),
    ("clean", &["table", "policy", "retain", "dry_run"]),
    ("set_clean_policy", &["table", "policy", "retain", "mode"]),
    ("create_savepoint", &["table", "name"]),
    ("restore_savepoint", &["table", "name"]),
    ("drop_savepoint", &["table", "name"]),
];

pub(super) async fn call(
    session: &Arc<SessionState>,
    procedure: &str,
    arguments: Vec<Argument>,
) -> Result<RecordBatch> {
    let arguments = Arguments::bind(procedure, arguments)?;
    let ignore_case = !session.config_options().sql_parser.enable_ident_normalization;
    let table = TableIndexes::open(
        session.clone(),
        &TableReference::parse_str_normalized(arguments.required("table")?, ignore_case),
    )
    .await?;
    let table_name = &table.0.table_name;
    match procedure {
        "adopt" => {
            let adoption = match arguments.get("mode").map(str::to_lowercase).as_deref() {
                None | Some("adopt") => table.0.adopt(arguments.dry_run()?).await?,
                Some("abort") => table.0.abort_adoption(arguments.dry_run()?).await?,
                Some(other) => bail!(Invalid, "unknown adopt mode '{other}': use 'abort', or leave mode out"),
            };
            results::adoption(table_name, &adoption)
        }
        "clean" => {
            let policy = Some(arguments.policy(table.clean_policy().await?.0)?);
            match arguments.dry_run()? {
                true => results::doomed_files(&table.clean_dry_run(policy).await?),
                false => results::cleaned(table_name, &table.clean(policy).await?),
            }
        }
        "set_clean_policy" => {
            let (policy, mode) = table.clean_policy().await?;
            let (policy, mode) = (arguments.policy(policy)?, arguments.get("mode").map_or(Ok(mode), CleanMode::parse)?);
            results::clean_policy(table_name, policy, mode, table.set_clean_policy(policy, mode).await?)
        }
        _ => {
            let name = arguments.required("name")?;
            let (status, commit_id) = match procedure {
                "create_savepoint" => (Status::Created, table.create_savepoint(name).await?),
                "restore_savepoint" => (Status::Restored, table.restore_savepoint(name).await?),
                _ => (Status::Dropped, table.drop_savepoint(name).await?),
            };
            results::committed("savepoint", name, status, commit_id)
        }
    }
}

struct Arguments {
    signature: String,
    values: HashMap<&'static str, String>,
}

impl Arguments {
    fn bind(procedure: &str, arguments: Vec<Argument>) -> Result<Self> {
        let Some((_, parameters)) = PROCEDURES.iter().find(|(known, _)| *known == procedure) else {
            bail!(
                Invalid,
                "unknown procedure {procedure}: the procedures are {}",
                PROCEDURES.map(|(name, _)| name).join(", ")
            );
        };
        let signature = format!("{procedure}({})", parameters.join(", "));
        let mut values = HashMap::new();
        for (position, Argument { name, value }) in arguments.into_iter().enumerate() {
            let parameter = match &name {
                Some(name) => parameters
                    .iter()
                    .find(|known| *known == name)
                    .ok_or_else(|| failure!(Invalid, "{signature} has no argument {name}")),
                None => {
                    parameters.get(position).ok_or_else(|| failure!(Invalid, "{signature} is given too many arguments"))
                }
            }?;
            if values.insert(*parameter, value).is_some() {
                bail!(Invalid, "{signature} is given {parameter} twice: keep one");
            }
        }
        Ok(Self { signature, values })
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    fn required(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| failure!(Invalid, "{} needs its argument {name}", self.signature))
    }

    fn parsed<T: std::str::FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.to_lowercase().parse().map_err(|_| failure!(Invalid, "{name} cannot be {text}: use {expected}"))
        };
        self.get(name).map(parse).transpose()
    }

    fn dry_run(&self) -> Result<bool> {
        Ok(self.parsed("dry_run", "true or false")?.unwrap_or(false))
    }

    fn policy(&self, stored: CleanPolicy) -> Result<CleanPolicy> {
        stored.with(self.get("policy"), self.parsed("retain", &format!("a whole number from 1 to {}", u32::MAX))?)
    }
}
