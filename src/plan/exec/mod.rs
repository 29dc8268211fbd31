//! The physical operators.

mod after_write;
mod in_pieces;
mod join_keys;
mod key_side;
mod late_values;
mod lineage_join;
mod lookup;
mod probe;
mod row_set;
mod switch;
mod table_order;
mod trial;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use itertools::Itertools;

pub(crate) use after_write::AfterWriteExec;
pub(crate) use in_pieces::{in_turn, parts_of};
pub(crate) use join_keys::{JoinKeysExec, KeyExchangeExec};
pub(crate) use key_side::KeySide;
pub(crate) use late_values::{Comparison, Feed, ValueSource};
pub(crate) use lineage_join::LineageJoinExec;
pub(crate) use lookup::IndexLookupExec;
pub(crate) use probe::{IndexProbeExec, LateLookup, OfferedBranch, ProbeOption};
pub(crate) use row_set::{RowSetExec, SetOperation};
pub(crate) use table_order::{ScannedRun, TableOrderExec};
pub(crate) use trial::IndexTrialExec;

type Plan = Arc<dyn ExecutionPlan>;

/// Of an operator that promises no order, and whose streams yield to the runtime by themselves.
fn unordered(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let properties = PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitioning,
        EmissionType::Incremental,
        Boundedness::Bounded,
    );
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

/// Never exact, or DataFusion would answer `count(*)` from the estimate.
fn about(rows: Option<usize>, schema: &SchemaRef) -> Arc<Statistics> {
    Arc::new(Statistics::new_unknown(schema).with_num_rows(rows.map_or(Precision::Absent, Precision::Inexact)))
}

fn only_child(children: Vec<Plan>) -> Result<Plan> {
    let [child] = children.try_into().map_err(|_| internal_datafusion_err!("expected one input"))?;
    Ok(child)
}

/// `Name: a=1, b=2` on one line, or an attribute on each line of a tree's box.
fn display(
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
