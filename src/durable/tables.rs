//! The statements as typed calls, inside one transaction. This is the only file that knows their
//! parameters and columns.

use std::time::{Duration, UNIX_EPOCH};

use super::database::{Database, Dialect, Mode, Param, Query, Row};
use super::error::Fault;
use super::record::{NewRecord, Record, State, Update};
use super::stats::{DeadLetter, QueueStats};

/// The values of the column `priority`, from the highest. An index into this is a *level*.
pub(super) const PRIORITIES: [i64; 3] = [1, 0, -1];

/// A claim returns payloads up to this size at once. Larger ones are fetched as memory allows.
const SMALL_PAYLOAD: i64 = 4096;

pub(super) struct Tables<'a> {
    pub(super) database: &'a mut dyn Database,
    pub(super) sql: &'static Dialect,
    has_key_lock: bool,
}

/// Commits what `body` has done, or rolls it back if that fails.
pub(super) fn transaction<T>(
    database: &mut dyn Database,
    mode: Mode,
    body: impl FnOnce(&mut Tables<'_>) -> Result<T, Fault>,
) -> Result<T, Fault> {
    database.begin(mode)?;
    let mut tables = Tables { sql: database.dialect(), database, has_key_lock: false };
    let result = body(&mut tables).and_then(|value| database.commit().map(|()| value));
    if result.is_err() {
        database.rollback();
    }
    result
}

/// What a queue has that could be claimed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Outlook {
    /// For each level.
    pub(super) ready: [bool; 3],
    pub(super) has_suspects: bool,
    pub(super) has_arrivals: bool,
}

pub(super) struct Claimed {
    pub(super) record: Record,
    pub(super) level: usize,
    pub(super) bytes: usize,
    /// `None` if it is large, and has not been fetched.
    pub(super) payload: Option<Vec<u8>>,
}

/// A row of the inbox that is due.
pub(super) struct Arrival {
    pub(super) id: i64,
    pub(super) was_delayed: bool,
    pub(super) due: i64,
    pub(super) bytes: usize,
    pub(super) key: Option<Vec<u8>>,
}

pub(super) struct OwnerRow {
    pub(super) id: i64,
    pub(super) silent_for: Duration,
    pub(super) doubted_for: Option<Duration>,
    pub(super) is_disconnected: bool,
}

