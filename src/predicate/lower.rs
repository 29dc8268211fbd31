//! Lowers a three-valued SQL expression to a two-valued [`Formula`].
//!
//! Lowering asks whether an expression's result is in a set of truth values, and not just whether it is true. So `NOT`
//! swaps TRUE with FALSE and leaves NULL alone: with `k` NULL, neither `k = 2` nor `NOT (k = 2)` is TRUE.

use std::slice;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Between, BinaryExpr, Case, Cast, Expr, Like, Operator, TryCast};

use super::expr::{constant, operands};
use super::formula::Formula;
use super::terms::{Subject, Terms, key_type_of};
use super::{cast, like, monotone, tuple};
use crate::key::{KeyType, Value, ValueSet, logical_type};

/// The most expressions that one lowering visits. The rest are assumed to admit any row.
const MAX_STEPS: usize = 100_000;
const MAX_DEPTH: usize = 100;

/// A set of SQL truth values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Truth {
    yes: bool,
    no: bool,
    null: bool,
}

impl Truth {
    pub const TRUE: Self = Self::of(true, false, false);
    const FALSE: Self = Self::of(false, true, false);
    const NULL: Self = Self::of(false, false, true);

    const fn of(yes: bool, no: bool, null: bool) -> Self {
        Self { yes, no, null }
    }

    pub fn others(self) -> Self {
        Self::of(!self.yes, !self.no, !self.null)
    }

    fn negated_if(self, negated: bool) -> Self {
        if negated { Self::of(self.no, self.yes, self.null) } else { self }
    }

    /// The inputs on which a test that is TRUE for `passing`, and else FALSE, gives one of `self`.
    fn through_test(self, passing: Self) -> Self {
        let wanted = |passes| if passes { self.yes } else { self.no };
        Self::of(wanted(passing.yes), wanted(passing.no), wanted(passing.null))
    }

    /// The values on which a test gives one of `self`. It is NULL outside `yes` and `no`.
    fn select(self, yes: ValueSet, no: ValueSet) -> ValueSet {
        let with_yes = self.yes != self.null;
        let with_no = self.no != self.null;
        let named = match (with_yes, with_no) {
            (true, true) => yes.union(&no),
            (true, false) => yes,
            (false, true) => no,
            (false, false) => ValueSet::empty(),
        };
        if self.null { named.complement() } else { named }
    }
}

pub(super) struct Lowering<'t, 'a> {
    terms: &'t mut Terms<'a>,
    steps: usize,
    depth: usize,
    /// Whether part of the expression was left out for being too large.
    pub gave_up: bool,
}

impl<'t, 'a> Lowering<'t, 'a> {
    pub fn new(terms: &'t mut Terms<'a>) -> Self {
        Self { terms, steps: 0, depth: 0, gave_up: false }
    }

    /// A formula that holds on every row where `expr` gives one of `want`.
    pub fn lower(&mut self, expr: &'a Expr, want: Truth) -> Formula {
        if want.yes == want.no && want.no == want.null {
            return Formula::constant(want.yes);
        }
        if !self.count_step() || self.depth > MAX_DEPTH {
            self.gave_up = true;
            return Formula::TRUE;
        }
        self.depth += 1;
        let formula = self.lower_known_form(expr, want).unwrap_or_else(|| self.opaque(expr, want));
        self.depth -= 1;
        formula
    }

    /// Counts a step, and returns false once `MAX_STEPS` is exceeded.
    fn count_step(&mut self) -> bool {
        self.steps += 1;
        self.gave_up |= self.steps > MAX_STEPS;
        self.steps <= MAX_STEPS
    }

