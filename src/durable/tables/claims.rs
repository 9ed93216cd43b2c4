//! Claiming tasks, and writing how their claims have ended.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Position, Tables};
use crate::durable::database::{Param, Query, Row};
use crate::durable::error::Fault;
use crate::durable::record::{Ended, Level, Record, Update};

/// A claim returns payloads up to this size at once. Larger ones are fetched as memory allows.
const SMALL_PAYLOAD: i64 = 4096;

/// What `unblocked` reads.
pub(super) const PLACE: &str = "priority, due, id";
pub(super) const AFTER_PLACE: usize = 3;
pub(super) const IS_READY: &str = "CAST(state = @READY AS integer)";

/// What `record` reads. It begins as `PLACE` does.
const RECORD: &str = "priority, due, id, coalesce(first_id, id), coalesce(created, due),
    @now - coalesce(created, due), failures, crashes, @now - undecodable_since, key";
const AFTER_RECORD: usize = 10;

/// What `claimed` reads after the record.
const PAYLOAD: &str =
    "octet_length(payload), CASE WHEN octet_length(payload) <= :small THEN payload END";
const AFTER_PAYLOAD: usize = AFTER_RECORD + 2;

/// A request for the first due tasks of one level of a queue.
pub(crate) struct Wanted {
    pub(crate) queue: Arc<str>,
    pub(crate) level: Level,
    pub(crate) from: Position,
    pub(crate) limit: usize,
    /// It is only for the *successors*, which are next in the lines of the keys whose claims end in the
    /// same exchange. `limit` has room for all of them, and a queue has at most one such request.
    pub(crate) is_for_successors: bool,
}

pub(crate) struct Claimed {
    pub(crate) record: Record,
    pub(crate) bytes: usize,
    /// `None` if it is large, and has not been fetched.
    pub(crate) payload: Option<Vec<u8>>,
}

/// A task whose turn within its key has come.
pub(crate) struct Unblocked {
    pub(crate) level: Level,
    pub(crate) position: Position,
}

/// What an exchange has done.
#[derive(Default)]
pub(crate) struct Exchanged<'a> {
    /// The tasks that were deleted instead of put back, because somebody has cancelled them.
    pub(crate) cancelled: HashSet<i64>,
    pub(crate) unblocked: Vec<(&'a str, Unblocked)>,
    /// One list for each request, in the order in which the tasks are to start.
    pub(crate) claimed: Vec<Vec<Claimed>>,
}

/// What the rows of one query in an exchange are. A `request` is an index among the wanted.
#[derive(Clone, Copy)]
enum Answer<'a> {
    Cancelled,
    Successors { queue: &'a str, request: Option<usize> },
    Claimed { request: usize },
}

/// A claim that is ours, or whose owner is gone.
pub(crate) struct Stray {
    pub(crate) queue: String,
    pub(crate) record: Record,
    pub(crate) peer_crashes: i64,
    pub(crate) is_leaving: bool,
}

