//! A plain pool: its registry, threads, settings, counts and handles.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod books;
mod cancellation;
mod clean_threads;
#[cfg(unix)]
mod fork;
mod handles;
mod overflow;
mod panics;
mod pausing;
mod registry;
mod settings_changes;
#[cfg(target_os = "linux")]
mod system;
mod threads;
