//! Casts the `7` of `m[7]` to the map's key type. DataFusion's scan fails on any other type, where an index would not.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions::core::get_field;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable};

#[derive(Debug)]
pub(super) struct TypedMapKeys;

impl FunctionRewrite for TypedMapKeys {
    fn name(&self) -> &str {
        "typed_map_keys"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        if let Expr::ScalarFunction(call) = &mut expr
            && call.func == get_field()
            && let [map, Expr::Literal(key, _)] = &mut call.args[..]
            && let Ok(DataType::Map(entries, _)) = map.get_type(schema)
            && let DataType::Struct(fields) = entries.data_type()
            && let Some(wanted) = fields.first().map(|keys| keys.data_type()).filter(|keys| **keys != key.data_type())
            && [DataType::is_integer, DataType::is_string].iter().any(|is| is(wanted) && is(&key.data_type()))
            && let Ok(typed) = key.cast_to(wanted)
        {
            *key = typed;
            return Ok(Transformed::yes(expr));
        }
        Ok(Transformed::no(expr))
    }
}
