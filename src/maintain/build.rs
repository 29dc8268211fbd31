//! The operations that index data files: create and refresh. Also drop.

use std::sync::Arc;

use datafusion::error::Result;

use super::adopt::{Adopted, Purpose};
use super::attempts::Attempts;
use super::draft::Draft;
use super::optimize::has_too_many_deltas;
use super::seek_maps::files_to_map;
use super::write::GroupingStrategy;
use super::{Hashes, IndexChange, Job, Maintainer, Source, Status, WholeFiles};
use crate::definition::{BoundIndex, Definition, IndexSpec};
use crate::error::{ErrorKind, bail, cause, failure};
use crate::kind::{bind, find_kind};
use crate::runtime::{OpenIndex, Snapshot};
use crate::store::{Commit, CoveredFile, Grouping, Manifest, NewFiles, Operation, is_worth_mapping};
use crate::table::Spool;

struct Refreshable<'a> {
    index: Arc<BoundIndex>,
    /// The state to add to, unless the index is to be built anew.
    base: Option<&'a OpenIndex>,
}

impl Maintainer {
    pub async fn create(&self, spec: &IndexSpec) -> Result<IndexChange> {
        let name = if spec.is_unnamed { spec.default_name(&self.table_name, |_| false) } else { spec.name.clone() };
        let named = IndexSpec { name, ..spec.clone() };
        let definition =
            Definition::try_new(&named, &find_kind(spec.kind)?, &self.table.columns(), self.session.as_ref());
        let definition = definition.map_err(|error| self.cannot("create", &named.name, error))?;
        match spec.is_unnamed {
            true => self.create_unnamed(spec, definition).await,
            false => self.create_named(definition, spec.if_not_exists).await,
        }
    }

    /// Creates an index with a generated name. Unlike PostgreSQL, this skips a duplicate of an existing index, so that
    /// a script can run again.
    async fn create_unnamed(&self, spec: &IndexSpec, wanted: Definition) -> Result<IndexChange> {
        let mut attempts = Attempts::new();
        loop {
            let snapshot = self.snapshot().await?;
            if let Some(same) = snapshot.open_indexes().find(|index| index.bound.definition.is_same_as(&wanted)) {
                return Ok(IndexChange::new(same.bound.name(), Status::Skipped));
            }
            let name = spec.default_name(&self.table_name, |name| snapshot.slot(name).is_some());
            match self.create_named(wanted.clone().named(&name), false).await {
                Err(error) if ErrorKind::AlreadyExists.caused(&error) => attempts.wait().await?,
                outcome => return outcome,
            }
        }
    }

    async fn create_named(&self, definition: Definition, if_not_exists: bool) -> Result<IndexChange> {
        let name = &definition.name().to_owned();
        let cannot = |error| self.cannot("create", name, error);
        let index = self.bind(definition).map_err(cannot)?;
        let exists = |commit: &Commit| match commit.index_state(name) {
            Some(_) if !if_not_exists => {
                bail!(
                    AlreadyExists,
                    "table {} already has an index named {name}: drop it, choose another name, or use IF NOT EXISTS",
                    self.table_name
                )
            }
            state => Ok(state.is_some()),
        };
        let mut attempts = Attempts::new();
        // Check before adopting, so that a refusal writes nothing.
        while !exists(&self.log().await?.head().await?.commit)? {
            let Adopted { snapshot, .. } = self.adopt_files(Purpose::Build).await.map_err(cannot)?;
            if exists(&snapshot.head.commit)? {
                break;
            }
            let files = self.new_files(&snapshot);
            let draft = self.index_files(&snapshot, &index, None, Status::Created, &files).await;
            if let Some(change) = self.publish(&snapshot, Operation::Create, draft, &files).await.map_err(cannot)? {
                self.clean_after(change.commit_id).await;
                return Ok(change);
            }
            attempts.wait().await?;
        }
        Ok(IndexChange::new(name, Status::Skipped))
    }

