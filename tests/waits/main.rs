//! Tasks that wait: for each other, for room, and for their own pool.

#[path = "../support/mod.rs"]
mod support;

mod circles;
mod knots;
mod limits;
mod own_pool;
mod promptness;
#[cfg(feature = "rayon")]
mod rayon_circles;
mod stack;
