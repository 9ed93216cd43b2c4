//! Changing a live pool's settings: all of them, or none and a reason.

use std::mem;
use std::sync::Arc;

use super::Engine;
use super::crew::Crew;
use crate::config::{MAX_LENT_THREADS, OnShutdown, Plan};
use crate::contain::contain;
use crate::error::Error;
use crate::sync::atomic::Ordering;

impl Engine {
    /// Whether `reconfigure` would succeed now.
    #[cfg(feature = "serde")]
    pub(crate) fn check_plan(&self, plan: &Plan) -> Result<(), Error> {
        self.check(&self.intake.lock().crew, plan)
    }

    pub(crate) fn reconfigure(self: &Arc<Self>, mut plan: Plan) -> Result<(), Error> {
        let mut locked = self.lock();
        self.check(&locked.intake.crew, &plan)?;
        self.discards.store(plan.on_shutdown == OnShutdown::Discard, Ordering::Relaxed);
        let lender = locked.intake.crew.loan.lender.clone().filter(|_| plan.sized);
        if let Some(shared) = lender.as_ref().and_then(|lender| lender.shared()) {
            drop(locked);
            // `threadpool` panics if the system refuses a thread.
            contain("resizing an adopted pool", || shared.resize(plan.max_threads));
            locked = self.lock();
        }
        // The old plan's hooks are user code: they are dropped with the argument, after the locks.
        mem::swap(&mut locked.intake.crew.plan, &mut plan);
        locked.limits_changed();
        locked.wake_all_who_want_room();
        Ok(())
    }

    fn check(&self, crew: &Crew, new: &Plan) -> Result<(), Error> {
        if !self.state.load().is_open() {
            return Err(Error::ShuttingDown);
        }
        let old = &crew.plan;
        let born_with = (old.compute != new.compute).then_some("kind");
        let born_with = born_with.or_else(|| old.setup.difference(&new.setup));
        let (setting, cause) = match born_with {
            _ if crew.threads() == 0 => return Ok(()),
            Some(setting) if crew.loan.is_adopted() => {
                (setting, "an adopted pool brings its threads")
            }
            Some(setting) => (setting, "the pool's threads have started"),
            None if crew.loan.is_adopted() && (1..new.max_threads).contains(&new.min_threads) => {
                ("min_threads", "an adopted pool keeps all its threads")
            }
            None if crew.loan.is_adopted() && new.sized && new.max_threads > MAX_LENT_THREADS => {
                ("max_threads", "an adopted pool has at most 4096 threads")
            }
            None if old.compute && crew.loan.limit > 0 && old.max_threads != new.max_threads => {
                ("max_threads", "a rayon pool that has started cannot resize")
            }
            None => return Ok(()),
        };
        Err(Error::CannotChange { pool: self.name.to_string(), setting, cause })
    }
}
