//! What an index's owner might do about it.

use std::fmt;

use super::optimize::reason_to_optimize;
use super::seek_maps::old_maps_advice;
use crate::runtime::{OpenIndex, Snapshot};

/// An item of `advice` in `index_status`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Advice {
    /// The kind of advice.
    pub kind: AdviceKind,
    /// Why, in words.
    pub reason: String,
}

/// The kind of an [`Advice`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum AdviceKind {
    /// Queries scan files that `REFRESH` would index.
    Refresh,
    /// `OPTIMIZE` would make it smaller or faster.
    Optimize,
    /// No query of this runtime has read it.
    Unused,
    /// Another index serves every query that it does.
    Redundant,
    /// `REFRESH … FULL` would replace seek maps of an earlier release with faster ones.
    Rebuild,
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", format!("{:?}", self.kind).to_lowercase(), self.reason)
    }
}

pub(crate) fn advice_on(index: &OpenIndex, snapshot: &Snapshot, is_at_the_head: bool) -> Vec<Advice> {
    let files = snapshot.listing.files.len() as u64;
    let covered = index.live_files.len();
    let is_unused = index.usage.lookups() == 0;
    let reasons = [
        (AdviceKind::Refresh, (covered < files).then(|| format!("it lacks {} of {files} files", files - covered))),
        (AdviceKind::Optimize, reason_to_optimize(index, is_at_the_head).map(|(reason, _)| reason)),
        (AdviceKind::Rebuild, old_maps_advice(index, snapshot).filter(|_| is_at_the_head)),
        (AdviceKind::Unused, is_unused.then(|| "no query of this runtime has read it".into())),
        (AdviceKind::Redundant, replacement_for(index, snapshot).map(|name| format!("{name} serves the same queries"))),
    ];
    reasons.into_iter().filter_map(|(kind, reason)| Some(Advice { kind, reason: reason? })).collect()
}

/// Names an index that makes `index` redundant. Among equivalent indexes the first by name is kept, so that all the
/// advice can be followed at once.
fn replacement_for<'a>(index: &OpenIndex, snapshot: &'a Snapshot) -> Option<&'a str> {
    let definition = &index.bound.definition;
    let others = snapshot.open_indexes().map(|other| &other.bound.definition);
    others
        .filter(|other| other.can_replace(definition))
        .find(|other| other.name() < definition.name() || !definition.can_replace(other))
        .map(|other| other.name())
}
