//! Running suspects one at a time with nothing beside them, so that a crash has one culprit.
//!
//! Neither a long task that is running already nor a long suspect may stop the queues for good, so
//! both waits have a limit. Past it the suspect has company, and a crash does not count against it.

use std::time::{Duration, Instant};

use super::record::{CRASHES_TO_SUSPECT, Record};
use crate::sync::Mutex;
use crate::sys::fork::PerProcess;

/// How long a store is open before it runs a suspect. A process that keeps dying at start-up for
/// some other reason would otherwise bury one sound task after another.
const WARM_UP: Duration = Duration::from_secs(1);

/// How long a suspect waits for the other tasks to end.
const EMPTYING: Duration = Duration::from_secs(1);

/// How long the others wait for a suspect. It doubles with each further crash, so a task that takes
/// longer than this to kill its process is found out too.
const RUNNING: Duration = Duration::from_secs(10);

/// How long a store keeps the turn while it has suspects but runs none.
const PREPARING: Duration = Duration::from_secs(1);

/// A crash ends every store of the process, so they take turns to run suspects. This says whose turn
/// it is, and until when.
static TURN: PerProcess<Mutex<Option<(u64, Instant)>>> = PerProcess::new();

#[derive(Debug)]
pub(super) struct Isolation {
    id: u64,
    opened: Instant,
    /// When a suspect may start even though other tasks still run. `None` while there is no suspect.
    emptying_until: Option<Instant>,
    /// The suspect that is running, and until when the others wait for it.
    running: Option<(i64, Instant)>,
}

/// What may be claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Allowed {
    Anything,
    Nothing,
    OneSuspect { is_alone: bool },
}

impl Default for Isolation {
    fn default() -> Self {
        Self { id: fastrand::u64(..), opened: Instant::now(), emptying_until: None, running: None }
    }
}

impl Isolation {
    pub(super) fn allowed(&mut self, has_suspects: bool, holds_nothing: bool) -> Allowed {
        if self.running.is_some() {
            return Allowed::Nothing;
        }
        if !has_suspects || self.opened.elapsed() < WARM_UP || !self.take_turn(PREPARING) {
            self.emptying_until = None;
            return Allowed::Anything;
        }
        let now = Instant::now();
        match holds_nothing || now >= *self.emptying_until.get_or_insert(now + EMPTYING) {
            true => Allowed::OneSuspect { is_alone: holds_nothing },
            false => Allowed::Nothing,
        }
    }

    pub(super) fn start(&mut self, suspect: &Record) {
        let doublings = (suspect.crashes - CRASHES_TO_SUSPECT).clamp(0, 10);
        let limit = RUNNING * (1 << doublings);
        self.running = Some((suspect.id, Instant::now() + limit));
        self.take_turn(limit + PREPARING);
    }

    /// Has the turn for `time` from now. False if another store has it.
    fn take_turn(&self, time: Duration) -> bool {
        let (mut turn, now) = (TURN.get().lock(), Instant::now());
        let is_free = turn.is_none_or(|(id, until)| id == self.id || now >= until);
        if is_free {
            *turn = Some((self.id, now + time));
        }
        is_free
    }

    pub(super) fn suspect(&self) -> Option<i64> {
        self.running.map(|(id, _)| id)
    }

    /// The suspect, if the others have waited long enough for it.
    pub(super) fn overdue(&self) -> Option<i64> {
        self.running.filter(|&(_, until)| Instant::now() >= until).map(|(id, _)| id)
    }

    pub(super) fn end(&mut self) {
        self.running = None;
        self.take_turn(Duration::ZERO);
    }
}
