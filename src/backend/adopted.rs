//! A `threadpool::ThreadPool` as a lender.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use threadpool::ThreadPool;

use super::Lender;
use crate::sync::{Pending, after};

/// How long a shrinking pool's idle threads are waited for. Busy ones leave by themselves.
const SHRINK_WAIT: Duration = Duration::from_millis(250);

impl Lender for ThreadPool {
    fn lend(&self, job: Box<dyn FnOnce() + Send>) {
        self.execute(job);
    }

    fn threads(&self) -> usize {
        self.max_count()
    }

    /// A job becomes active before it stops being queued, so reading in this order misses none that
    /// was there. A job that queues another and ends between the reads shows in the second look.
    fn jobs(&self) -> usize {
        let look = || self.queued_count() + self.active_count();
        match look() {
            0 => look(),
            jobs => jobs.min(look().max(1)),
        }
    }

    fn resize(&self, threads: usize) {
        let (before, busy) = (self.max_count(), self.active_count());
        self.clone().set_num_threads(threads);
        end_idle_threads(
            self,
            threads.saturating_sub(busy),
            before.saturating_sub(threads.max(busy)),
        );
    }
}

/// `threadpool` ends a thread only if that has just run a job, and finds the allowed number of other
/// threads busy. An idle pool would so keep all its threads, and get more each time it grows again.
/// This keeps `staying` threads busy until `leaving` others have each run a job and exited.
fn end_idle_threads(pool: &ThreadPool, staying: usize, leaving: usize) {
    /// Dropped when its thread exits.
    struct Exit(Arc<Pending>);

    impl Drop for Exit {
        fn drop(&mut self) {
            self.0.end();
        }
    }

    thread_local!(static EXIT: RefCell<Option<Exit>> = const { RefCell::new(None) });

    if leaving == 0 {
        return;
    }
    let (exits, arrivals) = (Arc::new(Pending::default()), Arc::new(AtomicUsize::new(0)));
    let until = after(SHRINK_WAIT);
    (0..leaving).for_each(|_| exits.begin());
    for _ in 0..staying + leaving {
        let (exits, arrivals) = (Arc::clone(&exits), Arc::clone(&arrivals));
        pool.execute(move || match arrivals.fetch_add(1, Ordering::Relaxed) < staying {
            true => _ = exits.wait(until),
            false => EXIT.set(Some(Exit(exits))),
        });
    }
    exits.wait(until);
}
