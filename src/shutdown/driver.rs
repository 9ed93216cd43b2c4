//! The steps of a shutdown, in order, for all its pools side by side.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use log::Level;

use super::drain::Schedule;
use super::quiet::is_quiet;
use super::{Drain, PoolReport, ShutdownReport, cleanup};
use crate::contain::log;
use crate::engine::{Engine, unique_id};
use crate::sync::{Latch, after, earliest, has_passed};
use crate::{spare, telemetry, timer};

/// How soon to look again at what cannot ring the bell: a busy lock, an adopted pool, another drain.
const POLL: Duration = Duration::from_micros(250);

const PROGRESS: Duration = Duration::from_secs(1);
const CLEANUP_SLICE: Duration = Duration::from_millis(20);

/// A shutdown may return 50 ms after its end. Clean-up gets the first part of that, and metrics and
/// the log the second; the rest is left for a busy machine.
const CLEANUP_SLACK: Duration = Duration::from_millis(15);
const REPORT_SLACK: Duration = Duration::from_millis(30);

/// What a step gets when the driver itself was kept from it until its time was up.
const LAST_CHANCE: Duration = Duration::from_millis(8);

/// A stuck logger or recorder holds a finished shutdown no longer than this.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Driver<'a> {
    drain: &'a Drain,
    others: &'a [Arc<Drain>],
    ticket: u64,
    bell: Waker,
    /// Closed pools that have not yet acted on it.
    unsettled: Vec<Arc<Engine>>,
    /// Pools that were last seen busy, or have not been looked at.
    suspects: Vec<Arc<Engine>>,
    next_progress: Instant,
    progress_logged: Option<Arc<Latch>>,
}

enum Look {
    Quiet,
    /// A pool is busy, and will ring the bell.
    Busy,
    Unknown,
}

impl<'a> Driver<'a> {
    pub(super) fn new(drain: &'a Drain, others: &'a [Arc<Drain>]) -> Self {
        let pools = drain.members.lock().pools.clone();
        Self {
            drain,
            others,
            ticket: unique_id(),
            bell: Waker::from(Arc::clone(&drain.bell)),
            suspects: pools.clone(),
            unsettled: pools,
            next_progress: drain.terms.closed_at + PROGRESS,
            progress_logged: None,
        }
    }

    pub(super) fn run(mut self) -> ShutdownReport {
        self.unsettled.iter().for_each(|pool| pool.draining.set());
        let mut quiet = self.wait_until_quiet(|schedule| schedule.deadline);

        let pools = self.close_membership();
        self.others = &[];
        if quiet {
            pools.iter().for_each(|pool| pool.state.seal());
            // Code on a pool's thread that is no task, or is excused, may have slipped one in since.
            quiet = self.wait_until_quiet(|schedule| schedule.deadline);
        }

        if !quiet {
            // Flags first, for all: the locks come free quickly once no task starts anywhere.
            pools.iter().for_each(|pool| pool.state.cut());
            let told: Vec<_> = pools.iter().map(|pool| (pool, pool.tell_running())).collect();
            cleanup::dispose(told.into_iter().map(|(pool, told)| (pool, pool.drop_queued(told))));
            self.unsettled.clear();
            self.wait_until_quiet(|schedule| schedule.end);
        }

        cleanup::dispose(pools.iter().map(|pool| (pool, pool.give_up())));
        pools.iter().for_each(|pool| timer::forget(pool));
        self.report(&pools)
    }

    fn members(&self) -> Vec<Arc<Engine>> {
        self.drain.members.lock().pools.clone()
    }

    /// No pool is born after this.
    fn close_membership(&self) -> Vec<Arc<Engine>> {
        let mut members = self.drain.members.lock();
        members.sealed = true;
        members.pools.clone()
    }

    fn wait_until_quiet(&mut self, limit: fn(Schedule) -> Option<Instant>) -> bool {
        loop {
            self.settle();
            let poll = match self.look() {
                Look::Quiet => return true,
                Look::Busy if self.unsettled.is_empty() => None,
                Look::Busy | Look::Unknown => after(POLL),
            };
            let limit = limit(*self.drain.schedule.lock());
            if has_passed(limit) {
                return false;
            }
            self.log_progress();
            self.drain.bell.park(earliest(earliest(limit, poll), Some(self.next_progress)));
        }
    }

    fn settle(&mut self) {
        let mut settled = Vec::new();
        self.unsettled.retain(|pool| {
            pool.try_settle().map(|fallout| settled.push((Arc::clone(pool), fallout))).is_none()
        });
        let (pools, fallouts): (Vec<_>, Vec<_>) = settled.into_iter().unzip();
        cleanup::dispose(pools.iter().zip(fallouts));
    }

