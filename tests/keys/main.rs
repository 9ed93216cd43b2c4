//! The order in which tasks start: keys, priorities, and both beside every other option.

#[path = "../support/mod.rs"]
mod support;

mod combinations;
mod order;
mod priorities;
