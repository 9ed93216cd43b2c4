//! What pools and their shutdown promise, checked through the public API.

#[path = "../support/mod.rs"]
mod support;