    fn look(&mut self) -> Look {
        // One busy pool is answer enough, so the driver sleeps until that one rings.
        while let Some(pool) = self.suspects.last() {
            match pool.try_tally(Some((self.ticket, &self.bell))) {
                Some(tally) if tally.done == tally.accepted => drop(self.suspects.pop()),
                Some(tally) if tally.will_ring => return Look::Busy,
                _ => return Look::Unknown,
            }
        }
        if !self.unsettled.is_empty() || !self.others.iter().all(|other| other.is_done()) {
            return Look::Unknown;
        }
        if is_quiet(|| self.members()) == Some(true) {
            return Look::Quiet;
        }
        self.suspects = self.members();
        Look::Unknown
    }

    /// Leaves a trace in case the process is killed half-way.
    fn log_progress(&mut self) {
        if Instant::now() < self.next_progress {
            return;
        }
        self.next_progress = Instant::now() + PROGRESS;
        if log::max_level() >= Level::Info
            && self.progress_logged.as_ref().is_none_or(|it| it.is_set())
        {
            let (pools, since) = (self.members(), self.drain.terms.closed_at);
            self.progress_logged = Some(spare::run(move || {
                let (seconds, load) = (since.elapsed().as_secs(), describe_load(&pools));
                log(Level::Info, format_args!("still draining after {seconds} s: {load}"));
            }));
        }
    }

    /// When a last step must be done, if it may take `slack` past the end.
    fn limit(&self, slack: Duration) -> Option<Instant> {
        let end = self.drain.schedule.lock().end?;
        Some(end.checked_add(slack)?.max(Instant::now() + LAST_CHANCE))
    }

    /// Says for each pool whether its clean-up was done in time.
    fn wait_for_cleanup(&mut self, pools: &[Arc<Engine>]) -> Vec<bool> {
        let mut limit = self.limit(CLEANUP_SLACK);
        // The last pool is cleaned up last, so this order mostly sleeps just once.
        for pool in pools.iter().rev() {
            // In slices, since the schedule may be hurried, and progress is due meanwhile.
            while !pool.cleanup.wait(earliest(limit, after(CLEANUP_SLICE))) && !has_passed(limit) {
                limit = earliest(limit, self.limit(CLEANUP_SLACK));
                self.log_progress();
            }
        }
        pools.iter().map(|pool| pool.cleanup.is_none()).collect()
    }

    fn report(&mut self, pools: &[Arc<Engine>]) -> ShutdownReport {
        let (mut reports, mut warnings, mut stuck) = (Vec::new(), Vec::new(), Vec::new());
        for (pool, cleaned_up) in pools.iter().zip(self.wait_for_cleanup(pools)) {
            let report = PoolReport::new(pool, cleaned_up);
            if report.abandoned() > 0 {
                stuck.push(Arc::clone(pool));
            }
            // Of two shutdowns that share a pool, the first to get here speaks for it.
            if pool.drain_time.set(report.elapsed()).is_ok() && report.is_worth_a_warning() {
                warnings.push(report.clone());
            }
            reports.push(report);
        }
        cleanup::note_abandoned(stuck);
        let report = ShutdownReport::new(reports, self.drain.terms.closed_at.elapsed());
        if !pools.is_empty() {
            let summary = (log::max_level() >= Level::Info).then(|| report.summary());
            self.tell(pools, warnings, summary);
        }
        report
    }

    fn tell(&self, pools: &[Arc<Engine>], warnings: Vec<PoolReport>, summary: Option<String>) {
        let told = Arc::new(Latch::new());
        let telling = cleanup::Telling::new(&told);
        if summary.is_some() || !warnings.is_empty() {
            let telling = Arc::clone(&telling);
            spare::run(move || {
                warnings.iter().for_each(PoolReport::warn);
                summary.inspect(|summary| log(Level::Info, format_args!("{summary}")));
                drop(telling);
            });
        }
        telemetry::flush(pools, telling);
        told.wait(earliest(self.limit(REPORT_SLACK), after(PATIENCE)));
    }
}

/// What is left, by pool, on one line.
pub(crate) fn describe_load(pools: &[Arc<Engine>]) -> String {
    let busy = pools.iter().filter_map(|pool| {
        let (name, stats) = (&pool.name, pool.stats());
        let (queued, running) = (stats.queued, stats.running);
        if queued + running > 0 {
            return Some(format!("\"{name}\" has {queued} queued and {running} running"));
        }
        let dropped = stats.dropped;
        (!pool.cleanup.is_none()).then(|| format!("\"{name}\" is cleaning up ({dropped} dropped)"))
    });
    Some(busy.collect::<Vec<_>>().join(", "))
        .filter(|load| !load.is_empty())
        .unwrap_or_else(|| "no task of any pool is left".to_owned())
}
