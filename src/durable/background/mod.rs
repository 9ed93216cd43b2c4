//! The store's other threads. Each does what may take long, so that pushes and claims never wait for it.

pub(crate) mod calls;
pub(crate) mod housekeeping;
mod metrics;
pub(crate) mod telemetry;
mod worker;
