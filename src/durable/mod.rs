//! Tasks that are stored in SQLite or PostgreSQL before they run, so that neither a deadline nor
//! `kill -9` loses them.
//!
//! A [`Queue`] stands in front of a pool. When [`push`](Queue::push) has returned, the task is on
//! disk, and it runs until it succeeds or becomes a [`DeadLetter`]. After a crash it may run again,
//! so a handler should be safe to repeat; [`task_id`] helps with that.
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
//! `docs/durable.md` has the promises, the limits and the stored format.

// Imports point from the top of this list to the bottom, except that the public types know each
// other, and so do a consumer and its mailbox.
mod queue;
mod store;
mod task;

mod driver;
mod exit;

mod claims;
mod migrate;
mod owner;
mod pushes;
mod telemetry;

mod feeder;
mod inbox;
mod isolation;
mod window;

mod consumer;
mod mailbox;
mod tables;

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

mod database;
mod error;
#[allow(dead_code)]
mod payload;
mod record;
mod schedule;
mod stats;

pub use consumer::task_id;
pub use error::Error;
pub use queue::Queue;
pub use schedule::Schedule;
pub use stats::{DeadLetter, QueueStats};
pub use store::Store;
pub use task::{MAX_PAYLOAD, TaskBuilder};