impl Tables<'_> {
    /// Writes the ended claims, advances their keys, makes new claims for `owner` and commits, all in
    /// one round trip. The caller has shared the locks of the queues.
    ///
    /// A change to a claimed task does nothing if the task has another owner by now.
    pub(crate) fn exchange<'a>(
        &mut self,
        ended: &'a [Ended],
        wanted: &[&Wanted],
        owner: i64,
    ) -> Result<Exchanged<'a>, Fault> {
        let (mut done, mut staying, mut keys) = (Vec::new(), Vec::new(), BTreeMap::new());
        for Ended { queue, record, update, .. } in ended {
            match update {
                None => done.push(record.id),
                Some(update) => staying.push((record, update)),
            }
            if let Some(key) = &record.key {
                keys.entry(&**queue).or_insert_with(Vec::new).push(&**key);
            }
        }
        if !done.is_empty() {
            self.execute(
                "DELETE FROM pool_factory_tasks WHERE @task_in_ids AND (owner = :owner) IS TRUE",
                params! { ids: Param::Set(&done), owner: owner },
            )?;
        }
        let staying_ids: Vec<_> = staying.iter().map(|(record, _)| record.id).collect();
        let mut queries = Vec::new();
        if !staying.is_empty() {
            self.put_back(&staying)?;
            queries.push(self.delete_cancelled(&staying_ids));
        }
        let mut answers = vec![Answer::Cancelled; queries.len()];
        for (queue, keys) in keys {
            let request = wanted.iter().position(|it| it.is_for_successors && *it.queue == *queue);
            queries.push(self.unblock_query(
                queue,
                keys,
                request.map(|it| (wanted[it].level, owner)),
            ));
            answers.push(Answer::Successors { queue, request });
        }
        for (request, wanted) in wanted.iter().enumerate().filter(|it| !it.1.is_for_successors) {
            queries.push(self.claim(wanted, owner));
            answers.push(Answer::Claimed { request });
        }

        let mut result = Exchanged::default();
        result.claimed.resize_with(wanted.len(), Vec::new);
        self.database.query_all(
            &queries,
            self.dialect.has_server,
            &mut |query, row| match answers[query] {
                Answer::Cancelled => _ = result.cancelled.insert(row.int(0)),
                Answer::Successors { request: Some(request), .. }
                    if !row.is_true(AFTER_PAYLOAD) =>
                {
                    result.claimed[request].push(claimed(row, owner));
                }
                Answer::Successors { queue, .. } => result.unblocked.push((queue, unblocked(row))),
                Answer::Claimed { request } => result.claimed[request].push(claimed(row, owner)),
            },
        )?;
        for tasks in &mut result.claimed {
            // `RETURNING` promises no order.
            tasks.sort_unstable_by_key(|task| (task.record.due, task.record.id));
        }
        if !self.dialect.has_server {
            let read = result.claimed.iter_mut().zip(wanted).filter(|it| !it.1.is_for_successors);
            self.mark_claimed(read.map(|(tasks, _)| tasks).collect(), owner)?;
        }
        Ok(result)
    }

    /// Without a server this only reads, and `mark_claimed` follows. The two are a third quicker than
    /// one statement with `RETURNING`, and nobody can write in between.
    fn claim<'a>(&self, wanted: &'a Wanted, owner: i64) -> Query<'a> {
        let first = "FROM pool_factory_tasks
            WHERE @is_unclaimed AND queue = :queue AND state = @READY AND priority = :priority
                AND @ready_from AND due <= @now AND NOT @is_paused
            ORDER BY due, id LIMIT :limit";
        let template = if self.dialect.has_server {
            format!(
                "UPDATE pool_factory_tasks SET state = @CLAIMED, owner = :owner, {FRESH_CLAIM}
                 WHERE ctid = ANY (ARRAY (SELECT ctid {first} @skip_locked))
                 RETURNING {RECORD}, {PAYLOAD}"
            )
        } else {
            format!("SELECT {RECORD}, {PAYLOAD} {first}")
        };
        let Wanted { ref queue, level, from, limit, .. } = *wanted;
        let params = params! {
            queue: &**queue, priority: level.priority(), from_time: from.time, from_id: from.id,
            limit: limit as i64, owner: owner, small: SMALL_PAYLOAD,
        };
        self.query(&template, params)
    }

    fn mark_claimed(
        &mut self,
        mut claimed: Vec<&mut Vec<Claimed>>,
        owner: i64,
    ) -> Result<(), Fault> {
        // Two `serve`s of one queue have read the same rows. They go to the first.
        if claimed.len() > 1 {
            let mut seen = HashSet::new();
            for tasks in &mut claimed {
                tasks.retain(|task| seen.insert(task.record.id));
            }
        }
        let ids: Vec<_> = claimed.into_iter().flatten().map(|task| task.record.id).collect();
        if ids.is_empty() {
            return Ok(());
        }
        self.execute(
            &format!("UPDATE pool_factory_tasks SET state = @CLAIMED, owner = :owner, {FRESH_CLAIM} WHERE @task_in_ids"),
            params! { ids: Param::Set(&ids), owner: owner },
        )
    }

    fn put_back(&mut self, tasks: &[(&Record, &Update)]) -> Result<(), Fault> {
        let column = |value: &dyn Fn(&Record, &Update) -> Option<i64>| {
            Param::ints(tasks.iter().map(|(record, update)| value(record, update)))
        };
        let errors = tasks.iter().map(|(_, update)| update.error.as_deref().map(str::as_bytes));
        let params = params! {
            id: column(&|record, _| Some(record.id)),
            owner: column(&|record, _| Some(record.owner)),
            is_dead: column(&|_, update| Some(update.is_dead.into())),
            failures: column(&|_, update| Some(update.failures)),
            crashes: column(&|_, update| Some(update.crashes)),
            delay: column(&|_, update| update.delay.map(|delay| self.clock.delay_millis(delay))),
            undecodable_for: column(&|_, update| Some(update.undecodable_for?.as_millis() as i64)),
            error: Param::texts(errors),
        };
        self.execute(
            "UPDATE pool_factory_tasks SET owner = @nobody,
                 state = CASE WHEN :is_dead <> 0 THEN @DEAD ELSE @READY END,
                 failures = :failures, crashes = :crashes, due = coalesce(@now + :delay, due),
                 undecodable_since = @now - :undecodable_for, error = coalesce(:error, error)
             @from_lists WHERE @task_has_id AND (owner = :owner) IS TRUE",
            params,
        )
    }

    /// Deletes those of the tasks that are cancelled and not claimed. It gives their ids and keys.
    pub(super) fn delete_cancelled<'a>(&self, ids: &'a [i64]) -> Query<'a> {
        self.query(
            "DELETE FROM pool_factory_tasks WHERE @task_in_ids
                 AND (is_cancelled AND state NOT IN (@CLAIMED_STATES)) IS TRUE RETURNING id, key",
            params! { ids: Param::Set(ids) },
        )
    }

    /// With `claim`, the tasks of that level are claimed for that owner at once, which saves a write for
    /// each. The column `AFTER_PAYLOAD` is then true of the others.
    pub(super) fn unblock_query<'a>(
        &self,
        queue: &'a str,
        mut keys: Vec<&'a [u8]>,
        claim: Option<(Level, i64)>,
    ) -> Query<'a> {
        keys.sort_unstable();
        keys.dedup();
        let mut params = params! { queue: queue, key: Param::texts(keys.into_iter()) };
        let is_next = "@address = (SELECT @address FROM pool_factory_tasks
                                   WHERE queue = :queue AND @key_is ORDER BY key, state, id LIMIT 1)
            AND (state = @BLOCKED) IS TRUE";
        let Some((level, owner)) = claim else {
            let template = format!(
                "UPDATE pool_factory_tasks SET state = @READY @from_lists WHERE {is_next}
                 RETURNING {PLACE}, {IS_READY}"
            );
            return self.query(&template, params);
        };
        let may_start = "priority = :priority AND due <= @now AND NOT @is_paused";
        let template = format!(
            "UPDATE pool_factory_tasks SET state = CASE WHEN {may_start} THEN @CLAIMED ELSE @READY END,
                 owner = CASE WHEN {may_start} THEN :owner ELSE @nobody END, {FRESH_CLAIM}
             @from_lists WHERE {is_next}
             RETURNING {RECORD}, {PAYLOAD}, {IS_READY}"
        );
        params.extend(params! { priority: level.priority(), owner: owner, small: SMALL_PAYLOAD });
        self.query(&template, params)
    }

    /// Makes the first blocked task of each key ready, unless the key has one that is further along.
    /// It ends the transaction.
    pub(crate) fn unblock(&mut self, queue: &str, keys: Vec<&[u8]>) -> Result<(), Fault> {
        if keys.is_empty() {
            return Ok(());
        }
        let query = self.unblock_query(queue, keys, None);
        self.database.query_all(&[query], true, &mut |_, _| ())
    }

    pub(crate) fn payloads(&mut self, ids: &[i64]) -> Result<Vec<(i64, Vec<u8>)>, Fault> {
        self.rows(
            "SELECT id, payload FROM pool_factory_tasks WHERE @task_in_ids",
            params! { ids: Param::Set(ids) },
            |row| (row.int(0), row.bytes(1).unwrap_or_default().into()),
        )
    }

    /// Records that the end of this process will not be a crash of these tasks.
    pub(crate) fn mark_leaving(&mut self, ids: &[i64], owner: i64) -> Result<(), Fault> {
        self.execute(
            "UPDATE pool_factory_tasks SET is_leaving = TRUE
             WHERE @task_in_ids AND (owner = :owner) IS TRUE",
            params! { ids: Param::Set(ids), owner: owner },
        )
    }

    pub(crate) fn cancelled_among(&mut self, ids: &[i64]) -> Result<Vec<i64>, Fault> {
        self.rows(
            "SELECT id FROM pool_factory_tasks WHERE @task_in_ids AND is_cancelled",
            params! { ids: Param::Set(ids) },
            |row| row.int(0),
        )
    }

    /// The claims in all queues whose owner is gone, and those of `owner` that have at least this age.
    pub(crate) fn strays(
        &mut self,
        owner: Option<i64>,
        age: Duration,
    ) -> Result<Vec<Stray>, Fault> {
        let template = format!(
            "SELECT {RECORD}, owner, queue, peer_crashes, CAST(is_leaving AS integer)
             FROM pool_factory_tasks WHERE @is_claimed
                 AND (owner = :owner AND (:age = 0 OR coalesce(claimed, 0) <= @now - :age)
                      OR owner NOT IN (SELECT id FROM pool_factory_owners)) IS TRUE"
        );
        let params = params! { owner: owner.unwrap_or(-1), age: age.as_millis() as i64 };
        self.rows(&template, params, |row| Stray {
            record: record(row, row.int(AFTER_RECORD)),
            queue: row.text(AFTER_RECORD + 1).unwrap_or_default(),
            peer_crashes: row.int(AFTER_RECORD + 2),
            is_leaving: row.is_true(AFTER_RECORD + 3),
        })
    }

    /// For each id, records the most crashes that another task of its dead owner has been in.
    pub(crate) fn note_peer_crashes(&mut self, tasks: &[(i64, i64)]) -> Result<(), Fault> {
        self.execute(
            "UPDATE pool_factory_tasks SET peer_crashes = :crashes @from_lists WHERE @task_has_id",
            params! {
                id: Param::ints(tasks.iter().map(|(id, _)| *id)),
                crashes: Param::ints(tasks.iter().map(|(_, crashes)| *crashes)),
            },
        )
    }
}

/// What a claim writes besides the state and the owner. None of it matters to a task that waits.
const FRESH_CLAIM: &str =
    "claimed = @now, created = coalesce(created, due), peer_crashes = 0, is_leaving = FALSE";

fn claimed(row: &dyn Row, owner: i64) -> Claimed {
    let (bytes, payload) = (row.int(AFTER_RECORD) as usize, row.bytes(AFTER_RECORD + 1));
    Claimed { record: record(row, owner), bytes, payload: payload.map(Vec::from) }
}

fn record(row: &dyn Row, owner: i64) -> Record {
    Record {
        level: Level::of(row.int(0)),
        due: row.int(1),
        id: row.int(2),
        task_id: row.int(3),
        owner,
        created: row.int(4),
        age: row.duration(5).unwrap_or_default(),
        failures: row.int(6),
        crashes: row.int(7),
        undecodable_for: row.duration(8),
        key: row.bytes(9).map(Into::into),
    }
}

pub(super) fn unblocked(row: &dyn Row) -> Unblocked {
    Unblocked {
        level: Level::of(row.int(0)),
        position: Position { time: row.int(1), id: row.int(2) },
    }
}
