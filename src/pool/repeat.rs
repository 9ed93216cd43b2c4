//! A task that runs again and again. Each run is counted as a task of its own.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::hand_over::{self, new_task};
use crate::clock::FOREVER;
use crate::engine::admission::{Refusal, WhenFull};
use crate::engine::{Engine, join};
use crate::error::RejectReason;
use crate::job::{Cadence, Options, Repeating, TaskRef};
use crate::ledger::Site;

/// Cancels a repeat. Dropping it lets the repeat go on until the pool shuts down.
#[derive(Clone)]
pub struct RepeatHandle {
    engine: Arc<Engine>,
    task: TaskRef,
    cadence: Cadence,
}

impl RepeatHandle {
    pub(super) fn start(
        engine: &Arc<Engine>,
        site: Site,
        first: Duration,
        cadence: Cadence,
        task: Box<dyn FnMut() + Send>,
    ) -> Result<Self, RejectReason> {
        let cadence = match cadence {
            Cadence::Rate(Duration::ZERO) => {
                return Err(Refusal::counted(engine, RejectReason::ZeroPeriod));
            }
            Cadence::Rate(period) => Cadence::Rate(period.min(FOREVER)),
            Cadence::Delay(_) => cadence,
        };
        let options = Options { delay: Some(first), cadence: Some(cadence), ..Options::default() };
        let task: TaskRef = new_task(Repeating(task), site, &options, false);
        let answer = hand_over::task(engine, &task, Arc::clone, &options, WhenFull::NeverWait);
        answer.map_err(|(_, refusal)| refusal.reason)?;
        Ok(Self { engine: Arc::clone(engine), task, cadence })
    }

    /// No run starts after this returns. One that is under way is [told](crate::task::is_cancelled).
    pub fn cancel(&self) {
        join::cancel(&self.engine, &self.task);
    }
}

impl fmt::Debug for RepeatHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut handle = f.debug_struct("RepeatHandle");
        handle.field("pool", &self.engine.name()).field("cadence", &self.cadence).finish()
    }
}
