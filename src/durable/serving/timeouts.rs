//! The time limits of one `serve`'s running attempts.
//!
//! They ring on the crate's timer thread, because the store's thread may be waiting for its database.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::ticket::{Stop, Ticket, stop_all};
use crate::clock::Time;
use crate::durable::clock::Clock;
use crate::pool::stored::Stopper;
use crate::sync::{Mutex, unique_id};
use crate::timer::{self, Alarm};

/// When an attempt's time is up, and a number that tells it from others.
pub(super) type Deadline = (Time, u64);

pub(crate) struct Timeouts {
    id: u64,
    limit: Duration,
    clock: Clock,
    running: Mutex<BTreeMap<Deadline, Arc<Ticket>>>,
}

impl Timeouts {
    pub(super) fn new(limit: Duration, clock: Clock) -> Arc<Self> {
        Arc::new(Self { id: unique_id(), limit, clock, running: Mutex::default() })
    }

    pub(super) fn watch(self: &Arc<Self>, ticket: &Arc<Ticket>) -> Deadline {
        let mut running = self.running.lock();
        let deadline = (self.clock.now().after(self.limit), unique_id());
        running.insert(deadline, Arc::clone(ticket));
        // All have the same limit, so an alarm that is set already is early enough.
        let is_first = running.len() == 1;
        drop(running);
        if is_first {
            self.set_alarm(self.limit);
        }
        deadline
    }

    pub(super) fn forget(&self, deadline: Deadline) {
        let _ticket = self.running.lock().remove(&deadline);
    }

    /// Marks the attempts whose time is up. Returns their stoppers, and how long the next one has left.
    pub(crate) fn expire(&self) -> (Vec<Stopper>, Option<Duration>) {
        let (mut running, now) = (self.running.lock(), self.clock.now());
        let later = running.split_off(&(now, u64::MAX));
        let next = later.keys().next().map(|(at, _)| at.since(now));
        let expired = std::mem::replace(&mut *running, later);
        drop(running);
        (expired.values().filter_map(|ticket| ticket.ask_to_stop(Stop::TimedOut)).collect(), next)
    }

    fn set_alarm(self: &Arc<Self>, delay: Duration) {
        timer::set(self.id, Arc::<Self>::downgrade(self), Time::now().after(delay));
    }
}

impl Alarm for Timeouts {
    fn ring(self: Arc<Self>) {
        let (stoppers, next) = self.expire();
        stop_all(stoppers);
        if let Some(delay) = next {
            // Attempts that began together then share the thread that stops them.
            self.set_alarm(delay.max(Duration::from_millis(5)));
        }
    }
}

impl Drop for Timeouts {
    fn drop(&mut self) {
        timer::forget(self.id);
    }
}
