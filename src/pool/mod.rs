//! [`Pool`], the face of an engine, and what it gives out. Each way in has a file.

mod batch;
pub(crate) mod builder;
mod group;
mod hand_over;
mod handle;
#[cfg(feature = "rayon")]
mod install;
mod map;
mod methods;
mod rejected;
mod repeat;
mod scope;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) mod stored;
mod track;

pub use batch::RejectedBatch;
pub use builder::TaskBuilder;
pub use group::Group;
pub use handle::TaskHandle;
pub use map::{Map, MapError};
pub use methods::Pool;
pub use rejected::{Rejected, RejectedData};
pub use repeat::RepeatHandle;
pub use scope::{Scope, ScopedHandle, ScopedRejected};
