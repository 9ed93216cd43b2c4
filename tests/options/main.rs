//! The task builder and its options, pausing, and scopes, on every kind of pool.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code)]
#[path = "../features/backends.rs"]
mod backends;
#[allow(dead_code)]
#[path = "../features/observers.rs"]
mod observers;

#[allow(dead_code)]
#[path = "../memory/counting.rs"]
mod counting;
mod trace;

mod combinations;
mod drain;
mod expiry;
mod keys;
mod memory;
mod pools;
mod priorities;
mod retries;
mod scope;
