//! Who is alive. A store that serves a queue is an *owner*: it has a row, and its claims name it.
//! Removing the row is what frees the claims of a dead process.
//!
//! On SQLite, a lock file says for certain that an owner has died. On PostgreSQL nothing does, so
//! there are two steps. An owner whose connection is gone, or that has been silent for [`LEASE`], is
//! marked as *doubted*. If it is alive, it sees that at its next poll and clears the mark. If the
//! mark stays for [`DOUBT`], the owner is removed. So a restart of the server costs no claim.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use super::database::{Database, Mode};
use super::error::Fault;
use super::tables::{OwnerRow, transaction};

const RENEW_EVERY: Duration = Duration::from_secs(1);

/// With `DOUBT` and two polls, this stays under the 10 s that are promised.
const LEASE: Duration = Duration::from_secs(8);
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

    /// Joins, or shows that we are alive, and removes the owners that are not.
    pub(super) fn check(&mut self, database: &mut dyn Database) -> Result<Change, Fault> {
        (self.is_healthy, self.next_removal) = (false, None);
        self.try_check(database).inspect_err(|_| self.last_failure = Some(Instant::now()))
    }

    fn try_check(&mut self, database: &mut dyn Database) -> Result<Change, Fault> {
        let id = match self.id {
            Some(id) => id,
            None => self.join(database)?,
        };
        let began = Instant::now();
        let mut rows = transaction(database, Mode::Read, |tables| tables.owners())?;
        let own = rows.iter().position(|row| row.id == id).map(|index| rows.swap_remove(index));
        if !self.renew(database, own, began)? {
            self.id = None;
            return Ok(Change::Removed);
        }
        let has_removed = self.remove_dead(database, &rows)?;
        let others: Vec<_> = rows.iter().map(|row| row.id).collect();
        let have_left = has_removed || self.others.iter().any(|id| !others.contains(id));
        (self.others, self.is_healthy) = (others, true);
        Ok(if have_left { Change::OwnersLeft } else { Change::None })
    }

    /// Stops being an owner. If that fails, the others remove us as they would after a crash.
    pub(super) fn leave(&mut self, database: &mut dyn Database) {
        if let Some(id) = std::mem::take(self).id {
            let _ = database.show_alive(None);
            let _ = transaction(database, Mode::Write, |it| it.remove_owner(id, Duration::ZERO));
        }
    }

    fn join(&mut self, database: &mut dyn Database) -> Result<i64, Fault> {
        let id = (RandomState::new().hash_one((std::process::id(), Instant::now())) >> 1) as i64;
        // Before the row exists, or another process could take us for dead.
        database.show_alive(Some(id))?;
        transaction(database, Mode::Synced, |tables| tables.add_owner(id))?;
        Ok(*self.id.insert(id))
    }

    /// False if we have been removed.
    fn renew(
        &mut self,
        database: &mut dyn Database,
        own: Option<OwnerRow>,
        began: Instant,
    ) -> Result<bool, Fault> {
        let Some(OwnerRow { id, mut silent_for, doubted_for, is_disconnected }) = own else {
            return Ok(false);
        };
        if database.dialect().has_leases {
            if silent_for >= RENEW_EVERY || doubted_for.is_some() || is_disconnected {
                if !transaction(database, Mode::Write, |tables| tables.renew_owner(id))? {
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
        database: &mut dyn Database,
        others: &[OwnerRow],
    ) -> Result<bool, Fault> {
        let (mut doubted, mut removed) = (Vec::new(), Vec::new());
        for other in others {
            if database.has_died(other.id) {
                removed.push((other.id, Duration::ZERO));
            } else if let Some(time) = other.doubted_for {
                let time = self.last_failure.map_or(time, |at| time.min(at.elapsed()));
                match DOUBT.checked_sub(time) {
                    Some(left) => self.next_removal = Some(Instant::now() + left),
                    None => removed.push((other.id, DOUBT)),
                }
            } else if database.dialect().has_leases
                && (other.is_disconnected || other.silent_for >= LEASE)
            {
                doubted.push(other.id);
            }
        }
        if !doubted.is_empty() || !removed.is_empty() {
            transaction(database, Mode::Write, |tables| {
                doubted.iter().try_for_each(|&id| tables.doubt_owner(id))?;
                removed.iter().try_for_each(|&(id, time)| tables.remove_owner(id, time))
            })?;
        }
        Ok(!removed.is_empty())
    }
}
