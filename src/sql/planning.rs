//! Parsing and planning any statement other than an index statement, within limits on its size.

use std::ops::ControlFlow;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Query, Select, SelectFlavor, SelectItem, SetExpr,
    VisitMut, VisitorMut,
};

use super::catalog::check_tables_open;
use super::file_names::infer_format;
use super::limits::{balance, with_large_stack};
use super::nesting::MAX_NESTING;
use crate::error::failure;
use crate::planner::check_growth;
use crate::spelling::bracket_depth;

/// A shorter statement has no chain that is worth rearranging, or too deep for an ordinary stack.
const LONG_STATEMENT: usize = 2_000;
// DataFusion's time or memory grows with the square of each of these, or faster. At the limit it plans for seconds.
const MAX_CTES: usize = 500;
const MAX_EXPRESSION_DEPTH: usize = 1_000;
const MAX_SET_OPERANDS: usize = 2_000;
const MAX_JOINED_TABLES: usize = 256;
/// DataFusion's SQL planner copies the operands of `ANY` and `ALL` several times.
const MAX_QUANTIFIER_DEPTH: usize = 6;

/// Parses `sql`, which has passed the checks on its tokens. Its long chains of `AND` and `OR` are made shallow.
pub(crate) fn parse_statement(sql: &str, session: &SessionState) -> Result<Statement> {
    let parse = || session.sql_to_statement(sql, &session.config_options().sql_parser.dialect);
    if sql.len() < LONG_STATEMENT {
        return parse();
    }
    with_large_stack(|| {
        let mut statement = parse()?;
        if let Statement::Statement(inner) = inside_explain(&mut statement) {
            balance(inner.as_mut());
        }
        Ok(statement)
    })
}

/// Plans `statement`. One that is past a limit is refused before any work is spent on it.
pub(crate) async fn plan_statement(mut statement: Statement, session: &SessionState) -> Result<LogicalPlan> {
    if let Statement::CopyTo(copy) = inside_explain(&mut statement) {
        infer_format(copy);
    }
    let mut checker = LimitChecker::default();
    let checked = match inside_explain(&mut statement) {
        Statement::Statement(inner) => inner.as_mut().visit(&mut checker),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => query.visit(&mut checker),
        _ => ControlFlow::Continue(()),
    };
    if let ControlFlow::Break(refusal) = checked {
        return Err(refusal);
    }
    check_tables_open(&statement, session).await?;
    let plan = session.statement_to_plan(statement).await?;
    check_growth(&plan).map(|()| plan)
}

/// The statement inside any `EXPLAIN`.
fn inside_explain(mut statement: &mut Statement) -> &mut Statement {
    while let Statement::Explain(explain) = statement {
        statement = &mut explain.statement;
    }
    statement
}

#[derive(Default)]
struct LimitChecker {
    ctes: usize,
    expression_depth: usize,
    quantifier_depth: usize,
}

fn refuse(problem: String) -> ControlFlow<DataFusionError> {
    ControlFlow::Break(failure!(Invalid, "the statement {problem}"))
}

impl VisitorMut for LimitChecker {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        self.ctes += query.with.as_ref().map_or(0, |with| with.cte_tables.len());
        if self.ctes > MAX_CTES {
            return refuse(format!(
                "has more than the limit of {MAX_CTES} CTEs: save some steps with CREATE TABLE … AS"
            ));
        }
        let chain = std::iter::successors(Some(query.body.as_ref()), |body| match body {
            SetExpr::SetOperation { left, .. } => Some(left),
            _ => None,
        });
        if chain.count() > MAX_SET_OPERANDS {
            return refuse(format!(
                "chains UNION, EXCEPT or INTERSECT past the limit of {MAX_SET_OPERANDS} queries: use VALUES, or a table"
            ));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        // DataFusion would give `FROM t` alone no columns.
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            (select.projection, select.flavor) = (vec![SelectItem::Wildcard(<_>::default())], SelectFlavor::Standard);
        }
        if select.from.iter().map(|table| 1 + table.joins.len()).sum::<usize>() > MAX_JOINED_TABLES {
            return refuse(format!(
                "joins more than the limit of {MAX_JOINED_TABLES} tables: save some joins with CREATE TABLE … AS"
            ));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        self.expression_depth += 1;
        if self.expression_depth > MAX_EXPRESSION_DEPTH {
            return refuse(format!(
                "has an expression past the limit of {MAX_EXPRESSION_DEPTH} levels, as a + b + … has one for each \
                 operator: group its terms with parentheses"
            ));
        }
        match expr {
            Expr::AnyOp { .. } | Expr::AllOp { .. } => {
                self.quantifier_depth += 1;
                if self.quantifier_depth > MAX_QUANTIFIER_DEPTH {
                    return refuse(format!(
                        "nests ANY or ALL past the limit of {MAX_QUANTIFIER_DEPTH} levels: use joins"
                    ));
                }
            }
            Expr::Function(call) if type_nesting(call) > MAX_NESTING => {
                return refuse(format!("names a type that nests past the limit of {MAX_NESTING} levels: simplify it"));
            }
            // DataFusion accepts a tuple only if it begins with a name or a plain literal. A struct means the same.
            Expr::Tuple(values) if values.first().is_some_and(|first| !is_plain(first)) => {
                *expr = Expr::Struct { values: std::mem::take(values), fields: Vec::new() };
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        self.expression_depth -= 1;
        self.quantifier_depth -= usize::from(matches!(expr, Expr::AnyOp { .. } | Expr::AllOp { .. }));
        ControlFlow::Continue(())
    }
}

fn is_plain(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_))
}

/// How deep the type of `arrow_cast(x, 'List(List(…))')` nests. Arrow parses that by recursion.
fn type_nesting(call: &Function) -> usize {
    let name = call.name.0.last().and_then(|part| part.as_ident());
    let names_a_type = name.is_some_and(|name| {
        ["arrow_cast", "arrow_try_cast"].iter().any(|known| known.eq_ignore_ascii_case(&name.value))
    });
    let (true, FunctionArguments::List(list)) = (names_a_type, &call.args) else {
        return 0;
    };
    let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(data_type))) = list.args.get(1) else {
        return 0;
    };
    bracket_depth(&data_type.to_string())
}
