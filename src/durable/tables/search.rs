//! Finding the tasks that a [`Filter`] matches, in the order of their ids.
//!
//! No index has that order within a queue and a state, because it would slow each claim. So a search
//! tries two ways. Where matches are many, *walking* through all rows by id soon has a page of them.
//! Where they are few, it is quicker to *gather* them all from the index of their state or key.

use super::{Params, Tables};
use crate::durable::clock::system_time;
use crate::durable::database::{Param, Row};
use crate::durable::error::Fault;
use crate::durable::filter::{Filter, State};
use crate::durable::record::{Level, schedule_of_key};
use crate::durable::stats::StoredTask;

/// The most rows of the first walk, and the most that are gathered.
const SHORT_WALK: i64 = 20_000;
const MOST_GATHERED: usize = 200_000;

/// Where a task can be. Rows only move from the inbox to the others, so that is searched first.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Inbox,
    Tasks,
    /// The tasks that are known by their `first_id`.
    Renumbered,
}

/// The ids above the first number, up to and including the second.
pub(crate) type IdRange = (i64, i64);

impl Filter {
    /// The condition on a row of the tasks. No index can serve it.
    pub(super) fn on_tasks(&self) -> String {
        let state = match self.state {
            None => "TRUE",
            Some(State::Waiting) => {
                "(state IN (@READY_IN_FORMAT_1, @BLOCKED) OR state = @READY AND error IS NULL AND due <= @now)"
            }
            Some(State::Delayed) => "state = @READY AND error IS NULL AND due > @now",
            Some(State::Retrying) => "@is_retrying",
            Some(State::Running) => "state IN (@CLAIMED_STATES)",
            Some(State::Dead) => "state = @DEAD",
        };
        let error = if self.error.is_some() { "@position_in(error, :error) > 0" } else { "TRUE" };
        let id = if self.id.is_some() { "coalesce(first_id, id) = :task_id" } else { "TRUE" };
        format!("(queue = :queue AND {state} AND {} AND {error} AND {id}) IS TRUE", self.on_key())
    }

    /// The same for a row of the inbox. `None` if none can match.
    pub(super) fn on_inbox(&self) -> Option<String> {
        let state = match self.state {
            _ if self.error.is_some() => return None,
            None => "TRUE",
            Some(State::Waiting) => "@delayed_to <= @now",
            Some(State::Delayed) => "@delayed_to > @now",
            Some(State::Retrying | State::Running | State::Dead) => return None,
        };
        Some(format!("(queue = :queue AND {state} AND {}) IS TRUE", self.on_key()))
    }

    fn on_key(&self) -> &'static str {
        if self.key.is_some() { "key = :key" } else { "TRUE" }
    }

    /// Conditions that each select a range of an index. Together they have all that match.
    fn ranges(&self, source: Source) -> Vec<&'static str> {
        const UNCLAIMED: &str = "@is_unclaimed AND queue = :queue AND state IN (@WAITING_STATES)";
        const DEAD: &str = "queue = :queue AND state = @DEAD";
        match (source, self.state) {
            _ if self.key.is_some() => vec!["queue = :queue AND key = :key"],
            (Source::Inbox, Some(State::Waiting)) => vec!["queue = :queue AND @delayed_to <= @now"],
            (Source::Inbox, Some(State::Delayed)) => vec!["queue = :queue AND @delayed_to > @now"],
            (Source::Inbox, _) => vec!["queue = :queue"],
            (_, None) => vec![UNCLAIMED, "@is_claimed_in_queue", DEAD],
            (_, Some(State::Waiting)) => vec![
                "@is_unclaimed AND queue = :queue AND state IN (@READY_IN_FORMAT_1, @BLOCKED)",
                "@is_unclaimed AND queue = :queue AND state = @READY AND priority IN (1, 0, -1) AND due <= @now",
            ],
            (_, Some(State::Delayed)) => vec![
                "@is_unclaimed AND queue = :queue AND state = @READY AND priority IN (1, 0, -1) AND due > @now",
            ],
            (_, Some(State::Retrying)) => vec!["queue = :queue AND @is_retrying"],
            (_, Some(State::Running)) => vec!["@is_claimed_in_queue"],
            (_, Some(State::Dead)) => vec![DEAD],
        }
    }

    pub(super) fn params<'a>(&'a self, queue: &'a str, more: Params<'a>) -> Params<'a> {
        let mut params = params! {
            queue: queue,
            task_id: self.id.unwrap_or_default(),
            key: self.key.as_deref().unwrap_or_default(),
            error: self.error.as_deref().unwrap_or_default(),
        };
        params.extend(more);
        params
    }
}

/// The search of one source.
struct Search<'a> {
    queue: &'a str,
    filter: &'a Filter,
    source: Source,
    condition: String,
    range: IdRange,
}

