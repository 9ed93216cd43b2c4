//! Running the queue on a backend's threads, a short turn at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::runner::Runner;
use super::{Engine, Locked, context};
use crate::backend::Lender;
use crate::config::Plan;
use crate::error::RejectReason;
use crate::sync::thread::JoinHandle;

/// After this long a turn takes no further task, so that the lender's own jobs get the thread.
const TURN: Duration = Duration::from_micros(100);

/// The lent part of a crew.
#[derive(Default)]
pub(super) struct Loan {
    /// Turns that are waiting for a thread or have one, and running `install`s.
    pub(super) turns: usize,
    /// Visitors that are waiting for a thread.
    pub(super) visitors: usize,
    /// The most turns at once. It is 0 in a pool that has its own threads.
    pub(super) limit: usize,
    /// `None` until rayon is started, and again when the pool is over.
    pub(super) lender: Option<Arc<dyn Lender>>,
    /// The threads that we started for rayon.
    pub(super) started: Vec<JoinHandle<()>>,
}

impl Loan {
    pub(super) fn new(lender: Option<Arc<dyn Lender>>) -> Self {
        Self { lender, ..Self::default() }
    }

    pub(super) fn update_limit(&mut self, plan: &Plan) {
        self.limit = match &self.lender {
            Some(lender) => lender.threads(),
            None if plan.compute && cfg!(feature = "rayon") => plan.max_threads,
            None => 0,
        };
    }

    #[inline]
    pub(super) fn has_free_thread(&self) -> bool {
        self.turns < self.limit
    }

    pub(super) fn threads(&self) -> usize {
        self.lender.as_ref().map_or(self.turns, |lender| lender.threads())
    }

    pub(super) fn is_adopted(&self) -> bool {
        self.lender.as_ref().is_some_and(|lender| lender.shared().is_some())
    }

    /// Jobs that the application sent straight to an adopted pool.
    pub(super) fn foreign_jobs(&self) -> u64 {
        let shared = self.lender.as_ref().and_then(|lender| lender.shared());
        shared.map_or(0, |shared| shared.jobs().saturating_sub(self.turns) as u64)
    }

    pub(super) fn borrow_thread(
        &mut self,
        engine: &Arc<Engine>,
        plan: &Plan,
    ) -> Result<(), RejectReason> {
        let adopted = self.is_adopted();
        let ours = Arc::clone(engine);
        self.lender(engine, plan)?.lend(Box::new(move || {
            if adopted {
                context::set_home(ours.id);
            }
            take_turn(&ours);
        }));
        self.turns += 1;
        Ok(())
    }

    /// Starts rayon if it is not running.
    #[cfg_attr(not(feature = "rayon"), expect(unused_variables))]
    pub(super) fn lender(
        &mut self,
        engine: &Arc<Engine>,
        plan: &Plan,
    ) -> Result<&Arc<dyn Lender>, RejectReason> {
        #[cfg(feature = "rayon")]
        if self.lender.is_none() {
            self.start_rayon(engine, plan);
        }
        self.lender.as_ref().ok_or(RejectReason::NoThread)
    }

    #[cfg(feature = "rayon")]
    fn start_rayon(&mut self, engine: &Arc<Engine>, plan: &Plan) {
        // Left from an attempt that failed half-way.
        self.started.clear();
        let pool = crate::backend::rayon::start(&engine.name, plan.max_threads, |thread| {
            let mut frame = Some(context::Frame::new(Arc::clone(engine), None));
            let index = thread.index();
            let work = move || context::enter(&mut frame, || thread.run());
            self.started.push(plan.setup.spawn(&engine.name, index, work)?);
            Ok(())
        });
        self.lender = pool.map(|pool| Arc::new(pool) as Arc<dyn Lender>);
    }
}

fn take_turn(engine: &Arc<Engine>) {
    // A task that waits inside rayon runs other jobs meanwhile. It must not be held up by a run
    // of them.
    let nested = context::is_in_task();
    let began = Instant::now();
    let go_on = || !nested && began.elapsed() < TURN;
    Runner::serve(engine, None, |mut runner| {
        let mut locked = engine.lock();
        while locked.may_take_turn() && runner.start_next(&mut locked) {
            drop(locked);
            locked = runner.run(go_on);
            if !go_on() {
                break;
            }
        }
        runner.leave(&mut locked);
        locked.end_turn();
    });
}

impl Locked<'_> {
    fn may_take_turn(&mut self) -> bool {
        let crew = &self.intake.crew;
        let within_limit = crew.loan.turns <= crew.loan.limit;
        self.outlet.recheck &= !within_limit || crew.is_over_limit();
        within_limit && self.state().may_start()
    }

    pub(super) fn end_turn(&mut self) {
        self.intake.crew.loan.turns -= 1;
        // Rayon runs what one of its threads has spawned before anything from outside, so turn after
        // turn would keep a visitor out for ever. It asks for the next turn when it arrives.
        if self.intake.crew.loan.visitors == 0 {
            self.lend_again();
        }
    }

    pub(super) fn lend_again(&mut self) {
        if self.state().may_start() {
            self.staff();
        }
    }
}
