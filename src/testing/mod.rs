//! Testing an application that uses pools, without sleeping and without sharing them between tests.
//!
//! Start each test with a [`Sandbox`].

mod sandbox;

pub use sandbox::Sandbox;