impl Search<'_> {
    fn table(&self) -> &'static str {
        if self.source == Source::Inbox { "pool_factory_inbox" } else { "pool_factory_tasks" }
    }

    fn id(&self) -> &'static str {
        if self.source == Source::Renumbered { "first_id" } else { "id" }
    }

    fn params<'p>(&'p self, mut more: Params<'p>) -> Params<'p> {
        more.extend(params! { after: self.range.0, until: self.range.1 });
        self.filter.params(self.queue, more)
    }

    /// The first `limit` matches among the first `rows` rows.
    fn walk(&self, tables: &mut Tables<'_>, rows: i64, limit: usize) -> Result<Vec<i64>, Fault> {
        let (table, condition) = (self.table(), &self.condition);
        let id = self.id();
        let in_queue = if self.source == Source::Renumbered { "queue = :queue" } else { "TRUE" };
        let template = format!(
            "SELECT walked_id FROM (
                 SELECT {id} AS walked_id, {condition} AS is_match FROM {table}
                 WHERE {in_queue} AND {id} > :after AND {id} <= :until ORDER BY {id} LIMIT :rows
             ) AS walked WHERE is_match LIMIT :limit"
        );
        let params = self.params(params! { rows: rows, limit: limit as i64 });
        tables.rows(&template, params, |row| row.int(0))
    }

    /// One statement that gives `column` for the rows in the ranges of the indexes. With one statement
    /// for each range, it would miss a task that moves from a later range to an earlier one.
    fn select_in_ranges(&self, column: &str) -> String {
        let (table, id) = (self.table(), self.id());
        let select = |range| {
            format!(
                "SELECT {column} FROM {table}
                 WHERE {range} AND ({id} > :after AND {id} <= :until) IS TRUE"
            )
        };
        let selects: Vec<_> = self.filter.ranges(self.source).into_iter().map(select).collect();
        selects.join(" UNION ALL ")
    }

    /// The matches among the first `MOST_GATHERED` rows that might match, and whether that was all.
    fn gather(&self, tables: &mut Tables<'_>) -> Result<(Vec<i64>, bool), Fault> {
        let column = format!("CASE WHEN {} THEN {} END", self.condition, self.id());
        let template = self.select_in_ranges(&column) + " LIMIT :rows";
        let params = self.params(params! { rows: MOST_GATHERED as i64 });
        let rows = tables.rows(&template, params, |row| row.optional_int(0))?;
        let is_all = rows.len() < MOST_GATHERED;
        Ok((rows.into_iter().flatten().collect(), is_all))
    }

    /// Starts the range just before the lowest id in the indexes.
    fn skip_to_first(&mut self, tables: &mut Tables<'_>) -> Result<(), Fault> {
        // The sum keeps a planner from answering by a walk of its own.
        let template = self.select_in_ranges(&format!("min({} + 0)", self.id()));
        let lowest = tables.rows(&template, self.params(params! {}), |row| row.optional_int(0))?;
        if let Some(lowest) = lowest.into_iter().flatten().min() {
            self.range.0 = lowest - 1;
        }
        Ok(())
    }

    /// At least the first `limit` matches, in any order.
    fn run(mut self, tables: &mut Tables<'_>, limit: usize) -> Result<Vec<i64>, Fault> {
        // A key has few tasks. A short range, or the index of renumbered tasks, has few rows.
        let (has_key, (after, until)) = (self.filter.key.is_some(), self.range);
        let is_short = until - after <= SHORT_WALK || self.source == Source::Renumbered;
        if !has_key && !is_short {
            let ids = self.walk(tables, SHORT_WALK, limit)?;
            if ids.len() == limit {
                return Ok(ids);
            }
        }
        if has_key || !is_short {
            let (ids, is_all) = self.gather(tables)?;
            if is_all {
                return Ok(ids);
            }
            // The rows before the matches may be more than all the matches, as behind another backlog.
            if ids.iter().min().is_some_and(|first| first - after > until - first) {
                self.skip_to_first(tables)?;
            }
        }
        self.walk(tables, i64::MAX, limit)
    }
}

