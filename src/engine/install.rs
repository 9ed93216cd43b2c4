//! Getting a rayon thread for a closure that borrows, and so cannot be queued.
//!
//! If a thread is free, the caller takes it at once. If not, a gate goes through the queue in the
//! closure's place. That keeps the order, and lets the deadline or `DropOldest` turn the caller
//! away, which rayon could not. The worker that reaches the gate hands its slot to the caller.
//!
//! A stand-in has no rayon thread to hand over: the one that it stands in for is waiting for this
//! very task. So the caller runs the closure in place, as the stand-in would.

use std::any::Any;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};

use rayon::ThreadPool;

use super::outlet::Holder;
use super::{Door, Engine, Guest, context};
use crate::error::RejectReason;
use crate::job::{Body, Job, Origin, Ran};
use crate::ledger::Site;

/// Sends the started task, and whether a rayon thread comes with it.
struct Gate(SyncSender<(Guest, bool)>);

impl Body for Gate {
    fn run(self, _: Origin<'_>) -> Ran {
        let Some((engine, Some(slot))) = context::current() else {
            unreachable!("a job runs in a slot");
        };
        let mut locked = engine.lock();
        let holder = &mut locked.outlet.slots[slot].holder;
        let is_lent = *holder == Holder::Worker(None);
        *holder = if is_lent { Holder::Install } else { Holder::Caller };
        locked.intake.crew.loan.turns += usize::from(is_lent);
        drop(locked);
        self.0.send((Guest::new(&engine, slot), is_lent)).expect("the caller waits for its gate");
        Ran::HandedOver
    }
}

impl Engine {
    /// Starts an `install`, and gives the pool to run it on. There is none for a caller that is to
    /// run it in place, such as one on a thread of this pool.
    pub(crate) fn begin_install(
        self: &Arc<Self>,
        site: Site,
    ) -> Result<(Guest, Option<Arc<ThreadPool>>), RejectReason> {
        // Made before the locks are taken, since a span is the user's code.
        let (sender, gate) = mpsc::sync_channel(1);
        let job = Job::new(Gate(sender), site);
        if !self.is_orphaned() && self.state.load().is_open() {
            let mut locked = self.lock();
            if !locked.intake.crew.plan.compute {
                return Err(locked.reject(RejectReason::NotCompute));
            }
        }

        let mut pass = self.admit(Door::Wait)?;
        let queue_is_empty = pass.locked.queued() == 0;
        let crew = &mut pass.locked.intake.crew;
        let lender = match crew.plan.compute {
            true => crew.loan.lender(self, &crew.plan).cloned(),
            false => Err(RejectReason::NotCompute),
        };
        let pool = lender.and_then(|lender| {
            (lender as Arc<dyn Any + Send + Sync>).downcast().or(Err(RejectReason::NotCompute))
        });
        let pool = match pool {
            Ok(pool) => pool,
            Err(reason) => return Err(pass.locked.reject(reason)),
        };

        let slots = &pass.locked.outlet.slots;
        if context::slots_in(self)
            .into_iter()
            .any(|slot| slot.is_none_or(|it| slots[it].holds_thread()))
        {
            return Ok((pass.start(Holder::Caller, site), None));
        }
        let crew = &mut pass.locked.intake.crew;
        if crew.stand_ins >= crew.loan.limit {
            return Ok((pass.start(Holder::Caller, site), None));
        }
        if rayon::current_thread_index().is_some() {
            // Another pool's thread must wait inside rayon, where it goes on running that pool's
            // jobs. Ours may be waiting for one of them.
            crew.loan.visitors += 1;
            return Ok((pass.start(Holder::Visitor, site), Some(pool)));
        }
        if queue_is_empty && crew.loan.has_free_thread() {
            crew.loan.turns += 1;
            return Ok((pass.start(Holder::Install, site), Some(pool)));
        }
        pass.submit(job).map_err(|refusal| refusal.reason)?;
        match gate.recv() {
            Ok((guest, is_lent)) => Ok((guest, is_lent.then_some(pool))),
            Err(_) if self.state.load().is_open() => Err(RejectReason::Full),
            Err(_) => Err(RejectReason::ShuttingDown),
        }
    }
}

impl Guest {
    /// Notes the thread that the `install` has reached. False if the deadline came first.
    pub(crate) fn arrive(&self) -> bool {
        self.place().is_some_and(|(engine, slot)| {
            let mut outlet = engine.outlet.lock();
            outlet.slots[slot].thread = Some(std::thread::current());
            if outlet.slots[slot].holder == Holder::Visitor {
                let mut locked = engine.lock_intake_too(outlet);
                locked.intake.crew.loan.visitors -= 1;
                locked.lend_again();
            }
            !engine.state.load().is_cut()
        })
    }
}
