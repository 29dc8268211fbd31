//! Tables whose location is `/dev/stdin`. A pipe can be read only once, so its bytes are kept in memory.

use std::io::{IsTerminal, Read, stdin};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::prelude::SessionContext;
use datafusion_cli::object_storage::is_stdin_location;
use object_store::memory::InMemory;
use object_store::{ObjectStoreExt, PutPayload};
use tokio::sync::OnceCell;

/// Lets every table format of `context` read standard input.
pub fn install(context: &SessionContext, has_statements: bool) {
    let input = Arc::new(Input { has_statements, bytes: OnceCell::new(), store: Arc::default() });
    for factory in context.state_ref().write().table_factories_mut().values_mut() {
        *factory = Arc::new(StdinFactory { inner: factory.clone(), input: input.clone() });
    }
}

#[derive(Debug)]
struct Input {
    has_statements: bool,
    bytes: OnceCell<PutPayload>,
    store: Arc<InMemory>,
}

impl Input {
    async fn read(&self) -> Result<PutPayload> {
        if self.has_statements {
            return exec_err!(
                "standard input has the statements, so it cannot be a table too: pass them with -c or -f"
            );
        }
        if stdin().is_terminal() {
            return exec_err!("standard input is a terminal: pipe the table's data in");
        }
        let mut bytes = Vec::new();
        stdin().read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}

#[derive(Debug)]
struct StdinFactory {
    inner: Arc<dyn TableProviderFactory>,
    input: Arc<Input>,
}

#[async_trait]
impl TableProviderFactory for StdinFactory {
    async fn create(&self, session: &dyn Session, statement: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        let mut statement = statement.clone();
        let name = format!("stdin.{}", statement.file_type.to_lowercase());
        for location in statement.locations.iter_mut().filter(|location| is_stdin_location(location)) {
            let Input { bytes, store, .. } = self.input.as_ref();
            store.put(&name.as_str().into(), bytes.get_or_try_init(|| self.input.read()).await?.clone()).await?;
            session.runtime_env().register_object_store(ObjectStoreUrl::parse("stdin://")?.as_ref(), store.clone());
            *location = format!("stdin:///{name}");
        }
        self.inner.create(session, &statement).await
    }
}
