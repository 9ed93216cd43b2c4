//! Reading the inbox, merging its twins, and moving its rows to the tasks.

use super::claims::{AFTER_PLACE, IS_READY, PLACE, Unblocked, unblocked};
use super::outlook::{DUE_IN_INBOX, inbox_range};
use super::{Position, Tables};
use crate::durable::database::{Param, Row};
use crate::durable::error::Fault;
use crate::durable::record::Level;

/// A row of the inbox that is due.
pub(crate) struct Arrival {
    /// Its time is 0 if it was never delayed.
    pub(crate) position: Position,
    pub(crate) created: i64,
    pub(crate) level: Level,
    pub(crate) bytes: usize,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) is_unique: bool,
    /// The id of the last task that waits behind its key. It may be 0 if that is lower than its own.
    pub(crate) last_blocked: i64,
    /// The lowest id among the other due rows of its key, if that was asked for.
    pub(crate) first_other: Option<i64>,
}

/// What `arrival` reads.
const ARRIVAL: &str = "@delayed_to, id, created, coalesce(priority, 0), octet_length(payload), key,
    CAST(is_unique AS integer),
    CASE WHEN arrival.id < (SELECT id FROM pool_factory_tasks ORDER BY id DESC LIMIT 1) THEN
    (SELECT CASE WHEN task.state = @BLOCKED THEN task.id END FROM pool_factory_tasks AS task
     WHERE task.queue = :queue AND task.key >= arrival.key
         AND (task.key, task.state) <= (arrival.key, @BLOCKED)
     ORDER BY task.key DESC, task.state DESC, task.id DESC LIMIT 1) END,
    CASE WHEN :finds_others <> 0 THEN (
        SELECT other.id FROM pool_factory_inbox AS other
        WHERE other.queue = :queue AND other.key >= arrival.key AND other.key <= arrival.key
            AND (other.id <> arrival.id AND @delayed_to <= @now) IS TRUE
        ORDER BY other.key, other.id LIMIT 1) END";

/// The front of a queue's inbox.
#[derive(Default)]
pub(crate) struct Arrivals {
    /// The rows that were never delayed, and those whose delay is over, each in their order.
    pub(crate) ranges: [Vec<Arrival>; 2],
    /// The keys of delayed rows that have yet to replace their twins.
    pub(crate) unmerged: Vec<Vec<u8>>,
    /// No row above has a higher id.
    pub(crate) newest: i64,
}

/// The ids of the rows that leave the inbox together.
#[derive(Default)]
pub(crate) struct Admitted {
    /// They have no key, or are the first of it here. Each is ready unless its key has a line.
    pub(crate) leading: Vec<i64>,
    /// They are blocked behind one of those.
    pub(crate) following: Vec<i64>,
    /// They are blocked too, and get new ids, in this order.
    pub(crate) renumbered: Vec<i64>,
}

/// A task of a unique key that a newer one may replace.
pub(crate) struct Twin {
    pub(crate) key: Vec<u8>,
    pub(crate) is_in_inbox: bool,
    /// It is delayed, and would be found again and again unless it is marked as merged.
    pub(crate) is_unmerged: bool,
    pub(crate) id: i64,
    /// It shows the order in which they were inserted.
    pub(crate) task_id: i64,
    pub(crate) due: i64,
    pub(crate) level: Level,
}

