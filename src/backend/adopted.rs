//! A `threadpool::ThreadPool` as a lender.

use threadpool::ThreadPool;

use super::{Lender, Shared};

impl Lender for ThreadPool {
    fn lend(&self, turn: Box<dyn FnOnce() + Send>) {
        self.execute(turn);
    }

    fn threads(&self) -> usize {
        self.max_count()
    }

    fn shared(&self) -> Option<&dyn Shared> {
        Some(self)
    }
}

impl Shared for ThreadPool {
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
        self.clone().set_num_threads(threads);
    }
}
