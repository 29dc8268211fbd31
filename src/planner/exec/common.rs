//! What the operators have in common.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::{DisplayFormatType, Partitioning, PlanProperties};
use itertools::Itertools;

/// The properties of an operator that has no output order, and whose streams yield cooperatively.
pub(crate) fn unordered_properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let properties = PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitioning,
        EmissionType::Incremental,
        Boundedness::Bounded,
    );
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

/// Statistics with an inexact row count. DataFusion would answer `count(*)` from an exact one.
pub(crate) fn estimated_statistics(rows: Option<usize>, schema: &SchemaRef) -> Arc<Statistics> {
    Arc::new(Statistics::new_unknown(schema).with_num_rows(rows.map_or(Precision::Absent, Precision::Inexact)))
}

/// `Name: a=1, b=2` on one line, or an attribute on each line of a tree's box.
pub(crate) fn display_operator(
    name: &str,
    attributes: Vec<(&str, String)>,
    format: DisplayFormatType,
    f: &mut fmt::Formatter,
) -> fmt::Result {
    let mut pairs = attributes.iter().map(|(key, value)| format!("{key}={value}"));
    match format {
        DisplayFormatType::TreeRender => f.write_str(&pairs.join("\n")),
        _ if attributes.is_empty() => f.write_str(name),
        _ => write!(f, "{name}: {}", pairs.join(", ")),
    }
}
