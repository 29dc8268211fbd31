//! Values that are derived from a snapshot, and kept by something that outlives it, such as a cached plan.

use std::fmt::Debug;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// A value that is dropped when the snapshot that it came from leaves the cache, so that it keeps no old one alive.
#[derive(Debug)]
pub(crate) struct PerSnapshot<T>(Arc<Cell<T>>);

#[derive(Debug)]
struct Cell<T>(Mutex<Option<(Arc<Dependents>, Arc<T>)>>);

/// The cells that hold something of one snapshot. `None` once it has left the cache.
#[derive(Debug)]
pub(crate) struct Dependents(Mutex<Option<Vec<Weak<dyn Release>>>>);

/// Held by the cache. Dropping it empties the cells.
pub(super) struct ReleaseOnDrop(pub Arc<Dependents>);

trait Release: Debug + Send + Sync {
    fn release(&self, of: &Arc<Dependents>);
}

impl<T: Debug + Send + Sync + 'static> PerSnapshot<T> {
    pub fn get(&self, of: &Arc<Dependents>) -> Option<Arc<T>> {
        self.0.0.lock().as_ref().filter(|(own, _)| Arc::ptr_eq(own, of)).map(|(_, value)| value.clone())
    }

    pub fn set(&self, of: &Arc<Dependents>, value: T) {
        let mut cells = of.0.lock();
        let Some(cells) = cells.as_mut() else {
            return;
        };
        let replaced = self.0.0.lock().replace((of.clone(), Arc::new(value)));
        if replaced.is_none_or(|(own, _)| !Arc::ptr_eq(&own, of)) {
            // Sweep only before the list grows, so that the cost is constant for each cell.
            if cells.len() == cells.capacity() {
                cells.retain(|cell| cell.strong_count() > 0);
                cells.dedup_by(|a, b| a.ptr_eq(b));
            }
            cells.push(Arc::downgrade(&self.0) as _);
        }
    }
}

impl<T> Default for PerSnapshot<T> {
    fn default() -> Self {
        Self(Arc::new(Cell(Mutex::default())))
    }
}

impl Default for Dependents {
    fn default() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }
}

impl<T: Debug + Send + Sync> Release for Cell<T> {
    fn release(&self, of: &Arc<Dependents>) {
        let _dropped_after_the_lock = self.0.lock().take_if(|(own, _)| Arc::ptr_eq(own, of));
    }
}

impl Drop for ReleaseOnDrop {
    fn drop(&mut self) {
        let cells = self.0.0.lock().take();
        cells.iter().flatten().filter_map(Weak::upgrade).for_each(|cell| cell.release(&self.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_goes_when_its_snapshot_leaves_the_cache() {
        let [first, second] = [(); 2].map(|()| Arc::<Dependents>::default());
        let [first_is_cached, second_is_cached] = [&first, &second].map(|own| ReleaseOnDrop(own.clone()));
        let cell = PerSnapshot::default();
        cell.set(&first, 1);
        assert_eq!((cell.get(&first), cell.get(&second)), (Some(1.into()), None));
        cell.set(&second, 2);
        drop(first_is_cached);
        cell.set(&first, 3);
        assert_eq!(cell.get(&second), Some(2.into()));
        drop(second_is_cached);
        assert_eq!(cell.get(&second), None);
    }
}