    pub fn bind(&self, definition: Definition) -> Result<Arc<BoundIndex>> {
        bind(definition, &self.table.columns(), self.session.as_ref())
    }

    /// Drops the indexes in one commit. Returns its number, or `None` if none exists and `if_exists` allows that.
    pub async fn drop_indexes(&self, names: &[&str], if_exists: bool) -> Result<Option<u64>> {
        let remove = |_: &_, commit: &mut Commit| {
            if let Some(missing) = names.iter().find(|name| !if_exists && commit.index_state(name).is_none()) {
                return Err(self.no_such_index(missing, commit));
            }
            Ok(names.iter().filter(|name| commit.remove_index(name)).count() > 0)
        };
        self.commit_metadata(Operation::Drop, &names.join(", "), remove).await
    }

    pub async fn refresh(&self, name: &str, full: bool) -> Result<IndexChange> {
        let change = self.refresh_and_merge(name, full, &mut None).await?;
        self.clean_after_refresh(full, change.commit_id).await;
        Ok(change)
    }

    /// Refreshes every index, from one read of each new file. One that fails does not hold up the others.
    pub async fn refresh_all(&self, full: bool) -> Vec<Result<IndexChange>> {
        let names = match self.index_names().await {
            Ok(names) => names,
            Err(error) => return vec![Err(error)],
        };
        let sharing = Self { spool: Some(Arc::new(Spool::new(self.session.task_ctx()))), ..self.clone() };
        let mut copies_recognised_in = None;
        let mut outcomes = Vec::new();
        for name in names {
            outcomes.push(sharing.refresh_and_merge(&name, full, &mut copies_recognised_in).await);
        }
        drop(sharing);
        let commit_id = outcomes.iter().flatten().filter_map(|change| change.commit_id).max();
        self.clean_after_refresh(full && commit_id.is_some(), commit_id).await;
        outcomes
    }

    async fn clean_after_refresh(&self, full: bool, commit_id: Option<u64>) {
        if full && let Err(error) = async { self.log().await?.remove_corrupt_files().await }.await {
            log::warn!("the index is rebuilt, but its log was not checked: {}", cause(&error));
        }
        self.clean_after(commit_id).await;
    }

