//! One pool's part in a shutdown, step by step. `shutdown` takes many pools through the steps side
//! by side. A step may be taken twice, by two shutdowns; the first counts. None runs user code.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;
use std::{mem, ptr};

use super::excuse::Wait;
use super::outlet::Holder;
use super::{Engine, FOREVER, Locked, context};
use crate::backend::Lender;
use crate::job::{Callback, Fate, Job, Jobs, Outcome};
use crate::ledger::{End, Ledger, Loss, Losses, LostWork, Period, Reach, Site};
use crate::sync::atomic::Ordering;
use crate::sync::thread::JoinHandle;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) reach: Reach,
    pub(crate) follow_ups: bool,
    pub(crate) closed_at: Instant,
    pub(crate) deadline: Option<Instant>,
}

/// What a step leaves for spare threads, because it is user code or may block.
#[derive(Default)]
#[must_use]
pub(crate) struct Fallout {
    /// Our own sleeping workers.
    pub(crate) workers: Vec<Waker>,
    pub(crate) wakers: Vec<Waker>,
    /// Whole lines of those who wait for room.
    pub(crate) lines: Vec<BTreeMap<u64, Waker>>,
    pub(crate) callbacks: Vec<Callback>,
    /// Resolved, and somebody waits for them.
    pub(crate) awaited: Vec<Arc<Outcome>>,
    /// Counted as dropped. Their handles have yet to be resolved, and their call sites noted.
    pub(crate) dropped: Vec<Jobs>,
    /// The next runs of repeats, which were never accepted.
    pub(crate) stopped: Vec<Job>,
    /// To be dropped, before `threads` are joined.
    pub(crate) lender: Option<Arc<dyn Lender>>,
    pub(crate) threads: Vec<JoinHandle<()>>,
}

/// The two sums that tell whether a set of pools is quiet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tally {
    /// Tasks that have finished or are excused, less the foreign jobs of an adopted pool.
    pub(crate) done: i128,
    pub(crate) accepted: i128,
    /// Whether the bell will ring. Foreign jobs end without a word.
    pub(crate) will_ring: bool,
}

/// Tasks by call site. It goes by address, since hashing a site reads its file's name, and a million
/// of those take longer than a shutdown may.
#[derive(Default)]
pub(crate) struct SiteCounts(BTreeMap<usize, (Site, u64)>);

impl SiteCounts {
    pub(crate) fn add(&mut self, site: Site, tasks: u64) {
        self.0.entry(ptr::from_ref(site).addr()).or_insert((site, 0)).1 += tasks;
    }

    fn enter(self, loss: Loss, losses: &mut Losses) {
        self.0.into_values().for_each(|(site, tasks)| losses.add(loss, site, tasks));
    }
}

impl Engine {
    /// Refuses outsiders from now on. It takes neither lock.
    pub(crate) fn close(&self, terms: Terms) {
        if self.terms.set(terms).is_ok() {
            self.state.close(terms.reach, terms.follow_ups, self.discards.load(Ordering::Relaxed));
        }
    }

    pub(crate) fn closed_at(&self) -> Option<Instant> {
        self.terms.get().map(|terms| terms.closed_at)
    }

    pub(super) fn is_past_deadline(&self, due: Instant) -> bool {
        self.terms.get().is_some_and(|terms| {
            due >= terms.closed_at + FOREVER / 2 || terms.deadline.is_some_and(|at| due >= at)
        })
    }

    /// Acts on the close: turns away those who wait for room, stops repeats, and drops what will
    /// not get to run. `None` if the locks are busy.
    pub(crate) fn try_settle(self: &Arc<Self>) -> Option<Fallout> {
        let mut locked = self.try_lock()?;
        locked.settle();
        Some(locked.hand_over())
    }

    /// If the pool has tasks left, `bell` is woken when it has none. `None` if the locks are busy.
    pub(crate) fn try_tally(self: &Arc<Self>, bell: Option<(u64, &Waker)>) -> Option<Tally> {
        let mut locked = self.try_lock()?;
        let accepted = i128::from(locked.intake.accepted);
        if locked.state().is_over() {
            return Some(Tally { done: accepted, accepted, will_ring: false });
        }
        let excused = locked.outlet.excused[Wait::Drain as usize];
        let done = i128::from(locked.outlet.ledger.finished() + excused);
        let will_ring = done < accepted;
        if will_ring {
            locked.outlet.want_idle.extend(bell.map(|(ticket, waker)| (ticket, waker.clone())));
        }
        Some(Tally { done: done - i128::from(locked.foreign_jobs()), accepted, will_ring })
    }

    /// Tells the running tasks that the deadline has passed. It takes neither lock.
    pub(crate) fn tell_running(&self) -> Vec<Callback> {
        let mut callbacks = Vec::new();
        self.deadline.fire(&mut callbacks);
        callbacks
    }

    /// Counts all that has not started as dropped. The state must have been cut.
    pub(crate) fn drop_queued(self: &Arc<Self>, callbacks: Vec<Callback>) -> Fallout {
        let mut locked = self.lock_urgently();
        locked.settle();
        locked.drop_all(End::Overdue);
        locked.dismiss_lines();
        locked.notify();
        let mut fallout = Fallout { callbacks, ..locked.hand_over() };
        fallout.workers.extend(locked.intake.crew.sleepers().map(Waker::from));
        let futures = locked.outlet.slots.iter_mut();
        fallout.wakers.extend(futures.filter_map(|(_, slot)| slot.waker.take()));
        fallout
    }