impl Tables<'_> {
    /// No task that has been stored so far has a higher id.
    pub(crate) fn newest_id(&mut self) -> Result<i64, Fault> {
        let template = "SELECT @greatest(
            coalesce((SELECT id FROM pool_factory_inbox ORDER BY id DESC LIMIT 1), 0),
            coalesce((SELECT id FROM pool_factory_tasks ORDER BY id DESC LIMIT 1), 0))";
        self.number(template, params! {})
    }

    /// The ids of the first `limit` tasks that match.
    pub(crate) fn find(
        &mut self,
        queue: &str,
        filter: &Filter,
        mut range: IdRange,
        limit: usize,
    ) -> Result<Vec<i64>, Fault> {
        if filter.is_impossible() {
            return Ok(Vec::new());
        }
        if let Some(id) = filter.id {
            range = (range.0.max(id - 1), range.1.min(id));
        }
        let sources = [
            (Source::Inbox, filter.on_inbox()),
            (Source::Tasks, Some(format!("(first_id IS NULL AND {})", filter.on_tasks()))),
            (Source::Renumbered, Some(filter.on_tasks())),
        ];
        let mut ids = Vec::new();
        for (source, condition) in sources {
            let Some(condition) = condition else { continue };
            ids.extend(Search { queue, filter, source, condition, range }.run(self, limit)?);
            ids.sort_unstable();
            ids.dedup();
            ids.truncate(limit);
            if let Some(&last) = ids.get(limit - 1) {
                range.1 = last;
            }
        }
        Ok(ids)
    }

    pub(crate) fn count(&mut self, queue: &str, filter: &Filter) -> Result<u64, Fault> {
        if filter.id.is_some() || filter.is_impossible() {
            return Ok(self.find(queue, filter, (0, i64::MAX), 1)?.len() as u64);
        }
        let sources = [
            (Source::Inbox, "pool_factory_inbox", filter.on_inbox()),
            (Source::Tasks, "pool_factory_tasks", Some(filter.on_tasks())),
        ];
        let mut counts = Vec::new();
        for (source, table, condition) in sources {
            let Some(condition) = condition else { continue };
            for range in filter.ranges(source) {
                counts
                    .push(format!("(SELECT count(*) FROM {table} WHERE {range} AND {condition})"));
            }
        }
        let template = format!("SELECT {}", counts.join(" + "));
        Ok(self.number(&template, filter.params(queue, Vec::new()))? as u64)
    }

    /// The ids of the rows in `pool_factory_tasks` that may hold the tasks with these ids.
    pub(super) fn row_ids(&mut self, queue: &str, ids: &[i64]) -> Result<Vec<i64>, Fault> {
        let mut rows = self.rows(
            "SELECT found.id FROM @for_each (
                 SELECT id FROM pool_factory_tasks
                 WHERE queue = :queue AND first_id >= :first_id AND first_id <= :first_id
                 ORDER BY first_id LIMIT 1) AS found",
            params! { queue: queue, first_id: Param::ints(ids.iter().copied()) },
            |row| row.int(0),
        )?;
        rows.extend(ids);
        Ok(rows)
    }

    /// Those of the tasks that still match, by id.
    pub(crate) fn read_tasks(
        &mut self,
        queue: &str,
        filter: &Filter,
        ids: &[i64],
    ) -> Result<Vec<StoredTask>, Fault> {
        let mut tasks = Vec::new();
        if ids.is_empty() {
            return Ok(tasks);
        }
        if let Some(condition) = filter.on_inbox() {
            let template = format!(
                "SELECT id, @READY, @arrival_due, @delayed_to - @now, created, 0,
                     coalesce(priority, 0), 0, 0, CAST(is_unique AS integer), key,
                     CAST(NULL AS text), payload, 0
                 FROM pool_factory_inbox WHERE @arrival_in_ids AND {condition}"
            );
            let params = filter.params(queue, params! { ids: Param::Set(ids) });
            tasks = self.rows(&template, params, stored_task)?;
        }
        let template = format!(
            "SELECT coalesce(first_id, id), state, due, due - @now, coalesce(created, due), claimed,
                 priority, failures, crashes, CAST(is_unique AS integer), key, error, payload,
                 CAST(is_cancelled AS integer)
             FROM pool_factory_tasks WHERE @task_in_ids AND {}",
            filter.on_tasks()
        );
        let rows = self.row_ids(queue, ids)?;
        let params = filter.params(queue, params! { ids: Param::Set(&rows) });
        tasks.extend(self.rows(&template, params, stored_task)?);
        tasks.sort_by_key(|task| task.id);
        tasks.dedup_by_key(|task| task.id);
        Ok(tasks)
    }
}

fn stored_task(row: &dyn Row) -> StoredTask {
    let (key, error) = (row.text(10), row.text(11));
    // The numbers are those of `template.rs`.
    let state = match row.int(1) {
        0 if error.is_some() => State::Retrying,
        0 if row.int(3) > 0 => State::Delayed,
        1 | 2 => State::Running,
        5 => State::Dead,
        _ => State::Waiting,
    };
    let schedule = key.as_deref().and_then(schedule_of_key).map(String::from);
    StoredTask {
        id: row.int(0) as u64,
        state,
        due_at: system_time(row.int(2)),
        created_at: system_time(row.int(4)),
        claimed_at: row.optional_int(5).filter(|_| state == State::Running).map(system_time),
        priority: Level::of(row.int(6)).into(),
        attempts: row.int(7) as u32,
        crashes: row.int(8) as u32,
        is_unique: row.is_true(9),
        is_cancelled: row.is_true(13),
        key: if schedule.is_some() { None } else { key },
        schedule,
        error,
        payload: row.bytes(12).unwrap_or_default().into(),
    }
}
