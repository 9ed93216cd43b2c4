//! Threads that wait for one of a sandbox's pools, as in `join`, and telling whether they are blocked.
//!
//! A thread that is asleep may only have yet to hear that its wait is over. So whenever the pools have
//! changed, a new *round* begins, and all the threads are woken. One that has polled in the present
//! round, and has not been woken since, is blocked.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use super::settle::{Pauses, is_settled};
use super::state::{Hold, SandboxState};
use super::time::{move_to, next_time};
use crate::clock::LAST_IN_SANDBOX;
use crate::engine::context;
use crate::engine::test_clock::Fingerprint;
use crate::sync::{Parker, Unparker, after, park, unique_id};

/// A wait may have to look for a circle again, although nothing has woken it.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Waits {
    threads: BTreeMap<u64, Arc<WaitingThread>>,
    /// The pools as they were when the present round began.
    pools: Vec<Fingerprint>,
}

struct WaitingThread {
    holds: Vec<Hold>,
    /// One of the three values below.
    state: AtomicU64,
    unparker: Unparker,
}

const POLLING: u64 = 0;
const BLOCKED: u64 = 1;
const WOKEN: u64 = 2;

impl Wake for WaitingThread {
    fn wake(self: Arc<Self>) {
        self.state.store(WOKEN, SeqCst);
        self.unparker.unpark();
    }
}

impl Waits {
    /// What the blocked threads hold, if the pools are as in `pools`.
    pub(super) fn blocked(&mut self, pools: &[Fingerprint]) -> Vec<Hold> {
        if self.pools != pools {
            self.pools = pools.to_vec();
            self.threads.values().for_each(Wake::wake_by_ref);
        }
        let blocked = self.threads.values().filter(|it| it.state.load(SeqCst) == BLOCKED);
        blocked.flat_map(|thread| thread.holds.iter().copied()).collect()
    }
}

/// What this thread holds.
pub(super) fn holds() -> Vec<Hold> {
    context::activities().iter().map(|(engine, activity)| (engine.id(), *activity)).collect()
}

/// Polls until the result is ready. Nobody else could move the clock for the thread that owns it, so
/// that thread does so itself, whenever nothing else is left to happen.
pub(super) fn block_on(sandbox: &SandboxState, poll: &mut dyn FnMut(&Waker) -> Poll<()>) {
    let (id, parker) = (unique_id(), Parker::new());
    let (state, unparker) = (AtomicU64::new(POLLING), parker.unparker());
    let thread = Arc::new(WaitingThread { holds: holds(), state, unparker });
    let waker = Waker::from(Arc::clone(&thread));
    sandbox.waits().threads.insert(id, Arc::clone(&thread));

    let (mut pauses, mut was_settled) = (Pauses::default(), false);
    while poll(&waker).is_pending() {
        // This fails if the thread was woken during the poll.
        _ = thread.state.compare_exchange(POLLING, BLOCKED, SeqCst, SeqCst);
        if sandbox.is_owned_by_this_thread() {
            // If the poll came after the sandbox had settled, the wait does need the clock.
            let next = if was_settled { next_time(sandbox) } else { None };
            match next {
                Some(next) if next <= LAST_IN_SANDBOX => {
                    move_to(sandbox, next);
                    pauses = Pauses::default();
                }
                _ => pauses.pause(),
            }
            was_settled = is_settled(sandbox);
        } else {
            park(&parker, after(LOOK_AGAIN));
        }
        thread.state.store(POLLING, SeqCst);
    }
    sandbox.waits().threads.remove(&id);
}
