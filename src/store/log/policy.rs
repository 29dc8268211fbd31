//! What the cleaner keeps, and when it runs.

use std::fmt;

use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use crate::error::{bail, failure};

/// Which old index files the cleaner keeps. The newest and the savepointed ones always stay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "policy", content = "retain", rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum CleanPolicy {
    /// All that the last N + 1 commits need, not counting the cleaner's own. The default, with 10.
    KeepLatestCommits(u32),
    /// The last N slices of each file group.
    KeepLatestFileVersions(u32),
    /// All that was current at any time in the last N hours.
    KeepLatestByHours(u32),
}

impl Default for CleanPolicy {
    fn default() -> Self {
        Self::DEFAULTS[0]
    }
}

impl CleanPolicy {
    const DEFAULTS: [Self; 3] =
        [Self::KeepLatestCommits(10), Self::KeepLatestFileVersions(3), Self::KeepLatestByHours(24)];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::KeepLatestCommits(_) => "KEEP_LATEST_COMMITS",
            Self::KeepLatestFileVersions(_) => "KEEP_LATEST_FILE_VERSIONS",
            Self::KeepLatestByHours(_) => "KEEP_LATEST_BY_HOURS",
        }
    }

    pub(crate) fn retain(self) -> u32 {
        let (Self::KeepLatestCommits(retain) | Self::KeepLatestFileVersions(retain) | Self::KeepLatestByHours(retain)) =
            self;
        retain
    }

    /// Overrides the parts of this policy that a statement names. A different policy starts from its default `retain`.
    pub(crate) fn with(self, name: Option<&str>, retain: Option<u32>) -> Result<Self> {
        let name = name.unwrap_or(self.name());
        let Some(mut policy) =
            [self].into_iter().chain(Self::DEFAULTS).find(|known| known.name().eq_ignore_ascii_case(name))
        else {
            bail!(Invalid, "unknown clean policy '{name}': use {}", Self::DEFAULTS.map(Self::name).join(", "));
        };
        let (Self::KeepLatestCommits(count) | Self::KeepLatestFileVersions(count) | Self::KeepLatestByHours(count)) =
            &mut policy;
        *count = retain.unwrap_or(*count);
        Ok(policy)
    }

    pub(crate) fn check(self) -> Result<Self> {
        if self.retain() == 0 {
            bail!(Invalid, "retain cannot be 0, since running queries need what it keeps: use 1 or more");
        }
        Ok(self)
    }
}

impl fmt::Display for CleanPolicy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}({})", self.name(), self.retain())
    }
}

/// When the cleaner runs by itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum CleanMode {
    /// At the end of each statement that commits.
    #[default]
    Inline,
    /// In a task that such a statement starts, and does not wait for.
    Background,
    /// Never.
    Off,
}

impl CleanMode {
    pub(crate) fn parse(name: &str) -> Result<Self> {
        let mut modes = [Self::Inline, Self::Background, Self::Off].into_iter();
        let unknown = || failure!(Invalid, "unknown clean mode '{name}': use 'inline', 'background' or 'off'");
        modes.find(|mode| mode.to_string().eq_ignore_ascii_case(name)).ok_or_else(unknown)
    }
}
