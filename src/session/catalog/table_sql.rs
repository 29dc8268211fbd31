//! Writing a table's `CREATE EXTERNAL TABLE`. DataFusion's own text of it lacks the columns, partitions and options.

use std::fmt::Write;
use std::path::Path;

use datafusion::arrow::datatypes::Field;
use datafusion::common::{Constraint, ResolvedTableReference, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{CreateExternalTable, SortExpr};
use datafusion::sql::sqlparser::keywords::ALL_KEYWORDS;
use datafusion::sql::unparser::expr_to_sql;
use itertools::Itertools;

use super::locations::{to_stored, without_secrets};
use super::text::resolve_name;
use crate::dialect::type_in_sql;
use crate::error::{bail, external};
use crate::spelling::quote_text;

/// The options that are known to hold no secret, besides a file format's. Those of a store are without its prefix.
const PLAIN_STORE_OPTIONS: [&str; 11] = [
    "allow_http",
    "application_credentials_path",
    "default_region",
    "endpoint",
    "endpoint_url",
    "endpoint_url_s3",
    "nosign",
    "oss.endpoint",
    "region",
    "service_account_path",
    "skip_signature",
];
const PLAIN_CATALOG_OPTIONS: [&str; 6] = ["oauth2-server-uri", "prefix", "scope", "table", "uri", "warehouse"];

fn may_be_secret(option: &str) -> bool {
    match option.split_once('.') {
        Some(("format", name)) => name.starts_with("crypto"),
        Some(("catalog", name)) => !PLAIN_CATALOG_OPTIONS.contains(&name),
        Some((_, name)) => !PLAIN_STORE_OPTIONS.contains(&name),
        None => true,
    }
}

/// The statement for `table`, whose format is known, in a catalog that lies in `folder`.
pub(super) fn table_sql(table: &CreateExternalTable, name: &ResolvedTableReference, folder: &Path) -> Result<String> {
    let mut sql =
        format!("CREATE {}EXTERNAL TABLE {}", if table.unbounded { "UNBOUNDED " } else { "" }, name_in_sql(name));
    let mut clause = |start: &str, items: Vec<String>| match items.is_empty() {
        true => Ok(()),
        false => write!(sql, "{start} ({})", items.join(", ")).map_err(external),
    };
    clause("", columns(table)?)?;
    // DataFusion takes these names as they are written, with any quotes.
    if let Some(odd) = table.table_partition_cols.iter().find(|name| !is_a_word(name)) {
        bail!(Invalid, "SQL cannot name the partition column {odd}: leave the columns undeclared");
    }
    clause(" PARTITIONED BY", table.table_partition_cols.clone())?;
    for order in &table.order_exprs {
        clause(" WITH ORDER", order.iter().map(sort_key).try_collect()?)?;
    }
    let (secret, plain): (Vec<_>, Vec<_>) = table.options.iter().sorted().partition(|(name, _)| may_be_secret(name));
    if !secret.is_empty() {
        log::warn!(
            "the catalog holds no secret, so it has {} without {}: a later session must have them in its environment, or register the table again",
            name.table,
            secret.iter().map(|(name, _)| name).join(", ")
        );
    }
    let option = |(name, value): (&String, &String)| {
        let name = name.strip_prefix("format.").filter(|rest| !rest.contains('.')).unwrap_or(name);
        format!("{} {}", quote_text(name), quote_text(&without_secrets(value)))
    };
    let options = plain.into_iter().map(option).join(", ");
    let locations: Vec<_> = table.locations.iter().map(|location| to_stored(location, folder)).try_collect()?;
    let locations = match &locations[..] {
        [only] => quote_text(only),
        all => format!("({})", all.iter().map(|location| quote_text(location)).join(", ")),
    };
    let options = if options.is_empty() { options } else { format!(" OPTIONS ({options})") };
    Ok(format!("{sql} STORED AS {} LOCATION {locations}{options};", table.file_type.to_uppercase()))
}

/// The declared columns, and then the constraints.
fn columns(table: &CreateExternalTable) -> Result<Vec<String>> {
    let column = |field: &Field| -> Result<String> {
        let not_null = if field.is_nullable() { "" } else { " NOT NULL" };
        let default = table.column_defaults.get(field.name()).map(expr_to_sql).transpose()?;
        let default = default.map(|value| format!(" DEFAULT {value}")).unwrap_or_default();
        Ok(format!("{} {}{not_null}{default}", identifier(field.name()), type_in_sql(field)?))
    };
    let names = |positions: &[usize]| positions.iter().map(|&at| identifier(table.schema.field(at).name())).join(", ");
    let constraints = table.constraints.iter().map(|constraint| match constraint {
        Constraint::PrimaryKey(positions) => Ok(format!("PRIMARY KEY ({})", names(positions))),
        Constraint::Unique(positions) => Ok(format!("UNIQUE ({})", names(positions))),
    });
    table.schema.fields().iter().map(|field| column(field)).chain(constraints).collect()
}

fn sort_key(SortExpr { expr, asc, nulls_first }: &SortExpr) -> Result<String> {
    let (direction, nulls) = (if *asc { "ASC" } else { "DESC" }, if *nulls_first { "FIRST" } else { "LAST" });
    Ok(format!("{} {direction} NULLS {nulls}", expr_to_sql(&unnormalize_col(expr.clone()))?))
}

/// `name`, qualified only as far as a catalog needs.
fn name_in_sql(ResolvedTableReference { catalog, schema, table }: &ResolvedTableReference) -> String {
    let default = resolve_name(TableReference::bare(""));
    let skipped = if *catalog != default.catalog { 0 } else { 1 + usize::from(*schema == default.schema) };
    [catalog, schema, table][skipped..].iter().map(|part| identifier(part)).join(".")
}

fn identifier(name: &str) -> String {
    let is_plain =
        is_a_word(name) && name == name.to_lowercase() && ALL_KEYWORDS.binary_search(&&*name.to_uppercase()).is_err();
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn is_a_word(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_alphabetic() || letter.is_ascii_digit() || letter == '_')
}