    /// Refreshes one index, and merges its deltas if there are too many. `copies_recognised_in` is shared by all the
    /// indexes of a statement, since that one commit serves them all.
    async fn refresh_and_merge(
        &self,
        name: &str,
        full: bool,
        copies_recognised_in: &mut Option<u64>,
    ) -> Result<IndexChange> {
        let cannot = |error| self.cannot("refresh", name, error);
        if full && !self.is_at_the_head().await? {
            return Err(cannot(failure!(
                Invalid,
                "it is opened at an earlier version, and FULL would drop the entries of the current table's files: \
                 leave out FULL, or run it on the current table"
            )));
        }
        let mut attempts = Attempts::new();
        loop {
            // Check before adopting, so that a refusal writes nothing.
            self.refreshable(self.snapshot().await?.as_ref(), name, full)?;
            let purpose = if full { Purpose::FullRefresh } else { Purpose::Build };
            let adopted = self.adopt_files(purpose).await.map_err(cannot)?;
            *copies_recognised_in = adopted.copies_recognised_in.or(*copies_recognised_in);
            let snapshot = adopted.snapshot;
            let Refreshable { index, base } = self.refreshable(&snapshot, name, full)?;
            let is_current = |base: &OpenIndex| {
                base.unretired_files.len() as usize == base.manifest.files.len()
                    && snapshot.file_ids.iter().flatten().all(|id| base.unretired_files.contains(*id))
            };
            if base.is_some_and(is_current) {
                let status = copies_recognised_in.map_or(Status::Skipped, |_| Status::Refreshed);
                return Ok(IndexChange { commit_id: *copies_recognised_in, ..IndexChange::new(name, status) });
            }
            let files = self.new_files(&snapshot);
            let draft = self.index_files(&snapshot, &index, base, Status::Refreshed, &files).await;
            let needs_merging = draft.as_ref().is_ok_and(|draft| has_too_many_deltas(&draft.manifest));
            if let Some(mut change) =
                self.publish(&snapshot, Operation::Refresh, draft, &files).await.map_err(cannot)?
            {
                if needs_merging {
                    self.merge_deltas(&mut change).await;
                }
                return Ok(change);
            }
            attempts.wait().await?;
        }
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
            let renamed = record.definition.clone().follow_renames(&columns, session)?;
            self.bind(renamed.with_current_fingerprints(&columns, session)?)
        };
        Ok(Refreshable { index: rebound().map_err(|error| self.cannot("refresh", name, error))?, base: None })
    }

    /// Indexes the adopted files that `base` does not cover.
    async fn index_files(
        &self,
        snapshot: &Arc<Snapshot>,
        index: &Arc<BoundIndex>,
        base: Option<&OpenIndex>,
        status: Status,
        files: &Arc<NewFiles>,
    ) -> Result<Draft> {
        let is_new = |id: &_| base.is_none_or(|base| !base.unretired_files.contains(*id));
        let mut ids: Vec<_> = snapshot.all_files.ids.iter().filter(is_new).collect();
        let is_rebuild = status == Status::Refreshed && base.is_none();
        let mut hashes = if is_rebuild { Hashes::new() } else { snapshot.known_hashes() };
        let needs_a_hash = |id: &&_| !snapshot.listing.is_versioned() && !hashes.contains_key(*id);
        let whole = WholeFiles {
            to_map: files_to_map(index, is_rebuild, snapshot).await?,
            to_hash: ids.iter().filter(needs_a_hash).copied().collect(),
        };
        if let Some(spool) = &self.spool {
            // Fetching all of a file that is too small for a seek map takes no longer than fetching one column.
            let small = ids.iter().copied().filter(|id| !snapshot.lineage.get(*id).is_some_and(is_worth_mapping));
            let positions = whole.ids().into_iter().chain(small).filter_map(|id| snapshot.position(id));
            spool.admit(&snapshot.listing.store, positions.map(|position| snapshot.file(position)));
        }
        let source = Source::Files { ids: ids.clone() };
        let covered = base.map(|base| base.covered_among(&base.unretired_files)).unwrap_or_default();
        // With no entry left to keep, the groups can be chosen anew.
        let kept = base.filter(|_| covered.iter().any(|file| file.entries > 0));
        let strategy = match kept {
            Some(kept) => GroupingStrategy::By(kept.manifest.grouping.clone()),
            None => GroupingStrategy::fresh(&index.definition, source.size(snapshot)),
        };

        let written = self.produce(Job { snapshot, index, source, strategy, whole, files }).await?;
        hashes.extend(written.hashes);

        for position in written.changed_files.iter().filter_map(|id| snapshot.position(*id)) {
            self.warn_left_out(snapshot.file(position), "it changed while it was read");
        }
        ids.retain(|id| !written.changed_files.contains(id));

        let after_the_covered = covered.iter().map(|file| file.id + 1).max().unwrap_or(0);
        let first_counted_file = base.and_then(|base| base.manifest.first_counted_file).or(Some(after_the_covered));
        let mut manifest =
            Manifest { grouping: written.grouping, files: covered, segments: Vec::new(), first_counted_file };
        if let Some(kept) = kept {
            let is_dead = |group| manifest.grouping == Grouping::SourceFile && !kept.unretired_files.contains(group);
            manifest.segments.extend(kept.manifest.segments.iter().filter(|segment| !is_dead(segment.group)).cloned());
        }
        manifest.append(written.segments);
        manifest.files.extend(ids.iter().map(|&id| CoveredFile {
            id,
            entries: written.entries_by_file.get(&id).copied().unwrap_or(0),
            hash: hashes.get(&id).copied(),
        }));

        let mut change = IndexChange::new(index.name(), status);
        change.files_indexed = ids.len() as u64;
        change.entries_added = written.entries_by_file.values().sum();
        Ok(Draft { definition: index.definition.clone(), manifest, change, is_rebuild })
    }
}
