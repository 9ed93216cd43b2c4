//! Asking to enter, and waiting for room, for threads and futures alike.
//!
//! A caller who must wait joins a line in the pool, under both locks. Whoever makes room wakes the first in
//! that line, but does not keep the room for a thread: it asks again, and another caller may have been
//! faster. It then goes back to the front, since it keeps its ticket.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::permit::{InboxPermit, Permit};
use super::refusal::Refusal;
use super::rules::{Request, Verdict, admits_caller, is_follow_up, judge};
use crate::engine::running::context;
use crate::engine::state::{Engine, Line, Locked, Position, UserCode, Wakeup};
use crate::engine::waits::block::block_for;
use crate::engine::waits::graph::Goal;
use crate::engine::workers::start::start_first;
use crate::error::RejectReason;
use crate::job::Task;
use crate::sync::{Spinner, local, unique_id};

/// How long a producer stays awake for room in a pool of tiny tasks.
const SPIN: Duration = Duration::from_micros(10);

local! {
    static SPINNER: Cell<Spinner> = Cell::new(Spinner::new());
}

/// For a caller who found no allowance, and would wait for room. With tiny tasks the workers soon
/// come to the inbox and renew it, whereas asking would take their lock after every few tasks.
#[cold]
pub(crate) fn await_allowance(engine: &Engine) -> Option<InboxPermit<'_>> {
    if !engine.stage().is_open() || context::home() == Some(engine.id()) {
        return None;
    }
    let mut spinner = SPINNER.with(Cell::get);
    let mut inbox = engine.inbox().lock();
    let spins = inbox.await_allowance() && spinner.wants_to_spin();
    if spins {
        engine.new_allowance().set(false);
    }
    let has_allowance = inbox.has_allowance();
    drop(inbox);
    let came = spins && spinner.spin(SPIN, || engine.new_allowance().is_raised());
    SPINNER.with(|cell| cell.set(spinner));
    if came || has_allowance { InboxPermit::get(engine) } else { None }
}

/// Gets a permit, and waits for it if the rules say so.
pub(crate) fn admit<'a>(
    engine: &'a Arc<Engine>,
    request: Request<'_>,
) -> Result<Permit<'a>, Refusal> {
    Admission::new(engine, request, Line::Threads).block(|_| Poll::Pending)
}

/// The same, but a wait for room ends when the handle of `other` resolves. That gives a refusal that is
/// not counted, since the caller is to ask again.
pub(crate) fn admit_until<'a>(
    engine: &'a Arc<Engine>,
    request: Request<'_>,
    other: &Task,
) -> Result<Permit<'a>, Refusal> {
    Admission::new(engine, request, Line::Threads).block(other.waiter())
}

/// One caller's request, and its place in the line for room.
pub(crate) struct Admission<'a, 'r> {
    engine: &'a Arc<Engine>,
    request: Request<'r>,
    /// `Line::Threads` or `Line::Futures`.
    kind: Line,
    /// The ticket is kept when the caller is woken and finds the room taken, so that it stays in front.
    position: Option<Position>,
}

impl<'a, 'r> Admission<'a, 'r> {
    pub(crate) fn for_future(engine: &'a Arc<Engine>, request: Request<'r>) -> Self {
        Self::new(engine, request, Line::Futures)
    }

    fn new(engine: &'a Arc<Engine>, request: Request<'r>, kind: Line) -> Self {
        Self { engine, request, kind, position: None }
    }

