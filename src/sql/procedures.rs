//! The procedures of `CALL`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use strum::VariantNames;

use super::catalog::parse_table_name;
use super::command::Argument;
use super::results::{self, Committed};
use crate::api::TableIndexes;
use crate::error::{bail, failure};
use crate::maintain::{Listener, Status};
use crate::spelling::did_you_mean;
use crate::store::{CleanMode, CleanPolicy};

#[derive(Clone, Copy, strum::EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
enum Procedure {
    Adopt,
    Clean,
    Purge,
    SetCleanPolicy,
    CreateSavepoint,
    RestoreSavepoint,
    DropSavepoint,
}

impl Procedure {
    fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::Adopt => &["table", "dry_run", "mode"],
            Self::Clean => &["table", "policy", "retain", "dry_run"],
            Self::Purge => &["table", "dry_run"],
            Self::SetCleanPolicy => &["table", "policy", "retain", "mode"],
            Self::CreateSavepoint | Self::RestoreSavepoint | Self::DropSavepoint => &["table", "name"],
        }
    }
}

/// Whether the call is a dry run. Any other call writes.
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
    let table = parse_table_name(arguments.required("table")?, session.config_options());
    let mut table = TableIndexes::open(session.clone(), &table).await?;
    table.0.listener = listener;
    let table_name = &table.0.table_name;
    let savepoint = || arguments.required("name");
    let savepoint_result = |status, commit_id| {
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
                true => results::files_to_clean(&table.clean_dry_run(policy).await?),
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
        Procedure::CreateSavepoint => savepoint_result(Status::Created, table.create_savepoint(savepoint()?).await?),
        Procedure::RestoreSavepoint => savepoint_result(Status::Restored, table.restore_savepoint(savepoint()?).await?),
        Procedure::DropSavepoint => savepoint_result(Status::Dropped, table.drop_savepoint(savepoint()?).await?),
    }
}

struct Arguments {
    procedure: Procedure,
    signature: String,
    values: HashMap<&'static str, String>,
}

impl Arguments {
    fn bind(procedure: &str, arguments: &[Argument]) -> Result<Self> {
        let Ok(known) = procedure.parse::<Procedure>() else {
            bail!(
                Invalid,
                "unknown procedure {procedure}{}: the procedures are {}",
                did_you_mean(procedure, Procedure::VARIANTS),
                Procedure::VARIANTS.join(", ")
            );
        };
        let parameters = known.parameters();
        let signature = format!("{procedure}({})", parameters.join(", "));
        let mut values = HashMap::new();
        for (position, Argument { name, value }) in arguments.iter().enumerate() {
            let parameter = match name {
                Some(name) => parameters.iter().find(|known| *known == name).ok_or_else(|| {
                    failure!(Invalid, "{signature} has no argument {name}{}", did_you_mean(name, parameters))
                }),
                None => {
                    parameters.get(position).ok_or_else(|| failure!(Invalid, "{signature} is given too many arguments"))
                }
            }?;
            if values.insert(*parameter, value.clone()).is_some() {
                bail!(Invalid, "{signature} is given {parameter} twice: keep one");
            }
        }
        Ok(Self { procedure: known, signature, values })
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
