//! Record batch helpers: sizing batches in bytes, and wrapping streams as execution plans.

mod memory;
mod pass_through;
mod plan;
mod size;
mod transparent;
mod util;
mod width;

pub(crate) use memory::{SharedMemory, allowance, allowance_in, available_memory, memory_limit};
pub(crate) use pass_through::{Hook, PassThroughExec};
pub(crate) use plan::{Plan, map_batches, map_streams, streams};
pub(crate) use size::BatchSize;
pub(crate) use transparent::{TransparentExec, Wrapper};
pub(crate) use util::{Batches, batch_of, flatten, map_in_parts, retry_in_halves};
pub(crate) use width::{compact, compact_views, row_widths, total_width};
