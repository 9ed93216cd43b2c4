//! Cancelling and retrying tasks that a search has found. Each call checks the filter again under the
//! queue's locks, returns how many tasks it has changed, and ends its transaction.

use super::Tables;
use crate::durable::database::Param;
use crate::durable::error::Fault;
use crate::durable::filter::{Filter, State};

impl Tables<'_> {
    /// A running task is only marked. Whoever ends its claim deletes it, so a retry cannot undo this.
    pub(crate) fn cancel(
        &mut self,
        queue: &str,
        filter: &Filter,
        ids: &[i64],
    ) -> Result<u64, Fault> {
        let mut count = self.mend_inbox("DELETE FROM pool_factory_inbox", queue, filter, ids)?;
        let rows = self.row_ids(queue, ids)?;
        let template = format!(
            "UPDATE pool_factory_tasks SET is_cancelled = TRUE
             WHERE @task_in_ids AND NOT is_cancelled AND {} RETURNING id",
            filter.on_tasks()
        );
        let params = filter.params(queue, params! { ids: Param::Set(&rows) });
        let marked = self.rows(&template, params, |row| row.int(0))?;
        count += marked.len();

        let (query, mut keys) = (self.delete_cancelled(&marked), Vec::new());
        self.database
            .query_all(&[query], false, &mut |_, row| keys.push(row.bytes(1).map(Vec::from)))?;
        let are_some_running = keys.len() < marked.len();
        if are_some_running {
            self.execute(
                "INSERT INTO pool_factory_queues (queue, cancels) VALUES (:queue, 1)
                 ON CONFLICT (queue) DO UPDATE SET cancels = pool_factory_queues.cancels + 1",
                params! { queue: queue },
            )?;
        }
        self.finish_mending(queue, &keys)?;
        Ok(count as u64)
    }

    /// A dead letter starts afresh, except that no twin may replace it. The others become due.
    pub(crate) fn retry_now(
        &mut self,
        queue: &str,
        filter: &Filter,
        ids: &[i64],
    ) -> Result<u64, Fault> {
        let delayed = filter.clone().state(State::Delayed);
        let takes_delayed = filter.retried_states().contains(&State::Delayed);
        let make_due = "UPDATE pool_factory_inbox SET not_before = @now";
        let count =
            self.mend_inbox(make_due, queue, &delayed, if takes_delayed { ids } else { &[] })?;

        let (rows, mut keys) = (self.row_ids(queue, ids)?, Vec::new());
        for state in filter.retried_states() {
            let change = match state {
                State::Dead => {
                    "state = CASE WHEN key IS NULL THEN @READY ELSE @BLOCKED END, due = @now,
                     failures = 0, crashes = 0, undecodable_since = NULL, error = NULL, is_unique = FALSE"
                }
                _ => "due = @least(due, @now)",
            };
            let filter = filter.clone().state(state);
            let template = format!(
                "UPDATE pool_factory_tasks SET {change} WHERE @task_in_ids AND {} RETURNING key",
                filter.on_tasks()
            );
            let params = filter.params(queue, params! { ids: Param::Set(&rows) });
            keys.extend(self.rows(&template, params, |row| row.bytes(0).map(Vec::from))?);
        }
        self.finish_mending(queue, &keys)?;
        Ok((count + keys.len()) as u64)
    }

    /// Takes the locks, and applies `change` to the rows of the inbox that match.
    fn mend_inbox(
        &mut self,
        change: &str,
        queue: &str,
        filter: &Filter,
        ids: &[i64],
    ) -> Result<usize, Fault> {
        self.lock_inbox(queue)?;
        self.lock_queue(queue)?;
        let Some(condition) = filter.on_inbox() else { return Ok(0) };
        let template = format!("{change} WHERE @arrival_in_ids AND {condition} RETURNING id");
        let params = filter.params(queue, params! { ids: Param::Set(ids) });
        Ok(self.rows(&template, params, |_| ())?.len())
    }

    fn finish_mending(&mut self, queue: &str, keys: &[Option<Vec<u8>>]) -> Result<(), Fault> {
        self.announce(&[queue])?;
        self.unblock(queue, keys.iter().filter_map(Option::as_deref).collect())
    }
}
