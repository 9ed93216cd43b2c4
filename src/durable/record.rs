//! A stored task's state, and what each way of ending a claim does to it.
//!
//! ```text
//! inbox ──> Blocked ──> Ready ──> Claimed ──> deleted, Ready or Dead
//!                         │ (two crashes)
//!                         └─> Suspect ──> Alone ──> deleted, Ready, Suspect or Dead
//! ```
//!
//! A crash is not a failed attempt, because most of the tasks that a process has claimed did not
//! cause it, and many had not started. A task that was claimed during two crashes is a suspect, and
//! runs alone. Only two crashes while it ran alone bury it.

use std::time::Duration;

/// The column `state`. The statements use these numbers, and 4 for a task that is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Ready = 0,
    Claimed = 1,
    Alone = 2,
    Suspect = 3,
    Dead = 5,
}

pub(super) const CRASHES_TO_SUSPECT: i64 = 2;
const CRASHES_ALONE_TO_BURY: i64 = 2;

/// An error's text is cut to this many characters.
const MAX_ERROR: usize = 4096;

/// A task that is not stored yet.
#[derive(Debug)]
pub(super) struct NewRecord {
    pub(super) priority: i64,
    pub(super) delay: Duration,
    pub(super) key: Option<String>,
    pub(super) payload: String,
}

/// A claimed task, without its payload.
#[derive(Clone, Debug, Default)]
pub(super) struct Record {
    pub(super) id: i64,
    pub(super) owner: i64,
    pub(super) key: Option<Vec<u8>>,
    pub(super) failures: i64,
    pub(super) crashes: i64,
    pub(super) crashes_alone: i64,
    /// How long ago its payload first failed to decode.
    pub(super) undecodable_for: Option<Duration>,
}

/// How a claim ended.
#[derive(Debug)]
pub(super) enum Outcome {
    Done,
    /// It never started, or it was told to stop.
    Released,
    Failed {
        error: String,
        retry_in: Option<Duration>,
    },
    Undecodable {
        error: String,
        keep_for: Duration,
    },
    Crashed {
        was_alone: bool,
    },
}

/// What is written when a task stays in the table.
#[derive(Debug)]
pub(super) struct Update {
    pub(super) state: State,
    /// `None` keeps its place in the queue.
    pub(super) delay: Option<Duration>,
    /// `None` keeps the last one.
    pub(super) error: Option<String>,
}

impl Record {
    /// Counts the outcome. `None` means that the task is to be deleted.
    pub(super) fn apply(&mut self, outcome: Outcome) -> Option<Update> {
        let (retry_in, error) = match outcome {
            Outcome::Done => return None,
            Outcome::Released => return Some(self.release()),
            Outcome::Crashed { was_alone } => {
                self.crashes += 1;
                self.crashes_alone += i64::from(was_alone);
                if self.crashes_alone < CRASHES_ALONE_TO_BURY {
                    return Some(self.release());
                }
                (None, "the process died twice while this task ran alone".into())
            }
            Outcome::Failed { error, retry_in } => {
                self.failures += 1;
                (self.crashes, self.crashes_alone, self.undecodable_for) = (0, 0, None);
                (retry_in, error)
            }
            Outcome::Undecodable { error, keep_for } => {
                (self.crashes, self.crashes_alone) = (0, 0);
                let waited = *self.undecodable_for.get_or_insert_default();
                // Often at first, because in a rolling deploy the newer program is already there.
                let pause = (waited / 4).clamp(Duration::from_millis(250), Duration::from_secs(30));
                ((waited < keep_for).then(|| pause.min(keep_for - waited)), error)
            }
        };
        // PostgreSQL cannot store a NUL.
        let error = error.chars().take(MAX_ERROR).map(|c| if c == '\0' { '\u{fffd}' } else { c });
        Some(Update {
            state: if retry_in.is_some() { State::Ready } else { State::Dead },
            // A dead letter's `due` is the time of its burial.
            delay: Some(retry_in.unwrap_or_default()),
            error: Some(error.collect()),
        })
    }

    fn release(&self) -> Update {
        let state = if self.crashes < CRASHES_TO_SUSPECT { State::Ready } else { State::Suspect };
        Update { state, delay: None, error: None }
    }
}
