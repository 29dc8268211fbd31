//! Types that DataFusion's SQL lacks: `UUID`, and `ARROW('…')` for any type by its Arrow name.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::error::Result;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast;

use super::uuid_type::{UUID, is_uuid, marked_as_uuid};
use crate::error::{bail, failure};
use crate::spelling::{bracket_depth, quote_text};

/// Arrow parses a type's name by recursion.
const MAX_NESTING: usize = 32;

#[derive(Debug)]
pub(super) struct ExtraTypes;

impl TypePlanner for ExtraTypes {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        Ok(match sql_type {
            ast::DataType::Uuid => Some(Arc::new(marked_as_uuid(Field::new("", UUID, true)))),
            ast::DataType::Custom(name, arguments)
                if let ([arrow_name], true) = (&arguments[..], name.to_string().eq_ignore_ascii_case("arrow")) =>
            {
                Some(Arc::new(Field::new("", parse_arrow_type(arrow_name)?, true)))
            }
            _ => None,
        })
    }
}

fn parse_arrow_type(name: &str) -> Result<DataType> {
    if bracket_depth(name) > MAX_NESTING {
        bail!(Invalid, "a type nests past the limit of {MAX_NESTING} levels: simplify it");
    }
    name.parse().map_err(
        |error| failure!(Invalid, source: error, "{name:.200} is no Arrow type: arrow_typeof() shows their names"),
    )
}

/// The type of `field`, as `CREATE EXTERNAL TABLE` declares it.
pub(crate) fn type_in_sql(field: &Field) -> Result<String> {
    use DataType::*;
    Ok(match field.data_type() {
        _ if is_uuid(field) => "UUID".into(),
        Boolean => "BOOLEAN".into(),
        Int16 => "SMALLINT".into(),
        Int32 => "INT".into(),
        Int64 => "BIGINT".into(),
        Float32 => "REAL".into(),
        Float64 => "DOUBLE".into(),
        Utf8 | Utf8View => "VARCHAR".into(),
        Date32 => "DATE".into(),
        Decimal128(precision, scale @ 0..) => format!("DECIMAL({precision}, {scale})"),
        Timestamp(TimeUnit::Nanosecond, None) => "TIMESTAMP".into(),
        Timestamp(TimeUnit::Microsecond, None) => "TIMESTAMP(6)".into(),
        Timestamp(TimeUnit::Millisecond, None) => "TIMESTAMP(3)".into(),
        other if parse_arrow_type(&other.to_string()).is_ok_and(|parsed| parsed == *other) => {
            format!("ARROW({})", quote_text(&other.to_string()))
        }
        other => bail!(
            Invalid,
            "SQL cannot name the type of the column {}, {other}: leave the columns undeclared",
            field.name()
        ),
    })
}
