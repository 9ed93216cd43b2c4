//! One shutdown, as everybody but its driver sees it: a set of pools to join, a schedule to
//! shorten, and a report to wait for.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::driver::Driver;
use super::{ShutdownOptions, ShutdownReport};
use crate::engine::{Engine, Terms};
use crate::ledger::Reach;
use crate::sync::{Latch, Mutex, Parker, earliest};

pub(crate) struct Drain {
    pub(super) terms: Terms,
    options: ShutdownOptions,
    pub(super) members: Mutex<Members>,
    pub(super) schedule: Mutex<Schedule>,
    /// Wakes the driver.
    pub(super) bell: Arc<Parker>,
    report: OnceLock<ShutdownReport>,
    done: Latch,
}

#[derive(Default)]
pub(super) struct Members {
    /// It only grows.
    pub(super) pools: Vec<Arc<Engine>>,
    pub(super) sealed: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub(super) deadline: Option<Instant>,
    /// When to give up on running tasks.
    pub(super) end: Option<Instant>,
}

impl Drain {
    /// The grace period starts now.
    pub(crate) fn new(options: ShutdownOptions, reach: Reach) -> Arc<Self> {
        let closed_at = Instant::now();
        let deadline = closed_at.checked_add(options.grace);
        let end = deadline.and_then(|deadline| deadline.checked_add(options.cancel_wait));
        Arc::new(Self {
            terms: Terms { reach, follow_ups: options.follow_ups, closed_at, deadline },
            options,
            members: Mutex::default(),
            schedule: Mutex::new(Schedule { deadline, end }),
            bell: Arc::default(),
            report: OnceLock::new(),
            done: Latch::new(),
        })
    }

    /// Closes the pools, and makes them part of this drain. It must not have been run yet.
    pub(crate) fn enlist<'a>(&self, pools: impl IntoIterator<Item = &'a Arc<Engine>>) {
        let mut members = self.members.lock();
        for engine in pools {
            engine.close(self.terms);
            members.pools.push(Arc::clone(engine));
        }
    }

    /// Takes in a pool that is born during the drain, if the caller's follow-ups are still welcome.
    pub(crate) fn enlist_newborn(&self, engine: &Arc<Engine>) -> bool {
        engine.close(self.terms);
        engine.draining.set();
        let mut members = self.members.lock();
        let welcome = !members.sealed && engine.admits_caller();
        members.pools.extend(welcome.then(|| Arc::clone(engine)));
        welcome
    }

    /// Drives the drain to its end. It does not seal its pools while `others`, whose tasks may send
    /// it follow-ups, go on.
    pub(crate) fn run(&self, others: &[Arc<Self>]) -> &ShutdownReport {
        let report = Driver::new(self, others).run();
        let report = self.report.get_or_init(|| report);
        self.done.set();
        report
    }

    /// Waits for whoever drives the drain.
    pub(crate) fn wait(&self) -> &ShutdownReport {
        self.done.wait(None);
        self.report.get().expect("the report is stored before the latch is set")
    }

    /// Like `wait`, but gives up at `until`.
    pub(crate) fn wait_until(&self, until: Option<Instant>) -> Option<&ShutdownReport> {
        self.done.wait(until).then(|| self.wait())
    }

    pub(crate) fn reach(&self) -> Reach {
        self.terms.reach
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.members.lock().sealed
    }

    pub(crate) fn is_done(&self) -> bool {
        self.done.is_set()
    }

    /// Brings the deadline forward to now, for somebody who will not wait longer than is usual.
    pub(crate) fn cancel_now(&self) {
        let (now, usual) = (Instant::now(), ShutdownOptions::new().cancel_wait);
        let end = now + self.options.cancel_wait.min(usual);
        self.hurry(Schedule { deadline: Some(now), end: Some(end) });
    }

    /// Has the drain be over by `limit`. The cancel wait gets at most half of the time that is left.
    pub(crate) fn end_by(&self, limit: Instant) {
        let left = limit.saturating_duration_since(Instant::now());
        let deadline = limit - self.options.cancel_wait.min(left / 2);
        self.hurry(Schedule { deadline: Some(deadline), end: Some(limit) });
    }

    /// Has the drain be over no later than one that began now with these options.
    pub(crate) fn shorten_to(&self, options: ShutdownOptions) {
        let deadline = Instant::now().checked_add(options.grace);
        let end = deadline.and_then(|deadline| deadline.checked_add(options.cancel_wait));
        self.hurry(Schedule { deadline, end });
    }

    fn hurry(&self, to: Schedule) {
        let mut schedule = self.schedule.lock();
        schedule.deadline = earliest(schedule.deadline, to.deadline);
        schedule.end = earliest(schedule.end, to.end);
        drop(schedule);
        self.bell.unpark();
    }
}
