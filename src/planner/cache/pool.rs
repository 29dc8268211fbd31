//! Lends each run a template. One that holds parameter values or subquery results serves one run at a time.

use std::sync::{Arc, Weak};

use datafusion::common::ScalarValue;
use parking_lot::Mutex;

use super::template::Template;

/// How many templates of one plan are kept for runs that cannot share one.
const MAX_IDLE: usize = 8;

/// The templates of one plan that no run has to itself.
#[derive(Debug, Default)]
pub(super) struct Templates(Mutex<Vec<Arc<Template>>>);

/// One run's sole use of a template.
#[derive(Debug)]
pub(super) struct Lease {
    template: Arc<Template>,
    idle: Weak<Templates>,
}

impl Templates {
    pub fn take(&self) -> Option<Arc<Template>> {
        let mut idle = self.0.lock();
        idle.pop_if(|template| !template.can_be_shared()).or_else(|| idle.last().cloned())
    }

    pub fn keep(&self, template: Arc<Template>) {
        let mut idle = self.0.lock();
        if idle.len() < MAX_IDLE {
            idle.push(template);
        }
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

impl Lease {
    /// `None` if runs can share `template`.
    pub fn new(template: &Arc<Template>, values: &[ScalarValue], idle: &Arc<Templates>) -> Option<Arc<Self>> {
        template.set_values(values);
        (!template.can_be_shared()).then(|| Arc::new(Self { template: template.clone(), idle: Arc::downgrade(idle) }))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.template.clear_values();
        self.idle.upgrade().inspect(|idle| idle.keep(self.template.clone()));
    }
}
