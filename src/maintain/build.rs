//! Indexing data files, for a create or a refresh.

use std::sync::Arc;

use datafusion::error::Result;

use super::draft::Draft;
use super::seek_maps::files_to_map;
use super::write::GroupingStrategy;
use super::{Hashes, IndexChange, Job, Maintainer, Source, Status, WholeFiles};
use crate::definition::BoundIndex;
use crate::runtime::{OpenIndex, Snapshot};
use crate::store::{CoveredFile, Grouping, Manifest, NewFiles, is_worth_mapping};

/// Builds indexes from one snapshot. Each file is hashed and mapped once for all of them.
pub(super) struct Builder {
    snapshot: Arc<Snapshot>,
    /// Whether stored hashes and seek maps are made again.
    is_rebuild: bool,
    hashes: Hashes,
    has_made_maps: bool,
}

impl Builder {
    pub fn new(snapshot: Arc<Snapshot>, is_rebuild: bool) -> Self {
        let hashes = if is_rebuild { Hashes::new() } else { snapshot.known_hashes() };
        Self { snapshot, is_rebuild, hashes, has_made_maps: false }
    }

    /// Indexes the adopted files that `base` does not cover.
    pub async fn build(
        &mut self,
        maintainer: &Maintainer,
        index: &Arc<BoundIndex>,
        base: Option<&OpenIndex>,
        status: Status,
        files: &Arc<NewFiles>,
    ) -> Result<Box<Draft>> {
        let Self { ref snapshot, is_rebuild, ref mut hashes, ref mut has_made_maps } = *self;
        let is_new = |id: &_| base.is_none_or(|base| !base.unretired_files.contains(*id));
        let mut ids: Vec<_> = snapshot.all_files.ids.iter().filter(is_new).collect();
        let needs_a_hash = |id: &&_| !snapshot.listing.is_versioned() && !hashes.contains_key(*id);
        let whole = WholeFiles {
            to_map: if *has_made_maps { Vec::new() } else { files_to_map(index, is_rebuild, snapshot).await? },
            to_hash: ids.iter().filter(needs_a_hash).copied().collect(),
        };
        if let Some(spool) = &maintainer.spool {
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

        let makes_maps = !whole.to_map.is_empty();
        let written = maintainer.produce(Job { snapshot, index, source, strategy, whole, files }).await?;
        hashes.extend(written.hashes);
        *has_made_maps |= makes_maps;

        for position in written.changed_files.iter().filter_map(|id| snapshot.position(*id)) {
            maintainer.warn_left_out(snapshot.file(position), "it changed while it was read");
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
        Ok(Box::new(Draft {
            definition: index.definition.clone(),
            manifest,
            change,
            is_rebuild,
            may_catch_up: base.is_none(),
            files: files.clone(),
        }))
    }
}
