//! What needs the operating system directly. This is the only place with `unsafe` code.

#![allow(unsafe_code)]

pub(crate) mod exit;
pub(crate) mod fork;
pub(crate) mod signals;
