//! The operations that index data files: create and refresh. Also drop.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};

use super::adopt::{Adopted, Purpose, Scope};
use super::attempts::Attempts;
use super::draft::Draft;
use super::optimize::is_piled_up;
use super::seek_maps::mapping_for;
use super::write::Division;
use super::{IndexChange, Job, Maintainer, Source, Status};
use crate::definition::{BoundIndex, Definition, IndexSpec};
use crate::error::{ErrorKind, bail, cause, failure};
use crate::kind::{bind, kind_named};
use crate::runtime::{OpenIndex, Snapshot};
use crate::store::{Commit, CoveredFile, Grouping, Manifest, NewFiles, Operation};

struct Refreshable<'a> {
    index: Arc<BoundIndex>,
    /// The state to add to, unless the index is to be built anew.
    base: Option<&'a OpenIndex>,
}

impl Maintainer {
    pub async fn create(&self, spec: &IndexSpec) -> Result<IndexChange> {
        if spec.is_unnamed { self.create_unnamed(spec).await } else { self.create_named(spec).await }
    }

    pub(super) async fn create_named(&self, spec: &IndexSpec) -> Result<IndexChange> {
        let name = &spec.name;
        let cannot = |error| self.cannot("create", name, error);
        let kind = kind_named(spec.kind)?;
        let definition =
            Definition::try_new(spec, &kind, &self.table.columns(), self.session.as_ref()).map_err(cannot)?;
        let index = self.bind(definition).map_err(cannot)?;
        let exists = |commit: &Commit| match commit.index_state(name) {
            Some(_) if !spec.if_not_exists => {
                bail!(
                    AlreadyExists,
                    "table {} already has an index named {name}: drop it, choose another name, or use IF NOT EXISTS",
                    self.table_name
                )
            }
            state => Ok(state.is_some()),
        };
        self.table.warn_before_indexing(self.session.as_ref()).await;
        let mut attempts = Attempts::new();
        // Looked at before adopting, so that a refusal writes nothing.
        while !exists(&self.log().await?.head().await?.commit)? {
            let Adopted { snapshot, .. } = self.adopt_files(Scope::NewFiles, Purpose::Build).await.map_err(cannot)?;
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

    /// In one commit. Returns its number, or `None` if there are no such indexes and `if_exists` allows that.
    pub async fn drop_indexes(&self, names: &[&str], if_exists: bool) -> Result<Option<u64>> {
        let remove = |_: &_, commit: &mut Commit| {
            if let Some(missing) = names.iter().find(|name| !if_exists && commit.index_state(name).is_none()) {
                return Err(self.no_such_index(missing, commit));
            }
            Ok(names.iter().filter(|name| commit.remove_index(name)).count() > 0)
        };
        let commit_id = self.amend(Operation::Drop, &names.join(", "), remove).await?;
        self.clean_after(commit_id).await;
        Ok(commit_id)
    }

    pub async fn refresh(&self, name: &str, full: bool) -> Result<IndexChange> {
        let change = self.refresh_and_merge(name, full).await?;
        if full && let Err(error) = async { self.log().await?.remove_corrupt_files().await }.await {
            log::warn!("the index is rebuilt, but its log was not checked: {}", cause(&error));
        }
        self.clean_after(change.commit_id).await;
        Ok(change)
    }

    /// Refreshes every index, and returns the failures. One that fails does not hold up the others.
    pub async fn refresh_all(&self) -> Vec<DataFusionError> {
        let names = match self.index_names().await {
            Ok(names) => names,
            Err(error) => return vec![error],
        };
        let mut commit_id = None;
        let mut failures = Vec::new();
        for name in names {
            match self.refresh_and_merge(&name, false).await {
                Ok(change) => commit_id = change.commit_id.or(commit_id),
                Err(error) => failures.push(error),
            }
        }
        self.clean_after(commit_id).await;
        failures
    }

    async fn refresh_and_merge(&self, name: &str, full: bool) -> Result<IndexChange> {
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
            // Looked at before adopting, so that a refusal writes nothing.
            self.refreshable(self.snapshot().await?.as_ref(), name, full)?;
            let scope = if full { Scope::AllFiles } else { Scope::NewFiles };
            let Adopted { snapshot, .. } = self.adopt_files(scope, Purpose::Build).await.map_err(cannot)?;
            let Refreshable { index, base } = self.refreshable(&snapshot, name, full)?;
            let is_current = |base: &OpenIndex| {
                base.unretired_files.len() as usize == base.manifest.files.len()
                    && snapshot.file_ids.iter().flatten().all(|id| base.unretired_files.contains(*id))
            };
            if base.is_some_and(is_current) {
                return Ok(IndexChange::new(name, Status::Skipped));
            }
            let files = self.new_files(&snapshot);
            let draft = self.index_files(&snapshot, &index, base, Status::Refreshed, &files).await;
            let needs_merging = draft.as_ref().is_ok_and(|draft| is_piled_up(&draft.manifest));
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
            return self
                .open(snapshot, name, "refresh")
                .map(|open| Refreshable { index: open.bound.clone(), base: Some(open) });
        };
        let columns = self.table.columns();
        let rebound = || {
            if snapshot.has_int96() {
                record.definition.check_int96(&columns)?;
            }
            let session = self.session.as_ref();
            self.bind(record.definition.clone().renamed_for(&columns, session)?.with_functions_of(&columns, session)?)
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
        let mut ids: Vec<_> = snapshot
            .all_files
            .ids
            .iter()
            .filter(|id| base.is_none_or(|base| !base.unretired_files.contains(*id)))
            .collect();
        let is_rebuild = status == Status::Refreshed && base.is_none();
        let source = Source::Files { ids: ids.clone(), mapping: mapping_for(index, is_rebuild, snapshot).await? };
        let covered = base.map(|base| base.covered_among(&base.unretired_files)).unwrap_or_default();
        // With no entry left to keep, the groups can be chosen anew.
        let kept = base.filter(|_| covered.iter().any(|file| file.entries > 0));
        let division = match kept {
            Some(kept) => Division::By(kept.manifest.grouping.clone()),
            None => Division::fresh(&index.definition, source.size(snapshot)),
        };

        let written = self.produce(Job { snapshot, index, source, division, files }).await?;

        for position in written.changed_files.iter().filter_map(|id| snapshot.position(*id)) {
            self.warn_left_out(&snapshot.file(position).meta.location, "it changed while it was read");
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
        manifest.files.extend(
            ids.iter().map(|&id| CoveredFile { id, entries: written.entries_by_file.get(&id).copied().unwrap_or(0) }),
        );

        let mut change = IndexChange::new(index.name(), status);
        change.files_indexed = ids.len() as u64;
        change.entries_added = written.entries_by_file.values().sum();
        Ok(Draft { definition: index.definition.clone(), manifest, change, is_rebuild })
    }
}
