//! A `threadpool::ThreadPool` as a lender.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use threadpool::ThreadPool;

use super::Lender;
use crate::sync::{Latch, after};

/// How long each of a shrinking pool's idle threads is waited for. Busy ones leave by themselves.
const SHRINK_WAIT: Duration = Duration::from_millis(250);

pub(crate) struct Adopted {
    pool: ThreadPool,
    /// Our own jobs that have been queued, and those that have ended.
    queued: AtomicUsize,
    ended: Arc<AtomicUsize>,
}

impl Adopted {
    pub(crate) fn new(pool: ThreadPool) -> Self {
        let (queued, ended) = Default::default();
        Self { pool, queued, ended }
    }
}

impl Lender for Adopted {
    fn lend(&self, job: Box<dyn FnOnce() + Send>) {
        let ended = Arc::clone(&self.ended);
        self.pool.execute(move || {
            job();
            ended.fetch_add(1, SeqCst);
        });
        self.queued.fetch_add(1, SeqCst);
    }

    fn threads(&self) -> usize {
        self.pool.max_count()
    }

    /// A job becomes active before it stops being queued, so reading in this order misses none that
    /// was there. A job that queues another and ends between the reads shows in the second look.
    fn foreign_jobs(&self) -> usize {
        let ours = self.queued.load(SeqCst);
        let look = || self.pool.queued_count() + self.pool.active_count();
        let jobs = match look() {
            0 => look(),
            jobs => jobs.min(look().max(1)),
        };
        // Only one of ours that was in the pool during all the looks is sure to be among the jobs.
        jobs.saturating_sub(ours.saturating_sub(self.ended.load(SeqCst)))
    }

    fn resize(&self, threads: usize) {
        let before = self.pool.max_count();
        self.pool.clone().set_num_threads(threads);
        // Busy threads may be left from an earlier size, and growing adds to them all the same.
        let busy = self.pool.active_count();
        let alive = before.max(busy) + threads.saturating_sub(before);
        end_idle_threads(self, alive - threads);
    }
}

/// `threadpool` ends a thread only if that has just run a job, and finds the allowed number of other
/// threads busy. An idle pool would so keep all its threads, and get more each time it grows again.
/// This keeps enough threads busy until `leaving` others have each run a job and exited. It takes one
/// thread at a time, since the pool's other jobs may end at any moment.
fn end_idle_threads(adopted: &Adopted, mut leaving: usize) {
    struct SetOnDrop(Arc<Latch>);

    impl Drop for SetOnDrop {
        fn drop(&mut self) {
            self.0.set();
        }
    }

    thread_local!(static AT_EXIT: RefCell<Option<SetOnDrop>> = const { RefCell::new(None) });

    let (pool, done) = (&adopted.pool, SetOnDrop(Arc::new(Latch::new())));
    // Threads that are busy past the new size leave by themselves, unless they end side by side.
    while leaving > pool.active_count().saturating_sub(pool.max_count()) {
        let [started, exited] = [(); 2].map(|()| Arc::new(Latch::new()));
        let is_to_stay = pool.active_count() < pool.max_count();
        let (start, exit, done) = (Arc::clone(&started), Arc::clone(&exited), Arc::clone(&done.0));
        adopted.lend(Box::new(move || {
            start.set();
            match is_to_stay {
                true => _ = done.wait(None),
                false => AT_EXIT.set(Some(SetOnDrop(exit))),
            }
        }));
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
