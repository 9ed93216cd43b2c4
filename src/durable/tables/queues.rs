//! Whole queues: their names, their counts and their pauses.

use std::collections::BTreeSet;

use super::Tables;
use crate::durable::error::Fault;
use crate::durable::stats::QueueStats;

impl Tables<'_> {
    /// The queues that have a task, a schedule or an owner, or are paused.
    pub(crate) fn queues(&mut self) -> Result<Vec<String>, Fault> {
        // The inbox comes before the tasks, so that a row that moves meanwhile is not missed.
        let sources = [
            "@queues_in_inbox",
            "@queues_in_tasks",
            "SELECT DISTINCT queue FROM pool_factory_tasks WHERE @is_claimed",
            "SELECT queue FROM pool_factory_queues WHERE is_paused",
            "SELECT queue FROM pool_factory_schedules",
        ];
        let (queries, mut names) = (sources.map(|it| self.query(it, params! {})), BTreeSet::new());
        self.database.query_all(&queries, false, &mut |_, row| names.extend(row.text(0)))?;
        for (_, queues) in self.served_queues()? {
            names.extend(queues.lines().map(String::from));
        }
        Ok(names.into_iter().collect())
    }

    /// The tasks are counted in one statement, so that none is counted twice or missed.
    pub(crate) fn stats(&mut self, queue: &str) -> Result<QueueStats, Fault> {
        let replicas = self.replicas(queue)?;
        let tasks = "FROM pool_factory_tasks WHERE";
        let inbox = "FROM pool_factory_inbox WHERE queue = :queue";
        let first_ready = |priority| {
            format!(
                "@now - (SELECT due {tasks} @is_unclaimed AND queue = :queue AND state = @READY
                         AND priority = {priority} ORDER BY due, id LIMIT 1)"
            )
        };
        let [high, normal, low] = [1, 0, -1].map(first_ready);
        let template = format!(
            "SELECT
                 (SELECT count(*) {tasks} @is_unclaimed AND queue = :queue
                      AND state IN (@WAITING_STATES)) + (SELECT count(*) {inbox}),
                 (SELECT count(*) {tasks} @is_claimed_in_queue),
                 (SELECT count(*) {tasks} queue = :queue AND state = @DEAD),
                 (SELECT count(*) {tasks} queue = :queue AND @is_retrying),
                 (SELECT count(*) {tasks} queue = :queue AND @is_retrying AND crashes > 0),
                 CAST(@is_paused AS integer),
                 @now - (SELECT min(claimed) {tasks} @is_claimed_in_queue),
                 {high}, {normal}, {low},
                 @now - (SELECT created {inbox} AND @delayed_to <= 0 ORDER BY @delayed_to, id LIMIT 1),
                 @now - (SELECT not_before {inbox} AND @delayed_to > 0 ORDER BY @delayed_to, id LIMIT 1)"
        );
        let mut rows = self.rows(&template, params! { queue: queue }, |row| QueueStats {
            waiting: row.int(0) as u64,
            running: row.int(1) as u64,
            dead: row.int(2) as u64,
            retrying: row.int(3) as u64,
            waiting_after_crash: row.int(4) as u64,
            is_paused: row.is_true(5),
            oldest_running: row.duration(6).unwrap_or_default(),
            oldest_due: (7..12).filter_map(|column| row.duration(column)).max().unwrap_or_default(),
            replicas,
        })?;
        Ok(rows.pop().unwrap_or_default())
    }

    pub(crate) fn set_paused(&mut self, queue: &str, is_paused: bool) -> Result<(), Fault> {
        self.execute(
            "INSERT INTO pool_factory_queues (queue, is_paused) VALUES (:queue, :is_paused <> 0)
             ON CONFLICT (queue) DO UPDATE SET is_paused = excluded.is_paused",
            params! { queue: queue, is_paused: i64::from(is_paused) },
        )?;
        self.announce(&[queue])
    }
}
