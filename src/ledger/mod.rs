//! The books: how each accepted task ended, and in which period of its pool's life.
//!
//! A task is entered under the period in which it ends, so the shutdown's report is simply the rows
//! of the drain.

mod books;
mod entries;
mod losses;
mod snapshot;
mod stage;
mod stats;

pub(crate) use books::Books;
pub(crate) use entries::{Counts, Ending, Entry};
pub use losses::{Loss, LostWork};
pub(crate) use losses::{Losses, Site, list};
pub use snapshot::{KeyLine, PoolSnapshot, RunningTask};
pub(crate) use stage::{AtomicStage, Period, Reach, Stage};
pub use stats::PoolStats;
