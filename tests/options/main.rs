//! The task builder and its options, pausing, and scopes, on every kind of pool.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code)]
#[path = "../features/backends.rs"]
mod backends;
#[allow(dead_code)]
#[path = "../features/observers.rs"]
mod observers;

mod scope;