impl Tables<'_> {
    pub(super) fn rows<T>(
        &mut self,
        sql: &'static str,
        params: &[Param<'_>],
        read: impl Fn(&dyn Row) -> T,
    ) -> Result<Vec<T>, Fault> {
        let mut rows = Vec::new();
        let query = Query { sql, params: params.to_vec() };
        self.database.query_all(&[query], false, &mut |_, row| rows.push(read(row)))?;
        Ok(rows)
    }

    /// Keeps other replicas from adding to a key's line, or advancing it, until the commit. Without
    /// it, one could add a task behind a head that another is deleting, and neither would unblock it.
    ///
    /// It must come before any other write, or two replicas could deadlock.
    pub(super) fn lock_keys(&mut self) -> Result<(), Fault> {
        match self.sql.lock_keys.filter(|_| !self.has_key_lock) {
            Some(sql) => {
                self.has_key_lock = true;
                self.database.execute(sql, &[])
            }
            None => Ok(()),
        }
    }

    pub(super) fn announce(&mut self, queues: &[&str]) -> Result<(), Fault> {
        let queues = [Param::texts(queues.iter().map(|queue| queue.as_bytes()))];
        self.sql.announce.map_or(Ok(()), |sql| self.database.execute(sql, &queues))
    }

    /// Stores tasks. Those with a key go through the inbox, so that they stay in order with the rows
    /// that other programs have put there.
    pub(super) fn insert(&mut self, tasks: &[(&str, &NewRecord)]) -> Result<(), Fault> {
        let (keyed, plain): (Vec<_>, Vec<_>) = tasks.iter().partition(|(_, new)| new.key.is_some());
        if !plain.is_empty() {
            self.database.execute(self.sql.insert, &new_columns(&plain))?;
        }
        if !keyed.is_empty() {
            let mut params = new_columns(&keyed);
            params.push(Param::texts(
                keyed.iter().map(|(_, new)| new.key.as_deref().map(str::as_bytes)),
            ));
            self.database.execute(self.sql.insert_keyed, &params)?;
        }
        Ok(())
    }

    /// Stores a task that has no key as claimed by `owner`, and returns its id. It ends the transaction.
    pub(super) fn insert_claimed(
        &mut self,
        task: (&str, &NewRecord),
        owner: i64,
    ) -> Result<Option<i64>, Fault> {
        let mut params = new_columns(&[task]);
        params.push(Param::Int(owner));
        let mut id = None;
        let query = Query { sql: self.sql.insert_claimed, params };
        self.database.query_all(&[query], true, &mut |_, row| id = Some(row.int(0)))?;
        Ok(id)
    }

    /// Up to `limit` rows that were never delayed, and as many whose delay is over.
    pub(super) fn arrivals(&mut self, queue: &str, limit: usize) -> Result<Vec<Arrival>, Fault> {
        self.rows(self.sql.arrivals, &[Param::Text(queue), Param::Int(limit as i64)], |row| {
            Arrival {
                id: row.int(0),
                was_delayed: row.int(1) != 0,
                due: row.int(2),
                bytes: row.int(3) as usize,
                key: row.bytes(4).map(Vec::from),
            }
        })
    }

    /// Moves rows from the inbox to the tasks, in this order. Those with a key start as blocked.
    pub(super) fn admit(&mut self, arrivals: &[Arrival]) -> Result<(), Fault> {
        let ids: Vec<_> = arrivals.iter().map(|arrival| arrival.id).collect();
        let due = Param::ints(arrivals.iter().map(|arrival| arrival.due));
        self.database.execute(self.sql.admit, &[Param::ints(ids.iter().copied()), due])?;
        self.database.execute(self.sql.delete_arrivals, &[Param::Set(&ids)])
    }

    /// Makes the first blocked task of each key ready, unless the key has one that is further along.
    /// Returns their levels.
    pub(super) fn unblock(
        &mut self,
        queue: &str,
        mut keys: Vec<&[u8]>,
    ) -> Result<Vec<usize>, Fault> {
        keys.sort_unstable();
        keys.dedup();
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let params = [Param::Text(queue), Param::texts(keys.into_iter())];
        self.rows(self.sql.unblock, &params, |row| level(row.int(0)))
    }

    /// For each queue, what is due now, and how long it is until more will be.
    pub(super) fn outlook(
        &mut self,
        queues: &[&str],
    ) -> Result<Vec<(Outlook, Option<Duration>)>, Fault> {
        let params = [Param::texts(queues.iter().map(|queue| queue.as_bytes()))];
        self.rows(self.sql.outlook, &params, |row| {
            let [high, normal, low, has_suspects, has_arrivals] =
                [0, 1, 2, 3, 4].map(|column| row.int(column) != 0);
            let next = [5, 6].into_iter().filter_map(|column| duration(row, column)).min();
            (Outlook { ready: [high, normal, low], has_suspects, has_arrivals }, next)
        })
    }

    /// Gives `owner` the first `limit` due tasks of a level, and changes their state.
    pub(super) fn claim(
        &mut self,
        queue: &str,
        level: usize,
        (from, to): (State, State),
        owner: i64,
        limit: usize,
    ) -> Result<Vec<Claimed>, Fault> {
        let numbers =
            [from as i64, PRIORITIES[level], limit as i64, to as i64, owner, SMALL_PAYLOAD];
        let mut params: Vec<_> =
            [Param::Text(queue)].into_iter().chain(numbers.map(Param::Int)).collect();
        let mut tasks = self.rows(self.sql.claim, &params, |row| {
            let (bytes, payload) = (row.int(7) as usize, row.bytes(8).map(Vec::from));
            (row.int(5), Claimed { record: record(row, owner), level, bytes, payload })
        })?;
        if let Some(sql) = self.sql.mark_claimed.filter(|_| !tasks.is_empty()) {
            params[3] = Param::Int(tasks.len() as i64);
            self.database.execute(sql, &params[..6])?;
        }
        // `RETURNING` promises no order.
        tasks.sort_unstable_by_key(|(due, task)| (*due, task.record.id));
        Ok(tasks.into_iter().map(|(_, task)| task).collect())
    }

    pub(super) fn payloads(&mut self, ids: &[i64]) -> Result<Vec<(i64, Vec<u8>)>, Fault> {
        let read = |row: &dyn Row| (row.int(0), row.bytes(1).unwrap_or_default().into());
        self.rows(self.sql.payloads, &[Param::Set(ids)], read)
    }

    /// Like every change to a claimed task, this does nothing if the task has another owner by now.
    pub(super) fn delete(&mut self, ids: &[i64], owner: i64) -> Result<(), Fault> {
        self.database.execute(self.sql.delete, &[Param::Set(ids), Param::Int(owner)])
    }

    pub(super) fn put_back(&mut self, tasks: &[(&Record, &Update)]) -> Result<(), Fault> {
        let column = |value: fn(&Record, &Update) -> Option<i64>| {
            Param::ints(tasks.iter().map(|(record, update)| value(record, update)))
        };
        let params = [
            column(|record, _| Some(record.id)),
            column(|record, _| Some(record.owner)),
            column(|_, update| Some(update.state as i64)),
            column(|record, _| Some(record.failures)),
            column(|record, _| Some(record.crashes)),
            column(|record, _| Some(record.crashes_alone)),
            column(|_, update| update.delay.map(millis)),
            column(|record, _| record.undecodable_for.map(|time| time.as_millis() as i64)),
            Param::texts(
                tasks.iter().map(|(_, update)| update.error.as_deref().map(str::as_bytes)),
            ),
        ];
        self.database.execute(self.sql.put_back, &params)
    }

    /// Records that a suspect no longer runs alone.
    pub(super) fn end_isolation(&mut self, id: i64, owner: i64) -> Result<(), Fault> {
        self.database.execute(self.sql.end_isolation, &[id, owner].map(Param::Int))
    }

    /// The claims of `owner`, and those whose owner is gone. The flag says that a task ran alone.
    pub(super) fn stray_claims(
        &mut self,
        queue: &str,
        owner: i64,
    ) -> Result<Vec<(Record, bool)>, Fault> {
        self.rows(self.sql.stray_claims, &[Param::Text(queue), Param::Int(owner)], |row| {
            (record(row, row.int(5)), row.int(7) == State::Alone as i64)
        })
    }

    pub(super) fn owners(&mut self) -> Result<Vec<OwnerRow>, Fault> {
        self.rows(self.sql.owners, &[], |row| OwnerRow {
            id: row.int(0),
            silent_for: duration(row, 1).unwrap_or_default(),
            doubted_for: duration(row, 2),
            is_disconnected: row.int(3) != 0,
        })
    }

    pub(super) fn add_owner(&mut self, id: i64) -> Result<(), Fault> {
        self.database.execute(self.sql.add_owner, &[Param::Int(id)])
    }

    /// Clears any doubt. False if the owner has been removed.
    pub(super) fn renew_owner(&mut self, id: i64) -> Result<bool, Fault> {
        Ok(!self.rows(self.sql.renew_owner, &[Param::Int(id)], |_| ())?.is_empty())
    }

    pub(super) fn doubt_owner(&mut self, id: i64) -> Result<(), Fault> {
        self.database.execute(self.sql.doubt_owner, &[Param::Int(id)])
    }

    /// Removes an owner that has been in doubt for that long, or in any case if it is zero.
    pub(super) fn remove_owner(&mut self, id: i64, doubted_for: Duration) -> Result<(), Fault> {
        let params = [id, doubted_for.as_millis() as i64].map(Param::Int);
        self.database.execute(self.sql.remove_owner, &params)
    }

    pub(super) fn stats(&mut self, queue: &str) -> Result<QueueStats, Fault> {
        let mut rows = self.rows(self.sql.stats, &[Param::Text(queue)], |row| {
            let [waiting, running, dead] = [0, 1, 2].map(|column| row.int(column) as u64);
            QueueStats { waiting, running, dead, oldest_due: duration(row, 3).unwrap_or_default() }
        })?;
        Ok(rows.pop().unwrap_or_default())
    }

    pub(super) fn dead_letters(
        &mut self,
        queue: &str,
        after: i64,
        limit: i64,
    ) -> Result<Vec<DeadLetter>, Fault> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let params = [Param::Text(queue), Param::Int(after), Param::Int(limit)];
        self.rows(self.sql.dead_letters, &params, |row| DeadLetter {
            id: row.int(0) as u64,
            attempts: row.int(1) as u32,
            key: row.bytes(2).map(text),
            buried_at: UNIX_EPOCH + duration(row, 3).unwrap_or_default(),
            error: row.bytes(4).map(text).unwrap_or_default(),
            payload: row.bytes(5).unwrap_or_default().into(),
        })
    }

    /// False if the queue has no such dead letter.
    pub(super) fn retry_dead(&mut self, queue: &str, id: i64) -> Result<bool, Fault> {
        self.lock_keys()?;
        let params = [Param::Text(queue), Param::Int(id)];
        let keys = self.rows(self.sql.retry_dead, &params, |row| row.bytes(0).map(Vec::from))?;
        self.unblock(queue, keys.iter().filter_map(Option::as_deref).collect())?;
        Ok(!keys.is_empty())
    }

    /// False if the queue has no such dead letter.
    pub(super) fn delete_dead(&mut self, queue: &str, id: i64) -> Result<bool, Fault> {
        let params = [Param::Text(queue), Param::Int(id)];
        Ok(!self.rows(self.sql.delete_dead, &params, |_| ())?.is_empty())
    }
}

