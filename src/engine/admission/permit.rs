//! The right for one task to enter a pool. It holds the pool's locks, so it is used at once.

use std::sync::Arc;
use std::time::Duration;

use super::rules::{Request, admits_caller, fits};
use crate::clock::Time;
use crate::config::OnShutdown;
use crate::engine::end;
use crate::engine::running::guest::{RunningGuard, run_task};
use crate::engine::state::{Engine, Inbox, Line, Locked};
use crate::job::{Options, Origin, Priority, Ran, TaskRef, Work, run_once};
use crate::ledger::Site;
use crate::sync::HotGuard;

/// For a task of normal priority with no other option but perhaps a key.
pub(crate) struct InboxPermit<'a> {
    inbox: HotGuard<'a, Inbox>,
    engine: &'a Engine,
}

impl<'a> InboxPermit<'a> {
    /// `None` if the task has to ask by the rules.
    #[inline(always)]
    pub(crate) fn get(engine: &'a Engine) -> Option<Self> {
        // Those who keep trying a closed pool must not keep its shutdown from the lock.
        if !admits_caller(engine) {
            return None;
        }
        let inbox = engine.inbox().lock();
        // The stage counts as it is under the lock: a drain that has closed or sealed the pool takes
        // this lock before it counts the tasks.
        let stage = engine.stage();
        let is_admitted = stage.is_open() || !stage.is_closing() && admits_caller(engine);
        (inbox.has_allowance() && is_admitted).then_some(Self { inbox, engine })
    }

    /// The same for a task with these options.
    #[inline(always)]
    pub(crate) fn get_for(engine: &'a Engine, options: &Options) -> Option<Self> {
        if !options.fits_inbox() {
            return None;
        }
        let permit = Self::get(engine)?;
        (options.key.is_none() || permit.inbox.takes_keyed_task()).then_some(permit)
    }

    #[inline(always)]
    pub(crate) fn accept_closure<W: Work + 'static>(mut self, work: W, site: Site) {
        self.inbox.push_closure(work, site);
        self.release();
    }

    #[inline]
    pub(crate) fn accept_task(mut self, task: TaskRef) {
        self.inbox.push_task(task);
        self.release();
    }

    #[inline(always)]
    fn release(mut self) {
        let is_watched = self.inbox.take_watched();
        drop(self.inbox);
        if is_watched {
            self.engine.new_task().set(true);
        }
    }
}

/// For any task.
pub(crate) struct Permit<'a> {
    pub(super) locked: Locked<'a>,
    /// The pool is full, and the caller is to run the task.
    pub(super) runs_here: bool,
    pub(super) due: Option<Time>,
}

impl<'a> Permit<'a> {
    /// For the usual case of an open pool with room. `None` if the task has to ask by the rules.
    #[inline(always)]
    pub(crate) fn get(engine: &'a Arc<Engine>, request: Request<'_>) -> Option<Self> {
        if !engine.stage().is_open() {
            return None;
        }
        let due = request.due(engine).ok()?;
        let locked = Locked::new(engine);
        let is_ready = locked.stage().is_open() && !request.lacks_worker(&locked);
        if !is_ready || !fits(&locked, request.options, Line::Threads) {
            return None;
        }
        Some(Self { locked, runs_here: false, due })
    }

    /// Accepts work that needs nothing but to be run once.
    pub(crate) fn accept_closure<W: Work + 'static>(
        mut self,
        work: W,
        site: Site,
        priority: Priority,
    ) {
        if self.runs_here {
            return self.run_here(site, |origin| Ran::Ended(run_once(work, origin)));
        }
        self.locked.accepted += 1;
        let arrived = self.locked.inbox().sample();
        let chunk = self.locked.queue.level(priority).extend();
        if let Some(time) = arrived {
            chunk.push_arrival(time);
        }
        chunk.push_closure(work, site);
    }

    #[inline(always)]
    pub(crate) fn accept_task(mut self, task: TaskRef, options: &Options) {
        let (locked, due) = (&mut self.locked, self.due);
        let engine = locked.engine();
        locked.queue.register(&task);
        if options.cadence.is_some() || options.is_stored {
            task.set_expiry(Time::MAX);
        } else if let Some(lifetime) = options.expire_after {
            task.set_expiry(engine.now().after(lifetime));
        }
        if task.is_repeat()
            && let Some(due) = due
        {
            // Each run is accepted when it is due, so that a pool with a repeat can be idle.
            return end::delay(locked, task, due);
        }

        locked.accepted += 1;
        if self.runs_here {
            if let Some(key) = task.key() {
                locked.queue.keys_mut().enter(key, task.clone());
            }
            let guard = RunningGuard::start(locked, task.site(), Some(&task), true);
            drop(self);
            return guard.run(|| run_task(engine, &task));
        }
        end::watch_expiry(locked, &task);
        let discards_delayed = locked.plan.on_shutdown == OnShutdown::DiscardDelayed;
        let due = if options.delay == Some(Duration::ZERO) { None } else { due };
        end::queue(locked, task, due, discards_delayed);
    }

    /// Accepts a task, and runs it on this thread.
    pub(crate) fn run_here(mut self, site: Site, run: impl FnOnce(Origin<'_>) -> Ran) {
        let engine = self.locked.engine();
        self.locked.accepted += 1;
        let guard = RunningGuard::start(&mut self.locked, site, None, true);
        drop(self);
        guard.run(|| run(Origin { pool: engine.name(), site }));
    }

    /// Accepts a future, which counts as running from now on.
    #[inline]
    pub(crate) fn track(mut self, site: Site, task: Option<&TaskRef>) -> RunningGuard {
        self.locked.accepted += 1;
        RunningGuard::start(&mut self.locked, site, task, false)
    }
}
