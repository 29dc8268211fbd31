//! The procedures of `CALL`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;

use super::command::Argument;
use super::results;
use super::results::Committed;
use crate::api::TableIndexes;
use crate::error::{bail, failure};
use crate::maintain::{Listener, Status};
use crate::spelling::nearest;
use crate::store::{CleanMode, CleanPolicy};

#[derive(Clone, Copy)]
enum Procedure {
    Adopt,
    Clean,
    Purge,
    SetCleanPolicy,
    CreateSavepoint,
    RestoreSavepoint,
    DropSavepoint,
}

struct Signature {
    procedure: Procedure,
    name: &'static str,
    parameters: &'static [&'static str],
}

const SIGNATURES: [Signature; 7] = [
    Signature { procedure: Procedure::Adopt, name: "adopt", parameters: &["table", "dry_run", "mode"] },
    Signature { procedure: Procedure::Clean, name: "clean", parameters: &["table", "policy", "retain", "dry_run"] },
    Signature { procedure: Procedure::Purge, name: "purge", parameters: &["table", "dry_run"] },
    Signature {
        procedure: Procedure::SetCleanPolicy,
        name: "set_clean_policy",
        parameters: &["table", "policy", "retain", "mode"],
    },
    Signature { procedure: Procedure::CreateSavepoint, name: "create_savepoint", parameters: &["table", "name"] },
    Signature { procedure: Procedure::RestoreSavepoint, name: "restore_savepoint", parameters: &["table", "name"] },
    Signature { procedure: Procedure::DropSavepoint, name: "drop_savepoint", parameters: &["table", "name"] },
];

/// Any other call writes.
pub(super) fn is_dry_run(procedure: &str, arguments: &[Argument]) -> Result<bool> {
    Arguments::bind(procedure, arguments)?.dry_run()
}

pub(super) async fn call_procedure(
    session: &Arc<SessionState>,
    procedure: &str,
    arguments: &[Argument],
    listener: Option<Listener>,
) -> Result<RecordBatch> {
    let arguments = Arguments::bind(procedure, arguments)?;
    let ignore_case = !session.config_options().sql_parser.enable_ident_normalization;
    let table = TableReference::parse_str_normalized(arguments.required("table")?, ignore_case);
    let mut table = TableIndexes::open(session.clone(), &table).await?;
    table.0.listener = listener;
    let table_name = &table.0.table_name;
    let savepoint = || arguments.required("name");
    let of_savepoint = |status, commit_id| {
        results::committed("savepoint", &[Committed { name: savepoint()?.into(), commit_id }], status)
    };
    match arguments.procedure {
        Procedure::Adopt => {
            let adoption = match arguments.get("mode").map(str::to_lowercase).as_deref() {
                None | Some("adopt") => table.0.adopt(arguments.dry_run()?).await?,
                Some("abort") => table.0.abort_adoption(arguments.dry_run()?).await?,
                Some(other) => bail!(Invalid, "unknown adopt mode '{other}': use 'abort', or leave mode out"),
            };
            results::adoption(table_name, &adoption)
        }
        Procedure::Clean => {
            let (stored, _) = table.clean_policy().await?;
            let policy = Some(arguments.policy(stored)?);
            match arguments.dry_run()? {
                true => results::doomed_files(&table.clean_dry_run(policy).await?),
                false => results::cleaned(table_name, &table.clean(policy).await?),
            }
        }
        Procedure::Purge => results::purged(table_name, &Box::pin(table.0.purge(arguments.dry_run()?)).await?),
        Procedure::SetCleanPolicy => {
            let (policy, mode) = table.clean_policy().await?;
            let policy = arguments.policy(policy)?;
            let mode = arguments.get("mode").map_or(Ok(mode), CleanMode::parse)?;
            results::clean_policy(table_name, policy, mode, table.set_clean_policy(policy, mode).await?)
        }
        Procedure::CreateSavepoint => of_savepoint(Status::Created, table.create_savepoint(savepoint()?).await?),
        Procedure::RestoreSavepoint => of_savepoint(Status::Restored, table.restore_savepoint(savepoint()?).await?),
        Procedure::DropSavepoint => of_savepoint(Status::Dropped, table.drop_savepoint(savepoint()?).await?),
    }
}

struct Arguments {
    procedure: Procedure,
    signature: String,
    values: HashMap<&'static str, String>,
}

impl Arguments {
    fn bind(procedure: &str, arguments: &[Argument]) -> Result<Self> {
        let Some(known @ Signature { parameters, .. }) = SIGNATURES.iter().find(|known| known.name == procedure) else {
            bail!(
                Invalid,
                "unknown procedure {procedure}{}: the procedures are {}",
                nearest(procedure, SIGNATURES.map(|known| known.name)),
                SIGNATURES.map(|known| known.name).join(", ")
            );
        };
        let signature = format!("{procedure}({})", parameters.join(", "));
        let mut values = HashMap::new();
        for (position, Argument { name, value }) in arguments.iter().enumerate() {
            let parameter = match name {
                Some(name) => parameters.iter().find(|known| *known == name).ok_or_else(|| {
                    failure!(Invalid, "{signature} has no argument {name}{}", nearest(name, *parameters))
                }),
                None => {
                    parameters.get(position).ok_or_else(|| failure!(Invalid, "{signature} is given too many arguments"))
                }
            }?;
            if values.insert(*parameter, value.clone()).is_some() {
                bail!(Invalid, "{signature} is given {parameter} twice: keep one");
            }
        }
        Ok(Self { procedure: known.procedure, signature, values })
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
