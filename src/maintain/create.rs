//! Creating, replacing and dropping indexes.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;

use super::adopt::Purpose;
use super::attempts::Attempts;
use super::build::Builder;
use super::change::{Change, Step};
use super::{IndexChange, Maintainer, Status};
use crate::config::IndexConfig;
use crate::definition::{BoundIndex, Definition, IfExists, IndexSpec};
use crate::error::{ErrorKind, bail};
use crate::kind::{bind, find_kind};
use crate::runtime::Snapshot;
use crate::store::{Commit, NewFiles, Operation};
use crate::trace::NOTICE_LOG;

struct Create<'a> {
    maintainer: &'a Maintainer,
    index: Arc<BoundIndex>,
    if_exists: IfExists,
}

impl Maintainer {
    pub async fn create(&self, spec: &IndexSpec) -> Result<IndexChange> {
        let if_exists = spec.if_exists()?;
        let name = if spec.is_unnamed { spec.default_name(&self.table_name, |_| false) } else { spec.name.clone() };
        let named = IndexSpec { name, ..spec.clone() };
        let definition =
            Definition::try_new(&named, &find_kind(spec.kind)?, &self.table.columns(), self.session.as_ref());
        let definition = definition.map_err(|error| self.cannot("create", &named.name, error))?;
        match spec.is_unnamed {
            true => self.create_unnamed(spec, definition).await,
            false => self.create_named(definition, if_exists).await,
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
            match self.create_named(wanted.clone().named(&name), IfExists::Fail).await {
                Err(error) if ErrorKind::AlreadyExists.caused(&error) => attempts.wait().await?,
                outcome => return outcome,
            }
        }
    }

    async fn create_named(&self, definition: Definition, if_exists: IfExists) -> Result<IndexChange> {
        let name = &definition.name().to_owned();
        let index = self.bind(definition).map_err(|error| self.cannot("create", name, error))?;
        let mut create = Create { maintainer: self, index, if_exists };
        // Check before adopting, so that a refusal writes nothing.
        let log = self.log().await?;
        let before = log.head().await?.commit;
        if create.is_skipped_for_its_name(&before)? {
            create.warn_of_another_definition().await;
            return Ok(IndexChange::new(name, Status::Skipped));
        }
        let change = self.apply_to_one(&mut create, name).await?;
        self.clean_after(change.commit_id).await;
        let is_among_the_data = IndexConfig::of(self.session.config_options()).root.is_none()
            && self.table.versioned().is_none()
            && self.table.url().is_collection()
            && self.table.url().get_glob().is_none();
        if before.id == 0 && change.commit_id.is_some() && is_among_the_data {
            log::warn!(
                target: NOTICE_LOG,
                "made the folder {} for the indexes of {}. A reader that takes every file of a folder, as Polars does, \
                 now needs a glob such as *.parquet or **/*.parquet. To keep indexes elsewhere, set index.root.",
                log.folder,
                self.table_name
            );
        }
        Ok(change)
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
}

impl Create<'_> {
    /// Fails if the name is taken, and the statement does not allow for that.
    fn is_skipped_for_its_name(&self, commit: &Commit) -> Result<bool> {
        let name = self.index.name();
        let exists = commit.index_state(name).is_some();
        if exists && self.if_exists == IfExists::Fail {
            bail!(
                AlreadyExists,
                "table {} already has an index named {name}: drop it, choose another name, or use IF NOT EXISTS or OR REPLACE",
                self.maintainer.table_name
            );
        }
        Ok(exists && self.if_exists == IfExists::Skip)
    }

    /// `IF NOT EXISTS` goes by the name alone, so a script whose definition has changed would seem to have worked.
    async fn warn_of_another_definition(&self) {
        let (name, table) = (self.index.name(), &self.maintainer.table_name);
        let Ok(snapshot) = self.maintainer.snapshot().await else { return };
        let existing = snapshot.slot(name).and_then(|slot| slot.record.as_ref());
        if let Some(existing) = existing.filter(|_| !self.has_same_index(&snapshot)) {
            log::warn!(
                "the index {name} exists with another definition, which is kept: {}. To change it, use CREATE OR REPLACE INDEX.",
                existing.definition.to_sql(table)
            );
        }
    }

    fn has_same_index(&self, snapshot: &Snapshot) -> bool {
        let existing = snapshot.slot(self.index.name()).and_then(|slot| slot.open.as_ref().ok());
        existing.is_some_and(|existing| existing.bound.definition.is_same_as(&self.index.definition))
    }
}

#[async_trait]
impl Change for Create<'_> {
    fn operation(&self) -> Operation {
        Operation::Create
    }

    async fn snapshot(&mut self, _names: &[String]) -> Result<Arc<Snapshot>> {
        if self.if_exists == IfExists::Replace {
            let snapshot = self.maintainer.snapshot().await?;
            if self.has_same_index(&snapshot) {
                return Ok(snapshot);
            }
        }
        Ok(self.maintainer.adopt_files(Purpose::Build).await?.snapshot)
    }

    async fn draft(&mut self, snapshot: &Arc<Snapshot>, name: &str, files: &Arc<NewFiles>) -> Result<Step> {
        if self.is_skipped_for_its_name(&snapshot.head.commit)? || self.has_same_index(snapshot) {
            return Ok(Step::Done(IndexChange::new(name, Status::Skipped)));
        }
        let status = if snapshot.slot(name).is_some() { Status::Replaced } else { Status::Created };
        let draft =
            Builder::new(snapshot.clone(), false).build(self.maintainer, &self.index, None, status, files).await;
        draft.map(Step::Commit).map_err(|error| self.maintainer.cannot("create", name, error))
    }
}
