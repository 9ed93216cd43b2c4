//! A closure that borrows, on a compute pool.

use std::panic::{Location, resume_unwind};

use super::Pool;
use crate::error::RejectReason;
use crate::job::Origin;
use crate::ledger::End;

impl Pool {
    /// Runs `task` on a [compute](crate::PoolConfig::compute) pool and waits for it, so it may
    /// borrow. Rayon's parallel iterators inside it use this pool's threads.
    ///
    /// It takes its turn, and is counted and refused, like any other task. A call from a thread of
    /// another rayon pool goes past the queue. While the pool's threads are all waiting for the pool
    /// itself, in `wait_idle` or a shutdown, the task runs on its caller.
    ///
    /// ```
    /// use rayon::prelude::*;
    ///
    /// let prices = vec![3, 4, 5];
    /// let total = pool_factory::PoolFactory::get("cpu").install(|| prices.par_iter().sum::<u32>())?;
    /// assert_eq!(total, 12);
    /// # Ok::<(), pool_factory::RejectReason>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the pool is not a compute pool, refuses the task, or drops it before its turn.
    ///
    /// # Panics
    ///
    /// If the task does, once that has been counted and logged.
    #[track_caller]
    pub fn install<R: Send>(&self, task: impl FnOnce() -> R + Send) -> Result<R, RejectReason> {
        let origin = Origin { pool: self.name(), site: Location::caller() };
        #[cfg(feature = "tracing")]
        let task = {
            let span = tracing::Span::current();
            move || span.in_scope(task)
        };
        let (mut guest, rayon) = self.engine.begin_install(origin.site)?;
        let run = move || {
            if !guest.arrive() {
                guest.finish(End::Overdue);
                return Err(RejectReason::ShuttingDown);
            }
            let result = guest.enter(|| origin.catch(task));
            guest.finish(if result.is_ok() { End::Succeeded } else { End::Panicked });
            Ok(result)
        };
        let result = match rayon {
            Some(rayon) => rayon.install(run),
            None => run(),
        };
        Ok(result?.unwrap_or_else(|payload| resume_unwind(payload)))
    }
}