    fn lower_known_form(&mut self, expr: &'a Expr, want: Truth) -> Option<Formula> {
        let mut test = |inner, passing| Some(self.lower(inner, want.through_test(passing)));
        match expr {
            Expr::IsTrue(inner) => test(inner, Truth::TRUE),
            Expr::IsFalse(inner) => test(inner, Truth::FALSE),
            Expr::IsNotTrue(inner) => test(inner, Truth::TRUE.others()),
            Expr::IsNotFalse(inner) => test(inner, Truth::FALSE.others()),
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => self.is_null(inner, want),
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => self.is_null(inner, want.negated_if(true)),
            Expr::Not(inner) => Some(self.lower(inner, want.negated_if(true))),
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                let parts = operands(expr, *op);
                self.connective(*op == Operator::And, parts.len(), want, &|this, at, want| {
                    Some(this.lower(parts[at], want))
                })
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => self.compare(left, *op, right, want).or_else(|| {
                match (want == Truth::TRUE).then(|| left.as_literal())? {
                    Some(_) => self.compare_rows(expr, right, op.swap()?, left),
                    None => self.compare_rows(expr, left, *op, right),
                }
            }),
            Expr::Between(Between { expr, negated, low, high }) => {
                let sides = [(Operator::GtEq, low), (Operator::LtEq, high)];
                self.connective(true, 2, want.negated_if(*negated), &|this, at, want| {
                    this.compare(expr, sides[at].0, sides[at].1, want)
                })
            }
            Expr::InList(list) => self.in_list(expr, list, want).or_else(|| {
                (!list.negated && want == Truth::TRUE).then(|| self.tuple_in(expr, &list.expr, &list.list))?
            }),
            Expr::Like(like) => self.like(expr, like, want),
            Expr::Case(case) => self.case(case, want.null, &|this, result| Some(this.lower(result, want))),
            _ => Some(Formula::constant(match constant(expr)? {
                ScalarValue::Boolean(Some(true)) => want.yes,
                ScalarValue::Boolean(Some(false)) => want.no,
                other => other.is_null().then_some(want.null)?,
            })),
        }
    }

    /// Lowers an AND or OR of `count` parts. An OR is the negation of the AND of the negated parts.
    fn connective(
        &mut self,
        is_and: bool,
        count: usize,
        want: Truth,
        part: &dyn Fn(&mut Self, usize, Truth) -> Option<Formula>,
    ) -> Option<Formula> {
        let mut parts = |every: bool, want: Truth| {
            let parts = (0..count).map(|at| part(self, at, want.negated_if(!is_and)));
            Some(Formula::join(every, parts.collect::<Option<Vec<_>>>()?))
        };
        let want = want.negated_if(!is_and);
        match (want.yes, want.no) {
            (true, false) => parts(true, want),
            (false, true) => parts(false, want),
            _ if want.null => Some(Formula::all([parts(true, Truth::FALSE.others())?, parts(false, Truth::NULL)?])),
            _ => Some(Formula::any([parts(true, Truth::TRUE)?, parts(false, Truth::FALSE)?])),
        }
    }

    fn is_null(&mut self, expr: &'a Expr, want: Truth) -> Option<Formula> {
        let key_type = key_type_of(&self.terms.type_of(expr)?);
        self.restrict(expr, want.select(key_type.null(), key_type.not_null()))
    }

