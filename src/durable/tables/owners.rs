//! The rows of the stores that are serving. Leases follow the real clock, in a sandbox too.

use std::time::Duration;

use super::Tables;
use crate::durable::error::Fault;

/// How long an owner may be silent, where there is a server.
pub(crate) const LEASE: Duration = Duration::from_secs(8);

pub(crate) struct OwnerRow {
    pub(crate) id: i64,
    pub(crate) silent_for: Duration,
    pub(crate) doubted_for: Option<Duration>,
    pub(crate) is_disconnected: bool,
}

impl OwnerRow {
    /// It says nothing where there is no server.
    pub(crate) fn seems_gone(&self) -> bool {
        self.is_disconnected || self.silent_for >= LEASE
    }
}

impl Tables<'_> {
    /// How many owners serve the queue. The row of a dead one stays until a live one removes it.
    pub(super) fn replicas(&mut self, queue: &str) -> Result<u64, Fault> {
        let (serving, mut count) = (self.served_queues()?, 0);
        let serves =
            |id| serving.iter().any(|it| it.0 == id && it.1.lines().any(|name| name == queue));
        for owner in self.owners()?.iter().filter(|owner| serves(owner.id)) {
            let is_gone = self.dialect.has_server && owner.seems_gone()
                || self.database.has_died(owner.id) == Ok(true);
            count += u64::from(!is_gone);
        }
        Ok(count)
    }

    pub(crate) fn owners(&mut self) -> Result<Vec<OwnerRow>, Fault> {
        self.rows(
            "SELECT id, @real_now - renewed, @real_now - doubted, CAST(@is_disconnected AS integer)
             FROM pool_factory_owners",
            params! {},
            |row| OwnerRow {
                id: row.int(0),
                silent_for: row.duration(1).unwrap_or_default(),
                doubted_for: row.duration(2),
                is_disconnected: row.is_true(3),
            },
        )
    }

    /// Each owner's id, and the queues that it serves, one on each line.
    pub(super) fn served_queues(&mut self) -> Result<Vec<(i64, String)>, Fault> {
        let template = "SELECT id, queues FROM pool_factory_owners";
        self.rows(template, params! {}, |row| (row.int(0), row.text(1).unwrap_or_default()))
    }

    pub(crate) fn add_owner(&mut self, id: i64, queues: &str) -> Result<(), Fault> {
        self.execute(
            "INSERT INTO pool_factory_owners (id, queues, renewed @and_backend_column)
             VALUES (:id, :queues, @real_now @and_backend)",
            params! { id: id, queues: queues },
        )
    }

    pub(crate) fn set_served_queues(&mut self, id: i64, queues: &str) -> Result<(), Fault> {
        let template = "UPDATE pool_factory_owners SET queues = :queues WHERE id = :id";
        self.execute(template, params! { id: id, queues: queues })
    }

    /// Clears any doubt. False if the owner has been removed.
    pub(crate) fn renew_owner(&mut self, id: i64) -> Result<bool, Fault> {
        let template = "UPDATE pool_factory_owners
            SET (renewed, doubted @and_backend_column) = (@real_now, NULL @and_backend)
            WHERE id = :id RETURNING 1";
        Ok(self.number(template, params! { id: id })? != 0)
    }

    pub(crate) fn doubt_owner(&mut self, id: i64) -> Result<(), Fault> {
        self.execute(
            "UPDATE pool_factory_owners SET doubted = @real_now WHERE id = (
                 SELECT id FROM pool_factory_owners WHERE id = :id AND doubted IS NULL @skip_locked)",
            params! { id: id },
        )
    }

    /// Removes an owner that has been in doubt for that long, or in any case if it is zero.
    pub(crate) fn remove_owner(&mut self, id: i64, doubted_for: Duration) -> Result<(), Fault> {
        self.execute(
            "DELETE FROM pool_factory_owners WHERE id = (
                 SELECT id FROM pool_factory_owners
                 WHERE id = :id AND (:time = 0 OR doubted <= @real_now - :time) @skip_locked)",
            params! { id: id, time: doubted_for.as_millis() as i64 },
        )
    }
}
