//! Bringing indexes up to date with the table's files.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;

use super::adopt::Purpose;
use super::build::Builder;
use super::change::{Change, Step};
use super::optimize::has_too_many_deltas;
use super::seek_maps::old_maps_advice;
use super::{IndexChange, Maintainer, Status};
use crate::definition::BoundIndex;
use crate::error::{ErrorKind, bail, cause};
use crate::runtime::{OpenIndex, Snapshot};
use crate::store::{NewFiles, Operation};
use crate::table::Spool;

struct Refresh {
    maintainer: Maintainer,
    full: bool,
    /// Belongs to the latest snapshot.
    builder: Option<Builder>,
    /// The commit in which copies took over their originals' ids. It refreshes every index.
    copies_recognised_in: Option<u64>,
    /// The indexes that it leaves with too many deltas.
    to_merge: Vec<String>,
}

struct Refreshable<'a> {
    index: Arc<BoundIndex>,
    /// The state to add to, unless the index is to be built anew.
    base: Option<&'a OpenIndex>,
}

impl Maintainer {
    pub async fn refresh(&self, name: &str, full: bool) -> Result<IndexChange> {
        let change = self.refresh_named(&[name.into()], full).await.remove(0)?;
        self.clean_after_refresh(full, change.commit_id).await;
        Ok(change)
    }

    /// Refreshes every index. One that fails does not hold up the others.
    pub async fn refresh_all(&self, full: bool) -> Vec<Result<IndexChange>> {
        let outcomes = match self.index_names().await {
            Ok(names) => self.refresh_named(&names, full).await,
            Err(error) => return vec![Err(error)],
        };
        let commit_id = last_commit(&outcomes);
        self.clean_after_refresh(full && commit_id.is_some(), commit_id).await;
        outcomes
    }

    /// Refreshes the indexes from one read of each new file, and merges their deltas if there are too many.
    pub(super) async fn refresh_named(&self, names: &[String], full: bool) -> Vec<Result<IndexChange>> {
        if names.is_empty() {
            return Vec::new();
        }
        let spool = (names.len() > 1).then(|| Arc::new(Spool::new(self.session.task_ctx())));
        let maintainer = Self { spool, ..self.clone() };
        let mut refresh = Refresh { maintainer, full, builder: None, copies_recognised_in: None, to_merge: Vec::new() };
        let mut outcomes = self.apply(&mut refresh, names).await;
        let to_merge = std::mem::take(&mut refresh.to_merge);
        drop(refresh);
        self.merge_deltas(outcomes.iter_mut().flatten().filter(|change| to_merge.contains(&change.index)).collect())
            .await;
        outcomes
    }

    async fn clean_after_refresh(&self, full: bool, commit_id: Option<u64>) {
        if full && let Err(error) = async { self.log().await?.remove_corrupt_files().await }.await {
            log::warn!("the index is rebuilt, but its log was not checked: {}", cause(&error));
        }
        self.clean_after(commit_id).await;
    }

    fn refreshable<'a>(&self, snapshot: &'a Snapshot, name: &str, full: bool) -> Result<Refreshable<'a>> {
        let slot = self.slot(snapshot, name)?;
        let is_unreachable = slot.open.as_ref().is_err_and(|problem| problem.kind() == ErrorKind::Retry);
        let Some(record) = slot.record.as_ref().filter(|_| full && !is_unreachable) else {
            let open = self.open(snapshot, name, "refresh")?;
            return Ok(Refreshable { index: open.bound.clone(), base: Some(open) });
        };
        let columns = self.table.columns();
        let rebound = || {
            if snapshot.has_int96() {
                record.definition.check_int96(&columns)?;
            }
            let session = self.session.as_ref();
            let renamed = record.definition.clone().follow_renames(&columns, session)?.follow_widening(&columns);
            self.bind(renamed.with_current_fingerprints(&columns, session)?)
        };
        Ok(Refreshable { index: rebound().map_err(|error| self.cannot("refresh", name, error))?, base: None })
    }
}

pub(super) fn last_commit(outcomes: &[Result<IndexChange>]) -> Option<u64> {
    outcomes.iter().flatten().filter_map(|change| change.commit_id).max()
}

#[async_trait]
impl Change for Refresh {
    fn operation(&self) -> Operation {
        Operation::Refresh
    }

    async fn snapshot(&mut self, names: &[String]) -> Result<Arc<Snapshot>> {
        let maintainer = &mut self.maintainer;
        if self.full && !maintainer.is_at_the_head().await? {
            bail!(
                Invalid,
                "it is opened at an earlier version, and FULL would drop the entries of the current table's files: \
                 leave out FULL, or run it on the current table"
            );
        }
        self.builder = None;
        // Check before adopting, so that a refusal writes nothing.
        let snapshot = maintainer.snapshot_with_current_columns().await?;
        if names.iter().all(|name| maintainer.refreshable(&snapshot, name, self.full).is_err()) {
            return Ok(snapshot);
        }
        if self.full {
            // Entries in memory may be of a file that was overwritten with no sign of it.
            maintainer.runtime.forget_snapshot(&maintainer.table, maintainer.session.as_ref())?;
        }
        let adopted = maintainer.adopt_files(if self.full { Purpose::FullRefresh } else { Purpose::Build }).await?;
        self.copies_recognised_in = adopted.copies_recognised_in.or(self.copies_recognised_in);
        Ok(adopted.snapshot)
    }

    async fn draft(&mut self, snapshot: &Arc<Snapshot>, name: &str, files: &Arc<NewFiles>) -> Result<Step> {
        let Refreshable { index, base } = self.maintainer.refreshable(snapshot, name, self.full)?;
        let is_current = |base: &OpenIndex| {
            base.unretired_files.len() as usize == base.manifest.files.len()
                && snapshot.all_files.ids.is_subset(&base.unretired_files)
        };
        let advice = base.and_then(|base| old_maps_advice(base, snapshot));
        if base.is_some_and(is_current) {
            let status = self.copies_recognised_in.map_or(Status::Skipped, |_| Status::Refreshed);
            return Ok(Step::Done(IndexChange {
                commit_id: self.copies_recognised_in,
                advice,
                ..IndexChange::new(name, status)
            }));
        }
        let builder = self.builder.get_or_insert_with(|| Builder::new(snapshot.clone(), self.full));
        let draft = builder.build(&self.maintainer, &index, base, Status::Refreshed, files).await;
        let mut draft = draft.map_err(|error| self.maintainer.cannot("refresh", name, error))?;
        draft.change.advice = advice;
        self.to_merge.extend(has_too_many_deltas(&draft.manifest).then(|| name.into()));
        Ok(Step::Commit(draft))
    }
}
