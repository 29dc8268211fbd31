//! A trial run of a plan: once it exceeds a budget of work, the query abandons it for a fallback plan.

use datafusion::error::Result;
use parking_lot::Mutex;

use crate::error::bail;

/// An amount of each kind of work whose estimate can prove wrong.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Work {
    pub blocks: usize,
    /// Entries whose rows are read to test the residual, before a limit counts them.
    pub checked: usize,
    /// Entries whose rows are fetched for the result.
    pub fetched: usize,
}

impl Work {
    pub const UNLIMITED: Self = Self { blocks: usize::MAX, checked: usize::MAX, fetched: usize::MAX };
}

/// A budget, shared by the operators of the plan on trial and the operator that can switch to the fallback.
#[derive(Debug)]
pub(crate) struct Trial {
    pub budget: Work,
    state: Mutex<State>,
}

#[derive(Debug)]
enum State {
    Open { spent: Work },
    Confirmed,
    Abandoned,
}

impl Trial {
    pub fn new(budget: Work) -> Self {
        // Nothing is limited until `open`, since nothing could switch plans yet.
        Self { budget, state: Mutex::new(State::Confirmed) }
    }

    pub fn open(&self) {
        *self.state.lock() = State::Open { spent: Work::default() };
    }

    /// Counts `work`, and fails the plan once the budget is exceeded. Nothing is limited after [`Self::confirm`].
    pub fn spend(&self, work: Work) -> Result<()> {
        let mut state = self.state.lock();
        if let State::Open { spent } = &mut *state {
            spent.blocks += work.blocks;
            spent.checked += work.checked;
            spent.fetched += work.fetched;
            let Work { blocks, checked, fetched } = self.budget;
            if spent.blocks > blocks || spent.checked > checked || spent.fetched > fetched {
                *state = State::Abandoned;
            }
        }
        if let State::Abandoned = *state {
            bail!(Retry, "the lookup proved larger than its estimate");
        }
        Ok(())
    }

    /// Commits the query to the plan, unless that has run over its budget.
    pub fn confirm(&self) -> bool {
        let mut state = self.state.lock();
        if let State::Abandoned = *state {
            return false;
        }
        *state = State::Confirmed;
        true
    }
}
