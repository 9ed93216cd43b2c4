//! Shares one budget among the steps of a shutdown.
//!
//! Each step with something to do has time reserved, and may also use whatever is not reserved for
//! the steps after it. So a step that hangs costs the later ones only their spare time, and one
//! that ends early passes its time on.

use std::time::{Duration, Instant};

use super::phase::{Phase, Step};
use crate::ShutdownOptions;

/// How far past grace + cancel wait a drain may return.
const DRAIN_SLACK: Duration = Duration::from_millis(50);

/// Stands for any longer budget, so that adding one to an `Instant` cannot overflow.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// When a budget that starts at `start` is spent.
pub(super) fn end(start: Instant, budget: Duration) -> Instant {
    start + budget.min(LONGEST)
}

#[derive(Debug)]
pub(super) struct Budget {
    end: Instant,
    shutdown: ShutdownOptions,
    /// Indexed by [`Step`]. The sum is at most the budget.
    reserved: [Duration; Step::Logger as usize + 1],
}

impl Budget {
    /// `in_use` says whether a phase has any hook or hold.
    pub fn new(
        start: Instant,
        budget: Duration,
        linger: Duration,
        shutdown: ShutdownOptions,
        in_use: impl Fn(Phase) -> bool,
    ) -> Self {
        let end = end(start, budget);
        let budget = end - start;
        let part = |divisor: u32, most_ms| (budget / divisor).min(Duration::from_millis(most_ms));
        let phase = |phase, time| if in_use(phase) { time } else { Duration::ZERO };

        let deregister = phase(Phase::Deregister, part(8, 2_000));
        let stop_intake = phase(Phase::StopIntake, part(4, 5_000));
        let rescues = part(12, 1_000);
        let cleanup = phase(Phase::Cleanup, part(12, 1_000));
        let flush = phase(Phase::Flush, part(12, 1_000));
        let logger = part(20, 500);
        let left = budget - (deregister + stop_intake + rescues + cleanup + flush + logger);
        let linger = linger.min(left * 3 / 4);
        let drain = (shutdown.grace)
            .saturating_add(shutdown.cancel_wait)
            .saturating_add(DRAIN_SLACK)
            .min(left - linger);
        let reserved = [deregister, linger, stop_intake, drain, rescues, cleanup, flush, logger];
        Self { end, shutdown, reserved }
    }

    /// When `step` must be over, if it starts at `now`.
    pub fn deadline(&self, step: Step, now: Instant) -> Instant {
        let own = self.reserved[step as usize];
        let later: Duration = self.reserved[step as usize + 1..].iter().sum();
        let available = (self.end - later).saturating_duration_since(now);
        let spare = available.saturating_sub(own);
        now + match step {
            // A registry that never answers must leave spare time for the requests in flight.
            Step::Deregister => available - spare / 2,
            Step::Linger => available - spare,
            _ => available,
        }
    }

    /// The options of a drain that has only `time`. Grace shrinks first, but not below the cancel
    /// wait: with no grace at all, even a queue of quick tasks would be dropped.
    pub fn drain_options(&self, time: Duration) -> ShutdownOptions {
        let ShutdownOptions { grace, cancel_wait, .. } = self.shutdown;
        let time = time.saturating_sub(DRAIN_SLACK);
        let grace = grace.min(time.saturating_sub(cancel_wait).max(time / 2));
        (self.shutdown).grace(grace).cancel_wait(cancel_wait.min(time - grace))
    }
}

/// The time that a phase keeps back for each of its `waits` still to come, so that a hook that
/// hangs leaves them some. The first still gets more than half of the phase's `time`.
pub(super) fn kept_for_each(time: Duration, waits: u32) -> Duration {
    (time / waits.max(1) / 2).min(Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// How long each step takes when every one uses all that it may, and the drain's options.
    fn worst_case(
        budget: Duration,
        linger: Duration,
        hooks: bool,
    ) -> (Vec<Duration>, [Duration; 2]) {
        use Step::*;
        let mut now = Instant::now();
        let shares = Budget::new(now, budget, linger, ShutdownOptions::new(), |_| hooks);
        let times: Vec<_> =
            [Deregister, Linger, StopIntake, Drain, Rescues, Cleanup, Flush, Logger]
                .into_iter()
                .map(|step| {
                    let idle = !hooks && matches!(step, Deregister | StopIntake | Cleanup | Flush);
                    let time = (shares.deadline(step, now) - now) * u32::from(!idle);
                    now += time;
                    time
                })
                .collect();
        let options = shares.drain_options(times[Drain as usize]);
        (times, [options.grace, options.cancel_wait])
    }

    #[test]
    fn the_default_budget_keeps_the_whole_grace_and_linger_when_every_phase_hangs() {
        let (times, drain) = worst_case(25 * SECOND, 3 * SECOND, true);
        assert_eq!(times[Step::Linger as usize], 3 * SECOND);
        assert_eq!(drain, [10 * SECOND, SECOND]);
    }

    #[test]
    fn grace_shrinks_before_the_linger_and_the_cancel_wait() {
        let (times, [grace, cancel_wait]) = worst_case(9 * SECOND, 3 * SECOND, false);
        assert_eq!(times[Step::Linger as usize], 3 * SECOND);
        assert_eq!((grace, cancel_wait), (Duration::from_millis(3_750), SECOND));
    }

    #[test]
    fn a_budget_below_the_cancel_wait_still_gives_some_grace() {
        let (_, [grace, cancel_wait]) = worst_case(SECOND / 2, Duration::ZERO, false);
        assert!(grace > SECOND / 10 && grace.abs_diff(cancel_wait) < SECOND / 1_000);
    }

    #[test]
    fn every_step_has_time_and_together_they_fit_any_budget() {
        for budget in [SECOND / 10, SECOND, 9 * SECOND, 600 * SECOND, Duration::MAX] {
            for linger in [SECOND, Duration::MAX] {
                let (times, _) = worst_case(budget, linger, true);
                assert!(times.iter().all(|time| !time.is_zero()), "{times:?}");
                assert_eq!(times.iter().sum::<Duration>(), budget.min(LONGEST));
            }
        }
        let (times, drain) = worst_case(Duration::ZERO, SECOND, true);
        assert!(times.iter().chain(&drain).all(Duration::is_zero));
    }
}
