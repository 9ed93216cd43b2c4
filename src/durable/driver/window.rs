//! How many tasks one `serve` should hold, judging by how long its tasks run.

use std::time::Duration;

use super::batch_size::BatchSize;

/// Beyond the tasks that can run at once, a `serve` claims those that will start within this time. So
/// slow tasks are shared among the replicas, tiny ones share their transactions, and no thread waits
/// for the database. It is several exchanges long, within these limits.
const HORIZON: (Duration, Duration) = (Duration::from_millis(40), Duration::from_millis(200));
const EXCHANGES_IN_HORIZON: u32 = 4;

/// The most tasks that it claims ahead, and about the most bytes of payload that it holds.
pub(super) const MAX_AHEAD: usize = 2000;
pub(super) const MAX_BYTES: usize = 64 << 20;

/// What the last exchanges have shown of the database.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    pub(super) exchange_time: Duration,
    pub(super) size: BatchSize,
}

#[derive(Debug, Default)]
pub(super) struct Window {
    /// How long a task runs. `None` until one has ended.
    run_time: Option<Duration>,
    /// The runs that are not yet part of `run_time`: their number and their sum.
    recent: (u32, Duration),
    payload_bytes: usize,
}

impl Window {
    pub(super) fn note_run(&mut self, time: Duration) {
        self.recent = (self.recent.0 + 1, self.recent.1.saturating_add(time));
    }

    pub(super) fn note_payloads(&mut self, tasks: usize, bytes: usize) {
        self.payload_bytes = bytes.checked_div(tasks).unwrap_or(self.payload_bytes);
    }

    /// Claims nothing ahead, until tasks have proved to be quick again.
    pub(super) fn reset(&mut self) {
        (self.run_time, self.recent) = Default::default();
    }

    /// How many tasks to hold beyond the `concurrency` that run at once.
    pub(super) fn ahead(&mut self, concurrency: usize, pace: Pace) -> usize {
        let (runs, sum) = std::mem::take(&mut self.recent);
        if let Some(mean) = sum.checked_div(runs) {
            // It rises at once, and falls by halves.
            self.run_time = Some(self.run_time.map_or(mean, |old| mean.max((old + mean) / 2)));
        }
        // Behind longer tasks a claim might not start in time, and little would be won.
        let Some(run_time) = self.run_time.filter(|time| *time <= HORIZON.1) else { return 0 };
        let horizon = (pace.exchange_time * EXCHANGES_IN_HORIZON).clamp(HORIZON.0, HORIZON.1);
        let tasks = concurrency as u128 * horizon.as_nanos() / run_time.as_nanos().max(1);
        tasks.min(pace.size.up_to(MAX_AHEAD) as u128) as usize
    }

    /// How many more payloads of the usual size fit into memory.
    pub(super) fn fitting(&self, held_bytes: usize) -> usize {
        MAX_BYTES.saturating_sub(held_bytes) / self.payload_bytes.max(1)
    }
}
