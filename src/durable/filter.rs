//! [`Filter`]: which stored tasks a call is about.

use std::fmt;

/// Where a stored task stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// It is due. It waits for a free thread, or behind another task of its key.
    Waiting,
    /// It has not run yet, and is not yet due.
    Delayed,
    /// It waits for another run after a failure, a crash or
    /// [`retry_after`](super::Attempt::retry_after), or its payload did not decode.
    Retrying,
    /// A process has claimed it. It is running, or will start within half a second.
    Running,
    /// It is a dead letter, and runs again only after [`retry_now`](super::Queue::retry_now).
    Dead,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Waiting => "waiting",
            Self::Delayed => "delayed",
            Self::Retrying => "retrying",
            Self::Running => "running",
            Self::Dead => "dead",
        })
    }
}

/// Chooses the tasks of a queue for [`tasks`](super::Queue::tasks), [`cancel`](super::Queue::cancel)
/// and [`retry_now`](super::Queue::retry_now). A task must meet all its conditions. A condition that is
/// given twice replaces the first.
///
/// ```
/// use pool_factory::durable::{Filter, State};
///
/// let timed_out = Filter::all().state(State::Dead).error_contains("timed out");
/// let reminder = Filter::all().key("reminder for customer 7");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Filter {
    pub(super) state: Option<State>,
    pub(super) id: Option<i64>,
    pub(super) key: Option<String>,
    pub(super) error: Option<String>,
}

impl Filter {
    /// Matches every task.
    pub const fn all() -> Self {
        Self { state: None, id: None, key: None, error: None }
    }

    /// Only the tasks in this state.
    pub fn state(self, state: State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only the task with this id.
    pub fn id(self, id: u64) -> Self {
        Self { id: Some(id.try_into().unwrap_or(i64::MAX)), ..self }
    }

    /// Only the tasks that were pushed with this key or unique key.
    pub fn key(self, key: impl fmt::Display) -> Self {
        Self { key: Some(key.to_string()), ..self }
    }

    /// Only the tasks whose last error has this text in it. Case matters, and no character is special.
    pub fn error_contains(self, text: impl Into<String>) -> Self {
        // A NUL was replaced in the same way when the error was stored.
        Self { error: Some(text.into().replace('\0', "\u{fffd}")), ..self }
    }

    /// The states from which [`retry_now`](super::Queue::retry_now) takes tasks with this filter.
    pub fn retried_states(&self) -> Vec<State> {
        match self.state {
            Some(State::Waiting | State::Running) => Vec::new(),
            Some(state) => vec![state],
            None if self.id.is_some() => vec![State::Delayed, State::Retrying, State::Dead],
            None => vec![State::Retrying, State::Dead],
        }
    }

    /// Whether no task can match. No key has a NUL, and PostgreSQL cannot even be asked for one.
    pub(super) fn is_impossible(&self) -> bool {
        self.key.as_ref().is_some_and(|key| key.contains('\0'))
    }
}
