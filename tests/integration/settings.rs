//! The `index.*` settings, from Rust and from SQL.

use std::time::Duration;

use datafusion::config::ExtensionOptions;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_index::{IndexConfig, IndexMode, SessionContextIndexExt};

use crate::support::rows_of;

#[test]
fn the_defaults_are_the_documented_ones() {
    let IndexConfig { mode, max_staleness, root, cache_size, .. } = IndexConfig::default();
    assert_eq!((mode, max_staleness, root, cache_size), (IndexMode::Auto, Duration::ZERO, None, 256 << 20));
}

#[tokio::test]
async fn a_setting_is_shown_as_it_was_set_until_it_is_reset() {
    let mut settings = IndexConfig::default();
    settings.set("max_staleness", "2s").unwrap();
    let config = SessionConfig::new().with_information_schema(true).with_option_extension(settings);
    let context = SessionContext::new_with_config(config).with_indexes();
    let run = async |sql: &str| rows_of(&context.collect_with_indexes(sql).await.unwrap());
    assert_eq!(run("SHOW index.max_staleness").await, ["index.max_staleness|2s"]);

    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().display().to_string();
    for (name, value) in [("mode", "force"), ("max_staleness", "500ms"), ("cache_size", "64M"), ("root", &root)] {
        run(&format!("SET index.{name} = '{value}'")).await;
        assert_eq!(run(&format!("SHOW index.{name}")).await, [format!("index.{name}|{value}")]);
    }
    let now = context.state().config_options().extensions.get::<IndexConfig>().unwrap().clone();
    assert_eq!((now.mode, now.cache_size, now.root), (IndexMode::Force, 64 << 20, Some(root)));

    run("RESET index.mode").await;
    assert_eq!(run("SHOW index.mode").await, ["index.mode|auto"]);
}
