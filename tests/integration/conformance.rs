//! The cases of `tests/conformance/cases.ini`, through each of the library's entry points.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, JoinType, SortExpr};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion_index::{IndexConfig, IndexRuntime, IndexedTable, PreparedQuery, SessionContextIndexExt};
use itertools::Itertools;

use crate::suite::{Answer, LOOKUP_COUNTS, Run, Table, cases, indexes_used};
use crate::support::{Outcome, take_warnings};

/// A new session that forces indexes, since on a table this small a scan is as cheap.
async fn session(table: &Table, install: fn(SessionContext) -> SessionContext) -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(2).with_option_extension(IndexConfig::default());
    let context = install(SessionContext::new_with_config(config));
    context.sql("SET index.mode = 'force'").await.unwrap();
    context.sql(&table.registration()).await.unwrap();
    context
}

async fn indexed_session(table: &Table) -> SessionContext {
    session(table, SessionContext::with_indexes).await
}

/// Checks an entry point that gives a `DataFrame`. The executed plan's metrics show which indexes it used.
async fn check_frames(
    new_session: impl AsyncFn(&Table) -> SessionContext,
    frame_of: impl AsyncFn(&SessionContext, &Run) -> Result<DataFrame>,
    indexes_key: &str,
) {
    for table in Table::fresh_and_stale().await {
        for case in cases() {
            let context = new_session(&table).await;
            for run in case.runs() {
                let outcome = async { Outcome::of(frame_of(&context, &run).await?).await }.await;
                let used = outcome.iter().flat_map(|outcome| outcome.indexes.clone()).collect_vec();
                let found =
                    outcome.map(|outcome| Answer { header: Some(outcome.columns.join("|")), rows: outcome.rows });
                table.check(&run, found.map_err(|error| error.to_string()), &used, indexes_key).await;
            }
        }
    }
    assert_eq!(take_warnings(), "");
}

/// Checks an entry point that gives batches and has the plan cache. `execute` keeps an `S` between a case's runs.
async fn check_batches<S: Default>(execute: impl AsyncFn(&SessionContext, &Run, &mut S) -> Result<Vec<RecordBatch>>) {
    for table in Table::fresh_and_stale().await {
        for case in cases() {
            let (context, mut kept) = (indexed_session(&table).await, S::default());
            let runtime = context.copied_config().get_extension::<IndexRuntime>().unwrap();
            // Another session of the runtime reads the counts, so that this one runs nothing but the case.
            let observer = SessionContext::new_with_config(SessionConfig::new().with_extension(runtime.clone()));
            let observer = observer.with_indexes();
            observer.sql(&table.registration()).await.unwrap();
            let counts = async || Answer::from_batches(&observer.collect_with_indexes(LOOKUP_COUNTS).await.unwrap());
            for run in case.runs() {
                let (before, hits) = (counts().await, runtime.shortcuts_taken());
                let found = execute(&context, &run, &mut kept).await;
                let is_hit = runtime.shortcuts_taken() > hits;
                let found = found.map(|batches| Answer::from_batches(&batches)).map_err(|error| error.to_string());
                table.check(&run, found, &indexes_used(&before, &counts().await), "indexes").await;
                let must_hit = run.number == 2 && !table.is_stale && case.get("cacheable").is_some();
                assert!(is_hit || !must_hit, "{} missed the plan cache", table.describe(&run));
            }
        }
    }
    assert_eq!(take_warnings(), "");
}

/// Builds a run's query with the `DataFrame` API.
async fn build_frame(context: &SessionContext, run: &Run<'_>) -> Result<DataFrame> {
    let piece = |key: &str| run.case.get(key).map(|text| run.fill(text));
    let mut frame = context.table("t").await?;
    if let Some(on) = piece("join on") {
        let other = context.table("t").await?.alias("other")?;
        let on = context.parse_sql_expr(&on, &frame.schema().join(other.schema())?)?;
        frame = frame.join_on(other, JoinType::Inner, [on])?;
    }
    if let Some(filter) = piece("where") {
        frame = frame.clone().filter(frame.parse_sql_expr(&filter)?)?;
    }
    let parse_list =
        |list: &str| list.split(", ").map(|text| frame.parse_sql_expr(text)).collect::<Result<Vec<Expr>>>();
    let mut columns = piece("select").filter(|list| list != "*").map(|list| parse_list(&list)).transpose()?;
    if let Some(keys) = piece("group by") {
        // The select list begins with the keys.
        let keys = parse_list(&keys)?;
        let aggregates = columns.take().unwrap().split_off(keys.len());
        frame = frame.aggregate(keys, aggregates)?;
    }
    if let Some(keys) = piece("order by") {
        let parse_key = |text: &str| {
            let is_descending = text.contains(" DESC");
            let nulls_first = text.ends_with(" FIRST") || is_descending && !text.ends_with(" LAST");
            Ok(frame.parse_sql_expr(text.split(' ').next().unwrap())?.sort(!is_descending, nulls_first))
        };
        let keys = keys.split(", ").map(parse_key).collect::<Result<Vec<SortExpr>>>()?;
        frame = frame.sort(keys)?;
    }
    if let Some(columns) = columns {
        frame = frame.select(columns)?;
    }
    match ["offset", "limit"].map(|key| piece(key).map(|text| text.parse().unwrap())) {
        [None, None] => Ok(frame),
        [offset, limit] => frame.limit(offset.unwrap_or(0), limit),
    }
}

fn parse_value(literal: &str) -> ScalarValue {
    match literal {
        "NULL" => ScalarValue::Null,
        _ if literal.starts_with('\'') => literal.trim_matches('\'').into(),
        _ => literal.parse::<i64>().unwrap().into(),
    }
}

#[tokio::test]
async fn sql_conforms() {
    check_frames(indexed_session, async |context, run| context.sql(&run.sql()).await, "indexes").await;
}

#[tokio::test]
async fn a_data_frame_conforms() {
    check_frames(indexed_session, build_frame, "indexes").await;
}

#[tokio::test]
async fn an_indexed_table_in_a_plain_session_conforms() {
    let plain_session = async |table: &Table| {
        let context = session(table, |context| context).await;
        let files = context.deregister_table("t").unwrap().unwrap();
        context.register_table("t", std::sync::Arc::new(IndexedTable::try_new(files).unwrap())).unwrap();
        context
    };
    check_frames(plain_session, async |context, run| context.sql(&run.sql()).await, "indexes alone").await;
}

#[tokio::test]
async fn collect_with_indexes_conforms() {
    check_batches(async |context, run, (): &mut ()| context.collect_with_indexes(&run.sql()).await).await;
}

#[tokio::test]
async fn a_prepared_query_conforms() {
    check_batches(async |context, run, prepared: &mut Option<PreparedQuery>| {
        if prepared.is_none() {
            *prepared = Some(context.prepare_query(&run.case.statement()).await?);
        }
        prepared.as_ref().unwrap().collect(run.values.split(", ").map(parse_value).collect_vec()).await
    })
    .await;
}
