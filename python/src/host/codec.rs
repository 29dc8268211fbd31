//! Decoding a filter that calls one of the host's own functions, so that it can be reported as unsupported.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{TableReference, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Extension, LogicalPlan, ScalarUDF, Volatility, create_udf};
use datafusion_proto::logical_plan::LogicalExtensionCodec;

#[derive(Debug)]
pub struct AnyFunction;

impl LogicalExtensionCodec for AnyFunction {
    fn try_decode_udf(&self, name: &str, _: &[u8]) -> Result<Arc<ScalarUDF>> {
        let refuse = Arc::new(|_: &_| not_impl_err!("only the host can call its own function"));
        Ok(Arc::new(create_udf(name, Vec::new(), DataType::Null, Volatility::Volatile, refuse)))
    }

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        no_plans()
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> Result<()> {
        no_plans()
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        no_plans()
    }

    fn try_encode_table_provider(&self, _: &TableReference, _: Arc<dyn TableProvider>, _: &mut Vec<u8>) -> Result<()> {
        no_plans()
    }
}

fn no_plans<T>() -> Result<T> {
    not_impl_err!("a table of datafusion-index takes filters from another session, and no plans")
}
