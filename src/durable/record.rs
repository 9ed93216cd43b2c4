//! A stored task, and what each way of ending a claim does to it.
//!
//! ```text
//! inbox ──> blocked behind its key ──> ready ──> claimed ──> deleted, ready again, or dead
//! ```
//!
//! A task skips each of the first three states if it has no reason to wait there.

use std::sync::Arc;
use std::time::Duration;

use crate::Priority;

/// An error's text is cut to this many characters.
const MAX_ERROR: usize = 4096;

/// The key of a schedule's tasks is this and its name. No other key may begin with it.
pub(super) const SCHEDULE_KEY: &str = "\u{1}schedule\u{1}";

pub(super) fn schedule_of_key(key: &str) -> Option<&str> {
    key.strip_prefix(SCHEDULE_KEY)
}

/// A priority, as an index that counts from the highest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Level {
    High,
    #[default]
    Normal,
    Low,
}

impl Level {
    pub(super) const ALL: [Self; 3] = [Self::High, Self::Normal, Self::Low];

    /// From the column `priority`.
    pub(super) fn of(priority: i64) -> Self {
        Self::ALL[(1 - priority.signum()) as usize]
    }

    pub(super) fn priority(self) -> i64 {
        1 - self as i64
    }
}

impl From<Priority> for Level {
    fn from(priority: Priority) -> Self {
        match priority {
            Priority::High => Self::High,
            Priority::Normal => Self::Normal,
            Priority::Low => Self::Low,
        }
    }
}

impl From<Level> for Priority {
    fn from(level: Level) -> Self {
        match level {
            Level::High => Self::High,
            Level::Normal => Self::Normal,
            Level::Low => Self::Low,
        }
    }
}

/// A task that is not stored yet. It is due after `delay`, and no sooner than `at`.
#[derive(Clone, Debug, Default)]
pub(super) struct NewRecord {
    pub(super) level: Level,
    pub(super) delay: Duration,
    /// Milliseconds since 1970.
    pub(super) at: i64,
    pub(super) key: Option<String>,
    pub(super) is_unique: bool,
    pub(super) payload: String,
}

impl NewRecord {
    pub(super) fn may_be_delayed(&self) -> bool {
        !self.delay.is_zero() || self.at != 0
    }
}

/// A claimed task, without its payload.
#[derive(Clone, Debug, Default)]
pub(super) struct Record {
    /// The id of its row.
    pub(super) id: i64,
    /// The id that users know. It differs if the task was renumbered as it left the inbox.
    pub(super) task_id: i64,
    pub(super) owner: i64,
    pub(super) level: Level,
    pub(super) due: i64,
    pub(super) created: i64,
    /// How old it was when it was claimed.
    pub(super) age: Duration,
    pub(super) key: Option<Arc<[u8]>>,
    pub(super) failures: i64,
    /// The crashes that it has been in since it last ran to an end.
    pub(super) crashes: i64,
    /// How long ago its payload first failed to decode.
    pub(super) undecodable_for: Option<Duration>,
}

/// How a claim ended.
#[derive(Debug)]
pub(super) enum Outcome {
    Done,
    /// It never started, or it was told to stop.
    Released,
    Setback(Setback),
}

/// Why a task has to wait, or is a dead letter.
#[derive(Debug)]
pub(super) struct Setback {
    pub(super) cause: Cause,
    pub(super) error: String,
    /// `None` makes it a dead letter.
    pub(super) retry_in: Option<Duration>,
}

#[derive(Debug)]
pub(super) enum Cause {
    Failed,
    /// The handler has asked for another run, which counts no failure.
    PutOff,
    /// The error may quote the payload, so logs get this summary instead.
    Undecodable(String),
    Crashed,
}

/// What is written when a task stays in the table.
#[derive(Debug)]
pub(super) struct Update {
    pub(super) is_dead: bool,
    /// `None` keeps its place in the queue.
    pub(super) delay: Option<Duration>,
    /// `None` keeps the last one.
    pub(super) error: Option<String>,
    pub(super) failures: i64,
    pub(super) crashes: i64,
    pub(super) undecodable_for: Option<Duration>,
}

/// A claim that has ended here, but not yet in the database.
pub(super) struct Ended {
    pub(super) queue: Arc<str>,
    pub(super) record: Record,
    /// `None` if the task is done.
    pub(super) update: Option<Update>,
    /// `None` if the task is done or was released.
    pub(super) cause: Option<Cause>,
}

impl Ended {
    pub(super) fn new(queue: &Arc<str>, record: Record, outcome: Outcome) -> Self {
        let Record { failures, crashes, undecodable_for, .. } = record;
        let unchanged =
            Update { is_dead: false, delay: None, error: None, failures, crashes, undecodable_for };
        let (update, cause) = match outcome {
            Outcome::Done => (None, None),
            Outcome::Released => (Some(unchanged), None),
            Outcome::Setback(setback) => (Some(unchanged.after(&setback)), Some(setback.cause)),
        };
        Self { queue: Arc::clone(queue), record, update, cause }
    }
}

impl Update {
    fn after(self, Setback { cause, error, retry_in }: &Setback) -> Self {
        let (failures, crashes, undecodable_for) = match cause {
            Cause::Failed => (self.failures + 1, 0, None),
            Cause::PutOff => (self.failures, 0, None),
            Cause::Undecodable(_) => {
                (self.failures, 0, Some(self.undecodable_for.unwrap_or_default()))
            }
            Cause::Crashed => (self.failures, self.crashes + 1, self.undecodable_for),
        };
        let delay = match (cause, retry_in) {
            // It must not go behind a backlog that came while it ran.
            (Cause::Crashed, Some(Duration::ZERO)) => None,
            // A dead letter's `due` is the time of its burial.
            _ => Some(retry_in.unwrap_or_default()),
        };
        // PostgreSQL cannot store a NUL.
        let error = error.chars().take(MAX_ERROR).map(|c| if c == '\0' { '\u{fffd}' } else { c });
        let (is_dead, error) = (retry_in.is_none(), Some(error.collect()));
        Self { is_dead, delay, error, failures, crashes, undecodable_for }
    }
}
