//! Pools, tasks and the steps of a shutdown, for models. No wait of a model times out, so "the
//! deadline has passed" is a function here.

use std::panic::Location;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::cleanup::dispose;
use crate::config::{Plan, PoolConfig};
use crate::engine::admission::WhenFull;
use crate::engine::{self, Engine, Terms, close, inspect};
use crate::hand_over;
use crate::job::{Once, Options, Priority, TaskRef, Work};
use crate::ledger::{PoolStats, Reach};
use crate::machine;
use crate::quiet::is_quiet;
use crate::sync::{Latch, after, block_on};

/// The time from the close of a pool to its deadline.
pub(crate) const GRACE: Duration = Duration::from_secs(3_600);

pub(crate) fn threads(max: usize) -> PoolConfig {
    PoolConfig::new().max_threads(max).keep_alive(Duration::MAX)
}

#[derive(Clone)]
pub(crate) struct Pool(pub(crate) Arc<Engine>);

impl Pool {
    pub(crate) fn new(config: PoolConfig) -> Self {
        Self(Arc::new(engine::open("model", 0, Plan::new("model", &config).unwrap(), None)))
    }

    /// True if the task was accepted.
    pub(crate) fn try_execute(&self, task: impl FnOnce() + Send + 'static) -> bool {
        let (site, when_full) = (Location::caller(), WhenFull::FollowRule);
        hand_over::closure(&self.0, Once(task), site, Priority::Normal, when_full).is_ok()
    }

    pub(crate) fn execute(&self, task: impl FnOnce() + Send + 'static) {
        assert!(self.try_execute(task));
    }

    pub(crate) fn submit(&self, task: impl FnOnce() + Send + 'static) -> TaskRef {
        self.submit_work(Once(task), Options::default())
    }

    pub(crate) fn submit_work<W>(&self, work: W, options: Options) -> TaskRef
    where
        W: Work<Output: Send> + 'static,
    {
        let task: TaskRef = hand_over::new_task(work, Location::caller(), &options, true);
        assert!(
            hand_over::task(&self.0, &task, |task| task.clone(), &options, WhenFull::FollowRule)
                .is_ok()
        );
        task
    }

    pub(crate) fn stats(&self) -> PoolStats {
        inspect::stats(&self.0)
    }

    pub(crate) fn wait_idle(&self) {
        assert!(engine::wait_idle(&self.0, None));
    }

    pub(crate) fn close(&self) {
        close_all(&[self]);
    }

    pub(crate) fn wait_until_drained(&self) {
        block_on(None, |waker| match close::progress(&self.0, Some((0, waker))).will_wake {
            true => Poll::Pending,
            false => Poll::Ready(()),
        });
    }

    pub(crate) fn pass_deadline(&self) {
        self.0.flags().pass_deadline();
        dispose([close::pass_deadline(&self.0, close::tell_running(&self.0))]);
    }

    /// Ends the pool's shutdown, and joins its idle threads.
    pub(crate) fn abandon(&self) {
        self.0.flags().seal();
        dispose([close::abandon(&self.0, false)]);
    }

    /// Waits for the pool's tasks, and ends the model. What follows may look, but explores no order.
    pub(crate) fn finish(&self) {
        self.wait_idle();
        loom::skip_branch();
        self.abandon();
    }
}

pub(crate) fn close_all(pools: &[&Pool]) {
    let (closed_at, deadline) = (Instant::now(), after(GRACE));
    let terms = Terms { reach: Reach::Registry, follow_ups: true, closed_at, deadline };
    pools.iter().for_each(|pool| pool.0.close(terms));
    dispose(pools.iter().map(|pool| close::apply_close(&pool.0)));
}

/// One look, which is right if it says yes.
pub(crate) fn looks_quiet(pools: &[&Pool]) -> bool {
    is_quiet(|| pools.iter().map(|pool| Arc::clone(&pool.0)).collect())
}

/// Two tasks, of which the first cannot end before the second has run.
pub(crate) fn blocker_and_releaser() -> (impl FnOnce() + Send, impl FnOnce() + Send) {
    let released = Arc::new(Latch::new());
    let awaited = Arc::clone(&released);
    (move || _ = awaited.wait(None), move || released.set())
}

/// What has happened, in order. Loom does not see it, so it orders nothing.
#[derive(Clone, Default)]
pub(crate) struct Events(Arc<Mutex<Vec<&'static str>>>);

impl Events {
    pub(crate) fn note(&self, event: &'static str) {
        self.0.lock().unwrap().push(event);
    }

    /// Gives loom the chance to run any other thread's slow event first.
    pub(crate) fn note_slowly(&self, event: &'static str) {
        drop(machine::only::<loom::sync::Mutex<()>>().lock());
        self.note(event);
    }

    pub(crate) fn task(&self) -> impl FnOnce() + Send + use<> {
        let events = self.clone();
        move || events.note("run")
    }

    pub(crate) fn list(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn count(&self) -> u64 {
        self.list().len() as u64
    }
}
