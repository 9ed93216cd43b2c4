//! The one seam between the engine and a test's sandbox, which is in `crate::sandbox`.
//!
//! A pool in a sandbox has a [`TestClock`], and calls nothing else of it. The functions below are all that
//! the sandbox can ask of a pool in turn.

use std::any::Any;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::alarm;
use super::cleanup::{self, Due};
use super::inspect::look;
use super::running::context::Activity;
use super::state::{Engine, Locked, Role};
use crate::clock::Time;
use crate::job::{Clock, SlotId};
use crate::ledger::Site;

/// A clock that stands still until its test moves it.
pub(crate) trait TestClock: Clock + Any {
    fn now(&self) -> Time;

    /// Blocks until `poll` is ready. Every wait for the pool that has no time limit comes here, since it
    /// may need the clock to move.
    fn block_on(&self, poll: &mut dyn FnMut(&Waker) -> Poll<()>);

    /// Has a thread of the test call [`answer_alarm`].
    fn take_alarm(&self, engine: Arc<Engine>);

    /// Puts this thread into the sandbox, until the result is dropped.
    fn enter(self: Arc<Self>) -> Box<dyn Any>;

    /// Puts this thread into the sandbox for the rest of its life, with the destructors of its thread-locals.
    fn keep_thread(self: Arc<Self>);

    /// Notes that the application has learned of the panic of a task from `site`.
    fn note_panic_seen(&self, site: Site, message: Option<&str>);
}

impl Engine {
    /// For a thread that is about to run the pool's user code outside any task.
    pub(crate) fn enter_test(&self) -> Option<Box<dyn Any>> {
        self.test_clock().map(|clock| Arc::clone(clock).enter())
    }

    #[cold]
    pub(crate) fn note_panic_seen(&self, site: Site, message: Option<&str>) {
        if let Some(clock) = self.test_clock() {
            clock.note_panic_seen(site, message);
        }
    }
}

/// Does what the timer thread would. It also runs the user code that falls due, so that this is over
/// when the sandbox has settled. It can hold up only its own test.
pub(crate) fn answer_alarm(engine: &Arc<Engine>) {
    let _in_test = engine.enter_test();
    alarm::answer(engine, |locked| cleanup::unlock_and_take(locked).into_iter().for_each(Due::run));
}

/// When the pool's next timer, retry or expiry is due.
pub(crate) fn next_time(engine: &Arc<Engine>) -> Option<Time> {
    look(engine, |locked| locked.queue.next_time())
}

/// How many tasks and rescues are under way. `None` if a tracked future is among them.
pub(crate) fn busy_on_threads(engine: &Arc<Engine>) -> Option<u64> {
    look(engine, |locked| {
        let has_future = locked.slots.iter().any(|(_, slot)| slot.thread().is_none());
        (!has_future).then(|| locked.running() + locked.rescues.pending())
    })
}

/// Whatever a pool's threads do, and whatever could end a wait for the pool, changes one of these.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Fingerprint([u64; 10]);

impl Fingerprint {
    pub(crate) fn take(engine: &Arc<Engine>) -> Self {
        look(engine, |locked| Self::of(locked))
    }

    fn of(locked: &Locked<'_>) -> Self {
        let (rescues, rescues_done) = locked.rescues.begun_and_done();
        Self([
            locked.accepted,
            locked.finished(),
            locked.books.retried(),
            locked.running(),
            locked.workers.count(Role::Working) as u64,
            locked.startable() as u64,
            locked.room(),
            locked.stage().period() as u64,
            rescues,
            rescues_done,
        ])
    }
}

/// Whether the pool is as it was `before`, has no running task or rescue but those that are `blocked`,
/// and can start no other. A tracked future is up to its runtime, and does not count.
pub(crate) fn is_still(engine: &Arc<Engine>, before: &Fingerprint, blocked: &[Activity]) -> bool {
    look(engine, |locked| {
        let mut on_threads = locked.slots.iter().filter(|(_, slot)| slot.thread().is_some());
        let tasks_are_blocked = on_threads.all(|(id, _)| blocked.contains(&Activity::Task(id)));

        // Between two tasks, a worker runs destructors and wakers.
        let workers = &locked.workers;
        let is_worker = |it: &&Activity| matches!(it, Activity::Task(SlotId::Worker(_)));
        let workers_are_blocked =
            workers.count(Role::Working) <= blocked.iter().filter(is_worker).count();
        let has_foreign_jobs = locked.lender.as_ref().is_some_and(|it| it.foreign_jobs() > 0);

        let rescues = &locked.rescues;
        let (begun, done) = rescues.begun_and_done();
        let rescues_are_blocked = !rescues.expects_batch()
            && rescues.threads() <= blocked.iter().filter(|&&it| it == Activity::Rescue).count()
            && !(rescues.has_due() && rescues.may_grow(workers.size().threads));

        Fingerprint::of(locked) == *before
            && tasks_are_blocked
            && workers_are_blocked
            && (locked.startable() == 0 || !workers.may_work())
            && (begun == done || rescues_are_blocked)
            && locked.queue.next_time().is_none_or(|next| next > engine.now())
            && !has_foreign_jobs
            && !locked.stage().is_closing()
    })
}
