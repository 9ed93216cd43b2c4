//! Short-lived threads for user code that might block or never end, where the caller must go on.
//!
//! `run` starts a thread for one job, and its caller must see to it that there are few of those. The
//! wakers, callbacks and destructors of tasks come in any number, so they go through `queue`.
//!
//! Each queue has one lock, which guards its batches and its count of threads. Any thread may push. The
//! queue's own threads take turns from it, and the timer thread adds threads while it moves too slowly.
//! A thread finds the queue empty and stops counting itself in one step, so a later push starts another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use crate::clock::Time;
use crate::sync::{Latch, Mutex, unique_id};
use crate::sys::fork::{ForkGeneration, PerProcess};
use crate::sys::threads::{adopt_process_scheduling, end_forked_child};
use crate::timer::{self, Alarm};

/// How often the progress of a queue is looked at.
const CHECK: Duration = Duration::from_millis(5);

/// Fewer items than this in one check means that they mostly wait, and more threads will help.
const SLOW: u64 = 50;

/// The most threads of a queue while its items are slow, and while none ends at all. Many busy threads
/// would keep the shutdown itself from its core.
const WHEN_SLOW: usize = 8;
const WHEN_STUCK: usize = 32;

/// Runs `work` on a new thread called `name`, or on this one if the system refuses.
pub(crate) fn spawn_or_run(name: &str, work: impl FnOnce() + Send + 'static) {
    // A refused `spawn` drops its closure. The work is shared, so that it survives that.
    let work = Arc::new(Mutex::new(Some(work)));
    let attempt = move || {
        let taken = work.lock().take();
        if let Some(work) = taken {
            work();
        }
    };
    let on_new_thread = attempt.clone();
    let body = move || {
        adopt_process_scheduling();
        on_new_thread();
    };
    if thread::Builder::new().name(name.into()).spawn(body).is_err() {
        attempt();
    }
}

/// Runs `work` on a spare thread. The latch is set after it.
pub(crate) fn run(work: impl FnOnce() + Send + 'static) -> Arc<Latch> {
    let done = Arc::new(Latch::new());
    let finished = Arc::clone(&done);
    spawn_or_run("pool-cleanup", move || {
        work();
        finished.set();
    });
    done
}

/// The process has one queue for each of these, so that stuck destructors keep nobody from waking.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    /// Wakers and `on_cancel` callbacks.
    Wakers,
    /// Destructors, those of exiting threads among them.
    Destructors,
}

/// Has `f` called on each of `items`, on as few threads as keep the lane moving. They begin in order.
pub(crate) fn queue<I>(lane: Lane, items: I, f: impl Fn(I::Item) + Send + Sync + 'static)
where
    I: Iterator + Send + 'static,
{
    static QUEUES: PerProcess<[Arc<Queue>; 2]> = PerProcess::new();

    let items = Mutex::new(items.fuse());
    QUEUES.get()[lane as usize].push(Arc::new(move || {
        // This is a statement of its own, so that the lock is free again while `f` runs.
        let item = items.lock().next();
        let Some(item) = item else { return false };
        f(item);
        true
    }));
}

/// Runs the next of some items. False if none is left. There may be a million, so they are made one at
/// a time, and never under the queue's lock.
type Batch = Arc<dyn Fn() -> bool + Send + Sync>;

struct Queue {
    alarm_id: u64,
    state: Mutex<QueueState>,
}

#[derive(Default)]
struct QueueState {
    /// They take turns, an item each.
    batches: VecDeque<Batch>,
    threads: usize,
    /// How many items have begun since the last check. A new thread counts as one.
    begun: u64,
    has_alarm: bool,
}

impl Default for Queue {
    fn default() -> Self {
        Self { alarm_id: unique_id(), state: Mutex::default() }
    }
}

impl Queue {
    fn push(self: &Arc<Self>, batch: Batch) {
        let mut state = self.state.lock();
        state.batches.push_back(batch);
        // The checks stop only when the queue is empty. Threads that are left by then are stuck.
        let was_idle = !mem::replace(&mut state.has_alarm, true);
        let adds_thread = state.threads == 0 || was_idle && state.threads < WHEN_STUCK;
        if adds_thread {
            state.threads += 1;
            state.begun += 1;
        }
        drop(state);
        if was_idle {
            self.set_alarm();
        }
        if adds_thread {
            self.start_thread();
        }
    }

    fn set_alarm(self: &Arc<Self>) {
        timer::set(self.alarm_id, Arc::<Self>::downgrade(self), Time::now().after(CHECK));
    }

    /// The caller has counted the thread. If the system refuses it, and the queue has no other, the
    /// caller does its work.
    fn start_thread(self: &Arc<Self>) {
        let queue = Arc::clone(self);
        let body = move || {
            adopt_process_scheduling();
            queue.work();
        };
        if thread::Builder::new().name("pool-cleanup".into()).spawn(body).is_ok() {
            return;
        }
        let mut state = self.state.lock();
        if state.threads > 1 {
            state.threads -= 1;
        } else {
            drop(state);
            self.work();
        }
    }

    fn work(&self) {
        let process = ForkGeneration::current();
        while let Some(batch) = self.next_turn() {
            let has_run = batch();
            if !process.is_current() {
                // The item has forked, and this is the child. The other items are the parent's.
                end_forked_child(0);
            }
            if !has_run {
                let mut state = self.state.lock();
                // Another thread may have removed the batch already. This thread still has its own
                // reference, so the batch is not dropped under the lock.
                if let Some(index) = state.batches.iter().rposition(|it| Arc::ptr_eq(it, &batch)) {
                    state.batches.remove(index);
                }
            }
        }
    }

    /// `None` if the queue is empty, and this thread is then no longer counted.
    fn next_turn(&self) -> Option<Batch> {
        let mut state = self.state.lock();
        let Some(batch) = state.batches.pop_front() else {
            state.threads -= 1;
            state.batches.shrink_to(8);
            return None;
        };
        // The batch stays in the queue while its item runs. If that item blocks, other threads can
        // still take the rest.
        state.batches.push_back(Arc::clone(&batch));
        state.begun += 1;
        Some(batch)
    }
}

impl Alarm for Queue {
    fn ring(self: Arc<Self>) {
        let mut state = self.state.lock();
        let begun = mem::take(&mut state.begun);
        if state.batches.is_empty() {
            state.has_alarm = false;
            return;
        }
        let most_threads = match begun {
            0 => WHEN_STUCK,
            1..SLOW => WHEN_SLOW,
            _ => 0,
        };
        let adds_thread = state.threads < most_threads;
        if adds_thread {
            state.threads += 1;
        }
        drop(state);
        self.set_alarm();
        if adds_thread {
            self.start_thread();
        }
    }
}
