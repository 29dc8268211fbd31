//! Setting up object stores, for the shell, the Python package and a cluster's servers alike.

mod buckets;
mod connect;
mod credentials;
mod registry;
mod settings;

pub use buckets::{Alias, Buckets, Use};
pub use connect::from_environment;
pub use registry::Stores;
pub use settings::is_store_option;
