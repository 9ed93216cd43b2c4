//! All the claims of one store. One transaction writes how they ended, and claims the next tasks.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::consumer::{Consumer, Report};
use super::database::{Database, Mode};
use super::error::Fault;
use super::feeder::{Ended, Feeder};
use super::inbox;
use super::isolation::{Allowed, Isolation};
use super::record::{NewRecord, Outcome, Record, State};
use super::tables::{Claimed, Tables, level, transaction};
use super::window::MAX_TASKS;
use crate::sync::{after, earliest};

#[derive(Default)]
pub(super) struct Claims {
    feeders: Vec<Feeder>,
    ended: Vec<Ended>,
    isolation: Isolation,
    /// When a delayed task or a retry will be due.
    next_due: Option<Instant>,
}

impl Claims {
    pub(super) fn add(&mut self, consumer: Arc<Consumer>) {
        self.feeders.push(Feeder::new(consumer));
    }

    pub(super) fn is_serving(&self) -> bool {
        !self.feeders.is_empty()
    }

    pub(super) fn serves(&self, queue: &str) -> bool {
        self.feeders.iter().any(|feeder| **feeder.queue() == *queue)
    }

    pub(super) fn is_settled(&self) -> bool {
        self.ended.is_empty()
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.next_due
    }

    pub(super) fn full_until(&self) -> Option<Instant> {
        self.feeders.iter().filter_map(Feeder::full_until).min()
    }

    pub(super) fn end(&mut self, report: Report) {
        if let Some(feeder) = self.feeders.iter_mut().find(|feeder| feeder.holds(report.id)) {
            self.ended.extend(feeder.end(report));
        }
    }

    /// Takes back what should not wait in a pool, and returns the consumers that are finished.
    pub(super) fn tidy(&mut self) -> Vec<Arc<Consumer>> {
        for feeder in &mut self.feeders {
            if feeder.consumer.is_stopped() || feeder.consumer.is_open() && feeder.is_hoarding() {
                feeder.recall(&mut self.ended);
            }
        }
        let is_finished = |feeder: &mut Feeder| feeder.is_empty() && !feeder.consumer.is_open();
        let may_remove = self.ended.is_empty();
        let finished = self.feeders.extract_if(.., |feeder| may_remove && is_finished(feeder));
        finished.map(|feeder| feeder.consumer).collect()
    }

    /// Starts no more tasks, because the claims may be taken from us. With `interrupt`, it also
    /// tells the running ones to stop.
    pub(super) fn suspend(&mut self, interrupt: bool) {
        for feeder in &mut self.feeders {
            feeder.recall(&mut self.ended);
            if interrupt {
                feeder.interrupt();
            }
        }
    }

    /// Forgets every claim, because we were taken for dead.
    pub(super) fn lose_all(&mut self) {
        self.feeders.iter_mut().for_each(Feeder::lose_claims);
        self.ended.clear();
    }

    /// Asks what the queues have.
    pub(super) fn poll(&mut self, database: &mut dyn Database) -> Result<(), Fault> {
        self.next_due = None;
        let queues: Vec<_> = self.feeders.iter().map(|feeder| &**feeder.queue()).collect();
        let outlooks = transaction(database, Mode::Read, |tables| tables.outlook(&queues))?;
        for (feeder, (outlook, next)) in self.feeders.iter_mut().zip(outlooks) {
            feeder.outlook = outlook;
            self.next_due = earliest(self.next_due, next.and_then(after));
        }
        Ok(())
    }

    /// Finds the claims of dead owners, and our own from commits whose answer never came.
    pub(super) fn sweep(&mut self, database: &mut dyn Database, owner: i64) -> Result<(), Fault> {
        let mut seen: HashSet<_> = self.ended.iter().map(|ended| ended.record.id).collect();
        for queue in self.feeders.iter().map(Feeder::queue) {
            let strays = transaction(database, Mode::Read, |it| it.stray_claims(queue, owner))?;
            for (record, was_alone) in strays {
                let is_held = self.feeders.iter().any(|feeder| feeder.holds(record.id));
                if !is_held && seen.insert(record.id) {
                    let is_ours = record.owner == owner;
                    let outcome =
                        if is_ours { Outcome::Released } else { Outcome::Crashed { was_alone } };
                    self.ended.push(Ended::new(queue, record, outcome));
                }
            }
        }
        Ok(())
    }

