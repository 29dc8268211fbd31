//! The library's tests, in one binary, since each would link all of DataFusion.

#[path = "../conformance/suite.rs"]
mod suite;
mod support;

mod all_indexes;
mod background;
mod changing_files;
mod cleaner;
mod composition;
mod conformance;
mod copies;
mod create;
mod damage;
mod differential;
mod embedding;
mod explain;
mod first_rows;
mod floats;
mod folders;
mod freshness;
mod functions;
mod golden;
mod guards;
mod history;
mod hybrid;
mod implication;
mod joins;
#[cfg(feature = "json")]
mod json;
mod keys;
mod known_faults;
mod layers;
mod lifecycle;
mod log_rules;
mod membership;
mod memory;
mod memory_indexing;
mod moving_files;
mod nested;
mod never_slower;
mod odd_files;
mod one_meaning;
#[cfg(feature = "distributed")]
mod other_engines;
mod other_planners;
mod parquet_testing;
mod patches;
mod plan_cache;
mod plan_cache_differential;
mod postgres_habits;
#[cfg(unix)]
mod privacy;
mod prover_properties;
mod provider;
mod purge;
mod requests;
mod result_columns;
mod search;
mod search_patterns;
mod seek_map;
mod settings;
mod shapes;
mod simulation;
mod spellings;
mod statement_size;
mod status;
mod suggest;
#[cfg(feature = "delta")]
mod table_formats;
mod tables;
mod tuples;
mod typed_api;
mod typing;
mod untrusted;
mod uuids;
mod wrappers;