impl Tables<'_> {
    /// Takes the inbox's lock, and reads up to `limit` rows of each kind. `None` if another process
    /// has the lock.
    pub(crate) fn arrivals(
        &mut self,
        queue: &str,
        from: [Position; 2],
        limit: usize,
    ) -> Result<Option<Arrivals>, Fault> {
        self.share_store()?;
        let due = format!(
            "SELECT {ARRIVAL} {DUE_IN_INBOX} AND @got_inbox_lock ORDER BY @delayed_to, id LIMIT :limit"
        );
        let finds_others = i64::from(from != [Position::FIRST; 2]);
        let range = |range| {
            let (from, is_delayed) = inbox_range(range, from[range]);
            let params = params! {
                queue: queue, from_time: from.time, from_id: from.id, is_delayed: is_delayed,
                finds_others: finds_others, limit: limit as i64,
            };
            self.query(&due, params)
        };
        let queries = [
            self.query(
                "SELECT CAST(@got_inbox_lock AS integer),
                     (SELECT id FROM pool_factory_inbox ORDER BY id DESC LIMIT 1)",
                params! { queue: queue },
            ),
            range(0),
            range(1),
            self.query(
                "SELECT id, key FROM pool_factory_inbox WHERE @queue_is AND @is_unmerged
                 ORDER BY queue, id LIMIT :limit",
                params! { queue: queue, limit: limit as i64 },
            ),
        ];
        let (mut has_lock, mut found) = (false, Arrivals::default());
        self.database.query_all(&queries, false, &mut |query, row| {
            let id = match query {
                0 => {
                    has_lock = row.is_true(0);
                    row.int(1)
                }
                1 | 2 => {
                    found.ranges[query - 1].push(arrival(row));
                    row.int(1)
                }
                _ => {
                    found.unmerged.extend(row.bytes(1).map(Vec::from));
                    row.int(0)
                }
            };
            found.newest = found.newest.max(id);
        })?;
        Ok(has_lock.then_some(found))
    }

    /// The first due rows of a level above the lowest.
    pub(crate) fn urgent_arrivals(
        &mut self,
        queue: &str,
        level: Level,
        limit: usize,
    ) -> Result<Vec<Arrival>, Fault> {
        let template = format!(
            "SELECT {ARRIVAL} FROM pool_factory_inbox AS arrival
             WHERE queue = :queue AND coalesce(priority, 0) >= 0 AND @delayed_to <= @now
                 AND coalesce(priority, 0) BETWEEN :priority AND :priority
             ORDER BY coalesce(priority, 0), @delayed_to, id LIMIT :limit"
        );
        let params = params! { queue: queue, priority: level.priority(), finds_others: 1, limit: limit as i64 };
        self.rows(&template, params, arrival)
    }

    /// For each key, up to `limit` twins among the tasks, and as many in the inbox up to the id `newest`.
    pub(crate) fn twins(
        &mut self,
        queue: &str,
        keys: &[&[u8]],
        newest: i64,
        limit: usize,
    ) -> Result<Vec<Twin>, Fault> {
        let params = || {
            let keys = Param::texts(keys.iter().copied());
            params! { queue: queue, key: keys, newest: newest, limit: limit as i64 }
        };
        let queries = [
            "SELECT twin.* FROM @for_each (
                 SELECT key, id, coalesce(first_id, id) AS task_id, due, priority, 0
                 FROM pool_factory_tasks WHERE queue = :queue AND @key_is
                     AND (is_unique AND state IN (@READY, @BLOCKED) AND error IS NULL) IS TRUE
                 ORDER BY key, state, id LIMIT :limit) AS twin",
            "SELECT twin.* FROM @for_each (
                 SELECT key, id, id AS task_id, @arrival_due, coalesce(priority, 0),
                     CAST(@is_unmerged AS integer)
                 FROM pool_factory_inbox WHERE queue = :queue AND @key_is
                     AND (is_unique AND id <= :newest) IS TRUE
                 ORDER BY key, id LIMIT :limit) AS twin",
        ];
        let (queries, mut twins) = (queries.map(|it| self.query(it, params())), Vec::new());
        self.database.query_all(&queries, false, &mut |query, row| {
            twins.push(Twin {
                key: row.bytes(0).unwrap_or_default().into(),
                is_in_inbox: query == 1,
                id: row.int(1),
                task_id: row.int(2),
                due: row.int(3),
                level: Level::of(row.int(4)),
                is_unmerged: row.is_true(5),
            });
        })?;
        Ok(twins)
    }

    /// Deletes the twins that are `replaced`, and writes the due time and the level of those that stay.
    pub(crate) fn replace_twins(
        &mut self,
        replaced: &[Twin],
        staying: &[Twin],
    ) -> Result<(), Fault> {
        // A program that uses format 1 claims without a lock.
        let in_tasks = [
            "DELETE FROM pool_factory_tasks
             WHERE @task_in_ids AND (state IN (@READY, @BLOCKED)) IS TRUE",
            "UPDATE pool_factory_tasks SET due = :due, priority = :priority
             @from_lists WHERE @task_has_id",
        ];
        let in_inbox = [
            "DELETE FROM pool_factory_inbox WHERE @arrival_in_ids",
            "UPDATE pool_factory_inbox SET not_before = :due, priority = :priority, is_merged = TRUE
             @from_lists WHERE @arrival_has_id",
        ];
        for (is_inbox, [delete, update]) in [(false, in_tasks), (true, in_inbox)] {
            let is_here = |twin: &&Twin| twin.is_in_inbox == is_inbox;
            let ids: Vec<_> = replaced.iter().filter(is_here).map(|twin| twin.id).collect();
            if !ids.is_empty() {
                self.execute(delete, params! { ids: Param::Set(&ids) })?;
            }
            let staying: Vec<_> = staying.iter().filter(is_here).collect();
            if !staying.is_empty() {
                let params = params! {
                    id: Param::ints(staying.iter().map(|twin| twin.id)),
                    due: Param::ints(staying.iter().map(|twin| twin.due)),
                    priority: Param::ints(staying.iter().map(|twin| twin.level.priority())),
                };
                self.execute(update, params)?;
            }
        }
        Ok(())
    }

    /// Moves rows from the inbox to the tasks, unblocks the lines of `keys`, and ends the transaction.
    /// Returns the tasks that have become ready.
    pub(crate) fn admit(
        &mut self,
        queue: &str,
        Admitted { leading, following, renumbered }: &Admitted,
        keys: Vec<&[u8]>,
    ) -> Result<Vec<Unblocked>, Fault> {
        let insert = |id: &str, state: &str, rows: &str| {
            format!(
                "INSERT INTO pool_factory_tasks
                     ({id}, queue, key, is_unique, priority, state, created, claimed, due, payload)
                 @with_own_id SELECT id, queue, key, is_unique, coalesce(priority, 0), {state},
                     created, created, @least(@arrival_due, @now), payload
                 FROM pool_factory_inbox {rows}"
            )
        };
        let mut queries = Vec::new();
        if !leading.is_empty() {
            let state = "CASE WHEN key IS NOT NULL AND (
                    SELECT task.state FROM pool_factory_tasks AS task
                    WHERE task.queue = :queue
                        AND task.key >= pool_factory_inbox.key AND task.key <= pool_factory_inbox.key
                    ORDER BY task.key, task.state, task.id LIMIT 1) <> @DEAD
                THEN @BLOCKED ELSE @READY END";
            let rows = format!("WHERE @arrival_in_ids RETURNING {PLACE}, {IS_READY}");
            let params = params! { queue: queue, ids: Param::Set(leading) };
            queries.push(self.query(&insert("id", state, &rows), params));
        }
        if !following.is_empty() {
            let template = insert("id", "@BLOCKED", "WHERE @arrival_in_ids");
            queries.push(self.query(&template, params! { ids: Param::Set(following) }));
        }
        if !renumbered.is_empty() {
            let rows = "@and_lists WHERE pool_factory_inbox.@arrival_has_id";
            let params = params! { id: Param::ints(renumbered.iter().copied()) };
            queries.push(self.query(&insert("first_id", "@BLOCKED", rows), params));
        }
        let ids = [&leading[..], following, renumbered].concat();
        if !ids.is_empty() {
            let delete = "DELETE FROM pool_factory_inbox WHERE @arrival_in_ids";
            queries.push(self.query(delete, params! { ids: Param::Set(&ids) }));
        }
        if !keys.is_empty() {
            queries.push(self.unblock_query(queue, keys, None));
        }

        let mut ready = Vec::new();
        self.database.query_all(&queries, true, &mut |_, row| {
            if row.is_true(AFTER_PLACE) {
                ready.push(unblocked(row));
            }
        })?;
        Ok(ready)
    }
}

fn arrival(row: &dyn Row) -> Arrival {
    Arrival {
        position: Position { time: row.int(0), id: row.int(1) },
        created: row.int(2),
        level: Level::of(row.int(3)),
        bytes: row.int(4) as usize,
        key: row.bytes(5).map(Vec::from),
        is_unique: row.is_true(6),
        last_blocked: row.int(7),
        first_other: row.optional_int(8),
    }
}
