//! Keeping a worker off the heels of a producer.
//!
//! Each fetch from the backlog takes cache lines from the producer, and costs it as much as dozens of
//! submits. A worker that keeps up with a stream of tiny tasks fetches every few, and so slows the
//! stream to a crawl. It does better to linger until a good batch has gathered. Whether there is such
//! a stream is found by trying: the worker lingers longer for as long as that keeps paying.

use std::mem;
use std::time::Duration;

const SHORTEST: Duration = Duration::from_nanos(500);
const LONGEST: Duration = Duration::from_micros(16);

/// Lingering pays if a task arrives at least this often meanwhile.
const STREAM: Duration = Duration::from_nanos(150);

/// Enough to make a fetch worth its cost.
const BATCH: usize = 512;

/// Small fetches to let pass after lingering did not pay. It doubles with each such time in a row.
const RESPITE: u32 = 16;

#[derive(Default)]
pub(super) struct Pace {
    /// Zero when there is no stream.
    time: Duration,
    /// How many were queued when the worker began to linger.
    began_with: Option<usize>,
    respite: u32,
    letdowns: u32,
}

impl Pace {
    /// How long to wait before fetching the `queued` tasks, if at all.
    pub(super) fn linger(&mut self, brisk: bool, queued: usize) -> Option<Duration> {
        if let Some(before) = self.began_with.take() {
            let gathered = queued.saturating_sub(before) as u128;
            let time = mem::take(&mut self.time);
            if gathered * STREAM.as_nanos() >= time.as_nanos() {
                (self.time, self.letdowns) = ((time * 2).min(LONGEST), 0);
            } else if time == SHORTEST {
                self.respite = RESPITE << self.letdowns;
                self.letdowns = (self.letdowns + 1).min(6);
            }
            return None;
        }
        if !brisk || queued >= BATCH {
            return None;
        }
        if self.time.is_zero() {
            // One task alone is a caller who waits for its answer.
            if queued < 2 || self.respite > 0 {
                self.respite = self.respite.saturating_sub(1);
                return None;
            }
            self.time = SHORTEST;
        }
        self.began_with = Some(queued);
        Some(self.time)
    }
}

/// The same the other way round: a producer who finds a pool of brisk tasks nearly full would look
/// at the workers' count after every few. This is about how long they take to make room for a batch.
pub(super) fn time_to_make_room(room: u64, bound: u64) -> Option<Duration> {
    const TASK_NANOS: u64 = 25;
    let missing = bound.div_ceil(2).min(BATCH as u64).checked_sub(room).filter(|&it| it > 0)?;
    Some(Duration::from_nanos(TASK_NANOS * missing).max(SHORTEST))
}
