//! Who is alive. A store that serves a queue is an *owner*: it has a row, and its claims name it.
//! Removing the row is what frees the claims of a dead process.
//!
//! On SQLite, a lock file says for certain that an owner has died. On PostgreSQL nothing does, so
//! there are two steps. An owner whose connection is gone, or that has been silent for [`LEASE`], is
//! marked as *doubted*. If it is alive, it sees that at its next poll and clears the mark. If the
//! mark stays for [`DOUBT`], the owner is removed. So a restart of the server costs no claim.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use crate::durable::database::Mode;
use crate::durable::error::{Error, Fault};
use crate::durable::tables::Connection;
use crate::durable::tables::owners::{LEASE, OwnerRow};

const RENEW_EVERY: Duration = Duration::from_secs(1);

/// With `LEASE` and two polls, this stays under the 10 s that are promised.
const DOUBT: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Owner {
    id: Option<i64>,
    /// `None` where the database has no leases.
    lease_end: Option<Instant>,
    is_healthy: bool,
    /// When a check last failed. The others may have been cut off until then as well.
    last_failure: Option<Instant>,
    others: Vec<i64>,
    /// When a doubted owner's time is up.
    next_removal: Option<Instant>,
    /// The queues that our row names.
    queues: String,
    /// Why it cannot be told whether some other owner is alive.
    uncertainty: Option<Error>,
}

/// What a check found.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Change {
    None,
    /// There may be claims whose owner is gone.
    OwnersLeft,
    /// We were taken for dead. The next check makes us a new owner.
    Removed,
}

impl Owner {
    /// Our id, if the last check worked.
    pub(super) fn id_for_claims(&self) -> Option<i64> {
        self.id.filter(|_| self.is_healthy && !self.has_lapsed())
    }

    pub(super) fn id(&self) -> Option<i64> {
        self.id
    }

    /// Whether the last check worked.
    pub(super) fn is_healthy(&self) -> bool {
        self.is_healthy
    }

    pub(super) fn lease_end(&self) -> Option<Instant> {
        self.lease_end
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.lease_end.is_some_and(|end| Instant::now() >= end)
    }

    pub(super) fn next_removal(&self) -> Option<Instant> {
        self.next_removal
    }

    pub(super) fn take_uncertainty(&mut self) -> Option<Error> {
        self.uncertainty.take()
    }

    /// Joins, or shows that we are alive and serve `queues`, and removes the owners that are not alive.
    pub(super) fn check(
        &mut self,
        connection: &mut Connection,
        queues: &str,
    ) -> Result<Change, Fault> {
        (self.is_healthy, self.next_removal) = (false, None);
        self.try_check(connection, queues).inspect_err(|_| self.last_failure = Some(Instant::now()))
    }

    fn try_check(&mut self, connection: &mut Connection, queues: &str) -> Result<Change, Fault> {
        let id = match self.id {
            Some(id) => id,
            None => self.join(connection, queues)?,
        };
        let began = Instant::now();
        let mut rows = connection.transaction(Mode::Read, |tables| tables.owners())?;
        let own = rows.iter().position(|row| row.id == id).map(|index| rows.swap_remove(index));
        if !self.renew(connection, own, began)? {
            self.id = None;
            return Ok(Change::Removed);
        }
        if self.queues != queues {
            connection.transaction(Mode::Write, |tables| tables.set_served_queues(id, queues))?;
            self.queues = queues.into();
        }
        let has_removed = self.remove_dead(connection, &rows)?;
        let others: Vec<_> = rows.iter().map(|row| row.id).collect();
        let have_left = has_removed || self.others.iter().any(|id| !others.contains(id));
        (self.others, self.is_healthy) = (others, true);
        Ok(if have_left { Change::OwnersLeft } else { Change::None })
    }

    /// Stops being an owner. If that fails, the others remove us as they would after a crash.
    pub(super) fn leave(&mut self, connection: &mut Connection) {
        if let Some(id) = std::mem::take(self).id {
            let _ = connection.database.show_alive(None);
            let _ = connection.transaction(Mode::Write, |it| it.remove_owner(id, Duration::ZERO));
        }
    }

    fn join(&mut self, connection: &mut Connection, queues: &str) -> Result<i64, Fault> {
        let id = (RandomState::new().hash_one((std::process::id(), Instant::now())) >> 1) as i64;
        // Before the row exists, or another process could take us for dead.
        connection.database.show_alive(Some(id))?;
        connection.transaction(Mode::Synced, |tables| tables.add_owner(id, queues))?;
        self.queues = queues.into();
        Ok(*self.id.insert(id))
    }

    /// False if we have been removed.
    fn renew(
        &mut self,
        connection: &mut Connection,
        own: Option<OwnerRow>,
        began: Instant,
    ) -> Result<bool, Fault> {
        let Some(OwnerRow { id, mut silent_for, doubted_for, is_disconnected }) = own else {
            return Ok(false);
        };
        if connection.dialect().has_server {
            if silent_for >= RENEW_EVERY || doubted_for.is_some() || is_disconnected {
                if !connection.transaction(Mode::Write, |tables| tables.renew_owner(id))? {
                    return Ok(false);
                }
                silent_for = Duration::ZERO;
            }
            self.lease_end = Some(began + (LEASE - silent_for));
        }
        Ok(true)
    }

    /// True if it removed any.
    fn remove_dead(
        &mut self,
        connection: &mut Connection,
        others: &[OwnerRow],
    ) -> Result<bool, Fault> {
        let (mut doubted, mut removed) = (Vec::new(), Vec::new());
        for other in others {
            let has_died = connection.database.has_died(other.id).unwrap_or_else(|error| {
                self.uncertainty = Some(error);
                false
            });
            if has_died {
                removed.push((other.id, Duration::ZERO));
            } else if let Some(time) = other.doubted_for {
                let time = self.last_failure.map_or(time, |at| time.min(at.elapsed()));
                match DOUBT.checked_sub(time) {
                    Some(left) => self.next_removal = Some(Instant::now() + left),
                    None => removed.push((other.id, DOUBT)),
                }
            } else if connection.dialect().has_server && other.seems_gone() {
                doubted.push(other.id);
            }
        }
        if !doubted.is_empty() || !removed.is_empty() {
            connection.transaction(Mode::Write, |tables| {
                doubted.iter().try_for_each(|&id| tables.doubt_owner(id))?;
                removed.iter().try_for_each(|&(id, time)| tables.remove_owner(id, time))
            })?;
        }
        Ok(!removed.is_empty())
    }
}
