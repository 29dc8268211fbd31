//! The command line, which is datafusion-cli's.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use clap::builder::NonEmptyStringValueParser;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreMode;
use datafusion_cli::pool_type::PoolType;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;
use datafusion_index::bindings::parse_size;

use crate::maintain::MaintainArgs;

const EXAMPLE: &str = "\
With neither -c nor -f, statements are read from standard input.

Example:
  CREATE EXTERNAL TABLE events STORED AS PARQUET LOCATION 'data/events/';
  CREATE INDEX errors ON events (user_id) WHERE status = 'error';
  EXPLAIN INDEXES SELECT * FROM events WHERE user_id = 7 AND status = 'error';
  SHOW INDEXES;";

/// The datafusion-cli shell, with indexes on Parquet files
#[derive(Debug, Parser)]
#[command(version, after_help = EXAMPLE, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    pub(crate) job: Option<Job>,

    /// The folder that relative paths start from [default: the current one]
    #[arg(short = 'p', long, global = true, value_parser = existing_folder)]
    pub(crate) data_path: Option<PathBuf>,

    /// A file of SQL in which tables, views and index.* settings are remembered [default: $DFINDEX_CATALOG]
    #[arg(long, global = true, value_name = "FILE")]
    catalog: Option<PathBuf>,

    /// Rows in each batch [default: DataFusion's]
    #[arg(short, long)]
    pub(crate) batch_size: Option<NonZeroUsize>,

    /// Run these statements and exit, stopping at the first that fails
    #[arg(short, long, num_args = 0.., value_parser = NonEmptyStringValueParser::new())]
    pub(crate) command: Vec<String>,

    /// The memory that queries and index builds may take, such as 10g [default: no limit]
    #[arg(short, long, global = true, value_parser = parse_size)]
    pub(crate) memory_limit: Option<u64>,

    /// Run these files and exit, stopping at the first statement that fails
    #[arg(short, long, num_args = 0.., value_parser = existing_file)]
    pub(crate) file: Vec<PathBuf>,

    /// Run these files first [default: ~/.datafusionrc, unless -c or -f is given]
    #[arg(short, long, num_args = 0.., value_parser = existing_file)]
    rc: Option<Vec<PathBuf>>,

    /// How results are printed
    #[arg(long, value_enum, default_value_t = PrintFormat::Automatic)]
    pub(crate) format: PrintFormat,

    /// Print results only
    #[arg(short, long)]
    pub(crate) quiet: bool,

    /// How the memory limit is shared: greedy or fair
    #[arg(long, default_value_t = PoolType::Greedy)]
    pub(crate) mem_pool_type: PoolType,

    /// How many of the largest consumers to name when memory runs out; 0 turns tracking off
    #[arg(long, default_value_t = 3)]
    pub(crate) top_memory_consumers: usize,

    /// The most rows to print: a number, or inf [default: 40 in a table, and all in any other format]
    #[arg(long)]
    pub(crate) maxrows: Option<MaxRows>,

    /// Highlight SQL as it is typed
    #[arg(long)]
    pub(crate) color: bool,

    /// The disk space that spilling may take, such as 10g [default: 100g]
    #[arg(short, long, global = true, value_parser = parse_size)]
    pub(crate) disk_limit: Option<u64>,

    /// Report object store requests after each query: disabled, summary or trace
    #[arg(long, default_value_t = InstrumentedObjectStoreMode::Disabled)]
    pub(crate) object_store_profiling: InstrumentedObjectStoreMode,
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Job {
    /// Refresh, optimize and clean the indexes of tables, once or until stopped
    Maintain(MaintainArgs),
}

impl Args {
    pub(crate) fn reads_statements_from_stdin(&self) -> bool {
        self.command.is_empty() && self.file.is_empty()
    }

    /// Its absolute path, since `--data-path` changes the current folder.
    pub(crate) fn catalog(&self) -> std::io::Result<Option<PathBuf>> {
        let variable = || std::env::var_os("DFINDEX_CATALOG").filter(|path| !path.is_empty()).map(PathBuf::from);
        self.catalog.clone().or_else(variable).map(std::path::absolute).transpose()
    }

    pub(crate) fn startup_files(&self) -> Vec<PathBuf> {
        let default = || {
            std::env::home_dir()
                .map(|home| home.join(".datafusionrc"))
                .filter(|file| self.reads_statements_from_stdin() && file.exists())
        };
        self.rc.clone().unwrap_or_else(|| default().into_iter().collect())
    }
}

fn existing_folder(path: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(path)).filter(|path| path.is_dir()).ok_or("there is no such folder")
}

/// Returns the absolute path, since `--data-path` changes the current folder. A pipe counts as a file.
fn existing_file(path: &str) -> Result<PathBuf, &'static str> {
    std::path::absolute(path).ok().filter(|path| path.exists() && !path.is_dir()).ok_or("there is no such file")
}
