//! Many tasks in one call.

use std::iter::Chain;
use std::sync::Arc;
use std::{error, fmt, vec};

use super::hand_over::{self, Refused};
use super::rejected::HandedBack;
use crate::engine::Engine;
use crate::engine::admission::WhenFull;
use crate::error::{Error, RejectReason};
use crate::job::{Once, Priority};
use crate::ledger::Site;

/// Each task is handed over before the next is read, since reading may wait for an earlier one.
pub(super) fn execute<F, I>(
    engine: &Arc<Engine>,
    mut tasks: I,
    site: Site,
) -> Result<usize, RejectedBatch<F, I>>
where
    I: Iterator<Item = F>,
    F: FnOnce() + Send + 'static,
{
    let mut accepted = 0;
    while let Some(task) = tasks.next() {
        let answer =
            hand_over::closure(engine, Once(task), site, Priority::Normal, WhenFull::FollowRule);
        if let Err(Refused { mut refusal, work }) = answer {
            // The rest is lost with it. An iterator that is as good as endless has no number to give.
            refusal.add_tasks(u32::try_from(tasks.size_hint().0).unwrap_or(0).into());
            return Err(RejectedBatch {
                accepted,
                rest: HandedBack::new(refusal, (work.0, tasks)),
            });
        }
        accepted += 1;
    }
    Ok(accepted)
}

/// The part of a batch that was not accepted: tasks of type `F`, from an iterator `I`.
pub struct RejectedBatch<F, I> {
    accepted: usize,
    rest: HandedBack<(F, I)>,
}

impl<F, I: Iterator<Item = F>> RejectedBatch<F, I> {
    /// Why the first of these tasks was refused. It alone is counted as rejected. A drain
    /// [reports](crate::ShutdownReport::refused) the others too, as far as `size_hint` tells of them.
    pub fn reason(&self) -> RejectReason {
        self.rest.reason()
    }

    /// How many tasks were accepted before it.
    pub fn accepted(&self) -> usize {
        self.accepted
    }

    /// The refused task and those after it, in order.
    pub fn into_tasks(self) -> Chain<vec::IntoIter<F>, I> {
        let (refused, untouched) = self.rest.take();
        vec![refused].into_iter().chain(untouched)
    }
}

impl<F, I> fmt::Debug for RejectedBatch<F, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut batch = f.debug_struct("RejectedBatch");
        batch
            .field("reason", &self.rest.reason())
            .field("accepted", &self.accepted)
            .finish_non_exhaustive()
    }
}

impl<F, I> fmt::Display for RejectedBatch<F, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the batch was rejected after {} tasks: {}", self.accepted, self.rest.reason())
    }
}

impl<F, I> error::Error for RejectedBatch<F, I> {}

impl<F, I> From<RejectedBatch<F, I>> for Error {
    fn from(rejected: RejectedBatch<F, I>) -> Self {
        Self::Rejected(rejected.rest.reason())
    }
}
