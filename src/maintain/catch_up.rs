//! Bringing a long rebuild or rewrite up to date with the refreshes that were committed while it ran.
//!
//! Making it again would take as long, so on a table that is refreshed all the time it would never be committed.

use std::sync::Arc;

use datafusion::error::Result;

use super::attempts::Attempts;
use super::build::Builder;
use super::draft::{Draft, segment_names, still_have_their_segments};
use super::{IndexChange, Maintainer};
use crate::kind::find_kind;
use crate::runtime::{OpenIndex, Snapshot};
use crate::store::Operation;

impl Maintainer {
    /// Indexes the files that an outdated `draft` of `base` lacks, and commits it. `None` if it must be made again.
    pub(super) async fn catch_up_and_commit(
        mut self,
        mut draft: Draft,
        mut base: Arc<Snapshot>,
        operation: Operation,
    ) -> Result<Option<IndexChange>> {
        let mut attempts = Attempts::new();
        // Only a writer that sees the newest files can cover all that the refreshes did.
        while draft.may_catch_up && self.is_at_the_head().await? {
            let snapshot = self.snapshot_with_current_columns().await?;
            if !has_only_missed_refreshes(&draft, &base, &snapshot)
                || !draft.is_valid_at(&snapshot.head.commit, &base).await?
                || !still_have_their_segments(vec![&draft], &base).await?
            {
                break;
            }
            let staged = self.stage(self.refreshed(draft, &snapshot).await?, &snapshot, operation).await?;
            let mut outcome = self.commit_drafts(&snapshot, operation, vec![staged]).await?;
            let Some(outdated) = outcome.outdated.pop() else {
                return Ok(outcome.committed.pop());
            };
            (draft, base) = (outdated, snapshot);
            attempts.wait().await?;
        }
        Ok(None)
    }

    async fn refreshed(&self, draft: Draft, snapshot: &Arc<Snapshot>) -> Result<Draft> {
        let Draft { definition, manifest, change, is_rebuild, files, .. } = draft;
        let (kind, index) = (find_kind(definition.kind())?, self.bind(definition)?);
        let base = OpenIndex::new(kind, index.clone(), Arc::new(manifest), snapshot);
        let mut draft =
            Builder::new(snapshot.clone(), false).build(self, &index, Some(&base), change.status, &files).await?;
        draft.change.files_indexed += change.files_indexed;
        draft.change.entries_added += change.entries_added;
        (draft.is_rebuild, draft.may_catch_up) = (is_rebuild, true);
        Ok(*draft)
    }
}

/// Whether the index has only been refreshed between the snapshots, and still has the segments that `draft` keeps.
fn has_only_missed_refreshes(draft: &Draft, earlier: &Snapshot, later: &Snapshot) -> bool {
    let [then, now] =
        [earlier, later].map(|snapshot| snapshot.slot(draft.name()).and_then(|slot| slot.record.as_ref()));
    let current = segment_names(later, draft.name());
    then.zip(now).is_some_and(|(then, now)| then.definition == now.definition && then.refreshed_at != now.refreshed_at)
        && earlier.head.commit.content_token == later.head.commit.content_token
        && draft.kept_and_written(earlier).0.iter().all(|name| current.contains(name))
}
