//! Getting a rayon thread for a closure that borrows, and so cannot be queued.
//!
//! If a thread is free, the caller takes it at once. If not, a gate goes through the queue in the
//! closure's place. That keeps the order, and lets the deadline or `DropOldest` turn the caller
//! away, which rayon could not. The worker that reaches the gate hands its slot to the caller.

use std::any::Any;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};

use rayon::ThreadPool;

use super::outlet::Holder;
use super::{Door, Engine, Guest, context};
use crate::error::RejectReason;
use crate::job::{Body, Job, Origin, Ran};
use crate::ledger::Site;

struct Gate(SyncSender<Guest>);

impl Body for Gate {
    fn run(self, _: Origin<'_>) -> Ran {
        let Some((engine, Some(slot))) = context::current() else {
            unreachable!("a job runs in a slot");
        };
        let mut locked = engine.lock();
        locked.intake.crew.loan.turns += 1;
        locked.outlet.slots[slot].holder = Holder::Install;
        drop(locked);
        self.0.send(Guest::new(&engine, slot)).expect("the caller waits for its gate");
        Ran::HandedOver
    }
}

impl Engine {
    /// Starts an `install`, and gives the pool to run it on. There is none for a caller that is on
    /// a thread of this pool already, and runs it in place.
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
        if rayon::current_thread_index().is_some() {
            // Another pool's thread must wait inside rayon, where it goes on running that pool's
            // jobs. Ours may be waiting for one of them.
            return Ok((pass.start(Holder::Caller, site), Some(pool)));
        }
        let crew = &mut pass.locked.intake.crew;
        if queue_is_empty && crew.loan.has_free_thread() {
            crew.loan.turns += 1;
            return Ok((pass.start(Holder::Install, site), Some(pool)));
        }
        pass.submit(job).map_err(|refusal| refusal.reason)?;
        match gate.recv() {
            Ok(guest) => Ok((guest, Some(pool))),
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
            !engine.state.load().is_cut()
        })
    }
}
