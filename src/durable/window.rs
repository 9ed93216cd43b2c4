//! How many tasks to claim, and from which priorities.

use std::time::Duration;

/// A process claims about as much as its pool can run in this time. So slow tasks are shared among
/// the replicas, and tiny ones share their transactions.
const HORIZON: Duration = Duration::from_millis(20);

/// The most tasks, and about the most bytes of payload, that one `serve` holds.
pub(super) const MAX_TASKS: usize = 2000;
pub(super) const MAX_BYTES: usize = 64 << 20;

/// A lower priority that is waiting gets one of this many claims. Two levels may be owed at once,
/// and each is promised one start in 64.
const FAIR_SHARE: usize = 30;

#[derive(Debug, Default)]
pub(super) struct Window {
    /// How long a task runs. `None` until one has ended.
    run_time: Option<Duration>,
    /// The runs that are not yet part of `run_time`: their number and their sum.
    recent: (u32, Duration),
    payload_bytes: usize,
    /// For each level, the claims that it has been passed over for.
    passed_over: [usize; 3],
}

impl Window {
    pub(super) fn note_run(&mut self, time: Duration) {
        self.recent = (self.recent.0 + 1, self.recent.1.saturating_add(time));
    }

    pub(super) fn note_payloads(&mut self, tasks: usize, bytes: usize) {
        self.payload_bytes = bytes.checked_div(tasks).unwrap_or(self.payload_bytes);
    }

    /// Goes back to one task a thread, until tasks have proved to be quick again.
    pub(super) fn reset(&mut self) {
        (self.run_time, self.recent) = Default::default();
    }

    /// How many more tasks to claim.
    pub(super) fn wanted(&mut self, threads: usize, held: usize, held_bytes: usize) -> usize {
        let (runs, sum) = std::mem::take(&mut self.recent);
        if let Some(mean) = sum.checked_div(runs) {
            // It rises at once, and falls by halves.
            self.run_time = Some(self.run_time.map_or(mean, |old| mean.max((old + mean) / 2)));
        }
        let each = self.run_time.map_or(1, |time| HORIZON.as_nanos() / time.as_nanos().max(1));
        let size = threads.saturating_mul(each as usize).min(MAX_TASKS).max(threads);
        let fitting = MAX_BYTES.saturating_sub(held_bytes) / self.payload_bytes.max(1);
        size.saturating_sub(held).min(fitting)
    }

    /// How many of `wanted` claims each level gets ahead of the levels above it.
    pub(super) fn shares(&mut self, ready: [bool; 3], wanted: usize) -> [usize; 3] {
        let mut left = wanted;
        [0, 1, 2].map(|level| {
            let passed_over = &mut self.passed_over[level];
            let is_outranked = ready[level] && ready[..level].contains(&true);
            *passed_over = if is_outranked { *passed_over + wanted } else { 0 };
            let share = (*passed_over / FAIR_SHARE).min(left);
            *passed_over -= share * FAIR_SHARE;
            left -= share;
            share
        })
    }
}
