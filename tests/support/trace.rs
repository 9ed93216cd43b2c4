//! What the tasks of a test have done, in order.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pool_factory::work::WithData;
use pool_factory::{Pool, TaskBuilder, Unfinished};

use crate::support::Counter;

pub type Name = &'static str;

#[derive(Clone, Default)]
pub struct Trace {
    events: Arc<Mutex<Vec<String>>>,
    count: Counter,
}

type Function = Box<dyn FnMut(&mut Name) -> Result<(), Name> + Send>;
type Rescue = Box<dyn FnOnce(Name, Unfinished) + Send>;
pub type Builder<'a> =
    TaskBuilder<'a, WithData<Name, Function, std::iter::Empty<Duration>, Rescue>>;

impl Trace {
    pub fn note(&self, event: impl ToString) {
        self.events.lock().unwrap().push(event.to_string());
        self.count.bump();
    }

    /// A task that notes its name.
    pub fn task<T: ToString + Send>(&self, name: T) -> impl FnOnce() + Send + use<T> {
        let trace = self.clone();
        move || trace.note(name)
    }

    /// A rescue that notes its data and the reason, as in "a Dropped".
    pub fn rescue(&self) -> Rescue {
        let trace = self.clone();
        Box::new(move |name, why| trace.note(format!("{name} {why:?}")))
    }

    /// A task with that rescue. Each run notes its name, and the first `failures` runs fail.
    pub fn flaky<'a>(&self, pool: &'a Pool, name: Name, failures: u32) -> Builder<'a> {
        let trace = self.clone();
        let run: Function = Box::new(move |name| {
            trace.note(*name);
            if pool_factory::task::attempt() > failures { Ok(()) } else { Err("down") }
        });
        pool.task_with(name, run).rescue(self.rescue())
    }

    /// The same, for a task that succeeds.
    pub fn sound<'a>(&self, pool: &'a Pool, name: Name) -> Builder<'a> {
        self.flaky(pool, name, 0)
    }

    pub fn events(&self) -> Vec<String> {
        self.events.lock().unwrap().clone()
    }

    /// Waits for as many events as are `expected`, and checks that they are those and no more.
    #[track_caller]
    pub fn expect<T: Debug>(&self, expected: &[T])
    where
        String: PartialEq<T>,
    {
        self.count.wait_for(expected.len() as u64);
        assert_eq!(self.events(), expected);
    }

    #[track_caller]
    pub fn expect_none(&self) {
        self.expect::<Name>(&[]);
    }
}

/// Returns once `tasks` wait and none runs. A retry waits from a moment after its run.
#[track_caller]
pub fn wait_until_queued(pool: &Pool, tasks: u64) {
    crate::support::eventually("the tasks only wait", || {
        let stats = pool.stats();
        (stats.queued, stats.running) == (tasks, 0)
    });
}
