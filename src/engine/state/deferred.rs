//! What must wait until a pool's locks are released: system calls, and user code.
//!
//! The holder of a `Locked` collects these, and the same thread does them once it has let go. A thread that
//! must not run user code passes that part on, through `cleanup::unlock`.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::task::Waker;

use super::waiters::Wakeup;
use super::workers::Call;
use crate::clock::Time;
use crate::contain::{contain, wake};
use crate::engine::queue::Job;
use crate::job::{TaskRef, Unfinished};
use crate::sync::local;

/// How many destructors of tasks may run inside each other.
const MOST_NESTED: u32 = 16;

local! {
    static NESTED: Cell<u32> = Cell::new(0);
}

local! {
    /// It holds no memory while fewer than that many run.
    static POSTPONED: ManuallyDrop<RefCell<VecDeque<UserCode>>> =
        ManuallyDrop::new(RefCell::new(VecDeque::new()));
}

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
    /// Drops the work of a task that has no rescue.
    Discard(TaskRef),
    DropClosure(Box<Job>),
}

impl UserCode {
    pub(crate) fn is_destructor(&self) -> bool {
        matches!(self, Self::Discard(_) | Self::DropClosure(_))
    }

    /// A destructor may cancel or evict another task, and so on without end. Past a small depth, the
    /// next one therefore runs only after the one that has caused it.
    pub(crate) fn run(self) {
        if !self.is_destructor() {
            return self.run_now();
        }
        let nested = NESTED.with(Cell::get);
        if nested == MOST_NESTED {
            return POSTPONED.with(|postponed| postponed.borrow_mut().push_back(self));
        }
        NESTED.with(|it| it.set(nested + 1));
        self.run_now();
        if nested + 1 == MOST_NESTED {
            while let Some(next) = POSTPONED.with(|postponed| postponed.borrow_mut().pop_front()) {
                next.run_now();
            }
            POSTPONED.with(|postponed| postponed.take());
        }
        NESTED.with(|it| it.set(nested));
    }

    fn run_now(self) {
        match self {
            Self::Wake(Wakeup::Thread(waker) | Wakeup::Future(waker)) => wake(waker),
            Self::DropWaker(waker) => _ = contain("a waker", || drop(waker)),
            Self::WakeWaiters(task) => task.wake(),
            Self::Discard(task) => _ = task.body().discard(Unfinished::Dropped),
            Self::DropClosure(job) => drop(job),
        }
    }
}
