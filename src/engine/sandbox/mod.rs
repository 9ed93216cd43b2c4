//! The engine's part of [`Sandbox`](crate::testing::Sandbox): pools whose clock stands still.
//!
//! The rest of the engine calls in at a few points, each of which does nothing for any other pool.

#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod clock;
mod current;
mod settle;
mod time;

use std::any::Any;
use std::sync::{Arc, Weak, mpsc};
use std::thread;

pub(crate) use current::{Entered, current, enter, thread_setup, within};
pub(crate) use settle::{Pauses, is_settled, only_sleepers_hold_up};
pub(in crate::engine) use time::block_on;
pub(crate) use time::{end, move_to, next_time, token, wait_draining};

use super::running::context;
pub(crate) use super::state::SandboxState;
use super::state::UnseenPanic;
use super::{Engine, alarm};
use crate::contain::{self, Culprit};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use {
    super::state::{Supplier, Supply},
    clock::SandboxClock,
};

/// A sandbox for `registry`, whose clock this thread moves.
pub(crate) fn open(registry: Weak<dyn Any + Send + Sync>) -> Arc<SandboxState> {
    contain::observe_panics(note_panic);
    let (alarms, rung) = mpsc::channel::<Arc<Engine>>();
    let answer = move || {
        for engine in rung {
            within(&engine, || alarm::ring_in_sandbox(&engine));
            if let Some(sandbox) = engine.sandbox() {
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
    let engine = Arc::new(engine.in_sandbox(Arc::clone(sandbox), token(sandbox)));
    sandbox.add_pool(&engine);
    engine
}

fn note_panic(culprit: Culprit<'_>, message: &str) {
    let (sandbox, site) = match culprit {
        // A task of an outside pool may be run by a caller who is inside.
        Culprit::Task { site, .. } => (context::innermost().and_then(|it| it.1), Some(site)),
        Culprit::Other(_) => (current(), None),
    };
    if let Some(sandbox) = sandbox {
        let (culprit, message) = (culprit.to_string(), message.to_owned());
        sandbox.note_panic(UnseenPanic { site, culprit, message });
    }
}
