//! Short-lived threads for user code that might block or never end, where the caller must go on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use crate::clock::Time;
use crate::sync::{Latch, Mutex, after, unique_id};
use crate::sys::fork::ForkGeneration;
use crate::sys::threads::{adopt_process_scheduling, end_forked_child, is_niced};
use crate::timer::{self, Alarm};

/// How often `for_each` checks on its threads.
const CHECK: Duration = Duration::from_millis(5);

/// Fewer items than this in one check means that they mostly wait, and more threads will help.
const SLOW: u64 = 50;

/// The most threads while items are slow, and while none ends at all. Many busy threads would
/// keep the shutdown itself from its core.
const WHEN_SLOW: usize = 8;
const WHEN_STUCK: usize = 256;

/// Runs `work` on a new thread called `name`, or on this one if the system refuses.
pub(crate) fn spawn_or_run(name: &str, work: impl FnOnce() + Send + 'static) {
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

/// Runs `work`, which starts threads, where they get the priority of the process. That is here,
/// unless this thread is niced: it could not take that back for its children without privileges. Then
/// the timer thread starts a spare one, and the latch is set after the work.
pub(crate) fn run_at_usual_priority(work: impl FnOnce() + Send + 'static) -> Option<Arc<Latch>> {
    struct Errand(Mutex<Option<Box<dyn FnOnce() + Send>>>);

    impl Alarm for Errand {
        fn ring(self: Arc<Self>) {
            let work = self.0.lock().take();
            drop(work.map(run));
        }
    }

    if !(timer::has_usual_priority() && is_niced()) {
        work();
        return None;
    }
    let (errand, done) = (Arc::new(Errand(Mutex::new(None))), Arc::new(Latch::new()));
    // The timer does not keep an alarm alive, so the work does.
    let (own, finished) = (Arc::clone(&errand), Arc::clone(&done));
    *errand.0.lock() = Some(Box::new(move || {
        work();
        finished.set();
        drop(own);
    }));
    timer::set(unique_id(), Arc::<Errand>::downgrade(&errand), Time::default());
    Some(done)
}

/// Has `f` called on each of `items` by spare threads, for a caller that must run no user code.
#[inline]
pub(crate) fn run_all<T: Send + 'static>(items: Vec<T>, f: fn(T)) {
    if !items.is_empty() {
        run(move || for_each(items.into_iter(), f));
    }
}

/// Calls `f` on each item, on as few threads as keep them moving, so that an item that hangs holds
/// up no other. Returns once all have begun.
pub(crate) fn for_each<I>(items: I, f: fn(I::Item))
where
    I: Iterator + Send + 'static,
{
    struct Shared<I> {
        items: Mutex<I>,
        begun: AtomicU64,
        exhausted: Latch,
    }

    let shared = Arc::new(Shared {
        items: Mutex::new(items.fuse()),
        begun: AtomicU64::new(0),
        exhausted: Latch::new(),
    });
    let add_thread = || {
        let shared = Arc::clone(&shared);
        run(move || {
            let process = ForkGeneration::current();
            let next = || shared.items.lock().next();
            while let Some(item) = next() {
                shared.begun.fetch_add(1, Ordering::Relaxed);
                f(item);
                if !process.is_current() {
                    // The item has forked, and this is the child. The other items are the parent's.
                    end_forked_child(0);
                }
            }
            shared.exhausted.set();
        });
    };

    add_thread();
    let mut threads = 1;
    while threads < WHEN_STUCK && !shared.exhausted.wait(after(CHECK)) {
        let begun = shared.begun.swap(0, Ordering::Relaxed);
        if begun == 0 || begun < SLOW && threads < WHEN_SLOW {
            add_thread();
            threads += 1;
        }
    }
}
