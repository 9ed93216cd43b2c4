//! Those who wait for a pool: for room in it, for it to be idle, or for it to close.
//!
//! Threads and futures are both here as wakers, under tickets that grow with the order of arrival.
//!
//! The main lock guards them. A waiter joins in the same hold of the locks in which it has found that it
//! must wait, and releasing a `Locked` wakes whoever can go on. So no wake-up falls between the two.

use std::collections::BTreeMap;
use std::mem;
use std::task::Waker;

use crate::job::KeyId;

/// A future that is woken may not be polled for a long time, for instance because its executor's
/// thread waits for room too. So threads and futures have a line each, and both are offered the
/// same room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Line {
    Threads,
    Futures,
    /// Those whose key is full.
    Key(KeyId),
}

pub(crate) type Position = (Line, u64);

/// A waker, and whether it is user code.
pub(crate) enum Wakeup {
    Thread(Waker),
    Future(Waker),
}

#[derive(Default)]
pub(crate) struct RoomWaiters {
    waiting: BTreeMap<Position, Wakeup>,
    /// How many threads, and how many futures, have been woken and have not come back yet.
    offers: [u64; 2],
}

impl RoomWaiters {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The room that is kept for futures that have been woken.
    #[inline]
    pub(crate) fn offered_to_futures(&self) -> u64 {
        self.offers[1]
    }

    fn offers_of(&mut self, line: Line) -> Option<&mut u64> {
        match line {
            Line::Threads => Some(&mut self.offers[0]),
            Line::Futures => Some(&mut self.offers[1]),
            Line::Key(_) => None,
        }
    }

    pub(crate) fn join(&mut self, position: Position, wakeup: Wakeup) {
        self.waiting.insert(position, wakeup);
    }

    /// For a caller who has joined, and comes back. It gets its waker, unless that has been woken.
    pub(crate) fn leave(&mut self, position: Position) -> Option<Wakeup> {
        let unwoken = self.waiting.remove(&position);
        if let (None, Some(offers)) = (&unwoken, self.offers_of(position.0)) {
            *offers = offers.saturating_sub(1);
        }
        unwoken
    }

    /// The first in `line`, unless all the `room` has been offered to others of that line.
    pub(crate) fn offer(&mut self, line: Line, room: u64) -> Option<Wakeup> {
        if self.offers_of(line).is_some_and(|offers| *offers >= room) {
            return None;
        }
        let (&first, _) = self.waiting.range((line, 0)..=(line, u64::MAX)).next()?;
        if let Some(offers) = self.offers_of(line) {
            *offers += 1;
        }
        self.waiting.remove(&first)
    }

    /// The keys that callers wait for. There may be repeats.
    pub(crate) fn keys(&self) -> impl Iterator<Item = KeyId> {
        self.waiting.keys().rev().map_while(|&(line, _)| match line {
            Line::Key(key) => Some(key),
            Line::Threads | Line::Futures => None,
        })
    }

    /// Lets room that was offered, and not taken, be offered again.
    pub(crate) fn forget_offers(&mut self) {
        self.offers = [0; 2];
    }

    /// Takes out everybody, with no walk of what may be a million.
    pub(crate) fn dismiss(&mut self) -> impl Iterator<Item = Wakeup> + Send + use<> {
        mem::take(self).waiting.into_values()
    }
}

/// What counts as idle for a waiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Idleness {
    /// No task is left.
    Whole,
    /// None is left but those that are waiting for the pool. This is what such a task waits for.
    ButForWaiters,
    /// None is left but those that are waiting for the drain. This is what the drain waits for.
    Drained,
}

impl Idleness {
    pub(crate) const ALL: [Self; 3] = [Self::Whole, Self::ButForWaiters, Self::Drained];
}

/// They are all threads. A waiter whose ticket is gone has been released, even if the pool is busy
/// again by the time that it wakes.
#[derive(Default)]
pub(crate) struct IdleWaiters {
    by_idleness: [BTreeMap<u64, Waker>; 3],
    pub(crate) inside: WaitingInside,
}

/// How many of the pool's own tasks and rescues wait for it to be idle.
#[derive(Default)]
pub(crate) struct WaitingInside {
    pub(crate) all: u64,
    /// Those of them whose wait has no time limit.
    pub(crate) untimed: u64,
}

impl IdleWaiters {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.by_idleness.iter().all(BTreeMap::is_empty)
    }

    pub(crate) fn join(&mut self, idleness: Idleness, ticket: u64, waker: Waker) {
        self.by_idleness[idleness as usize].insert(ticket, waker);
    }

    pub(crate) fn is_waiting(&self, idleness: Idleness, ticket: u64) -> bool {
        self.by_idleness[idleness as usize].contains_key(&ticket)
    }

    /// True if the waiter had not been released.
    pub(crate) fn leave(&mut self, idleness: Idleness, ticket: u64) -> bool {
        self.by_idleness[idleness as usize].remove(&ticket).is_some()
    }

    pub(crate) fn release(&mut self, idleness: Idleness) -> impl Iterator<Item = Waker> + use<> {
        if idleness == Idleness::ButForWaiters {
            self.inside = WaitingInside::default();
        }
        mem::take(&mut self.by_idleness[idleness as usize]).into_values()
    }
}
