//! What is behind a [`Sandbox`](crate::testing::Sandbox): pools whose clock stands still.
//!
//! The engine knows it only as a [`TestClock`]. Only the test's own thread moves the clock. Any thread
//! may sleep on it, or wait for one of the pools, and is listed in `SandboxState` meanwhile.

mod current;
mod settle;
mod state;
mod supplier;
mod time;
mod waits;

use std::any::Any;
use std::sync::{Arc, Weak, mpsc};
use std::task::{Poll, Waker};
use std::{mem, thread};

pub(crate) use current::{Entered, current, enter};
pub(crate) use settle::{Pauses, is_settled, only_sleepers_hold_up};
pub(crate) use state::SandboxState;
use state::UnseenPanic;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use supplier::{SandboxClock, Supplier, Supply};
pub(crate) use time::{end, move_to, next_time, token, wait_draining};

use crate::clock::Time;
use crate::contain::{self, Culprit};
use crate::engine::test_clock::{self, TestClock};
use crate::engine::{Engine, context};
use crate::ledger::Site;

impl TestClock for SandboxState {
    fn now(&self) -> Time {
        Self::now(self)
    }

    fn block_on(&self, poll: &mut dyn FnMut(&Waker) -> Poll<()>) {
        waits::block_on(self, poll);
    }

    fn take_alarm(&self, engine: Arc<Engine>) {
        self.forward_alarm(engine);
    }

    fn enter(self: Arc<Self>) -> Box<dyn Any> {
        Box::new(enter(&self))
    }

    fn keep_thread(self: Arc<Self>) {
        // The guard owns nothing. The thread's list of sandboxes is freed as the thread exits.
        mem::forget(enter(&self));
    }

    fn note_panic_seen(&self, site: Site, message: Option<&str>) {
        self.take_back_panic(site, message);
    }
}

/// The sandbox that a pool is in.
pub(crate) fn of(engine: &Engine) -> Option<Arc<SandboxState>> {
    let clock: Arc<dyn Any + Send + Sync> = engine.test_clock()?.clone();
    clock.downcast().ok()
}

/// A sandbox for `registry`, whose clock this thread moves.
pub(crate) fn open(registry: Weak<dyn Any + Send + Sync>) -> Arc<SandboxState> {
    contain::observe_panics(note_panic);
    let (alarms, rung) = mpsc::channel::<Arc<Engine>>();
    let answer = move || {
        for engine in rung {
            test_clock::answer_alarm(&engine);
            if let Some(sandbox) = of(&engine) {
                sandbox.note_alarm_answered();
            }
        }
    };
    let thread = thread::Builder::new().name("pool-sandbox".into());
    thread.spawn(answer).expect("the system refused a thread for the sandbox");
    Arc::new(SandboxState::new(registry, alarms))
}

/// Makes a new pool one of the sandbox's.
pub(crate) fn add_pool(sandbox: &Arc<SandboxState>, engine: Engine) -> Arc<Engine> {
    let engine = Arc::new(engine.with_test_clock(sandbox.clone()));
    sandbox.add_pool(&engine);
    engine
}

fn note_panic(culprit: Culprit<'_>, message: &str) {
    let (sandbox, site) = match culprit {
        // A task of an outside pool may be run by a caller who is inside.
        Culprit::Task { site, .. } => (context::with_innermost(of).flatten(), Some(site)),
        Culprit::Other(_) => (current(), None),
    };
    if let Some(sandbox) = sandbox {
        let (culprit, message) = (culprit.to_string(), message.to_owned());
        sandbox.note_panic(UnseenPanic { site, culprit, message });
    }
}
