//! Tasks that are stored in SQLite or PostgreSQL before they run, so that neither a deadline nor
//! `kill -9` loses them.
//!
//! A [`Queue`] stands in front of a pool. When [`push`](Queue::push) has returned, the task is on
//! disk, and it runs until it succeeds or becomes a [`DeadLetter`]. After a crash it may run again,
//! so a handler should be safe to repeat; [`Attempt::idempotency_key`] helps with that.
//!
//! ```
//! use pool_factory::PoolFactory;
//! use pool_factory::durable::{Queue, Store};
//!
//! # #[cfg(feature = "sqlite")] {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("tasks.db");
//! let mail: Queue<String> = Store::open(path)?.queue("mail")?;
//! mail.serve(&PoolFactory::get("mail"), |to: String| {
//!     println!("sent to {to}");
//!     Ok::<(), std::io::Error>(())
//! })?;
//! mail.push(&"a@example.com".into())?;
//! # assert!(PoolFactory::shutdown_all().is_clean());
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Start with the [guide](crate::manual::durable). The [reference](crate::manual::durable_reference) has
//! the promises, the limits and the stored format.

// Imports point from the top of this list to the bottom, except that a consumer and its mailbox know
// each other, and so do an address and the databases. Each folder's `mod.rs` says how it works.
mod api;

mod driver;
mod exit;

mod background;

mod mailbox;
mod serving;

mod address;
mod tables;

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

mod clock;
mod database;
mod error;
mod filter;
mod payload;
mod record;
mod schedule;
mod stats;

pub use api::mending::Pieces;
pub use api::queue::Queue;
pub use api::statement::Statement;
pub use api::store::Store;
pub use api::task::{MAX_PAYLOAD, TaskBuilder};
pub use error::Error;
pub use filter::{Filter, State};
pub use schedule::Schedule;
pub use serving::attempt::Attempt;
pub use stats::{DeadLetter, QueueStats, StoredSchedule, StoredTask};
