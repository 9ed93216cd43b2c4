//! What pools and their shutdown promise, checked through the public API.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod books;
mod cancellation;
mod deadline;
mod drain;
mod follow_ups;
#[cfg(unix)]
mod fork;
mod handles;
mod overflow;
mod panics;
mod registry;
mod report;
mod self_waits;
#[cfg(target_os = "linux")]
mod system;
mod threads;
