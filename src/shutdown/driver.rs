//! The steps of a shutdown, in order, for all its pools side by side.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use log::Level;

use super::cleanup::{self, ReportGuard};
use super::quiet::is_quiet;
use super::report::{PoolReport, ShutdownReport};
use super::state::{DrainState, Schedule};
use crate::contain::log;
use crate::engine::{Engine, close, inspect};
use crate::ledger::Reach;
use crate::sync::{Latch, Parker, after, earliest, has_passed, park, unique_id};
use crate::{sandbox, spare, telemetry};

/// How soon to look again at what cannot wake the driver: an adopted pool, or another drain.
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
    drain: &'a DrainState,
    /// Each is set when one of the drains has ended whose tasks may send follow-ups to this one.
    others: Vec<&'a Latch>,
    ticket: u64,
    parker: Parker,
    /// Pools that were last seen busy, or have not been looked at.
    suspects: Vec<Arc<Engine>>,
    next_progress: Instant,
    progress_logged: Option<Arc<Latch>>,
}

enum Look {
    Quiet,
    /// A pool is busy, and will wake the driver.
    Busy,
    Unknown,
}

impl<'a> Driver<'a> {
    pub(super) fn new(drain: &'a DrainState, others: Vec<&'a Latch>) -> Self {
        let parker = Parker::new();
        *drain.driver.lock() = Some(parker.unparker());
        Self {
            drain,
            others,
            ticket: unique_id(),
            parker,
            suspects: drain.members.lock().pools.clone(),
            next_progress: drain.terms.closed_at + PROGRESS,
            progress_logged: None,
        }
    }

    pub(super) fn run(mut self) -> ShutdownReport {
        self.suspects.iter().for_each(|pool| pool.draining().set());
        cleanup::dispose(self.suspects.iter().map(close::apply_close));
        let mut quiet = self.wait_until_quiet(|schedule| schedule.deadline);

        let pools = self.close_membership();
        self.others.clear();
        if quiet {
            pools.iter().for_each(|pool| pool.flags().seal());
            // Code on a pool's thread that is no task, or is excused, may have slipped one in since.
            quiet = self.wait_until_quiet(|schedule| schedule.deadline);
        }

        if !quiet {
            // Flags first, for all: the locks come free quickly once no task starts anywhere.
            pools.iter().for_each(|pool| pool.flags().pass_deadline());
            let told: Vec<_> = pools.iter().map(|pool| (pool, close::tell_running(pool))).collect();
            cleanup::dispose(told.into_iter().map(|(pool, told)| close::pass_deadline(pool, told)));
            quiet = self.wait_until_quiet(|schedule| schedule.end);
        }

        cleanup::dispose(pools.iter().map(|pool| close::abandon(pool, quiet)));
        pools.iter().for_each(close::forget_alarm);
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
            let poll = match self.look() {
                Look::Quiet => return true,
                Look::Busy => self.sandbox().and_then(|_| after(POLL)),
                Look::Unknown => after(POLL),
            };
            let limit = limit(*self.drain.schedule.lock());
            if has_passed(limit) || self.waits_for_a_still_clock() {
                return false;
            }
            self.log_progress();
            park(&self.parker, earliest(earliest(limit, poll), Some(self.next_progress)));
        }
    }

    /// The sandbox of the drain's pools. Those of one registry have the same, and the process's drain has
    /// none of them.
    fn sandbox(&self) -> Option<Arc<sandbox::SandboxState>> {
        sandbox::of(self.drain.members.lock().pools.first()?)
    }

    /// Waiting out the time would then change nothing.
    fn waits_for_a_still_clock(&self) -> bool {
        self.sandbox().is_some_and(|it| sandbox::only_sleepers_hold_up(&it, &self.members()))
    }

    fn look(&mut self) -> Look {
        // One busy pool is answer enough, so the driver sleeps until that one wakes it.
        let waker = Waker::from(self.parker.unparker());
        while let Some(pool) = self.suspects.last() {
            match close::progress(pool, Some((self.ticket, &waker))) {
                progress if progress.done == progress.begun => drop(self.suspects.pop()),
                progress if progress.will_wake => return Look::Busy,
                _ => return Look::Unknown,
            }
        }
        if !self.others.iter().all(|other| other.is_set()) {
            return Look::Unknown;
        }
        if is_quiet(|| self.members()) {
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
        let mut wait = |pool: &Arc<Engine>| {
            // In slices, since the schedule may be hurried, and progress is due meanwhile.
            while !pool.cleanup().wait(earliest(limit, after(CLEANUP_SLICE))) {
                if has_passed(limit) {
                    return false;
                }
                limit = earliest(limit, self.limit(CLEANUP_SLACK));
                self.log_progress();
            }
            true
        };
        // The last pool is cleaned up last, so this order mostly sleeps just once.
        let were_done: Vec<_> = pools.iter().rev().map(&mut wait).collect();
        // Once done is done: another shutdown of the pool, or a task that has waited for this one,
        // may have begun some of its own since.
        let were_done = were_done.into_iter().rev();
        pools.iter().zip(were_done).map(|(pool, was)| was || pool.cleanup().is_done()).collect()
    }

    fn report(&mut self, pools: &[Arc<Engine>]) -> ShutdownReport {
        let cleaned_up = self.wait_for_cleanup(pools);
        let reports: Vec<_> =
            pools.iter().zip(cleaned_up).map(|(it, done)| PoolReport::new(it, done)).collect();
        let stuck = pools.iter().zip(&reports);
        let stuck = stuck.filter(|(pool, it)| it.abandoned() > 0 && pool.test_clock().is_none());
        cleanup::note_abandoned(stuck.map(|(pool, _)| Arc::clone(pool)).collect());
        let report = ShutdownReport::new(reports, self.drain.terms.closed_at.elapsed());
        // The end of the process first waits for the rescues, and then counts again.
        if self.drain.terms.reach != Reach::Process {
            publish(pools, &report).wait(earliest(self.limit(REPORT_SLACK), after(PATIENCE)));
        }
        report
    }
}

