//! Telling whether all that is left in a sandbox waits for its clock.
//!
//! A thread is *blocked* if it sleeps on the clock, or waits for a pool in vain (see `waits`). A pool is
//! *still* if each of its running tasks and rescues is on a blocked thread, and it can start no other.
//! If all pools are still at one moment, only the clock can change that.
//!
//! The pools are locked one after another, so a task could hand work to a pool that has been looked
//! at, and end before its own is. Hence each pool's fingerprint is taken before and after. If none has
//! changed, there was such a moment.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{mem, thread};

use super::SandboxState;
use crate::engine::Engine;
use crate::engine::test_clock::{self, Fingerprint};
use crate::spare;
use crate::sync::spin_until;

/// Also queues the timers that are due.
pub(crate) fn is_settled(sandbox: &SandboxState) -> bool {
    // A pool's hooks are dropped with it, so this outlives the lock below.
    let (pools, now) = (sandbox.pools(), sandbox.now());
    for pool in &pools {
        if test_clock::next_time(pool).is_some_and(|next| next <= now) {
            test_clock::answer_alarm(pool);
            return false;
        }
    }

    let sleepers = sandbox.sleepers();
    let before: Vec<_> = pools.iter().map(Fingerprint::take).collect();
    let mut holds = sandbox.waits().blocked(&before);
    for (&(due, _), sleeper) in &sleepers.by_time {
        if due > now && !(sleeper.is_cut_short)() {
            holds.extend(&sleeper.holds);
        }
    }
    let are_still = pools.iter().zip(&before).all(|(pool, before)| {
        let of_pool = holds.iter().filter(|hold| hold.0 == pool.id());
        test_clock::is_still(pool, before, &of_pool.map(|hold| hold.1).collect::<Vec<_>>())
    });
    drop(sleepers);

    let is_known = |pool: &Arc<Engine>| pools.iter().any(|known| Arc::ptr_eq(known, pool));
    are_still && !sandbox.has_open_alarms() && sandbox.pools().iter().all(is_known)
}

/// Whether a drain of these pools could only end through their sandbox's clock, which it does not move.
pub(crate) fn only_sleepers_hold_up(sandbox: &SandboxState, pools: &[Arc<Engine>]) -> bool {
    let busy = || pools.iter().map(test_clock::busy_on_threads).sum::<Option<u64>>();
    is_settled(sandbox) && busy().is_some_and(|tasks| tasks > 0)
}

/// The pauses between looks at a sandbox. Nothing announces that it has settled, so that pools outside
/// one pay nothing for it.
#[derive(Default)]
pub(crate) struct Pauses(u32);

impl Pauses {
    /// Most tasks of a test end sooner than a sleeping thread would wake.
    const SPINS: u32 = 8;

    /// How long to sleep for the next pause, unless it is one of the first.
    fn next_sleep(&mut self) -> Option<Duration> {
        let sleeps = self.0.checked_sub(Self::SPINS);
        self.0 = self.0.saturating_add(1);
        sleeps.map(|sleeps| Duration::from_micros(10 << sleeps.min(7)))
    }

    pub(crate) fn pause(&mut self) {
        match self.next_sleep() {
            None => _ = spin_until(Duration::from_micros(4), || false),
            Some(time) => thread::sleep(time),
        }
    }

    /// The same pause for a future. The first few only yield. In the later ones the runtime is idle,
    /// which is what a paused clock of its own needs in order to move.
    pub(crate) async fn pause_async(&mut self) {
        let (sleep, mut has_begun) = (self.next_sleep(), false);
        poll_fn(|cx| {
            if mem::replace(&mut has_begun, true) {
                return Poll::Ready(());
            }
            let waker = cx.waker().clone();
            match sleep {
                None => waker.wake(),
                Some(time) => spare::spawn_or_run("pool-sandbox", move || {
                    thread::sleep(time);
                    waker.wake();
                }),
            }
            Poll::Pending
        })
        .await;
    }
}
