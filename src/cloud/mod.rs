//! Setting up object stores from a statement's options and the environment: S3-compatible, Google Cloud Storage
//! and HTTP.

#[cfg(feature = "cloud")]
mod buckets;
#[cfg(feature = "cloud")]
mod connect;
#[cfg(feature = "cloud")]
mod credentials;
#[cfg(not(feature = "cloud"))]
mod disabled;
#[cfg_attr(not(feature = "cloud"), allow(dead_code))]
mod location;
#[cfg(feature = "cloud")]
mod settings;

#[cfg(feature = "cloud")]
pub(crate) use buckets::{install, with_store};
#[cfg(feature = "cloud")]
pub use connect::from_environment;
#[cfg(not(feature = "cloud"))]
pub use disabled::takes_option;
#[cfg(not(feature = "cloud"))]
pub(crate) use disabled::{install, with_store};
pub(crate) use location::{StoreAlias, StorePurpose, is_store_option};
#[cfg(feature = "cloud")]
pub use settings::takes_option;
