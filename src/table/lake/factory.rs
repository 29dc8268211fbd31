//! `CREATE EXTERNAL TABLE … STORED AS DELTA` and `ICEBERG`.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::Result;
use datafusion::logical_expr::CreateExternalTable;
use itertools::Itertools;

use super::follower::LogFollower;
use super::registration::{LakeProvider, Registration};
use super::scan::with_int96_in_microseconds;
use super::table::LakeTable;
use super::urls::parse_location;
use super::version::{LakeFormat, OpenRequest, OpenedLog};
use crate::error::bail;
use crate::table::{OnIndexFolder, Table, TableFormat};

/// The namespaces of the options with which a shell sets up an object store.
const STORE_OPTIONS: [&str; 4] = ["aws.", "cos.", "gcp.", "oss."];

impl TableFormat for LakeFormat {
    fn name(&self) -> &'static str {
        self.keyword
    }

    /// Keeps the session's existing factory for the format, if it has one.
    fn factory(
        &self,
        existing: Option<Arc<dyn TableProviderFactory>>,
        _: OnIndexFolder,
    ) -> Option<Arc<dyn TableProviderFactory>> {
        existing.is_none().then(|| Arc::new(*self) as _)
    }

    fn open(&self, provider: &Arc<dyn TableProvider>) -> Option<Result<Arc<dyn Table>, &'static str>> {
        provider.is::<LakeProvider>().then(|| Ok(Arc::new(LakeTable(provider.clone())) as _))
    }
}

#[async_trait]
impl TableProviderFactory for LakeFormat {
    async fn create(&self, session: &dyn Session, statement: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        let described = self.described;
        let [location] = &statement.locations[..] else {
            bail!(Invalid, "{described} table has one location, and {} are given", statement.locations.len());
        };
        let declares_columns = !statement.schema.fields().is_empty() || !statement.table_partition_cols.is_empty();
        if declares_columns || !statement.order_exprs.is_empty() {
            bail!(
                Invalid,
                "{described} table has its own columns: leave out their list, PARTITIONED BY and WITH ORDER"
            );
        }
        let parquet = with_int96_in_microseconds(session.default_table_options().parquet);
        let request = OpenRequest {
            location: parse_location(location)?,
            options: self.parse_options(statement)?,
            has_views: parquet.global.schema_force_view_types,
        };
        let mut selection = DefaultHasher::new();
        (self.keyword, &request.location, &request.options).hash(&mut selection);
        let OpenedLog { folder, log_folder, log } = (self.open)(request, session).await?;
        let registration = Registration {
            format: *self,
            folder,
            log_folder,
            selection: selection.finish(),
            parquet,
            definition: statement.definition.clone(),
            follower: LogFollower::start(log, session).await?,
        };
        Ok(Arc::new(LakeProvider::as_last_seen(Arc::new(registration))))
    }
}

impl LakeFormat {
    fn parse_options(&self, statement: &CreateExternalTable) -> Result<BTreeMap<String, String>> {
        let mut options = BTreeMap::new();
        for (key, value) in &statement.options {
            // DataFusion adds this prefix to a name that has no dot.
            let name = key.strip_prefix("format.").unwrap_or(key);
            let matches_name =
                |known: &&str| known.strip_suffix('*').map_or(name == *known, |start| name.starts_with(start));
            if self.options.iter().any(matches_name) {
                options.insert(name.into(), value.clone());
            } else if !STORE_OPTIONS.iter().any(|namespace| name.starts_with(namespace)) {
                let known = self.options.iter().join(", ");
                bail!(Invalid, "{} table has no option {name}: it takes {known}", self.described);
            }
        }
        Ok(options)
    }
}
