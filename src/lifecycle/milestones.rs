//! The start of a phase and the end of the shutdown, for threads to wait on and futures to await.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::outcome::{HookEnd, Outcome};
use super::phase::{Phase, Step};
use super::running_hook::RunningHook;
use super::state::{ShutdownState, monitor};
use crate::engine::Excuse;
use crate::sync;
use crate::sys::fork::ForkGeneration;

/// The start of a phase. See [`Lifecycle::started`](crate::Lifecycle::started).
///
/// It is a future on any runtime.
#[derive(Debug)]
#[must_use = "this does nothing until it is waited for or awaited"]
pub struct Started(Waiter);

impl Started {
    pub(super) fn new(phase: Phase) -> Self {
        Self(Waiter::new(Milestone::Start(phase.into())))
    }

    /// Blocks until the phase has started.
    ///
    /// A task that waits for `Cleanup` or `Flush` is excused from the drain, and a hook that waits
    /// for a later phase is left behind.
    pub fn wait(&self) {
        self.0.wait(None);
    }

    /// Blocks for at most `timeout`, and says whether the phase has started.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.0.wait(sync::after(timeout))
    }
}

impl Future for Started {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll(cx)
    }
}

/// The end of the shutdown. See [`Lifecycle::ended`](crate::Lifecycle::ended).
///
/// It is a future on any runtime. It never arrives if the process ends with the shutdown.
#[derive(Debug)]
pub struct Ended(Waiter);

impl Ended {
    pub(super) fn new() -> Self {
        Self(Waiter::new(Milestone::End))
    }

    /// Blocks until the shutdown is over. It does not wait for a task or hook that calls this.
    pub fn wait(&self) -> Outcome {
        self.0.wait(None);
        outcome()
    }

    /// Blocks for at most `timeout`, and gives the outcome if the shutdown is over.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Outcome> {
        self.0.wait(sync::after(timeout)).then(outcome)
    }
}

impl Future for Ended {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.0.poll(cx).map(|()| outcome())
    }
}

fn outcome() -> Outcome {
    let outcome = monitor().with(|state| state.outcome.clone());
    outcome.expect("the end is reached only once the outcome is set")
}

#[derive(Clone, Copy, Debug)]
enum Milestone {
    Start(Step),
    End,
}

impl Milestone {
    fn is_reached(self, state: &ShutdownState) -> bool {
        match self {
            Self::Start(step) => state.has_reached(step),
            // If the process is exiting, a caller that went on would be cut off at a random point.
            Self::End => state.outcome.is_some() && !state.exit.is_exiting(),
        }
    }

    /// An application that waits for the end has finished its own handling of a signal.
    fn add_waiter(self, state: &mut ShutdownState) {
        if matches!(self, Self::End) {
            state.end_waiters += 1;
            state.exit.note_wait_for_end();
        }
    }

    fn remove_waiter(self, state: &mut ShutdownState) {
        if matches!(self, Self::End) {
            state.end_waiters -= 1;
        }
    }

    fn follows_the_drain(self) -> bool {
        !matches!(self, Self::Start(step) if step < Step::Drain)
    }
}

#[derive(Debug)]
struct Waiter {
    milestone: Milestone,
    /// Our key in [`ShutdownState::wakers`], and the process whose state that is.
    slot: Option<(u64, ForkGeneration)>,
}

impl Waiter {
    fn new(milestone: Milestone) -> Self {
        Self { milestone, slot: None }
    }

    fn wait(&self, until: Option<Instant>) -> bool {
        let reached = |state: &ShutdownState| self.milestone.is_reached(state);
        if monitor().with(|state| reached(state)) {
            return true;
        }
        // A caller with a timeout has work to go back to, so the shutdown still waits for it.
        let _excuse = until.is_none().then(|| {
            RunningHook::finish_current(HookEnd::Exited);
            (self.milestone.follows_the_drain()).then(Excuse::for_every_drain)
        });
        monitor().update(|state| self.milestone.add_waiter(state));
        let was_reached = monitor().wait(|_| until, reached);
        monitor().with(|state| self.milestone.remove_waiter(state));
        was_reached
    }

    fn poll(&mut self, cx: &Context<'_>) -> Poll<()> {
        // Cloned and dropped outside the lock.
        let mut waker = Some(cx.waker().clone());
        monitor().update(|state| {
            if self.milestone.is_reached(state) {
                return Poll::Ready(());
            }
            let key = self.key().unwrap_or_else(|| {
                self.milestone.add_waiter(state);
                sync::unique_id()
            });
            self.slot = Some((key, ForkGeneration::current()));
            std::mem::swap(state.wakers.entry(key).or_default(), &mut waker);
            Poll::Pending
        })
    }

    fn key(&self) -> Option<u64> {
        let (key, generation) = self.slot?;
        generation.is_current().then_some(key)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(key) = self.key() {
            drop(monitor().with(|state| {
                self.milestone.remove_waiter(state);
                state.wakers.remove(&key)
            }));
        }
    }
}
