//! Testing an application that uses pools, without sleeping and without sharing them between tests.
//!
//! Start each test with a [`Sandbox`].

mod sandbox;

pub use sandbox::Sandbox;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
#[allow(unused_imports)]
pub(crate) use crate::sandbox::{SandboxClock, Supplier, Supply};
