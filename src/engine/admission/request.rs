//! Asking to enter, and waiting for room, for threads and futures alike.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::permit::{InboxPermit, Permit};
use super::refusal::Refusal;
use super::rules::{Request, Verdict, admits_caller, is_follow_up, judge};
use crate::engine::running::context;
use crate::engine::state::{Engine, Line, Locked, Position, UserCode, Wakeup};
use crate::engine::waits::circles::{self, Goal, Waiting};
use crate::engine::workers::start::start_first;
use crate::error::RejectReason;
use crate::job::{KeyId, Task};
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
    if engine.is_forked() || !engine.stage().is_open() || context::home() == Some(engine.id()) {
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
    (came || has_allowance).then(|| InboxPermit::get(engine)).flatten()
}

/// Gets a permit, and waits for it if the rules say so.
pub(crate) fn admit<'a>(
    engine: &'a Arc<Engine>,
    request: Request<'_>,
) -> Result<Permit<'a>, Refusal> {
    let mut admission = Admission::new(engine, request, Line::Threads);
    match admission.ask(None) {
        Poll::Ready(answer) => answer,
        Poll::Pending => circles::block_on(engine, |waker| admission.ask(Some(waker))),
    }
}

/// The same, but a wait for room ends when the handle of `other` resolves. That gives a refusal that is
/// not counted, since the caller is to ask again.
pub(crate) fn admit_until<'a>(
    engine: &'a Arc<Engine>,
    request: Request<'_>,
    other: &Task,
) -> Result<Permit<'a>, Refusal> {
    let mut admission = Admission::new(engine, request, Line::Threads);
    if let Poll::Ready(answer) = admission.ask(None) {
        return answer;
    }
    let mut has_ended = other.waiter();
    circles::block_on(engine, |waker| match admission.ask(Some(waker)) {
        Poll::Pending => has_ended(waker).map(|()| Err(Refusal::uncounted(RejectReason::Full))),
        answer => answer,
    })
}

/// One caller's request, and its place in the line for room.
pub(crate) struct Admission<'a, 'r> {
    engine: &'a Arc<Engine>,
    request: Request<'r>,
    /// `Line::Threads` or `Line::Futures`.
    kind: Line,
    /// The ticket is kept when the caller is woken and finds the room taken, so that it stays in front.
    position: Option<Position>,
    /// For a caller that is itself a task, whose wait may be a part of a circle.
    waiting: Option<Waiting>,
}

impl<'a, 'r> Admission<'a, 'r> {
    pub(crate) fn for_future(engine: &'a Arc<Engine>, request: Request<'r>) -> Self {
        Self::new(engine, request, Line::Futures)
    }

    fn new(engine: &'a Arc<Engine>, request: Request<'r>, kind: Line) -> Self {
        Self { engine, request, kind, position: None, waiting: None }
    }

    /// If the answer is to wait, `waker` is woken when it is worth asking again.
    pub(crate) fn ask(&mut self, waker: Option<&Waker>) -> Poll<Result<Permit<'a>, Refusal>> {
        let engine = self.engine;
        if engine.is_forked() {
            return Poll::Ready(Err(Refusal::uncounted(RejectReason::Forked)));
        }
        if self.position.is_none() && !engine.stage().is_open() && !is_follow_up(engine) {
            return Poll::Ready(Err(Refusal::of_outsider(engine)));
        }
        loop {
            // The graph cannot be left under the pool's locks, so it is left before each try.
            let breaks_circle = self.waiting.take().and_then(Waiting::end).is_some();
            let key = match self.ask_once(waker.cloned(), breaks_circle) {
                Ok(answer) => return Poll::Ready(answer),
                Err(key) => key,
            };
            let Some(waker) = waker else {
                return Poll::Pending;
            };
            let goal = key.map_or(Goal::Room, Goal::RoomForKey);
            self.waiting = match self.kind {
                Line::Futures => Waiting::begin_for_future(engine, goal, waker),
                _ => Waiting::begin(engine, goal, waker),
            };
            if !self.waiting.as_ref().is_some_and(Waiting::has_remedy) {
                return Poll::Pending;
            }
        }
    }

    /// An error is the verdict to wait, for the pool or for that key.
    fn ask_once(
        &mut self,
        waker: Option<Waker>,
        breaks_circle: bool,
    ) -> Result<Result<Permit<'a>, Refusal>, Option<KeyId>> {
        let (engine, request) = (self.engine, self.request);
        let due = request.due(engine);
        let (has_timer, due) = (due.is_ok(), due.unwrap_or_default());

        let mut locked = Locked::new(engine);
        if request.lacks_worker(&locked) && admits_caller(engine) {
            drop(locked);
            let entering = start_first(engine);
            locked = Locked::new(engine);
            entering.finish(&mut locked);
        }
        let left = self.leave_line(&mut locked);
        let lacks_thread = !has_timer || request.lacks_worker(&locked);
        // A caller who has been woken for room does not stand back for the others who have.
        let line = if left.is_some() { Line::Threads } else { self.kind };
        let verdict = match lacks_thread && admits_caller(engine) {
            true => Verdict::Refuse(RejectReason::NoThread, false),
            false => judge(&mut locked, request, due, line),
        };

        let line = match verdict {
            Verdict::Wait(key) if !breaks_circle => Some(key.map_or(self.kind, Line::Key)),
            _ => None,
        };
        // The place that this caller may have been woken for goes to the next of its key.
        if let Some((from @ Line::Key(_), _)) = left.filter(|&(from, _)| Some(from) != line) {
            let wakeup = locked.room_waiters.offer(from, 1);
            locked.wake(wakeup);
        }
        match (line, waker) {
            (Some(line), Some(waker)) => {
                let position = (line, left.map_or_else(unique_id, |(_, ticket)| ticket));
                let is_thread = self.kind == Line::Threads;
                let wakeup = if is_thread { Wakeup::Thread(waker) } else { Wakeup::Future(waker) };
                locked.room_waiters.join(position, wakeup, context::works_for(|_| true));
                self.position = Some(position);
            }
            (_, Some(waker)) => locked.defer(UserCode::DropWaker(waker)),
            (_, None) => {}
        }
        match verdict {
            Verdict::Wait(key) if !breaks_circle => Err(key),
            Verdict::Enter | Verdict::Wait(_) => Ok(Ok(Permit { locked, runs_here: false, due })),
            Verdict::RunHere => Ok(Ok(Permit { locked, runs_here: true, due })),
            Verdict::Refuse(reason, by_drain) => {
                Ok(Err(Refusal::new(&mut locked, reason, by_drain.then_some(request.site))))
            }
        }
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
        if self.position.is_some() && !self.engine.is_forked() {
            let mut locked = Locked::new(self.engine);
            if let Some((line @ Line::Key(_), _)) = self.leave_line(&mut locked) {
                let wakeup = locked.room_waiters.offer(line, 1);
                locked.wake(wakeup);
            }
        }
    }
}
