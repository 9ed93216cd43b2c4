//! Telling whether all that is left in a sandbox waits for its clock.
//!
//! A thread is *blocked* if it sleeps on the clock, or is in the graph of waits with a goal that has
//! not come about. A pool is *still* if each of its running tasks and rescues is on a blocked thread,
//! and it can start no other. If all pools are still at one moment, only the clock can change that.
//!
//! The pools are locked one after another, so a task could hand work to a pool that has been looked
//! at, and end before its own is. Hence each pool's counts are read before and after, while no thread
//! can begin or end a wait. If they have not changed, there was such a moment.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::contain::wake;
use crate::engine::alarm;
use crate::engine::inspect::look;
use crate::engine::running::context::Activity;
use crate::engine::state::{Engine, Hold, Locked, Role, SandboxState};
use crate::engine::waits::circles;
use crate::job::SlotId;
use crate::sync::spin_until;

/// Also queues the timers that are due. A tracked future is up to its runtime, and does not count.
pub(crate) fn is_settled(sandbox: &SandboxState) -> bool {
    // A pool's hooks are dropped with it, so this outlives the locks below.
    let (pools, now) = (sandbox.pools(), sandbox.now());
    for pool in &pools {
        if look(pool, |locked| locked.queue.next_time()).is_some_and(|next| next <= now) {
            super::within(pool, || alarm::ring_in_sandbox(pool));
            return false;
        }
    }

    let (sleepers, graph) = (sandbox.sleepers(), circles::lock_graph());
    let before: Vec<_> = pools.iter().map(|pool| look(pool, |it| counts(it))).collect();
    let (waiters, laggards) = graph.blocked_on(&pools);
    let mut holds: Vec<_> = waiters.into_iter().filter_map(as_hold).collect();
    for (&(due, _), sleeper) in &sleepers.by_time {
        if due > now && !(sleeper.is_cut_short)() {
            holds.extend(&sleeper.holds);
        }
    }
    let are_still = pools.iter().zip(before).all(|(pool, before)| {
        look(pool, |locked| counts(locked) == before && is_still(locked, &holds))
    });
    drop((graph, sleepers));
    laggards.into_iter().for_each(|waker| wake((*waker).clone()));

    let is_known = |pool: &Arc<Engine>| pools.iter().any(|known| Arc::ptr_eq(known, pool));
    are_still && !sandbox.has_open_alarms() && sandbox.pools().iter().all(is_known)
}

/// Whether a drain of these pools could only end through their sandbox's clock, which it does not move.
pub(crate) fn only_sleepers_hold_up(sandbox: &SandboxState, pools: &[Arc<Engine>]) -> bool {
    let is_asleep = |pool: &Arc<Engine>| {
        look(pool, |locked| {
            let has_future = locked.slots.iter().any(|(_, slot)| slot.thread().is_none());
            (!has_future).then(|| locked.running() + locked.rescues.pending())
        })
    };
    is_settled(sandbox) && pools.iter().map(is_asleep).sum::<Option<u64>>().is_some_and(|it| it > 0)
}

pub(super) fn as_hold((pool, activity): (u64, Activity)) -> Option<Hold> {
    match activity {
        Activity::Task(slot) => Some((pool, Some(slot))),
        Activity::Rescue => Some((pool, None)),
        // Nothing says which task a stolen piece belongs to.
        Activity::Foreign => None,
    }
}

/// Whatever a pool's threads do changes one of these.
fn counts(locked: &Locked<'_>) -> [u64; 7] {
    let (rescues, rescues_done) = locked.rescues.begun_and_done();
    let working = locked.workers.count(Role::Working) as u64;
    let (retried, running) = (locked.books.retried(), locked.running());
    [locked.accepted, locked.finished(), retried, running, working, rescues, rescues_done]
}

fn is_still(locked: &mut Locked<'_>, holds: &[Hold]) -> bool {
    let engine = locked.engine();
    let held = || holds.iter().filter(|hold| hold.0 == engine.id().pool).map(|hold| hold.1);
    let mut tasks = locked.slots.iter().filter(|(_, slot)| slot.thread().is_some());
    let tasks_are_blocked = tasks.all(|(id, _)| held().any(|slot| slot == Some(id)));
    drop(tasks);

    // Between two tasks, a worker runs destructors and wakers.
    let workers = &locked.workers;
    let blocked_workers = held().filter(|slot| matches!(slot, Some(SlotId::Worker(_)))).count();
    let foreign_jobs = locked.lender.as_ref().is_some_and(|it| it.foreign_jobs() > 0);

    let rescues = &locked.rescues;
    let (begun, done) = rescues.begun_and_done();
    let rescues_are_blocked = begun - done == rescues.pending()
        && rescues.threads() <= held().filter(Option::is_none).count()
        && !(rescues.has_due() && rescues.may_grow(workers.size().threads));

    tasks_are_blocked
        && workers.count(Role::Working) <= blocked_workers
        && (locked.startable() == 0 || !workers.may_work())
        && (begun == done || rescues_are_blocked)
        && locked.queue.next_time().is_none_or(|next| next > engine.now())
        && !foreign_jobs
        && !locked.stage().is_closing()
}

/// The pauses between looks at a sandbox. Nothing announces that it has settled, so that pools outside
/// one pay nothing for it.
#[derive(Default)]
pub(crate) struct Pauses(u32);

impl Pauses {
    /// Most tasks of a test end sooner than a sleeping thread would wake.
    const SPINS: u32 = 8;

    pub(crate) fn pause(&mut self) {
        match self.0.checked_sub(Self::SPINS) {
            None => _ = spin_until(Duration::from_micros(4), || false),
            Some(sleeps) => thread::sleep(Duration::from_micros(10 << sleeps.min(7))),
        }
        self.0 = self.0.saturating_add(1);
    }

    /// The same pause for a future. The first few only yield. In the later ones the runtime is idle,
    /// which is what a paused clock of its own needs in order to move.
    pub(crate) async fn pause_async(&mut self) {
        let sleep =
            self.0.checked_sub(Self::SPINS).map(|it| Duration::from_micros(10 << it.min(7)));
        self.0 = self.0.saturating_add(1);
        let mut has_begun = false;
        std::future::poll_fn(|cx| {
            if std::mem::replace(&mut has_begun, true) {
                return std::task::Poll::Ready(());
            }
            let waker = cx.waker().clone();
            match sleep {
                None => waker.wake(),
                Some(sleep) => crate::spare::spawn_or_run("pool-sandbox", move || {
                    thread::sleep(sleep);
                    waker.wake();
                }),
            }
            std::task::Poll::Pending
        })
        .await;
    }
}