    /// Updates the outlook for a task that we have stored.
    pub(super) fn note_stored(&mut self, queue: &str, task: &NewRecord) {
        for feeder in self.feeders.iter_mut().filter(|feeder| **feeder.queue() == *queue) {
            match (task.delay, &task.key) {
                (Duration::ZERO, None) => feeder.outlook.ready[level(task.priority)] = true,
                (Duration::ZERO, Some(_)) => feeder.outlook.has_arrivals = true,
                (delay, _) => self.next_due = earliest(self.next_due, after(delay)),
            }
        }
    }

    /// Stores a task as claimed and starts it, which saves a transaction. False if the task has to
    /// wait for something, and so was not stored.
    pub(super) fn store_and_start(
        &mut self,
        database: &mut dyn Database,
        owner: i64,
        (queue, task): (&str, &NewRecord),
    ) -> Result<bool, Fault> {
        if task.key.is_some() || !task.delay.is_zero() || self.allowed() != Allowed::Anything {
            return Ok(false);
        }
        // While ended claims cannot be written, new ones would only pile up.
        if self.ended.len() >= MAX_TASKS {
            return Ok(false);
        }
        let is_idle = |feeder: &&mut Feeder| {
            **feeder.queue() == *queue && !feeder.has_ready() && !feeder.outlook.has_arrivals
        };
        let mut idle = self.feeders.iter_mut().filter(is_idle);
        let Some(feeder) = idle.find_map(|feeder| (feeder.wanted() > 0).then_some(feeder)) else {
            return Ok(false);
        };
        let id = transaction(database, Mode::Synced, |it| it.insert_claimed((queue, task), owner))?;
        let claimed = id.map(|id| Claimed {
            record: Record { id, owner, ..Default::default() },
            level: level(task.priority),
            bytes: task.payload.len(),
            payload: Some(task.payload.clone().into_bytes()),
        });
        feeder.submit(claimed.into_iter().collect(), &mut self.ended);
        Ok(true)
    }

    fn allowed(&mut self) -> Allowed {
        if self.isolation.suspect().is_some_and(|id| !self.feeders.iter().any(|it| it.holds(id))) {
            self.isolation.end();
        }
        // A suspect whose own pool has no room must not hold up the other queues.
        let has_suspects =
            self.feeders.iter_mut().any(|it| it.outlook.has_suspects && it.wanted() > 0);
        self.isolation.allowed(has_suspects, self.feeders.iter().all(Feeder::is_empty))
    }

    /// Whether `exchange` has anything to do.
    pub(super) fn has_work(&mut self, may_claim: bool) -> bool {
        if !self.ended.is_empty() || self.isolation.overdue().is_some() || self.has_arrivals() {
            return true;
        }
        let allowed = if may_claim { self.allowed() } else { Allowed::Nothing };
        self.feeders.iter_mut().any(|feeder| {
            let has_tasks = match allowed {
                Allowed::Anything => feeder.has_ready(),
                Allowed::OneSuspect { .. } => feeder.outlook.has_suspects,
                Allowed::Nothing => false,
            };
            has_tasks && feeder.full_until().is_none() && feeder.wanted() > 0
        })
    }

    fn has_arrivals(&self) -> bool {
        self.feeders.iter().any(|feeder| feeder.outlook.has_arrivals && feeder.consumer.is_open())
    }

