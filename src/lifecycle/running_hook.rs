//! Running one hook on a thread of its own.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use super::hooks::Hook;
use super::outcome::HookEnd;
use super::state::{ShutdownState, monitor};
use super::threads;
use crate::contain::{panic_message, release};
use crate::sys::fork::ForkGeneration;

/// A hook that has started.
#[derive(Clone, Copy)]
pub(super) struct RunningHook {
    index: usize,
    generation: ForkGeneration,
    pub deadline: Instant,
}

thread_local! {
    /// It has no destructor, so that it can still be read in an exit handler.
    static CURRENT: Cell<Option<RunningHook>> = const { Cell::new(None) };
}

impl RunningHook {
    /// Starts `hook` on a thread of its own, where it can hang or exit without harm.
    pub fn start(Hook { label, body }: Hook, deadline: Instant) -> Self {
        let index = monitor().with(|state| state.hooks.start(label));
        let running = Self { index, generation: ForkGeneration::current(), deadline };
        threads::spawn_or_run("shutdown-hook", move || {
            CURRENT.set(Some(running));
            match panic::catch_unwind(AssertUnwindSafe(body)) {
                Ok(end) => running.finish(end),
                Err(payload) => {
                    running.finish(HookEnd::Panicked(panic_message(&*payload).into()));
                    release(payload);
                }
            }
            CURRENT.set(None);
        });
        running
    }

    /// The hook that this thread is running.
    pub fn current() -> Option<Self> {
        CURRENT.get().filter(|running| running.generation.is_current())
    }

    /// Lets the sequence go on without the hook that this thread is running, if any.
    pub fn finish_current(end: HookEnd) {
        if let Some(running) = Self::current() {
            running.finish(end);
        }
    }

    fn finish(self, end: HookEnd) {
        monitor().update(|state| state.hooks.finish(self.index, end));
    }

    pub fn end(self, state: &ShutdownState) -> Option<&HookEnd> {
        state.hooks.end(self.index)
    }
}