    fn compare(&mut self, left: &'a Expr, op: Operator, right: &'a Expr, want: Truth) -> Option<Formula> {
        use Operator::*;
        if !matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) {
            return None;
        }
        let (subject, op, literal) = match (constant(left), constant(right)) {
            (_, Some(literal)) => (left, op, literal),
            (Some(literal), None) => (right, op.swap()?, literal),
            (None, None) => return self.compare_terms(left, op, right, want),
        };
        let data_type = self.terms.type_of(subject)?;
        let (yes, no) = comparison(comparable_key_type(&data_type)?, op, value_as(&literal, &data_type)?);
        self.restrict(subject, want.select(yes, no))
    }

    /// Lowers a comparison of two non-constants. `a < b` and `b >= a` test one term, the order of `a` and `b`.
    fn compare_terms(&mut self, left: &'a Expr, op: Operator, right: &'a Expr, want: Truth) -> Option<Formula> {
        let (left, op, right) = if right < left { (right, op.swap()?, left) } else { (left, op, right) };
        let data_type = self.terms.type_of(left)?;
        let key_type = comparable_key_type(&data_type)?;
        if logical_type(&data_type) != logical_type(&self.terms.type_of(right)?) {
            return None;
        }
        let order = self.terms.intern(Subject::Order(left, right), DataType::Int8);
        let (yes, no) = comparison(KeyType::between(-1, 1), op, Value::int(0));
        let orders = want.select(yes, no).intersect(&KeyType::between(-1, 1).domain());
        let mut sides = |left_null: bool, right_null: bool| {
            let set = |null| if null { key_type.null() } else { key_type.not_null() };
            Some(Formula::all([self.restrict(left, set(left_null))?, self.restrict(right, set(right_null))?]))
        };
        let (both_null, one_null) = match op {
            Operator::IsDistinctFrom => (want.no, want.yes),
            Operator::IsNotDistinctFrom => (want.yes, want.no),
            _ => (want.null, want.null),
        };
        let mut cases = vec![Formula::all([sides(false, false)?, Formula::member(order, orders)])];
        if both_null {
            cases.push(sides(true, true)?);
        }
        if one_null {
            cases.extend([sides(true, false)?, sides(false, true)?]);
        }
        Some(Formula::any(cases))
    }

    fn in_list(&mut self, whole: &'a Expr, list: &'a InList, want: Truth) -> Option<Formula> {
        let data_type = self.terms.type_of(&list.expr)?;
        let key_type = comparable_key_type(&data_type)?;
        let items = list.list.iter().map(|item| value_as(&constant(item)?, &data_type));
        let items = items.collect::<Option<Vec<_>>>().filter(|items| !items.is_empty())?;
        let has_null = items.contains(&Value::Null);
        let yes = key_type.set_of(items.into_iter().filter(|item| *item != Value::Null));
        let no = if has_null { ValueSet::empty() } else { key_type.not_null().minus(&yes) };
        if key_type.is_float() && yes.contains(&Value::int(0)) {
            // A long list compares bits and a short one values, so a zero may or may not match.
            let zeros = ValueSet::range(Value::int(-1), Some(Value::int(1)));
            let null = yes.union(&no).complement().union(&zeros);
            return self.bounded(whole, &list.expr, list.negated, want, [yes, no.union(&zeros), null]);
        }
        self.restrict(&list.expr, want.negated_if(list.negated).select(yes, no))
    }

    /// Lowers `tuple IN (items)` for the rows where it is TRUE. `whole` is that expression.
    fn tuple_in(&mut self, whole: &'a Expr, tuple: &'a Expr, items: &[Expr]) -> Option<Formula> {
        let members = tuple::members(tuple, items, self.terms)?.into_iter().flatten();
        let opaque = self.opaque(whole, Truth::TRUE);
        Some(Formula::all(members.filter_map(|member| self.restrict(member.expr, member.equal()?)).chain([opaque])))
    }

    /// Lowers `whole`, which is `tuple op row`, where it is TRUE. `(a, b) > (1, 2)` is `a > 1 OR (a = 1 AND b > 2)`.
    fn compare_rows(&mut self, whole: &'a Expr, tuple: &'a Expr, op: Operator, row: &'a Expr) -> Option<Formula> {
        let is_above = match op {
            Operator::Eq => return self.tuple_in(whole, tuple, slice::from_ref(row)),
            Operator::Gt | Operator::GtEq => true,
            Operator::Lt | Operator::LtEq => false,
            _ => return None,
        };
        let members = tuple::members(tuple, slice::from_ref(row), self.terms).filter(|all| all.len() <= MAX_DEPTH)?;
        let mut rest = Formula::constant(matches!(op, Operator::GtEq | Operator::LtEq));
        for member in members.into_iter().rev() {
            let decided_here = member.and_then(|member| {
                let beyond = self.restrict(member.expr, member.beyond(is_above)?)?;
                Some(Formula::any([beyond, Formula::all([self.restrict(member.expr, member.equal()?)?, rest.clone()])]))
            });
            rest = decided_here.unwrap_or(Formula::TRUE);
        }
        Some(Formula::all([self.opaque(whole, Truth::TRUE), rest]))
    }

    fn like(&mut self, whole: &'a Expr, like: &'a Like, want: Truth) -> Option<Formula> {
        let is_plain = !like.case_insensitive && like.escape_char.is_none_or(|escape| escape == '\\');
        let key_type =
            KeyType::of(&self.terms.type_of(&like.expr)?).filter(|key_type| is_plain && *key_type == KeyType::Text)?;
        let pattern = constant(&like.pattern)?;
        let Some(pattern) = pattern.try_as_str()? else {
            return Some(Formula::constant(want.null));
        };
        match like::matching_range(pattern) {
            (matches, true) => {
                let others = key_type.not_null().minus(&matches);
                self.restrict(&like.expr, want.negated_if(like.negated).select(matches, others))
            }
            (bound, false) => {
                self.bounded(whole, &like.expr, like.negated, want, [bound, key_type.not_null(), key_type.null()])
            }
        }
    }

    /// Lowers an opaque test whose results TRUE, FALSE and NULL each confine `subject` to one of `bounds`.
    fn bounded(
        &mut self,
        whole: &'a Expr,
        subject: &'a Expr,
        negated: bool,
        want: Truth,
        bounds: [ValueSet; 3],
    ) -> Option<Formula> {
        let results = [Truth::TRUE, Truth::FALSE, Truth::NULL].map(|result| result.negated_if(negated));
        let mut cases = Vec::new();
        for (result, bound) in results.into_iter().zip(bounds) {
            if (result.yes && want.yes) || (result.no && want.no) || (result.null && want.null) {
                cases.push(Formula::all([self.opaque(whole, result), self.restrict(subject, bound)?]));
            }
        }
        Some(Formula::any(cases))
    }

    /// Lowers a CASE. `is_wanted` gives the formula for each result expression.
    fn case(
        &mut self,
        case: &'a Case,
        wants_null: bool,
        is_wanted: &dyn Fn(&mut Self, &'a Expr) -> Option<Formula>,
    ) -> Option<Formula> {
        if case.when_then_expr.len() > MAX_DEPTH {
            return None;
        }
        let mut rest = match &case.else_expr {
            Some(otherwise) => is_wanted(self, otherwise)?,
            None => Formula::constant(wants_null),
        };
        for (when, then) in case.when_then_expr.iter().rev() {
            let mut condition = |want| match &case.expr {
                // `CASE x WHEN 0.0` need not compare zeros as `=` does.
                Some(base) if self.terms.type_of(base)?.is_floating() => None,
                Some(base) => self.compare(base, Operator::Eq, when, want),
                None => Some(self.lower(when, want)),
            };
            let taken = condition(Truth::TRUE)?;
            let passed = condition(Truth::TRUE.others())?;
            rest = Formula::any([Formula::all([taken, is_wanted(self, then)?]), Formula::all([passed, rest])]);
        }
        Some(rest)
    }

    /// A formula that holds on every row where the value of `expr` lies in `set`.
    fn restrict(&mut self, expr: &'a Expr, set: ValueSet) -> Option<Formula> {
        if !self.count_step() {
            return Some(Formula::TRUE);
        }
        let data_type = self.terms.type_of(expr)?;
        if data_type == DataType::Boolean {
            let [yes, no, null] = [Value::int(1), Value::int(0), Value::Null].map(|value| set.contains(&value));
            return Some(self.lower(expr, Truth::of(yes, no, null)));
        }
        if let Some(value) = constant(expr).as_ref().and_then(Value::of) {
            return Some(Formula::constant(set.contains(&value)));
        }
        if let Expr::Cast(cast) = expr
            && let Some(inner) = cast::preimage(&set, &self.terms.type_of(&cast.expr)?, &data_type)
        {
            return self.restrict(&cast.expr, inner);
        }
        self.depth += 1;
        let mut bounded = None;
        let of_arguments = match expr {
            _ if self.depth > MAX_DEPTH => None,
            Expr::Case(case) => self.restrict_results(case, &data_type, &set),
            _ => monotone::bound_argument(expr, &set, self.terms.schema).and_then(
                |monotone::Bound { argument, values }| {
                    let excludes_null = !values.contains(&Value::Null);
                    self.restrict(argument, values).inspect(|_| bounded = excludes_null.then_some(argument))
                },
            ),
        };
        self.depth -= 1;
        let of_term = self.term_in(expr, data_type, set, bounded);
        Some(match of_arguments {
            Some(of_arguments) => Formula::all([of_arguments, of_term]),
            None => of_term,
        })
    }

    /// What follows for the parts of `case` from its value lying in `set`.
    fn restrict_results(&mut self, case: &'a Case, data_type: &DataType, set: &ValueSet) -> Option<Formula> {
        self.case(case, set.contains(&Value::Null), &|this, result| {
            this.terms.type_of(result).filter(|result_type| logical_type(result_type) == logical_type(data_type))?;
            this.restrict(result, set.clone())
        })
    }

    fn opaque(&mut self, expr: &'a Expr, want: Truth) -> Formula {
        let point = |value: i32| ValueSet::range(Value::int(value), Some(Value::int(value + 1)));
        self.term_in(expr, DataType::Boolean, want.select(point(1), point(0)), None)
    }

    /// Tests `expr` as a term, and infers that its strict arguments are not NULL. The `bounded` argument is skipped: it
    /// is known already, and lowering it again would double the work at each level of `a + 1 + 1 + …`.
    fn term_in(&mut self, expr: &'a Expr, data_type: DataType, set: ValueSet, bounded: Option<&Expr>) -> Formula {
        let needs_arguments = !set.contains(&Value::Null);
        let member = Formula::member(self.terms.intern(Subject::Value(expr), data_type), set);
        let mut arguments = strict_arguments(expr);
        arguments.retain(|argument| bounded.is_none_or(|bounded| !std::ptr::eq(*argument, bounded)));
        if !needs_arguments || arguments.is_empty() || self.depth > MAX_DEPTH {
            return member;
        }
        self.depth += 1;
        let present = arguments.into_iter().filter_map(|argument| self.is_null(argument, Truth::FALSE));
        let formula = Formula::all(present.chain([member]));
        self.depth -= 1;
        formula
    }
}

