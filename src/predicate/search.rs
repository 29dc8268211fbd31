//! The search for values that satisfy a formula, by narrowing sets and splitting cases.

use std::rc::Rc;

use super::formula::Formula;
use super::terms::{TermId, Terms};
use crate::key::ValueSet;

/// The work allowed beyond reading the input, in units of about one comparison of set edges.
const BUDGET: usize = 500_000;
/// The work that one evaluation by DataFusion counts as.
const EVALUATION_COST: usize = 1_000;
/// The most combinations of column values on which a computed term is evaluated.
const MAX_EVALUATIONS: usize = 64;
const MAX_DEPTH: usize = 400;

/// For each term, the values that it may still take.
pub(super) type Candidates = Vec<Rc<ValueSet>>;

pub(super) struct OverBudget;

type Outcome<T> = Result<T, OverBudget>;

pub(super) struct Search<'s, 'a> {
    terms: &'s Terms<'a>,
    domains: Candidates,
    /// For each term, how many conditions lie between it and the goal. Near ones are split first,
    /// so that unrelated ORs do not multiply the cases.
    distance: Vec<usize>,
    budget: usize,
}

impl<'s, 'a> Search<'s, 'a> {
    /// Finds sets from which every choice of values satisfies both formulas. `None` if no values do.
    pub fn run(terms: &'s Terms<'a>, premise: &Formula, goal: &Formula) -> Outcome<Option<Candidates>> {
        let mut input_size = 0;
        for formula in [premise, goal] {
            formula.for_each_member(&mut |_, set| input_size += set.size());
        }
        let mut search = Search {
            terms,
            domains: terms.all.iter().map(|term| Rc::new(term.domain())).collect(),
            distance: distances(terms, premise, goal),
            budget: BUDGET + 8 * input_size,
        };
        search.solve(search.domains.clone(), vec![premise, goal], 0)
    }

    fn spend(&mut self, work: usize) -> Outcome<()> {
        self.budget = self.budget.checked_sub(work).ok_or(OverBudget)?;
        Ok(())
    }

    fn solve(&mut self, mut candidates: Candidates, goals: Vec<&Formula>, depth: usize) -> Outcome<Option<Candidates>> {
        self.spend(if depth < MAX_DEPTH { candidates.len() + goals.len() + 4 } else { usize::MAX })?;
        let Some(mut choices) = self.propagate(&mut candidates, goals)? else {
            return Ok(None);
        };
        let Some(best) = (0..choices.len()).min_by_key(|&at| (choices[at].distance, choices[at].open.len())) else {
            return self.check_computed(candidates, 0);
        };
        let split = choices.swap_remove(best);
        for case in split.open {
            let goals = choices.iter().map(|choice| choice.whole).chain([case]).collect();
            if let Some(found) = self.solve(candidates.clone(), goals, depth + 1)? {
                return Ok(Some(found));
            }
            // The later cases need not cover this one again.
            if let Formula::In(term, set) = case {
                self.spend(candidates[*term].size() + set.size())?;
                candidates[*term] = Rc::new(candidates[*term].minus(set));
                if candidates[*term].is_empty() {
                    break;
                }
            }
        }
        Ok(None)
    }

