//! Storing one task for each tick of the schedules that this store has declared.
//!
//! There is no leader. Each process looks when a tick is due, and the one that advances the stored last
//! tick also stores the task, in the same transaction. The last tick becomes the present, so all the
//! ticks that were missed give one task.

use std::sync::Arc;
use std::time::Duration;

use super::twins;
use crate::clock::Time;
use crate::durable::background::telemetry::Telemetry;
use crate::durable::clock::{stored_time, system_time};
use crate::durable::database::Mode;
use crate::durable::error::Fault;
use crate::durable::mailbox::Recurring;
use crate::durable::tables::{Connection, Tables};

/// The longest wait between two looks, since the database's clock may be set meanwhile.
const LOOK_EVERY: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A last tick that lies further ahead was made while the clock was wrong, and is forgotten. After a
/// smaller step back the schedule waits, so that no tick comes twice.
const WRONG_CLOCK: Duration = Duration::from_secs(24 * 3600);

struct Entry {
    recurring: Recurring,
    next_look: Time,
    next_tick: Option<Time>,
    is_new: bool,
}

#[derive(Default)]
pub(super) struct Ticks(Vec<Entry>);

impl Ticks {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// It replaces a schedule of the same queue and name.
    pub(super) fn add(&mut self, recurring: Recurring, now: Time, telemetry: &Telemetry) {
        let Recurring { queue, name, .. } = &recurring;
        self.0.retain(|known| (&known.recurring.queue, &known.recurring.name) != (queue, name));
        telemetry.expect_tick(queue, name, Some(now));
        self.0.push(Entry { recurring, next_look: now, next_tick: Some(now), is_new: true });
    }

    /// Ends the schedules of the queues that are `chosen`.
    pub(super) fn remove(&mut self, telemetry: &Telemetry, chosen: impl Fn(&str) -> bool) {
        for Entry { recurring, .. } in self.0.extract_if(.., |it| chosen(&it.recurring.queue)) {
            telemetry.expect_tick(&recurring.queue, &recurring.name, None);
        }
    }

    pub(super) fn next_look(&self) -> Option<Time> {
        self.0.iter().map(|entry| entry.next_look).min()
    }

    /// Whether a schedule has not had its first look, which stores its declaration.
    pub(super) fn has_new(&self) -> bool {
        self.0.iter().any(|entry| entry.is_new)
    }

    pub(super) fn is_due(&self, now: Time) -> bool {
        self.next_look().is_some_and(|at| at <= now)
    }

    pub(super) fn next_tick(&self) -> Option<Time> {
        self.0.iter().filter_map(|entry| entry.next_tick).min()
    }

    /// Looks at one schedule, if it is time for any. Returns its queue if it has stored a task.
    pub(super) fn look(
        &mut self,
        connection: &mut Connection,
        telemetry: &Telemetry,
    ) -> Result<Option<Arc<str>>, Fault> {
        let now = connection.clock.now();
        let due = self.0.iter_mut().filter(|entry| entry.next_look <= now);
        let Some(entry) = due.min_by_key(|entry| entry.next_look) else { return Ok(None) };
        (entry.next_look, entry.is_new) = (now.after(RETRY_PAUSE), false);
        let recurring = &entry.recurring;
        let (has_stored, wait) = connection.transaction(Mode::Synced, |it| tick(it, recurring))?;

        let now = connection.clock.now();
        entry.next_tick = wait.map(|wait| now.after(wait));
        entry.next_look = now.after(wait.unwrap_or(LOOK_EVERY).min(LOOK_EVERY));
        telemetry.expect_tick(&recurring.queue, &recurring.name, entry.next_tick);
        Ok(has_stored.then(|| Arc::clone(&recurring.queue)))
    }
}

/// Returns whether it stored a task, and how long it is until the next tick.
fn tick(tables: &mut Tables<'_>, recurring: &Recurring) -> Result<(bool, Option<Duration>), Fault> {
    let Recurring { queue, name, schedule, task } = recurring;
    let mut seen = tables.last_tick(queue, name)?;
    if seen.last - seen.now > WRONG_CLOCK.as_millis() as i64 {
        tables.tick(queue, name, &seen)?;
        seen.last = seen.now;
    }
    let next_after = |time| schedule.next_after(system_time(time)).map(stored_time);
    let is_due = next_after(seen.last).is_some_and(|next| next <= seen.now);
    let mut has_stored = false;
    if is_due {
        tables.lock_inbox(queue)?;
        has_stored = tables.tick(queue, name, &seen)?;
    }
    if has_stored {
        // The twins are merged here, so that ticks do not pile up in a queue that nobody serves.
        let keys: Vec<_> = task.key.iter().map(String::as_bytes).collect();
        tables.lock_queue(queue)?;
        tables.insert(&[(queue, task)])?;
        twins::merge(tables, queue, keys.clone(), i64::MAX)?;
        tables.unblock(queue, keys)?;
    }
    let next = next_after(seen.last.max(seen.now));
    Ok((has_stored, next.map(|next| Duration::from_millis((next - seen.now) as u64))))
}