/// The arguments that make `expr` NULL when they are.
fn strict_arguments(expr: &Expr) -> Vec<&Expr> {
    // `||` on lists passes over a NULL, and a NULL list contains the empty one.
    const ON_LISTS: [Operator; 3] = [Operator::StringConcat, Operator::AtArrow, Operator::ArrowAt];
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.returns_null_on_null() && !ON_LISTS.contains(op) => {
            vec![left, right]
        }
        Expr::Like(like) | Expr::SimilarTo(like) => vec![&like.expr, &like.pattern],
        Expr::Negative(inner) => vec![inner],
        // A NULL that is cast to a list becomes `[NULL]`.
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) if !field.data_type().is_nested() => {
            vec![expr]
        }
        Expr::ScalarFunction(call) if call.func.is_strict() => call.args.iter().collect(),
        _ => Vec::new(),
    }
}

/// The values of a term for which `term op value` is TRUE, and those for which it is FALSE.
fn comparison(key_type: KeyType, op: Operator, value: Value<'static>) -> (ValueSet, ValueSet) {
    let is_distinctness = matches!(op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom);
    if value == Value::Null && !is_distinctness {
        return (ValueSet::empty(), ValueSet::empty());
    }
    let yes = key_type.compared(op, value);
    let no = if is_distinctness { yes.clone().complement() } else { key_type.not_null().minus(&yes) };
    match op {
        Operator::NotEq | Operator::IsDistinctFrom => (no, yes),
        _ => (yes, no),
    }
}

/// DataFusion equates the two zeros of plain floats only, so a dictionary of floats is left alone.
fn comparable_key_type(data_type: &DataType) -> Option<KeyType> {
    KeyType::of(data_type).filter(|key_type| !key_type.is_float() || data_type.is_floating())
}

/// The value of a literal, if it is in the same key domain as values of `data_type`.
fn value_as(literal: &ScalarValue, data_type: &DataType) -> Option<Value<'static>> {
    let literal_type = literal.data_type();
    let is_alike =
        literal_type == *data_type || literal.is_null() || logical_type(&literal_type) == logical_type(data_type);
    Value::of(literal).filter(|_| is_alike)
}