/// Has other threads log the report and publish the final metrics. The latch is set after that.
pub(super) fn publish(pools: &[Arc<Engine>], report: &ShutdownReport) -> Arc<Latch> {
    let done = Arc::new(Latch::new());
    let guard = ReportGuard::new(&done);
    // A test that is over has no use for the timers that it leaves, and needs no warning of them.
    if pools.first().is_none_or(|pool| sandbox::of(pool).is_some_and(|it| it.is_being_dropped())) {
        return done;
    }
    let warnings: Vec<_> = report.pools().iter().filter(|it| it.needs_warning()).cloned().collect();
    let summary = (log::max_level() >= Level::Info).then(|| report.summary());
    if summary.is_some() || !warnings.is_empty() {
        let guard = Arc::clone(&guard);
        spare::run(move || {
            warnings.iter().for_each(PoolReport::warn);
            if let Some(summary) = summary {
                log(Level::Info, format_args!("{summary}"));
            }
            drop(guard);
        });
    }
    telemetry::flush(pools, guard);
    done
}

/// What is left, by pool, on one line.
pub(crate) fn describe_load(pools: &[Arc<Engine>]) -> String {
    let busy = pools.iter().filter_map(|pool| {
        let (name, stats) = (pool.name(), inspect::stats(pool));
        let (queued, running) = (stats.queued, stats.running);
        if queued + running > 0 {
            return Some(format!("\"{name}\" has {queued} queued and {running} running"));
        }
        let dropped = stats.dropped;
        (!pool.cleanup().is_done())
            .then(|| format!("\"{name}\" is cleaning up ({dropped} dropped)"))
    });
    Some(busy.collect::<Vec<_>>().join(", "))
        .filter(|load| !load.is_empty())
        .unwrap_or_else(|| "no task of any pool is left".to_owned())
}
