//! The `index.*` settings.

use std::any::Any;
use std::sync::LazyLock;
use std::time::Duration;

use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;

use crate::error::{bail, cause, failure};
use crate::spelling::nearest;

/// When the planner takes an index.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IndexMode {
    /// When it is estimated to be cheaper than the scan.
    #[default]
    Auto,
    /// Whenever one is usable.
    Force,
    /// Never.
    Off,
}

/// The `index.*` settings. Change them with `SET`, or pass them to
/// `SessionConfig::with_option_extension` before calling `with_indexes`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexConfig {
    /// `index.mode`: when the planner takes an index.
    pub mode: IndexMode,
    /// `index.max_staleness`: how long a table's listing and log are reused.
    pub max_staleness: Duration,
    /// `index.root`: a path or URL to keep indexes under, in place of each table's own folder.
    pub root: Option<String>,
    /// `index.cache_size`: the bytes that cached listings, logs, footers and decoded blocks may take.
    /// A shared [`IndexRuntime`](crate::IndexRuntime) has its own bound instead.
    pub cache_size: u64,
}

impl Default for IndexConfig {
    fn default() -> Self {
        Self { mode: IndexMode::Auto, max_staleness: Duration::ZERO, root: None, cache_size: 256 << 20 }
    }
}

impl IndexConfig {
    pub(crate) fn of(options: &ConfigOptions) -> &Self {
        static DEFAULT: LazyLock<IndexConfig> = LazyLock::new(IndexConfig::default);
        options.extensions.get().unwrap_or(&DEFAULT)
    }
}

const MODES: [(&str, IndexMode); 3] = [("auto", IndexMode::Auto), ("force", IndexMode::Force), ("off", IndexMode::Off)];

/// Unit suffixes with their sizes, smallest first.
type Units = [(&'static str, u64)];
const MILLISECONDS: &Units = &[("ms", 1), ("s", 1_000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
const BYTES: &Units = &[("", 1), ("K", 1 << 10), ("M", 1 << 20), ("G", 1 << 30), ("T", 1 << 40)];

fn parse_quantity(text: &str, units: &Units) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number: f64 = number.trim().parse().ok()?;
    if number == 0.0 && unit.is_empty() {
        return Some(0);
    }
    let (_, size) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    (number >= 0.0).then_some((number * *size as f64) as u64)
}

fn format_quantity(amount: u64, units: &Units, zero: &str) -> String {
    let largest = units.iter().rfind(|(_, size)| amount > 0 && amount.is_multiple_of(*size));
    largest.map_or(zero.into(), |(name, size)| format!("{}{name}", amount / size))
}

impl ConfigExtension for IndexConfig {
    const PREFIX: &'static str = "index";
}

// Written by hand: `extensions_options!` leaves the prefix out of `entries`.
impl ExtensionOptions for IndexConfig {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let value = value.trim();
        let invalid = |expected| failure!(Invalid, "index.{key} cannot be '{value}': use {expected}");
        match key {
            "mode" => {
                let mode = MODES.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
                self.mode = mode.ok_or_else(|| invalid("'auto', 'force' or 'off'"))?.1;
            }
            "max_staleness" => {
                self.max_staleness = parse_quantity(value, MILLISECONDS)
                    .map(Duration::from_millis)
                    .ok_or_else(|| invalid("a duration such as '0s', '500ms', '30s', '5m' or '1h'"))?;
            }
            "cache_size" => {
                self.cache_size = parse_quantity(value.trim_end_matches(['B', 'b']), BYTES)
                    .ok_or_else(|| invalid("a size such as '64M' or '1G'"))?;
            }
            "root" if value.is_empty() => self.root = None,
            "root" => {
                root_url(value)?;
                self.root = Some(value.into());
            }
            _ => bail!(
                Invalid,
                "there is no setting index.{key}{}: the settings are index.mode, \
                 index.max_staleness, index.root and index.cache_size",
                nearest(key, ["mode", "max_staleness", "root", "cache_size"])
            ),
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |name, value, description| ConfigEntry { key: format!("index.{name}"), value, description };
        let mode = MODES.iter().find(|(_, mode)| *mode == self.mode);
        vec![
            entry(
                "mode",
                mode.map(|(name, _)| name.to_string()),
                "'auto' takes an index by cost, 'force' takes any usable index, 'off' takes none",
            ),
            entry(
                "max_staleness",
                Some(format_quantity(self.max_staleness.as_millis() as u64, MILLISECONDS, "0s")),
                "How long a table's listing and log are reused",
            ),
            entry(
                "root",
                self.root.clone(),
                "Keep indexes under this path or URL, in a folder for each table location",
            ),
            entry(
                "cache_size",
                Some(format_quantity(self.cache_size, BYTES, "0")),
                "The bound on cached listings, logs, footers and decoded blocks",
            ),
        ]
    }
}

/// Parses the value of `index.root`.
pub(crate) fn root_url(root: &str) -> Result<ListingTableUrl> {
    let message = |problem: &str| format!("index.root cannot be '{root}' ({problem}): use a folder's path or URL");
    match ListingTableUrl::parse(root) {
        Ok(url) if url.get_glob().is_some() => bail!(Invalid, "{}", message("it has a wildcard")),
        Ok(url) if url.get_url().cannot_be_a_base() => bail!(Invalid, "{}", message("it names no folder")),
        Ok(url) => Ok(url),
        Err(error) => bail!(Invalid, source: error, "{}", message(&cause(&error))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_set_another_config_to_the_same_values() {
        let mut config = IndexConfig::default();
        for (key, value) in [("mode", "FORCE"), ("max_staleness", "1.5m"), ("cache_size", "2gb"), ("root", "s3://b/i")]
        {
            config.set(key, value).unwrap();
        }
        assert_eq!(config.max_staleness, Duration::from_secs(90));
        assert_eq!(config.cache_size, 2 << 30);

        let mut options = ConfigOptions::new();
        options.extensions.insert(IndexConfig::default());
        for entry in config.entries() {
            options.set(&entry.key, &entry.value.unwrap()).unwrap();
        }
        assert_eq!(IndexConfig::of(&options), &config);
    }

    #[test]
    fn a_bad_value_names_the_setting() {
        for (key, value) in [
            ("mode", "on"),
            ("max_staleness", "30"),
            ("max_staleness", "-1s"),
            ("cache_size", "big"),
            ("root", "a:b"),
            ("speed", "1"),
        ] {
            let error = IndexConfig::default().set(key, value).unwrap_err();
            assert!(error.to_string().contains(&format!("index.{key}")), "{error}");
        }
    }
}
