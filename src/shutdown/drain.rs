//! One shutdown, as everybody but its driver sees it: a set of pools to join, a schedule to
//! shorten, and a report to wait for.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::driver::{self, Driver};
use super::options::ShutdownOptions;
use super::report::{PoolReport, ShutdownReport};
use super::state::{DrainState, Schedule};
use crate::engine::admission::admits_caller;
use crate::engine::{Engine, Terms};
use crate::ledger::Reach;
use crate::sync::{Latch, Mutex, earliest};

pub(crate) struct Drain {
    state: DrainState,
    options: ShutdownOptions,
    report: OnceLock<ShutdownReport>,
}

impl Drain {
    /// The grace period starts now.
    pub(crate) fn new(options: ShutdownOptions, reach: Reach) -> Arc<Self> {
        let closed_at = Instant::now();
        let deadline = closed_at.checked_add(options.grace);
        let end = deadline.and_then(|deadline| deadline.checked_add(options.cancel_wait));
        let state = DrainState {
            terms: Terms { reach, follow_ups: options.follow_ups, closed_at, deadline },
            members: Mutex::default(),
            schedule: Mutex::new(Schedule { deadline, end }),
            driver: Mutex::default(),
            done: Latch::new(),
        };
        Arc::new(Self { state, options, report: OnceLock::new() })
    }

    /// Closes the pools, and makes them part of this drain. It must not have been run yet.
    pub(crate) fn enlist<'a>(&self, pools: impl IntoIterator<Item = &'a Arc<Engine>>) {
        let mut members = self.state.members.lock();
        for engine in pools {
            engine.close(self.state.terms);
            members.pools.push(Arc::clone(engine));
        }
    }

    /// Takes in a pool that is born during the drain, if the caller's follow-ups are still welcome.
    pub(crate) fn enlist_newborn(&self, engine: &Arc<Engine>) -> bool {
        engine.close(self.state.terms);
        engine.draining().set();
        let mut members = self.state.members.lock();
        let welcome = !members.sealed && admits_caller(engine);
        if welcome {
            members.pools.push(Arc::clone(engine));
        }
        welcome
    }

    /// Drives the drain to its end. It does not seal its pools while `others`, whose tasks may send
    /// it follow-ups, go on.
    pub(crate) fn run(&self, others: &[Arc<Self>]) -> &ShutdownReport {
        let report =
            Driver::new(&self.state, others.iter().map(|other| &other.state.done).collect()).run();
        let report = self.report.get_or_init(|| report);
        self.state.done.set();
        report
    }

    /// Waits for whoever drives the drain.
    pub(crate) fn wait(&self) -> &ShutdownReport {
        self.state.done.wait(None);
        self.report.get().expect("the report is stored before the latch is set")
    }

    /// Like `wait`, but gives up at `until`.
    pub(crate) fn wait_until(&self, until: Option<Instant>) -> Option<&ShutdownReport> {
        self.state.done.wait(until).then(|| self.wait())
    }

    /// The report as it stands now, with the rescues that have returned since. The drain of the whole
    /// process gives its warnings only here, so it must be called for that one, once.
    pub(crate) fn recount(&self) -> ShutdownReport {
        let (first, pools) = (self.wait(), self.state.members.lock().pools.clone());
        let engines: HashMap<_, _> =
            pools.iter().map(|engine| (engine.id().pool, engine)).collect();
        let recount = |pool: &PoolReport| pool.recount(engines[&pool.id.pool]);
        let report =
            ShutdownReport::new(first.pools().iter().map(recount).collect(), first.elapsed());
        if self.reach() == Reach::Process {
            driver::publish(&pools, &report);
        }
        report
    }

    pub(crate) fn reach(&self) -> Reach {
        self.state.terms.reach
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.state.members.lock().sealed
    }

    pub(crate) fn is_done(&self) -> bool {
        self.state.done.is_set()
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
        let mut schedule = self.state.schedule.lock();
        schedule.deadline = earliest(schedule.deadline, to.deadline);
        schedule.end = earliest(schedule.end, to.end);
        drop(schedule);
        if let Some(driver) = self.state.driver.lock().as_ref() {
            driver.unpark();
        }
    }
}
