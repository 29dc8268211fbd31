//! The statements that name a location, in a [standalone](super::standalone_context) session, which sets up its
//! own stores.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::{DFSchema, TableReference, exec_datafusion_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{CreateExternalTable, DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};

use super::catalog::changes::Catalog;
use super::paths::{literal_location, literal_target};
use crate::cloud::{StoreAlias, StorePurpose, is_store_option, with_store};
use crate::planner::{ReadOnly, replace_table};
use crate::sql::text_format_of;
use crate::table::format_at;

/// Marks the config of a standalone session.
pub(super) struct Standalone;

pub(super) async fn create_external_table(
    context: &SessionContext,
    table: Box<CreateExternalTable>,
) -> Result<DataFrame> {
    let exists = context.table_exist(table.name.clone())?;
    // DataFusion opens no table for these: it does nothing, or refuses.
    if table.temporary || (exists && (table.if_not_exists || !table.or_replace)) {
        return context.execute_logical_plan(LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table))).await;
    }
    register_table(context, &table).await?;
    context.execute_logical_plan(LogicalPlan::default()).await
}

pub(super) async fn copy_to(context: &SessionContext, mut copy: CopyTo) -> Result<DataFrame> {
    ReadOnly::check_write(&context.state())?;
    copy.output_url = literal_target(copy.output_url);
    let alias =
        with_store(context, &copy.output_url, &copy.options, StorePurpose::Statement, async |_, alias| Ok(alias));
    if let Some(alias) = alias.await? {
        copy.output_url = alias.apply(&copy.output_url);
    }
    copy.options.retain(|name, _| !is_store_option(name));
    context.execute_logical_plan(LogicalPlan::Copy(copy)).await
}

/// Opens the table, and only then replaces any table of its name. An empty `file_type` is detected from the location.
pub async fn register_table(context: &SessionContext, statement: &CreateExternalTable) -> Result<()> {
    let session = context.state();
    let schema = session.schema_for_ref(statement.name.clone())?;
    let (table, file_type) = open_table(context, statement).await?;
    if let Some(catalog) = Catalog::of(&session) {
        catalog.apply(&catalog.table_change(&CreateExternalTable { file_type, ..statement.clone() }, &session)?)?;
    }
    replace_table(schema.as_ref(), statement.name.table(), table)
}

/// Makes `rows` a table in memory, in place of any table of that name. The catalog file is left as it is.
pub fn register_rows(
    context: &SessionContext,
    name: TableReference,
    schema: SchemaRef,
    rows: Vec<RecordBatch>,
) -> Result<()> {
    DFSchema::try_from(schema.clone())?.check_names()?;
    let tables = context.state_ref().read().schema_for_ref(name.clone())?;
    replace_table(tables.as_ref(), name.table(), Arc::new(MemTable::try_new(schema, vec![rows])?))
}

/// Opens the table, and gives its format.
pub(super) async fn open_table(
    context: &SessionContext,
    statement: &CreateExternalTable,
) -> Result<(Arc<dyn TableProvider>, String)> {
    let locations = statement.locations.iter().map(|location| literal_location(location.as_ref())).collect();
    let statement = &CreateExternalTable { locations, ..statement.clone() };
    let open = |session: SessionState, alias: Option<StoreAlias>| async move {
        let mut statement = statement.clone();
        statement.options.retain(|name, _| !is_store_option(name));
        if let Some(alias) = alias {
            statement.locations.iter_mut().for_each(|location| *location = alias.apply(location));
        }
        if statement.file_type.is_empty() {
            statement.file_type = detect_format(&statement, &session).await?.into();
        }
        let format = statement.file_type.to_uppercase();
        let named = text_format_of(&statement.locations[0]).filter(|named| named.stored_as == format);
        for (name, value) in named.into_iter().flat_map(|named| named.options) {
            statement.options.entry(format!("format.{name}")).or_insert_with(|| value.into());
        }
        let unknown = || match format.as_str() {
            "DELTA" | "ICEBERG" => {
                exec_datafusion_err!(
                    "this build lacks {format}: build it with the cargo feature {}",
                    format.to_lowercase()
                )
            }
            _ => exec_datafusion_err!("{format} is no format: use PARQUET, DELTA, ICEBERG, CSV, JSON, AVRO or ARROW"),
        };
        // DataFusion would give the new table the listing that it has cached for the old.
        if let Some(listings) = session.runtime_env().cache_manager.get_list_files_cache() {
            listings.drop_table_entries(&statement.name)?;
        }
        let factory = session.table_factories().get(&format).ok_or_else(unknown)?.clone();
        Ok((factory.create(&session, &statement).await?, format))
    };
    let [location, others @ ..] = &statement.locations[..] else {
        return Err(plan_datafusion_err!("a table needs a location"));
    };
    let bucket_of = |location: &str| {
        Some(location.split_once("://")?.1.split('/').next()?.to_owned()).filter(|bucket| !bucket.is_empty())
    };
    if others.iter().any(|other| bucket_of(other) != bucket_of(location)) {
        return Err(plan_datafusion_err!("a table's locations must be in one object store: register a table for each"));
    }
    with_store(context, location, &statement.options, StorePurpose::Table(&statement.name), open).await
}

async fn detect_format(statement: &CreateExternalTable, session: &SessionState) -> Result<&'static str> {
    if statement.options.contains_key("catalog.uri") {
        return Ok("ICEBERG");
    }
    let location = &statement.locations[0];
    let named = text_format_of(location).filter(|_| !Path::new(location).is_dir());
    Ok(match format_at(location, session).await? {
        // Opening it as Parquet says so if it has no such files.
        Some("PARQUET") | None => named.map_or("PARQUET", |named| named.stored_as),
        Some(format) => format,
    })
}
