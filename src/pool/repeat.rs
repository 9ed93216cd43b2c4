//! A task that runs again and again. Each run is a task of its own, and sets the timer for the next.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Pool;
use super::schedule::later;
use crate::contain;
use crate::engine::{Engine, Timer};
use crate::error::RejectReason;
use crate::job::{Body, Job, Origin, Outcome, Ran};
use crate::ledger::{End, Site};
use crate::sync::Mutex;
use crate::timer;

impl Pool {
    /// Runs `task` after `first`, and then every `period`, without drift. Runs never overlap: one
    /// that is late starts when the one before it ends.
    ///
    /// Each run is accepted and counted when it is due, even by a full pool. A run that panics, or is
    /// dropped, does not stop the later ones. They stop when intake closes.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let minute = Duration::from_secs(60);
    /// let pool = pool_factory::PoolFactory::get("io");
    /// let heartbeat = pool.schedule_at_fixed_rate(minute, minute, || println!("alive"))?;
    /// heartbeat.cancel();
    /// # Ok::<(), pool_factory::RejectReason>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If intake has closed, or the pool could not be made.
    #[track_caller]
    pub fn schedule_at_fixed_rate(
        &self,
        first: Duration,
        period: Duration,
        task: impl FnMut() + Send + 'static,
    ) -> Result<RepeatHandle, RejectReason> {
        self.repeat(first, Cadence::Rate(period), Box::new(task))
    }

    /// Like [`schedule_at_fixed_rate`](Self::schedule_at_fixed_rate), but leaves a gap of `delay`
    /// between the end of one run and the start of the next.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let pool = pool_factory::PoolFactory::get("io");
    /// pool.schedule_with_fixed_delay(Duration::ZERO, Duration::from_secs(5), || println!("poll"))?;
    /// # Ok::<(), pool_factory::RejectReason>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If intake has closed, or the pool could not be made.
    #[track_caller]
    pub fn schedule_with_fixed_delay(
        &self,
        first: Duration,
        delay: Duration,
        task: impl FnMut() + Send + 'static,
    ) -> Result<RepeatHandle, RejectReason> {
        self.repeat(first, Cadence::Delay(delay), Box::new(task))
    }

    #[track_caller]
    fn repeat(
        &self,
        first: Duration,
        cadence: Cadence,
        task: Box<dyn FnMut() + Send>,
    ) -> Result<RepeatHandle, RejectReason> {
        let outcome = Arc::new(Outcome::<()>::default());
        let repeat = Arc::new(Repeat {
            engine: Arc::clone(&self.engine),
            site: Location::caller(),
            cadence,
            latest: Mutex::new(Some(outcome.clone())),
        });
        let due = later(Instant::now(), first);
        match (Run { repeat: Arc::clone(&repeat), task, due, outcome }).set_timer() {
            Ok(()) => Ok(RepeatHandle(repeat)),
            Err(reason) => Err(self.engine.reject(reason)),
        }
    }
}

/// Cancels a repeat. Dropping it lets the repeat go on until the pool shuts down.
#[derive(Clone)]
pub struct RepeatHandle(Arc<Repeat>);

impl RepeatHandle {
    /// No run starts after this returns. One that is under way is [told](crate::task::is_cancelled).
    pub fn cancel(&self) {
        if !self.0.engine.is_orphaned() {
            let latest = self.0.latest.lock().take();
            latest.map(|run| self.0.engine.cancel(&run));
        }
    }
}

impl fmt::Debug for RepeatHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut handle = f.debug_struct("RepeatHandle");
        handle.field("pool", &self.0.engine.name).field("cadence", &self.0.cadence).finish()
    }
}

#[derive(Clone, Copy, Debug)]
enum Cadence {
    Rate(Duration),
    Delay(Duration),
}

struct Repeat {
    engine: Arc<Engine>,
    site: Site,
    cadence: Cadence,
    /// The run that waits or is under way. `None` once the repeat is cancelled.
    latest: Mutex<Option<Arc<Outcome>>>,
}

struct Run {
    repeat: Arc<Repeat>,
    task: Box<dyn FnMut() + Send>,
    due: Instant,
    outcome: Arc<Outcome>,
}

impl Run {
    fn set_timer(self) -> Result<(), RejectReason> {
        let (repeat, outcome, due) =
            (Arc::clone(&self.repeat), Arc::clone(&self.outcome), self.due);
        let timer = Timer { job: Job::new(self, repeat.site), due, accepted: false };
        timer::set(&repeat.engine, timer, &outcome).map_err(|refusal| refusal.reason)?;
        // A `cancel` since this run became the latest could not find it yet.
        if repeat.is_cancelled() {
            repeat.engine.cancel(&outcome);
        }
        Ok(())
    }

    fn go_again(mut self) {
        self.due = match self.repeat.cadence {
            Cadence::Rate(period) => later(self.due, period),
            Cadence::Delay(delay) => later(Instant::now(), delay),
        };
        self.outcome = Arc::new(Outcome::<()>::default());
        let latest = self.repeat.latest.lock().as_mut().map(|it| *it = Arc::clone(&self.outcome));
        if latest.is_some() {
            // It is refused once intake has closed, which is how repeats stop.
            let _ = self.set_timer();
        }
    }
}

impl Repeat {
    fn is_cancelled(&self) -> bool {
        self.latest.lock().is_none()
    }
}

impl Body for Run {
    fn run(mut self, origin: Origin<'_>) -> Ran {
        if self.repeat.is_cancelled() {
            return Ran::Ended(End::Withdrawn);
        }
        let result = origin.catch(&mut self.task).map_err(contain::release);
        self.go_again();
        Ran::Ended(if result.is_ok() { End::Succeeded } else { End::Panicked })
    }

    fn discard(self) {
        self.go_again();
    }

    fn outcome(&self) -> Option<Arc<Outcome>> {
        Some(Arc::clone(&self.outcome))
    }
}
