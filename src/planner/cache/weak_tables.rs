//! A logical plan that does not keep its tables alive. A dropped table may hold gigabytes.

use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::plan_datafusion_err;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, TableSource};

#[derive(Debug)]
pub(crate) struct WeakPlan(LogicalPlan);

struct WeakSource {
    provider: Weak<dyn TableProvider>,
    schema: SchemaRef,
}

impl WeakPlan {
    pub fn of(plan: LogicalPlan) -> Result<Self> {
        let weak = |source: &Arc<dyn TableSource>| {
            let provider = Arc::downgrade(&source_as_provider(source)?);
            Ok(Arc::new(WeakSource { provider, schema: source.schema() }) as _)
        };
        with_sources(plan, weak).map(Self)
    }

    /// The plan, for anything but running it.
    pub fn without_tables(&self) -> &LogicalPlan {
        &self.0
    }

    /// The plan as it was. Fails if one of its tables has been dropped.
    pub fn upgrade(&self) -> Result<LogicalPlan> {
        with_sources(self.0.clone(), |source| {
            let provider = source.downcast_ref::<WeakSource>().and_then(|weak| weak.provider.upgrade());
            provider
                .map(provider_as_source)
                .ok_or_else(|| plan_datafusion_err!("a table of the query has been dropped"))
        })
    }
}

fn with_sources(
    plan: LogicalPlan,
    replace: impl Fn(&Arc<dyn TableSource>) -> Result<Arc<dyn TableSource>>,
) -> Result<LogicalPlan> {
    let replaced = plan.transform_down_with_subqueries(|mut node| {
        let LogicalPlan::TableScan(scan) = &mut node else {
            return Ok(Transformed::no(node));
        };
        scan.source = replace(&scan.source)?;
        Ok(Transformed::yes(node))
    });
    replaced.data()
}

impl TableSource for WeakSource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
