//! Taking a set of pools from open to stopped under one deadline, and reporting on it.
//!
//! The thread that calls for the shutdown drives it. That thread runs no user code, joins no thread
//! and waits for nothing without a limit; `cleanup` hands all such work to spare threads.

pub(crate) mod cleanup;
mod drain;
mod driver;
mod options;
pub(crate) mod quiet;
mod report;
mod state;

pub(crate) use drain::Drain;
pub(crate) use driver::describe_load;
pub use options::ShutdownOptions;
pub use report::{PoolReport, ShutdownReport};