    /// Ends the shutdown. Whatever still runs, and is not excused, is abandoned.
    pub(crate) fn give_up(self: &Arc<Self>) -> Fallout {
        let mut fallout = Fallout::default();
        let mut locked = self.lock_urgently();
        if locked.state().is_over() {
            return fallout;
        }
        // A drain that ended quietly has seen none; a job that came since is not its business.
        let foreign = if locked.state().is_cut() { locked.foreign_jobs() } else { 0 };
        self.state.end();

        let outlet = &mut *locked.outlet;
        outlet.ledger.abandoned = foreign;
        let mut sites = SiteCounts::default();
        let (mut busy_members, mut lender_is_busy) = (HashSet::new(), false);
        for (_, slot) in &outlet.slots {
            let excused = slot.notes.as_ref().is_some_and(|it| it.excused == Some(Wait::Drain));
            if let (Some(site), false) = (slot.site, excused) {
                outlet.ledger.abandoned += 1;
                sites.add(site, 1);
                let outcome = slot.outcome.iter();
                fallout.awaited.extend(outcome.filter(|it| it.resolve(Fate::Abandoned)).cloned());
            }
            match slot.holder {
                _ if !slot.holds_thread() => {}
                Holder::Worker(Some(member)) => _ = busy_members.insert(member),
                // Rayon's threads exit together, and only when none of them has a job.
                _ => lender_is_busy = true,
            }
        }
        sites.enter(Loss::Abandoned, &mut outlet.losses);

        let crew = &mut locked.intake.crew;
        fallout.workers.extend(crew.sleepers().map(Waker::from));
        fallout.threads = crew.take_threads(&busy_members);
        fallout.lender = crew.loan.lender.take();
        let started = mem::take(&mut crew.loan.started);
        fallout.threads.extend(started.into_iter().filter(|_| !lender_is_busy));
        // Another shutdown may be waiting for this pool.
        fallout.wakers.extend(mem::take(&mut locked.outlet.want_idle).into_values());
        fallout
    }

    /// Whether something that was abandoned may still be running. A foreign job's end is never
    /// learned of.
    pub(crate) fn has_abandoned_tasks(self: &Arc<Self>) -> bool {
        let locked = self.lock();
        let ledger = &locked.outlet.ledger;
        locked.running() > 0 || ledger.abandoned > ledger.ended_in(Period::Over)
    }

    /// Notes where dropped tasks came from.
    pub(crate) fn note_dropped(&self, sites: SiteCounts) {
        sites.enter(Loss::Dropped, &mut self.outlet.lock().losses);
    }

    /// The books, and the losses that have been noted for the report. This is a shutdown's last step.
    pub(crate) fn account(self: &Arc<Self>) -> (Ledger, Vec<LostWork>) {
        let locked = self.lock_urgently();
        self.shutdown_waits.store(false, Ordering::Relaxed);
        (locked.outlet.ledger.clone(), locked.outlet.losses.list())
    }
}

impl Locked<'_> {
    /// Whoever first takes the locks of a closed pool to submit, or to shut it down, calls this.
    pub(super) fn settle(&mut self) {
        if mem::replace(&mut self.intake.settled, true) {
            return;
        }
        let engine = self.engine;
        let intake = &mut *self.intake;
        intake.fallout.stopped.extend(intake.timers.extract(|it| !it.accepted).map(|it| it.job));
        if self.state().is_discarding() {
            self.drop_all(End::Discarded);
            engine.state.end_discarding();
        }
        let late = self.intake.timers.extract(|timer| engine.is_past_deadline(timer.due));
        let late = late.map(|timer| timer.job).collect();
        self.drop_jobs(Jobs::Mixed(late), End::NotDue);
        self.dismiss_lines();
        self.notify();
    }

    /// Has all who wait for room ask again, with no walk of what may be a million.
    fn dismiss_lines(&mut self) {
        let lines = mem::take(&mut self.outlet.want_room);
        self.intake.fallout.lines.extend(lines.into_iter().filter(|line| !line.is_empty()));
    }

    fn drop_all(&mut self, end: End) {
        let (head, backlog) =
            (mem::take(&mut self.outlet.chunk), mem::take(&mut self.intake.backlog));
        for jobs in [head.jobs].into_iter().chain(backlog.into_jobs()) {
            self.drop_jobs(jobs, end);
        }
        let timers = self.intake.timers.extract(|_| true).map(|timer| timer.job).collect();
        self.drop_jobs(Jobs::Mixed(timers), end);
    }

    fn drop_jobs(&mut self, jobs: Jobs, end: End) {
        if jobs.len() > 0 {
            let period = self.state().period();
            self.outlet.ledger.record(period, end, jobs.len() as u64);
            self.intake.fallout.dropped.push(jobs);
        }
    }

    /// The job that calls for the shutdown does not count, if it is known to be one.
    fn foreign_jobs(&self) -> u64 {
        let own = context::is_at_home(self.engine) && !context::is_in(self.engine);
        self.intake.crew.loan.foreign_jobs().saturating_sub(u64::from(own))
    }

    fn hand_over(&mut self) -> Fallout {
        let mut fallout = mem::take(&mut self.intake.fallout);
        fallout.wakers.append(&mut self.after.wakers);
        fallout
    }
}