    /// Narrows the candidates by all that needs no case split. Returns the ORs that remain, or
    /// `None` on a contradiction.
    fn propagate<'f>(
        &mut self,
        candidates: &mut Candidates,
        mut goals: Vec<&'f Formula>,
    ) -> Outcome<Option<Vec<OpenDisjunction<'f>>>> {
        let mut choices: Vec<OpenDisjunction> = Vec::new();
        let mut disjunctions = Vec::new();
        loop {
            while let Some(goal) = goals.pop() {
                match goal {
                    Formula::And(parts) => goals.extend(parts),
                    Formula::Or(parts) => disjunctions.push((goal, parts.as_slice())),
                    Formula::In(term, set) => match self.status(goal, candidates, &mut 0)? {
                        Some(false) => return Ok(None),
                        Some(true) => {}
                        None => {
                            self.spend(candidates[*term].size() + set.size())?;
                            candidates[*term] = Rc::new(candidates[*term].intersect(set));
                            disjunctions.extend(choices.drain(..).map(|choice| (choice.whole, choice.parts)));
                        }
                    },
                }
            }
            if disjunctions.is_empty() {
                return Ok(Some(choices));
            }
            'next: for (whole, parts) in disjunctions.drain(..) {
                let mut open = Vec::new();
                let mut distance = usize::MAX;
                for part in parts {
                    match self.status(part, candidates, &mut distance)? {
                        Some(true) => continue 'next,
                        Some(false) => {}
                        None => open.push(part),
                    }
                }
                match open[..] {
                    [] => return Ok(None),
                    [only] => goals.push(only),
                    _ => choices.push(OpenDisjunction { whole, parts, open, distance }),
                }
            }
        }
    }

    /// Whether `formula` holds for all the candidates or for none, if that needs no case split. Lowers `distance` to
    /// that of the nearest undecided term.
    fn status(&mut self, formula: &Formula, candidates: &Candidates, distance: &mut usize) -> Outcome<Option<bool>> {
        let (parts, decisive) = match formula {
            Formula::And(parts) => (parts, false),
            Formula::Or(parts) => (parts, true),
            Formula::In(term, set) => {
                let remaining = &candidates[*term];
                self.spend(remaining.size().min(set.size()))?;
                if remaining.is_disjoint(set) {
                    return Ok(Some(false));
                }
                if remaining.is_subset(set) {
                    return self.spend(remaining.size()).map(|()| Some(true));
                }
                *distance = self.distance[*term].min(*distance);
                return Ok(None);
            }
        };
        let mut status = Some(!decisive);
        for part in parts {
            match self.status(part, candidates, distance)? {
                Some(value) if value == decisive => return Ok(Some(decisive)),
                Some(_) => {}
                None => status = None,
            }
        }
        Ok(status)
    }

    /// Evaluates each computed term, from `first` on, whose columns have few candidates left:
    /// `x = 4` leaves no row with `x % 2 <> 0`.
    fn check_computed(&mut self, mut candidates: Candidates, first: TermId) -> Outcome<Option<Candidates>> {
        for (id, term) in self.terms.all.iter().enumerate().skip(first) {
            let Some(inputs) = term.inputs.as_ref().filter(|_| candidates[id] != self.domains[id]) else {
                continue;
            };
            let members = inputs.iter().map(|&input| candidates[input].members(MAX_EVALUATIONS));
            let Some(members) = members.collect::<Option<Vec<_>>>() else {
                continue;
            };
            if members.iter().fold(1, |product: usize, values| product.saturating_mul(values.len())) > MAX_EVALUATIONS {
                continue;
            }
            if let Some((&input, values)) = inputs.iter().zip(&members).find(|(_, values)| values.len() > 1) {
                for value in values {
                    self.spend(candidates.len())?;
                    candidates[input] = Rc::new(self.terms.all[input].key_type.only(value.clone()));
                    if let Some(found) = self.check_computed(candidates.clone(), id)? {
                        return Ok(Some(found));
                    }
                }
                return Ok(None);
            }
            self.spend(EVALUATION_COST)?;
            let value = self.terms.evaluate(id, |input| candidates[input].single());
            // A result outside the term's type shows nothing: decimal arithmetic can exceed its precision.
            if value.is_some_and(|value| self.domains[id].contains(&value) && !candidates[id].contains(&value)) {
                return Ok(None);
            }
        }
        Ok(Some(candidates))
    }
}

/// An OR with more than one part that may still hold.
struct OpenDisjunction<'f> {
    whole: &'f Formula,
    parts: &'f [Formula],
    open: Vec<&'f Formula>,
    distance: usize,
}

fn distances(terms: &Terms, premise: &Formula, goal: &Formula) -> Vec<usize> {
    const FARTHEST: usize = 4;
    let mut distance = vec![FARTHEST; terms.all.len()];
    goal.for_each_member(&mut |term, _| distance[term] = 0);
    let Formula::And(conditions) = premise else {
        return distance;
    };
    for step in 1..FARTHEST {
        for condition in conditions {
            let mut is_near = false;
            condition.for_each_member(&mut |term, _| is_near |= distance[term] < step);
            if is_near {
                condition.for_each_member(&mut |term, _| distance[term] = distance[term].min(step));
            }
        }
    }
    distance
}
