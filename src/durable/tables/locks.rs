//! Who may change what. SQLite has one writer at a time, so there these calls do nothing.
//!
//! On PostgreSQL each lock lasts until the commit. They are taken in this order, before any write:
//!
//! | Lock | Shared by | Held alone by |
//! |---|---|---|
//! | The store | Everybody below | A program that uses format 1, while it works on keys |
//! | The sweep | | Whoever frees the claims of dead owners |
//! | A queue's inbox | | Whoever moves, merges or mends its rows. This fixes the order of each key. |
//! | A queue, by name | Whoever claims tasks or ends claims | Whoever adds to a key's line or mends tasks |
//!
//! Ending a claim can share the lock, because only the owner of a key's first task advances that key.
//! Adding to a line cannot. One replica could add a task behind a head that another is deleting, and
//! neither would unblock it. A push takes no lock, and nobody waits for an application's transaction.

use super::{Params, Tables, texts};
use crate::durable::error::Fault;

impl Tables<'_> {
    fn lock(&mut self, template: &str, params: Params<'_>) -> Result<(), Fault> {
        if self.dialect.has_server { self.execute(template, params) } else { Ok(()) }
    }

    pub(super) fn lock_migration(&mut self) -> Result<(), Fault> {
        self.lock("SELECT pg_advisory_xact_lock(@migration_lock)", params! {})
    }

    pub(super) fn share_store(&mut self) -> Result<(), Fault> {
        self.lock("SELECT pg_advisory_xact_lock_shared(@store_lock)", params! {})
    }

    pub(crate) fn lock_sweep(&mut self) -> Result<(), Fault> {
        // No queue has an empty name.
        self.lock_inbox("")
    }

    pub(crate) fn lock_inbox(&mut self, queue: &str) -> Result<(), Fault> {
        self.share_store()?;
        self.lock("SELECT pg_advisory_xact_lock(@inbox_lock)", params! { queue: queue })
    }

    /// The caller holds the lock of the queue's inbox.
    pub(crate) fn lock_queue(&mut self, queue: &str) -> Result<(), Fault> {
        self.lock("SELECT pg_advisory_xact_lock(@queue_lock)", params! { queue: queue })
    }

    pub(crate) fn share_queues(&mut self, mut queues: Vec<&str>) -> Result<(), Fault> {
        queues.sort_unstable();
        queues.dedup();
        self.lock(
            "SELECT pg_advisory_xact_lock_shared(@store_lock),
                 pg_advisory_xact_lock_shared(@queue_lock) @from_lists",
            params! { queue: texts(queues) },
        )
    }
}
