//! The tables of one schema in a standalone session.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::TableType;
use parking_lot::RwLock;

use super::catalog::remembered::RememberedTable;
use crate::api::UnavailableTable;

type Table = Arc<dyn TableProvider>;

/// Unlike DataFusion's schema, it replaces a table atomically, so that a concurrent query always finds one. It opens a
/// remembered table when that is first asked for.
#[derive(Debug, Default)]
pub(super) struct Tables(RwLock<HashMap<String, Slot>>);

#[derive(Debug, Clone)]
enum Slot {
    Open(Table),
    Remembered(Arc<RememberedTable>),
}

impl Slot {
    fn into_open(self) -> Option<Table> {
        if let Self::Open(table) = self { Some(table) } else { None }
    }
}

impl Tables {
    pub fn add_remembered(&self, name: &str, table: RememberedTable) {
        self.0.write().insert(name.into(), Slot::Remembered(Arc::new(table)));
    }
}

#[async_trait]
impl SchemaProvider for Tables {
    fn table_names(&self) -> Vec<String> {
        self.0.read().keys().cloned().collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Table>> {
        loop {
            let remembered = match self.0.read().get(name).cloned() {
                Some(Slot::Remembered(table)) => table,
                other => return Ok(other.and_then(Slot::into_open)),
            };
            // No lock is held meanwhile, since a view opens other tables. A failure is not kept, so the next use tries again.
            let table = match remembered.open().await {
                Ok(table) => table,
                Err(error) => {
                    return Ok(Some(Arc::new(UnavailableTable {
                        error: error.into(),
                        table_type: remembered.table_type,
                    })));
                }
            };
            let is_unchanged =
                |slot: &&mut Slot| matches!(slot, Slot::Remembered(own) if Arc::ptr_eq(own, &remembered));
            if let Some(slot) = self.0.write().get_mut(name).filter(is_unchanged) {
                *slot = Slot::Open(table);
            }
        }
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        Ok(self.0.read().get(name).map(|slot| match slot {
            Slot::Open(table) => table.table_type(),
            Slot::Remembered(table) => table.table_type,
        }))
    }

    fn register_table(&self, name: String, table: Table) -> Result<Option<Table>> {
        Ok(self.0.write().insert(name, Slot::Open(table)).and_then(Slot::into_open))
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Table>> {
        Ok(self.0.write().remove(name).and_then(Slot::into_open))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.0.read().contains_key(name)
    }
}
