//! Storing new tasks, and telling other processes of them.

use super::{Params, Tables, texts};
use crate::durable::database::Param;
use crate::durable::error::Fault;
use crate::durable::record::{NewRecord, Record};

impl Tables<'_> {
    /// Stores tasks. Those with a key go through the inbox, so that they stay in order with the rows
    /// that other programs have put there.
    pub(crate) fn insert(&mut self, tasks: &[(&str, &NewRecord)]) -> Result<(), Fault> {
        let (keyed, plain): (Vec<_>, Vec<_>) = tasks.iter().partition(|(_, new)| new.key.is_some());
        if !plain.is_empty() {
            self.execute(
                "INSERT INTO pool_factory_tasks (queue, priority, state, created, claimed, due, payload)
                 @values :queue, :priority, @READY, @now, @now, @greatest(@now + :delay, :at), :payload
                 @end_values",
                self.columns(&plain),
            )?;
        }
        if !keyed.is_empty() {
            let mut params = self.columns(&keyed);
            params.extend(params! {
                key: Param::texts(keyed.iter().map(|(_, new)| new.key.as_deref().map(str::as_bytes))),
                is_unique: Param::ints(keyed.iter().map(|(_, new)| i64::from(new.is_unique))),
            });
            self.execute(
                "INSERT INTO pool_factory_inbox
                     (queue, key, is_unique, priority, created, not_before, payload)
                 @values :queue, :key, :is_unique <> 0, :priority, @now,
                     @greatest(@now + :delay, :at), :payload @end_values",
                params,
            )?;
        }
        Ok(())
    }

    fn columns<'a>(&self, tasks: &[(&'a str, &'a NewRecord)]) -> Params<'a> {
        params! {
            queue: texts(tasks.iter().map(|(queue, _)| *queue)),
            priority: Param::ints(tasks.iter().map(|(_, new)| new.level.priority())),
            delay: Param::ints(tasks.iter().map(|(_, new)| self.clock.delay_millis(new.delay))),
            at: Param::ints(tasks.iter().map(|(_, new)| new.at)),
            payload: texts(tasks.iter().map(|(_, new)| &*new.payload)),
        }
    }

    /// Stores a task that is due and has no key as claimed by `owner`, and ends the transaction. It
    /// stores nothing if the queue is paused.
    pub(crate) fn insert_claimed(
        &mut self,
        (queue, task): (&str, &NewRecord),
        owner: i64,
    ) -> Result<Option<Record>, Fault> {
        let (level, mut record) = (task.level, None);
        let query = self.query(
            "INSERT INTO pool_factory_tasks
                 (queue, priority, state, owner, created, claimed, due, payload)
             SELECT :queue, :priority, @CLAIMED, :owner, @now, @now, @now, :payload
             WHERE NOT @is_paused RETURNING id, created",
            params! { queue: queue, priority: level.priority(), owner: owner, payload: &*task.payload },
        );
        self.database.query_all(&[query], true, &mut |_, row| {
            let (id, created) = (row.int(0), row.int(1));
            let due = created;
            record =
                Some(Record { id, task_id: id, owner, level, due, created, ..Record::default() });
        })?;
        Ok(record)
    }

    /// Has the other processes that serve these queues look at them now.
    pub(crate) fn announce(&mut self, queues: &[&str]) -> Result<(), Fault> {
        if !self.dialect.has_server {
            return Ok(());
        }
        let params = params! { queue: texts(queues.iter().copied()) };
        self.execute("SELECT pg_notify('pool_factory', :queue) @from_lists", params)
    }
}
