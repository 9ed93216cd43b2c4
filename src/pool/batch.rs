//! Many tasks in one call.

use std::collections::VecDeque;
use std::iter::Chain;
use std::panic::Location;
use std::{error, fmt, vec};

use super::Pool;
use crate::engine::Refusal;
use crate::error::RejectReason;
use crate::job::Plain;
use crate::sync::Mutex;

/// Tasks that enter under one lock.
const AT_ONCE: usize = 256;

impl Pool {
    /// Does what calling [`execute`](Self::execute) on each task would, but faster. Returns how many
    /// there were.
    ///
    /// ```
    /// let pool = pool_factory::PoolFactory::get("io");
    /// let accepted = pool.execute_batch((0..3).map(|cart| move || println!("clear {cart}")))?;
    /// assert_eq!(accepted, 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Stops at the first task that is refused, and hands back that one and all after it.
    #[track_caller]
    pub fn execute_batch<I, F>(&self, tasks: I) -> Result<usize, RejectedBatch<F, I::IntoIter>>
    where
        I: IntoIterator<Item = F>,
        F: FnOnce() + Send + 'static,
    {
        let site = Location::caller();
        let (mut tasks, mut bodies, mut taken) = (tasks.into_iter(), VecDeque::new(), 0);
        loop {
            // An iterator that cannot promise more may block for it, with these tasks held up.
            let at_hand = tasks.size_hint().0.clamp(1, AT_ONCE);
            bodies.extend(tasks.by_ref().take(at_hand).map(Plain));
            if bodies.is_empty() {
                return Ok(taken);
            }
            taken += bodies.len();
            if let Err(Refusal { reason, job }) = self.engine.submit_all(&mut bodies, site) {
                bodies.push_front(job.into_body());
                let accepted = taken - bodies.len();
                let refused = bodies.into_iter().map(|body| body.0).collect();
                return Err(RejectedBatch { reason, accepted, rest: Mutex::new((refused, tasks)) });
            }
        }
    }
}

/// The part of a batch that was not accepted: tasks of type `F`, from an iterator `I`.
pub struct RejectedBatch<F, I> {
    reason: RejectReason,
    accepted: usize,
    /// The mutex only makes the error `Sync`.
    rest: Mutex<(Vec<F>, I)>,
}

impl<F, I: Iterator<Item = F>> RejectedBatch<F, I> {
    /// Why the first of these tasks was refused. It alone is counted as rejected.
    pub fn reason(&self) -> RejectReason {
        self.reason
    }

    /// How many tasks were accepted before it.
    pub fn accepted(&self) -> usize {
        self.accepted
    }

    /// The refused task and those after it, in order.
    pub fn into_tasks(self) -> Chain<vec::IntoIter<F>, I> {
        let (refused, untouched) = self.rest.into_inner();
        refused.into_iter().chain(untouched)
    }
}

impl<F, I> fmt::Debug for RejectedBatch<F, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut batch = f.debug_struct("RejectedBatch");
        batch
            .field("reason", &self.reason)
            .field("accepted", &self.accepted)
            .finish_non_exhaustive()
    }
}

impl<F, I> fmt::Display for RejectedBatch<F, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the batch was rejected after {} tasks: {}", self.accepted, self.reason)
    }
}

impl<F, I> error::Error for RejectedBatch<F, I> {}
