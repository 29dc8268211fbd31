//! Comparing a UUID column with text. DataFusion reads one as 16 bytes, and refuses to.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, ListArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::functions_nested::array_has::array_has_udf;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use itertools::Itertools;
use uuid::Uuid;

use crate::error::failure;

pub(crate) const UUID: DataType = DataType::FixedSizeBinary(16);

static TO_UUID: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(ToUuid(Signature::any(1, Volatility::Immutable)).into()));

pub(super) fn add_to(builder: &mut SessionStateBuilder) {
    if !super::has_function(builder, TO_UUID.name()) {
        builder.scalar_functions().get_or_insert_default().push(TO_UUID.clone());
    }
    builder.analyzer().get_or_insert_default().add_function_rewrite(Arc::new(UuidText));
    builder.expr_planners().get_or_insert_default().push(Arc::new(UuidText));
    builder.type_planner().get_or_insert_with(|| Arc::new(UuidText));
}

/// In either case, with or without hyphens, braces or `urn:uuid:`.
pub(crate) fn parse_uuid(text: &str) -> Result<[u8; 16]> {
    Uuid::try_parse(text.trim()).map(Uuid::into_bytes).map_err(|_| {
        failure!(Invalid, "'{text:.80}' is no UUID: write 32 hex digits, as in '123e4567-e89b-12d3-a456-426614174000'")
    })
}

#[derive(Debug)]
struct UuidText;

/// Parses those of `operands` that are text, if another is a UUID. Returns whether there are any.
fn parse_text_among(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let is_uuid = |own: &&mut Expr| !matches!(own, Expr::Placeholder(_)) && type_of(own, schema) == UUID;
    if !operands.iter().any(is_uuid) {
        return false;
    }
    let texts = operands.into_iter().filter(|own| type_of(own, schema).is_string()).collect_vec();
    let has_text = !texts.is_empty();
    for text in texts {
        *text = TO_UUID.call(vec![std::mem::take(text)]);
    }
    has_text
}

/// For `item = ANY(list)`.
fn parse_text_beside_a_list(list: &mut Expr, item: &mut Expr, schema: &DFSchema) -> bool {
    let DataType::List(element) = type_of(list, schema) else {
        return false;
    };
    let text = match (element.data_type(), type_of(item, schema)) {
        (&UUID, own) if own.is_string() => item,
        (own, UUID) if own.is_string() => list,
        _ => return false,
    };
    *text = TO_UUID.call(vec![std::mem::take(text)]);
    true
}

fn type_of(expr: &Expr, schema: &DFSchema) -> DataType {
    match expr.get_type(schema) {
        Ok(DataType::Dictionary(_, values)) => *values,
        other => other.unwrap_or(DataType::Null),
    }
}

impl FunctionRewrite for UuidText {
    fn name(&self) -> &str {
        "uuid_text"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        use Operator::*;
        let operands = match &mut expr {
            Expr::BinaryExpr(binary)
                if matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
            {
                vec![&mut *binary.left, &mut binary.right]
            }
            Expr::InList(list) => [&mut *list.expr].into_iter().chain(&mut list.list).collect(),
            Expr::Between(range) => vec![&mut *range.expr, &mut range.low, &mut range.high],
            Expr::Cast(cast) if *cast.field.data_type() == UUID && type_of(&cast.expr, schema).is_string() => {
                return Ok(Transformed::yes(TO_UUID.call(vec![std::mem::take(&mut cast.expr)])));
            }
            Expr::ScalarFunction(call) if call.func == array_has_udf() => {
                let has_changed = match &mut call.args[..] {
                    [list, item] => parse_text_beside_a_list(list, item, schema),
                    _ => false,
                };
                return Ok(Transformed::new_transformed(expr, has_changed));
            }
            _ => return Ok(Transformed::no(expr)),
        };
        let has_changed = parse_text_among(operands, schema);
        Ok(Transformed::new_transformed(expr, has_changed))
    }
}

/// Outside a filter, the SQL planner asks for a comparison's type before any rewrite has run.
impl ExprPlanner for UuidText {
    fn plan_binary_op(&self, mut expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        if matches!(expr.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) {
            parse_text_among(vec![&mut expr.left, &mut expr.right], schema);
        }
        Ok(PlannerResult::Original(expr))
    }
}

impl TypePlanner for UuidText {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        Ok((*sql_type == ast::DataType::Uuid).then(|| Arc::new(Field::new("", UUID, true))))
    }
}

/// Of text, or of a list of it.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ToUuid(Signature);

impl ScalarUDFImpl for ToUuid {
    fn name(&self) -> &str {
        "to_uuid"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(if let [DataType::List(_)] = arguments { DataType::new_list(UUID, true) } else { UUID })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let texts = call.args[0].to_array(call.number_rows)?;
        let Some(lists) = texts.as_list_opt::<i32>() else {
            return parse_each(&texts).map(ColumnarValue::Array);
        };
        let item = Arc::new(Field::new_list_field(UUID, true));
        let uuids =
            ListArray::try_new(item, lists.offsets().clone(), parse_each(lists.values())?, lists.nulls().cloned());
        Ok(ColumnarValue::Array(Arc::new(uuids?)))
    }
}

fn parse_each(texts: &ArrayRef) -> Result<ArrayRef> {
    let texts = cast(texts, &DataType::Utf8View)?;
    let uuids: Vec<_> = texts.as_string_view().iter().map(|text| text.map(parse_uuid).transpose()).try_collect()?;
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids.into_iter(), 16)?))
}
