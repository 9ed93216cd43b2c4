//! Moving a sandbox's clock, and sleeping on it.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::state::{SandboxState, Sleeper};
use super::waits;
use crate::clock::{NEVER_IN_SANDBOX, Time};
use crate::engine::close::Closed;
use crate::engine::context::{self, Activity};
use crate::engine::{Engine, test_clock};
use crate::job::{CancelToken, Clock};
use crate::sync::{self, unique_id};

/// When the next timer, retry, expiry or sleep is due, unless it was set for never.
pub(crate) fn next_time(sandbox: &SandboxState) -> Option<Time> {
    let now = sandbox.now();
    // One that has been woken may not have left yet.
    let sleeper = sandbox.sleepers().by_time.keys().map(|&(due, _)| due).find(|&due| due > now);
    let pools = sandbox.pools();
    let timers = pools.iter().filter_map(test_clock::next_time);
    timers.chain(sleeper).min().filter(|&next| next < NEVER_IN_SANDBOX)
}

/// Sets the clock, and wakes the sleepers that are due. The next `is_settled` queues the timers.
pub(crate) fn move_to(sandbox: &SandboxState, time: Time) {
    let sleepers = sandbox.sleepers();
    sandbox.set_time(time);
    sleepers.by_time.range(..=(time, u64::MAX)).for_each(|(_, it)| it.waker.wake_by_ref());
}

/// Ends every sleep. Later ones go by real time.
pub(crate) fn end(sandbox: &SandboxState) {
    let mut sleepers = sandbox.sleepers();
    sleepers.is_over = true;
    sleepers.by_time.values().for_each(|sleeper| sleeper.waker.wake_by_ref());
    drop(sleepers);
    let _suppliers = std::mem::take(&mut *sandbox.supplier_list());
}

/// A token that has not fired, and whose sleeps follow the sandbox's clock.
pub(crate) fn token(sandbox: &Arc<SandboxState>) -> CancelToken {
    CancelToken::with_clock(Arc::<SandboxState>::clone(sandbox))
}

impl Clock for SandboxState {
    fn sleep(&self, duration: Duration, token: &CancelToken) {
        // No deadline stops a rescue, and a drain that waits for one does not move the clock.
        if let Some((engine, Activity::Rescue)) = context::activities().first() {
            return wait_draining(self, engine, duration);
        }
        let own = token.clone();
        sleep(
            self,
            duration,
            move || own.is_cancelled(),
            |waker| {
                let waker = waker.clone();
                token.on_cancel(move || waker.wake())
            },
        );
    }
}

/// Sleeps for `timeout`, or until intake closes on `engine`.
pub(crate) fn wait_draining(sandbox: &SandboxState, engine: &Arc<Engine>, timeout: Duration) {
    let own = Arc::clone(engine);
    sleep(
        sandbox,
        timeout,
        move || !own.stage().is_open(),
        |waker| {
            let closed = Closed::new(Arc::clone(engine));
            _ = closed.poll(waker);
            closed
        },
    );
}

/// `listen` has the waker woken once the sleep `is_cut_short`, for as long as its result is kept.
fn sleep<G>(
    sandbox: &SandboxState,
    duration: Duration,
    is_cut_short: impl Fn() -> bool + Clone + Send + 'static,
    listen: impl Fn(&Waker) -> G,
) {
    let mut holds = Some(waits::holds());
    let key @ (due, _) = (sandbox.now().after(duration), unique_id());
    let is_real = sandbox.sleepers().is_over;

    let mut listener = None;
    let mut poll = |waker: &Waker| {
        listener.get_or_insert_with(|| listen(waker));
        let mut sleepers = sandbox.sleepers();
        if is_cut_short() || !is_real && (sleepers.is_over || sandbox.now() >= due) {
            return Poll::Ready(());
        }
        if let Some(holds) = holds.take() {
            let (is_cut_short, waker) = (Box::new(is_cut_short.clone()), waker.clone());
            sleepers.by_time.insert(key, Sleeper { holds, is_cut_short, waker });
        }
        Poll::Pending
    };
    if is_real {
        sync::block_on(sync::after(duration), poll);
    } else if sandbox.is_owned_by_this_thread() {
        waits::block_on(sandbox, &mut poll);
    } else {
        sync::block_on(None, poll);
    }
    let _sleeper = sandbox.sleepers().by_time.remove(&key);
}