    /// For a future. If the answer is to wait, `waker` is woken when it is worth asking again.
    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Result<Permit<'a>, Refusal>> {
        // A future that is part of the pool's own work may hold the very place that it would wait for.
        let is_inside = context::works_for(|pool| pool == self.engine.id());
        self.ask(Some(waker), is_inside)
    }

    /// For a thread. It stops waiting once `gives_up` is ready.
    fn block(
        mut self,
        mut gives_up: impl FnMut(&Waker) -> Poll<()>,
    ) -> Result<Permit<'a>, Refusal> {
        let (engine, key) = (self.engine, self.request.options.key);
        // The pool's other futures may need this very thread in order to end.
        if let Poll::Ready(answer) = self.ask(None, context::is_in_future_of(engine.id())) {
            return answer;
        }
        let attempt = |waker: &Waker, remedy: Option<_>| {
            if let Poll::Ready(answer) = self.ask(Some(waker), remedy.is_some()) {
                return Poll::Ready(answer);
            }
            gives_up(waker).map(|()| Err(Refusal::uncounted(RejectReason::Full)))
        };
        block_for(engine, || Goal::Room(key), attempt)
    }

    /// With `may_overfill`, a caller who would have to wait goes in past the bound.
    fn ask(
        &mut self,
        waker: Option<&Waker>,
        may_overfill: bool,
    ) -> Poll<Result<Permit<'a>, Refusal>> {
        let (engine, request) = (self.engine, self.request);
        if self.position.is_none() && !engine.stage().is_open() && !is_follow_up(engine) {
            return Poll::Ready(Err(Refusal::of_outsider(engine)));
        }
        // Cloning a waker is user code, and so comes before the locks.
        let waker = waker.cloned();
        let due = request.due(engine);
        let (has_timer, due) = (due.is_ok(), due.unwrap_or_default());

        let mut locked = Locked::new(engine);
        let mut has_worker = !request.lacks_worker(&locked);
        if !has_worker && admits_caller(engine) {
            (locked, has_worker) = start_first(locked);
        }
        let left = self.leave_line(&mut locked);
        // A caller who has been woken for room does not stand back for the others who have.
        let line = if left.is_some() { Line::Threads } else { self.kind };
        let verdict = if !(has_timer && has_worker) && admits_caller(engine) {
            Verdict::Refuse(RejectReason::NoThread, false)
        } else {
            judge(&mut locked, request, due, line)
        };

        let next_line = match verdict {
            Verdict::Wait(key) if !may_overfill => Some(key.map_or(self.kind, Line::Key)),
            _ => None,
        };
        // The place that this caller may have been woken for goes to the next of its key.
        if let Some((from @ Line::Key(_), _)) = left
            && Some(from) != next_line
        {
            let wakeup = locked.room_waiters.offer(from, 1);
            locked.wake(wakeup);
        }
        match (next_line, waker) {
            (Some(line), Some(waker)) => {
                let position = (line, left.map_or_else(unique_id, |(_, ticket)| ticket));
                let is_thread = self.kind == Line::Threads;
                let wakeup = if is_thread { Wakeup::Thread(waker) } else { Wakeup::Future(waker) };
                locked.room_waiters.join(position, wakeup);
                self.position = Some(position);
            }
            (None, Some(waker)) => locked.defer(UserCode::DropWaker(waker)),
            (_, None) => {}
        }
        Poll::Ready(match verdict {
            Verdict::Wait(_) if !may_overfill => return Poll::Pending,
            Verdict::Enter | Verdict::Wait(_) => Ok(Permit { locked, runs_here: false, due }),
            Verdict::RunHere => Ok(Permit { locked, runs_here: true, due }),
            Verdict::Refuse(reason, by_drain) => {
                Err(Refusal::new(&mut locked, reason, by_drain.then_some(request.site)))
            }
        })
    }

    fn leave_line(&mut self, locked: &mut Locked<'_>) -> Option<Position> {
        let position = self.position.take()?;
        if let Some(Wakeup::Future(waker)) = locked.room_waiters.leave(position) {
            locked.defer(UserCode::DropWaker(waker));
        }
        Some(position)
    }
}

impl Drop for Admission<'_, '_> {
    fn drop(&mut self) {
        if self.position.is_some() {
            let mut locked = Locked::new(self.engine);
            if let Some((line @ Line::Key(_), _)) = self.leave_line(&mut locked) {
                let wakeup = locked.room_waiters.offer(line, 1);
                locked.wake(wakeup);
            }
        }
    }
}
