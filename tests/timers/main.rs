//! Tasks that wait for a time: delays, repeats, expiry and retries.

#[path = "../support/mod.rs"]
mod support;

mod delays;
mod expiry;
mod repeats;
mod retries;
