//! Advice on how to make a query use an index that it cannot use now.

use datafusion::catalog::Session;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::unparser::expr_to_sql;
use itertools::Itertools;

use crate::key::KeyType;
use crate::kind::{TOKENIZERS, Tokenizer};
use crate::predicate::{Implication, contains, operands};
use crate::runtime::OpenIndex;
use crate::scan::bound_request::BoundRequest;
use crate::scan::request::Obstacle;
use crate::table::ColumnBound;

const FEW_VALUES: usize = 100;

/// Explains why the filter does not imply the index's predicate, by asking the prover for a counterexample.
pub(crate) fn not_implied(index: &OpenIndex, request: &BoundRequest, session: &dyn Session) -> String {
    let mut premise = request.premise(session.execution_props());
    let reason = match index.bound.predicate.as_ref().map(|predicate| (premise.implication(predicate), predicate)) {
        Some((Implication::Refuted(row), predicate)) => {
            format!("the query can return rows with {}, which the index leaves out", row.restrict_to(predicate))
        }
        Some((Implication::NotProved(row), predicate)) => {
            let row = row.restrict_to(predicate);
            format!("not proved: the query may return rows with {row}, which the index leaves out")
        }
        _ => "not proved: the conditions are too complex for the prover's work budget".into(),
    };
    let sql = index.bound.definition.predicate_sql().unwrap_or_default();
    format!("{reason}; to use the index, add its predicate to the filter: {sql}")
}

pub(crate) fn not_narrowed(index: &OpenIndex, request: &BoundRequest) -> String {
    if let Some(tokenizer) = index.kind.tokenizer() {
        return not_searched(index, tokenizer, request);
    }
    let key = index.bound.definition.key_sql(0);
    let columns = index.bound.keys()[0].column_refs();
    let is_on_the_key = |expr: &&Expr| expr.column_refs() == columns;
    let mut compared =
        request.hints.runtime_filters.iter().flat_map(|filter| &filter.branches).flat_map(|branch| &branch.compared);
    let remedy = match request.row_filters.iter().find(is_on_the_key).or_else(|| compared.find(is_on_the_key)) {
        Some(test) => format!("{} gives no range of it; compare {key} itself, or index what is compared", sql_of(test)),
        None => "filter, join or order by it".into(),
    };
    format!("the query does not constrain the leading key, {key}: {remedy}")
}

fn not_searched(index: &OpenIndex, tokenizer: &dyn Tokenizer, request: &BoundRequest) -> String {
    let (key, sql) = (&index.bound.keys()[0], index.bound.definition.key_sql(0));
    let read = |test: &Expr| tokenizer.read(key, test, &request.schema);
    let tests = request.row_filters.iter().flat_map(|filter| operands(filter, Operator::Or));
    let mut tests = tests.flat_map(|branch| operands(branch, Operator::And)).filter(|test| contains(test, key));
    let advice = tokenizer.advice();
    match tests.find(|test| read(test).is_none_or(|filter| filter.token_query.matches_all())) {
        Some(test) if is_negation(test) => {
            format!("{} is a negation, and the index finds only the rows that have something", sql_of(test))
        }
        Some(test) => {
            format!("{} {}", sql_of(test), read(test).map_or(advice.if_unsupported, |_| advice.if_no_tokens))
        }
        None if request.row_filters.iter().any(|filter| contains(filter, key)) => {
            format!("the search of {sql} is one branch of an OR, or has too many branches")
        }
        None if request.file_filters.iter().any(|filter| contains(filter, key)) => {
            format!("the partition folders already answer the filter on {sql}")
        }
        None => format!("the query does not search {sql} for a constant"),
    }
}

fn is_negation(test: &Expr) -> bool {
    use Operator::*;
    match test {
        Expr::Like(like) => like.negated,
        Expr::InList(list) => list.negated,
        Expr::BinaryExpr(binary) => {
            matches!(binary.op, NotEq | IsDistinctFrom | RegexNotMatch | RegexNotIMatch | NotLikeMatch | NotILikeMatch)
        }
        _ => matches!(test, Expr::Not(_) | Expr::IsNull(_) | Expr::IsFalse(_) | Expr::IsNotTrue(_)),
    }
}

