//! Asking to enter, and waiting for room, for threads and futures alike.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::admission::{Pass, Verdict};
use super::wait_graph::Edges;
use super::{Door, Engine, Locked, context, pace, unique_id};
use crate::config::Overflow;
use crate::error::RejectReason;
use crate::sync::{Parker, linger};

/// How often a producer lingers for room before it goes to sleep.
const BRISK_TRIES: usize = 8;

impl Engine {
    /// Gets leave for one task to enter, waiting for it if the rules say so.
    pub(super) fn admit<'a>(self: &'a Arc<Self>, door: Door) -> Result<Pass<'a>, RejectReason> {
        let mut line = Line::new(self, door, Waiter::Thread);
        // While tasks are brisk, room comes sooner than a sleeper would wake.
        for _ in 0..BRISK_TRIES {
            match line.ask(None) {
                Poll::Ready(answer) => return answer,
                Poll::Pending if line.brisk => {}
                Poll::Pending => break,
            }
        }
        Parker::block_on(None, |waker| line.ask(Some(waker.clone())))
            .expect("a wait without a limit ends with an answer")
    }
}

/// A future that is woken may not be polled for a long time, for instance because its executor's
/// thread is in line too. So each kind has a line of its own, and both are offered the same room.
#[derive(Clone, Copy)]
pub(crate) enum Waiter {
    Thread,
    Future,
}

/// One caller's place in the line for room.
pub(crate) struct Line<'a> {
    engine: &'a Arc<Engine>,
    door: Door,
    waiter: Waiter,
    /// Kept when the caller is woken and finds the room taken, so that it stays in front.
    ticket: Option<u64>,
    edges: Option<Edges>,
    /// Whether the caller lingered after it last asked.
    brisk: bool,
}

impl<'a> Line<'a> {
    pub(crate) fn new(engine: &'a Arc<Engine>, door: Door, waiter: Waiter) -> Self {
        Self { engine, door, waiter, ticket: None, edges: None, brisk: false }
    }

    /// If the answer is to wait, `waker` is woken when it is worth asking again.
    pub(crate) fn ask(&mut self, waker: Option<Waker>) -> Poll<Result<Pass<'a>, RejectReason>> {
        if self.engine.is_orphaned() {
            return Poll::Ready(Err(RejectReason::Forked));
        }
        if self.ticket.is_none() && !self.engine.admits_caller() {
            return Poll::Ready(Err(self.engine.turn_away()));
        }
        let mut locked = self.engine.lock();
        let verdict = locked.judge(self.door);
        if waker.is_none() && matches!(verdict, Verdict::Enter | Verdict::Wait) {
            let time = locked.linger_for_room(self.door);
            self.brisk = time.map(|time| locked.after.then(move || linger(time))).is_some();
        }
        if matches!(verdict, Verdict::Wait) && self.may_wait() {
            let ticket = *self.ticket.get_or_insert_with(unique_id);
            let replaced = waker.and_then(|waker| {
                locked.outlet.want_room[self.waiter as usize].insert(ticket, waker)
            });
            drop(locked);
            drop(replaced);
            return Poll::Pending;
        }
        self.leave(&mut locked);
        locked.after.drop_unwoken(waker);
        Poll::Ready(match verdict {
            Verdict::Refuse(reason) => Err(locked.reject(reason)),
            Verdict::RunHere => Ok(Pass { locked, run_here: true }),
            Verdict::Enter | Verdict::Wait => Ok(Pass { locked, run_here: false }),
        })
    }

    /// False if the wait could never end, in which case the task goes in past the bound.
    fn may_wait(&mut self) -> bool {
        if self.edges.is_none() {
            self.edges = Edges::add(context::pools().map(|id| id.pool), self.engine.id.pool);
        }
        self.edges.is_some()
    }

    fn leave(&mut self, locked: &mut Locked<'_>) {
        self.edges = None;
        if let Some(ticket) = self.ticket.take() {
            locked
                .after
                .drop_unwoken(locked.outlet.want_room[self.waiter as usize].remove(&ticket));
        }
    }
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        if self.ticket.is_some() && !self.engine.is_orphaned() {
            let mut locked = self.engine.lock();
            self.leave(&mut locked);
            locked.notify();
        }
    }
}

impl Locked<'_> {
    /// How long a producer should keep off the workers' heels, in a pool that is nearly full.
    fn linger_for_room(&mut self, door: Door) -> Option<Duration> {
        let crew = &self.intake.crew;
        let waits = crew.plan.overflow == Overflow::Block && matches!(door, Door::Any | Door::Wait);
        let bound = crew.bound();
        let time = pace::time_to_make_room(self.room(), bound)?;
        (waits && self.outlet.brisk && !context::works_for(self.engine)).then_some(time)
    }
}
