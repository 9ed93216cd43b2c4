//! A task for later.

use std::panic::Location;
use std::time::{Duration, Instant};

use super::execute::hand_back_submitted;
use super::{Pool, TaskHandle};
use crate::engine::{FOREVER, Timer};
use crate::error::Rejected;
use crate::job::Job;
use crate::timer;

impl Pool {
    /// Queues `task` once `delay` has passed, and never before.
    ///
    /// It is accepted now: it counts as queued, and towards the pool's bound. At shutdown it still
    /// runs if it is due before the deadline. If not, it is dropped at once.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let pool = pool_factory::PoolFactory::get("io");
    /// let retry = pool.schedule(Duration::from_millis(10), || "second try")?;
    /// assert_eq!(retry.join()?, "second try");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it. A follow-up is refused if it would not be due
    /// before the deadline.
    #[track_caller]
    pub fn schedule<T: Send + 'static>(
        &self,
        delay: Duration,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> Result<TaskHandle<T>, Rejected<T>> {
        self.schedule_at(later(Instant::now(), delay), task)
    }

    #[track_caller]
    fn schedule_at<F, T>(&self, due: Instant, task: F) -> Result<TaskHandle<T>, Rejected<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (body, handle) = self.with_handle(task);
        let job = Job::new(body, Location::caller());
        let timer = Timer { job, due, accepted: true };
        timer::set(&self.engine, timer, handle.outcome()).map_err(hand_back_submitted::<F, T>)?;
        Ok(handle)
    }
}

pub(super) fn later(from: Instant, delay: Duration) -> Instant {
    from + delay.min(FOREVER)
}
