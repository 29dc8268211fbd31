//! A build without the feature `cloud`, which has only the stores that the app has registered.

use std::collections::HashMap;

use datafusion::common::config_err;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;

use super::location::{StoreAlias, StorePurpose, is_store_option};

pub(crate) fn install(state: SessionState) -> SessionState {
    state
}

pub(crate) async fn with_store<T, F: Future<Output = Result<T>>>(
    context: &SessionContext,
    location: &str,
    options: &HashMap<String, String>,
    _: StorePurpose<'_>,
    work: impl Fn(SessionState, Option<StoreAlias>) -> F,
) -> Result<T> {
    let lacks_a_store =
        ListingTableUrl::parse(location).is_ok_and(|url| context.runtime_env().object_store(url).is_err());
    if lacks_a_store || options.keys().any(|name| is_store_option(name)) {
        return config_err!("this build cannot set up a store for {location}: build it with the cargo feature cloud");
    }
    work(context.state(), None).await
}

/// No store has any option here.
pub fn takes_option(_url: &str, _name: &str) -> bool {
    false
}