pub(crate) fn obstructed(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::UnmatchedRowsAreKept => {
            "the join keeps this table's unmatched rows, so all are needed: filter this table, or use an inner join"
        }
        Obstacle::NotIn => "NOT IN needs every row, since any NULL changes its result: write NOT EXISTS",
        Obstacle::RowsDependOnOthers => {
            "a limit, a window or a recursive query lies between this table and the join, and needs the other rows too: join first"
        }
        Obstacle::Cluster => {
            "on a cluster, only a join with up to 10,000 rows that are merely filtered drives a lookup: list the keys with IN"
        }
    }
}

pub(crate) fn unindexed_branch(branch: &[Expr]) -> String {
    let sql = branch.iter().map(sql_of).join(" AND ");
    format!("it could serve one branch of an OR, but no index serves the branch on {sql}: create one for that too")
}

/// Suggests indexes on the columns that the query restricts and that no index starts with.
pub(crate) fn missing_index(indexes: &[&OpenIndex], request: &BoundRequest, session: &dyn Session) -> Option<String> {
    let mut premise = request.premise(session.execution_props());
    let bounds = request.bounds(&mut premise);
    // `<>` and `IS NOT NULL` leave nearly everything.
    let is_selective = |bound: &&ColumnBound| {
        let all = KeyType::of(request.schema.field(bound.column).data_type()).map(KeyType::domain);
        all.is_some_and(|all| all.minus(&bound.set).members(FEW_VALUES).is_none())
    };
    let filtered = bounds.iter().filter(is_selective).map(|bound| &request.column_exprs[bound.column]);
    let usable = request.hints.runtime_filters.iter().filter(|filter| filter.obstacle.is_none());
    let joined = usable
        .flat_map(|filter| &filter.branches)
        .flat_map(|branch| &branch.compared)
        .filter(|expr| expr.try_as_col().is_some());
    let full_indexes = indexes.iter().filter(|index| index.kind.is_ordered() && index.bound.predicate.is_none());
    let is_indexed = |key: &&Expr| full_indexes.clone().any(|index| index.bound.keys()[0] == **key);
    let ordered = filtered.chain(joined).unique().collect_vec();
    let keys = ordered.iter().filter(|key| !is_indexed(key)).map(|key| format!("({})", sql_of(key))).join(" or ");
    let searched = searched_columns(request).filter(|(kind, key)| {
        let is_the_same = |index: &&OpenIndex| index.bound.definition.kind() == *kind && index.bound.keys()[0] == **key;
        !ordered.contains(key) && !indexes.iter().any(is_the_same)
    });
    let searched = searched.map(|(kind, key)| format!("USING {} ({})", kind.to_uppercase(), sql_of(key)));
    let wanted = (!keys.is_empty()).then(|| format!("on {keys}")).into_iter().chain(searched).join(" or ");
    (!wanted.is_empty()).then(|| format!("an index {wanted} could serve the query"))
}

/// Each column that a filter searches, as with `LIKE`, and the kind of index that would serve the search.
fn searched_columns(request: &BoundRequest) -> impl Iterator<Item = (&'static str, &Expr)> {
    let is_served = |column: usize, tokenizer: &dyn Tokenizer| {
        let read = |test| tokenizer.read(&request.column_exprs[column], test, &request.schema);
        let mut tests = request.row_filters.iter().flat_map(|filter| operands(filter, Operator::Or));
        tokenizer.check_type(request.schema.field(column).data_type()).is_ok()
            && tests.any(|test| read(test).is_some_and(|filter| !filter.token_query.matches_all()))
    };
    request.columns_in(&request.row_filters).into_iter().filter_map(move |column| {
        let tokenizer = TOKENIZERS.iter().find(|tokenizer| is_served(column, **tokenizer))?;
        Some((tokenizer.name(), &request.column_exprs[column]))
    })
}

fn sql_of(expr: &Expr) -> String {
    // DataFusion would write `SIMILAR TO` as `LIKE`.
    let sql = expr_to_sql(expr).ok().filter(|_| !matches!(expr, Expr::SimilarTo(_)));
    sql.map_or_else(|| expr.human_display().to_string(), |sql| sql.to_string())
}
