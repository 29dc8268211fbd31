//! The `index.*` settings.

use std::any::Any;
use std::sync::LazyLock;
use std::time::Duration;

use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;

use crate::error::{bail, cause, failure};
use crate::spelling::did_you_mean;

/// When the planner takes an index.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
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
    /// `index.memory_indexing`: whether files that an index lacks are indexed in memory, once queries keep scanning them.
    pub memory_indexing: bool,
    /// `index.auto_refresh`: the pause between rounds of maintenance of the session's tables. `None` is off.
    pub auto_refresh: Option<Duration>,
    /// `index.statement_timeout`: how long a statement may take before it is cancelled. `None` is off.
    pub statement_timeout: Option<Duration>,
    /// `index.log_slower_than`: a statement that takes this long is logged as a warning. `None` is off.
    pub log_slower_than: Option<Duration>,
}

impl Default for IndexConfig {
    fn default() -> Self {
        Self {
            mode: IndexMode::Auto,
            max_staleness: Duration::ZERO,
            root: None,
            cache_size: 256 << 20,
            memory_indexing: true,
            auto_refresh: None,
            statement_timeout: None,
            log_slower_than: None,
        }
    }
}

impl IndexConfig {
    pub(crate) fn of(options: &ConfigOptions) -> &Self {
        static DEFAULT: LazyLock<IndexConfig> = LazyLock::new(IndexConfig::default);
        options.extensions.get().unwrap_or(&DEFAULT)
    }
}

const SIZE_UNITS: [&str; 5] = ["", "K", "M", "G", "T"];

/// Reads a number of bytes, such as `512m`, `1.5G` or `2 GB`. Each unit is 1,024 times the last.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix(['B', 'b']).unwrap_or(unit);
    let power = SIZE_UNITS.iter().position(|known| known.eq_ignore_ascii_case(unit));
    let bytes =
        number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * 1024_f64.powi(power as i32));
    let bytes = bytes.filter(|bytes| (0.0..u64::MAX as f64).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or("use a number with k, m, g or t, such as 512m")
}

/// Reads a duration, such as `500ms`, `30s` or `1h`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    // In capitals, `M` would be months.
    humantime::parse_duration(&text.to_lowercase()).map_err(|_| "use a duration such as 500ms, 30s, 5m or 1h")
}

fn duration_or_off(text: &str) -> Option<Option<Duration>> {
    if text.eq_ignore_ascii_case("off") { Some(None) } else { parse_duration(text).ok().map(Some) }
}

fn format_duration_or_off(duration: Option<Duration>) -> Option<String> {
    Some(duration.map_or("off".into(), |duration| humantime::format_duration(duration).to_string()))
}

/// Formats `bytes` in the largest unit that divides it.
fn format_size(bytes: u64) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(SIZE_UNITS.len() - 1) };
    format!("{}{}", bytes >> (10 * power), SIZE_UNITS[power])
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
            "mode" => self.mode = value.parse().map_err(|_| invalid("'auto', 'force' or 'off'"))?,
            "max_staleness" => {
                self.max_staleness = parse_duration(value)
                    .map_err(|_| invalid("a duration such as '0s', '500ms', '30s', '5m' or '1h'"))?;
            }
            "memory_indexing" => {
                self.memory_indexing = value.to_lowercase().parse().map_err(|_| invalid("true or false"))?;
            }
            "auto_refresh" => {
                let pause = duration_or_off(value).filter(|pause| *pause != Some(Duration::ZERO));
                self.auto_refresh = pause.ok_or_else(|| invalid("'off', or a pause such as '1s' or '5m'"))?;
            }
            "statement_timeout" => {
                let timeout = duration_or_off(value).ok_or_else(|| invalid("'off', or a duration such as '30s'"))?;
                // Zero means none, as in PostgreSQL.
                self.statement_timeout = timeout.filter(|timeout| !timeout.is_zero());
            }
            "log_slower_than" => {
                self.log_slower_than =
                    duration_or_off(value).ok_or_else(|| invalid("'off', or a duration such as '100ms'"))?;
            }
            "cache_size" => self.cache_size = parse_size(value).map_err(|_| invalid("a size such as '64M' or '1G'"))?,
            "root" if value.is_empty() => self.root = None,
            "root" => {
                root_url(value)?;
                self.root = Some(value.into());
            }
            _ => {
                let known = self.entries().into_iter().map(|entry| entry.key).collect::<Vec<_>>();
                let hint = did_you_mean(key, known.iter().map(|key| key.trim_start_matches("index.")));
                bail!(Invalid, "there is no setting index.{key}{hint}: the settings are {}", known.join(", "))
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |name, value, description| ConfigEntry { key: format!("index.{name}"), value, description };
        vec![
            entry(
                "mode",
                Some(self.mode.to_string()),
                "'auto' takes an index by cost, 'force' takes any usable index, 'off' takes none",
            ),
            entry(
                "max_staleness",
                Some(humantime::format_duration(self.max_staleness).to_string()),
                "How long a table's listing and log are reused",
            ),
            entry(
                "root",
                self.root.clone(),
                "Keep indexes under this path or URL, in a folder for each table location",
            ),
            entry(
                "cache_size",
                Some(format_size(self.cache_size)),
                "The bound on cached listings, logs, footers and decoded blocks",
            ),
            entry(
                "memory_indexing",
                Some(self.memory_indexing.to_string()),
                "Index in memory the new files that queries keep scanning",
            ),
            entry(
                "auto_refresh",
                format_duration_or_off(self.auto_refresh),
                "Refresh, optimize and clean the indexes of the session's tables, with this pause between rounds",
            ),
            entry(
                "statement_timeout",
                format_duration_or_off(self.statement_timeout),
                "Cancel a statement that takes longer than this",
            ),
            entry(
                "log_slower_than",
                format_duration_or_off(self.log_slower_than),
                "Log each statement that takes this long, without its values",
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
        for (key, value) in [
            ("mode", "FORCE"),
            ("max_staleness", "1.5m"),
            ("cache_size", "2gb"),
            ("root", "s3://b/i"),
            ("auto_refresh", "2S"),
            ("memory_indexing", "FALSE"),
            ("statement_timeout", "30s"),
            ("log_slower_than", "0ms"),
        ] {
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
            ("auto_refresh", "0s"),
            ("auto_refresh", "on"),
            ("memory_indexing", "1s"),
            ("statement_timeout", "30"),
            ("log_slower_than", "on"),
        ] {
            let error = IndexConfig::default().set(key, value).unwrap_err();
            assert!(error.to_string().contains(&format!("index.{key}")), "{error}");
        }
    }
}
