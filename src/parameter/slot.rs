//! Parameters in physical expressions. DataFusion has no physical placeholder, so they are calls that read a slot.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use parking_lot::RwLock;

use super::placeholder::position_of;

/// The parameter values of one run. Runs that overlap must not share a slot.
#[derive(Debug, Clone, Default)]
pub(crate) struct Slot(Arc<RwLock<Vec<ScalarValue>>>);

impl Slot {
    pub fn set(&self, values: Vec<ScalarValue>) {
        *self.0.write() = values;
    }

    /// Makes each parameter of `expr` read this slot, so that DataFusion can compile it.
    pub fn connect(&self, expr: Expr) -> Result<Transformed<Expr>> {
        expr.transform_up(|part| {
            let Some(position) = position_of(&part) else {
                return Ok(Transformed::no(part));
            };
            let (data_type, signature) = (part.get_type(&DFSchema::empty())?, Signature::nullary(Volatility::Stable));
            let reader =
                SlotReader { name: format!("${}", position + 1), position, data_type, signature, slot: self.clone() };
            Ok(Transformed::yes(ScalarUDF::from(reader).call(Vec::new())))
        })
    }
}

/// Replaces each parameter of `expr` with a literal, so that it needs no slot.
pub(crate) fn bind_physical(expr: &Arc<dyn PhysicalExpr>, values: &[ScalarValue]) -> Result<Arc<dyn PhysicalExpr>> {
    let bound = expr.clone().transform_up(|part| {
        let reader = part.downcast_ref::<ScalarFunctionExpr>().and_then(|call| call.fun().inner().downcast_ref());
        Ok(match reader.and_then(|reader: &SlotReader| values.get(reader.position)) {
            Some(value) => Transformed::yes(lit(value.clone())),
            None => Transformed::no(part),
        })
    });
    bound.data()
}

impl PartialEq for Slot {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Slot {}

impl Hash for Slot {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SlotReader {
    name: String,
    position: usize,
    data_type: DataType,
    signature: Signature,
    slot: Slot,
}

impl ScalarUDFImpl for SlotReader {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    /// No run has a NULL for it, and its column must be as a literal's would.
    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(&self.name, self.data_type.clone(), false)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let value = self.slot.0.read().get(self.position).cloned();
        value.map(ColumnarValue::Scalar).ok_or_else(|| internal_datafusion_err!("{} has no value", self.name))
    }
}
