//! A `threadpool::ThreadPool` as a lender.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use threadpool::ThreadPool;

use super::Lender;
use crate::sync::{Latch, after};

/// How long each of a shrinking pool's idle threads is waited for. Busy ones leave by themselves.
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
        let before = self.max_count();
        self.clone().set_num_threads(threads);
        // Busy threads may be left from an earlier size, and growing adds to them all the same.
        let busy = self.active_count();
        let alive = before.max(busy) + threads.saturating_sub(before);
        end_idle_threads(self, alive - threads.max(busy));
    }
}

/// `threadpool` ends a thread only if that has just run a job, and finds the allowed number of other
/// threads busy. An idle pool would so keep all its threads, and get more each time it grows again.
/// This keeps enough threads busy until `leaving` others have each run a job and exited. It takes one
/// thread at a time, since the pool's other jobs may end at any moment.
fn end_idle_threads(pool: &ThreadPool, mut leaving: usize) {
    struct SetOnDrop(Arc<Latch>);

    impl Drop for SetOnDrop {
        fn drop(&mut self) {
            self.0.set();
        }
    }

    thread_local!(static AT_EXIT: RefCell<Option<SetOnDrop>> = const { RefCell::new(None) });

    let done = SetOnDrop(Arc::new(Latch::new()));
    while leaving > 0 {
        let [started, exited] = [(); 2].map(|()| Arc::new(Latch::new()));
        let is_to_stay = pool.active_count() < pool.max_count();
        let (start, exit, done) = (Arc::clone(&started), Arc::clone(&exited), Arc::clone(&done.0));
        pool.execute(move || {
            start.set();
            match is_to_stay {
                true => _ = done.wait(None),
                false => AT_EXIT.set(Some(SetOnDrop(exit))),
            }
        });
        if !started.wait(after(SHRINK_WAIT)) {
            return;
        }
        // The thread stays if another job has ended meanwhile, and then there is a place for it.
        if !is_to_stay
            && (exited.wait(after(SHRINK_WAIT)) || pool.active_count() >= pool.max_count())
        {
            leaving -= 1;
        }
    }
}
