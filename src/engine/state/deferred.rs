//! What must wait until a pool's locks are released: system calls, and user code.

use std::task::Waker;

use super::waiters::Wakeup;
use super::workers::Call;
use crate::clock::Time;
use crate::contain::{contain, wake};
use crate::engine::queue::Job;
use crate::job::{Callback, TaskRef, Unfinished};

/// Work of this crate's own, which is quick but may call the system.
pub(crate) enum Action {
    Call(Call),
    Wake(Waker),
    /// Wakes the threads that wait for a task. No future does.
    WakeThreads(TaskRef),
    StartRescuer,
    SetAlarm(Time),
}

/// Work that may take any time, so the timer thread and a shutdown leave it to spare threads.
pub(crate) enum UserCode {
    Wake(Wakeup),
    DropWaker(Waker),
    WakeWaiters(TaskRef),
    Callback(Callback),
    /// Drops the work of a task that has no rescue.
    Discard(TaskRef),
    DropClosure(Box<Job>),
}

impl UserCode {
    pub(crate) fn run(self) {
        match self {
            Self::Wake(Wakeup::Thread(waker) | Wakeup::Future(waker)) => wake(waker),
            Self::DropWaker(waker) => _ = contain("a waker", || drop(waker)),
            Self::WakeWaiters(task) => task.wake(),
            Self::Callback(callback) => callback.run(),
            Self::Discard(task) => _ = task.body().discard(Unfinished::Dropped),
            Self::DropClosure(job) => drop(job),
        }
    }
}