    /// Writes the ended claims, admits from the inbox, and claims and submits more tasks. Returns
    /// what it wrote.
    pub(super) fn exchange(
        &mut self,
        database: &mut dyn Database,
        owner: i64,
        may_claim: bool,
    ) -> Result<Vec<Ended>, Fault> {
        // Admission gives a task its id, which must not change in a power cut.
        let admits = self.has_arrivals();
        let overdue = self.isolation.overdue();
        let mut allowed = Allowed::Nothing;
        let claimed =
            transaction(database, if admits { Mode::Synced } else { Mode::Write }, |tables| {
                if admits || self.ended.iter().any(|ended| ended.freed_key().is_some()) {
                    tables.lock_keys()?;
                }
                self.settle(tables, owner)?;
                for Feeder { consumer, outlook, .. } in &mut self.feeders {
                    if admits && outlook.has_arrivals && consumer.is_open() {
                        inbox::admit(tables, &consumer.queue, outlook)?;
                    }
                }
                if let Some(id) = overdue {
                    tables.end_isolation(id, owner)?;
                }
                if may_claim {
                    allowed = self.allowed();
                }
                self.claim(tables, owner, allowed)
            });
        let claimed =
            claimed.inspect_err(|_| self.feeders.iter_mut().for_each(Feeder::start_over))?;

        if overdue.is_some() && self.isolation.suspect() == overdue {
            self.isolation.end();
        }
        let written = std::mem::take(&mut self.ended);
        for (index, tasks) in claimed {
            if let (Allowed::OneSuspect { .. }, [suspect]) = (allowed, &tasks[..]) {
                self.isolation.start(&suspect.record);
            }
            self.feeders[index].submit(tasks, &mut self.ended);
        }
        // Queues can share a pool. One that found it full is the first to get its next free places.
        self.feeders.sort_by_key(|feeder| !feeder.found_pool_full());
        Ok(written)
    }

    fn settle(&mut self, tables: &mut Tables<'_>, owner: i64) -> Result<(), Fault> {
        let (mut done, mut staying) = (Vec::new(), Vec::new());
        for Ended { record, update, .. } in &self.ended {
            match update {
                None => done.push(record.id),
                Some(update) => staying.push((record, update)),
            }
        }
        if !done.is_empty() {
            tables.delete(&done, owner)?;
        }
        if !staying.is_empty() {
            tables.put_back(&staying)?;
        }
        // A consumer stays until its ended claims are written, so each of them has a feeder here.
        for feeder in &mut self.feeders {
            let ended = self.ended.iter().filter(|ended| ended.queue == feeder.consumer.queue);
            for update in ended.clone().filter_map(|ended| ended.update.as_ref()) {
                match (update.state, update.delay.unwrap_or_default()) {
                    (State::Ready, Duration::ZERO) => feeder.outlook.ready = [true; 3],
                    (State::Ready, delay) => self.next_due = earliest(self.next_due, after(delay)),
                    (State::Suspect, _) => feeder.outlook.has_suspects = true,
                    _ => {}
                }
            }
            let keys = ended.filter_map(Ended::freed_key).collect();
            for level in tables.unblock(&feeder.consumer.queue, keys)? {
                feeder.outlook.ready[level] = true;
            }
        }
        Ok(())
    }

    /// Returns the tasks for each feeder that gets any, with its index.
    fn claim(
        &mut self,
        tables: &mut Tables<'_>,
        owner: i64,
        allowed: Allowed,
    ) -> Result<Vec<(usize, Vec<Claimed>)>, Fault> {
        let mut claimed = Vec::new();
        for (index, feeder) in self.feeders.iter_mut().enumerate() {
            let wanted = feeder.wanted();
            let tasks = match allowed {
                _ if wanted == 0 => continue,
                Allowed::Anything => feeder.claim(tables, owner, wanted)?,
                Allowed::OneSuspect { is_alone }
                    if feeder.outlook.has_suspects && claimed.is_empty() =>
                {
                    let state = if is_alone { State::Alone } else { State::Claimed };
                    feeder.claim_suspect(tables, owner, state)?
                }
                Allowed::OneSuspect { .. } | Allowed::Nothing => continue,
            };
            if !tasks.is_empty() {
                claimed.push((index, tasks));
            }
        }
        Ok(claimed)
    }
}