pub(super) fn level(priority: i64) -> usize {
    (1 - priority.signum()) as usize
}

fn new_columns<'a>(tasks: &[(&'a str, &'a NewRecord)]) -> Vec<Param<'a>> {
    vec![
        Param::texts(tasks.iter().map(|(queue, _)| queue.as_bytes())),
        Param::ints(tasks.iter().map(|(_, new)| new.priority)),
        Param::ints(tasks.iter().map(|(_, new)| millis(new.delay))),
        Param::texts(tasks.iter().map(|(_, new)| new.payload.as_bytes())),
    ]
}

fn record(row: &dyn Row, owner: i64) -> Record {
    Record {
        id: row.int(0),
        owner,
        failures: row.int(1),
        crashes: row.int(2),
        crashes_alone: row.int(3),
        key: row.bytes(4).map(Vec::from),
        undecodable_for: duration(row, 6),
    }
}

fn duration(row: &dyn Row, column: usize) -> Option<Duration> {
    row.optional_int(column).map(|millis| Duration::from_millis(millis.max(0) as u64))
}

/// A delay for a clock that counts whole milliseconds. It never ends early, and never overflows.
fn millis(delay: Duration) -> i64 {
    match delay.as_nanos().div_ceil(1_000_000) {
        0 => 0,
        millis => millis.min(1 << 60) as i64 + 1,
    }
}
