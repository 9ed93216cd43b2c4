//! What the store believes that one queue has to offer.
//!
//! It is a guess, which saves asking for what is not there. Each poll corrects it.

use std::time::{Duration, Instant};

use super::cursor::Cursor;
use crate::durable::record::{Level, NewRecord};
use crate::durable::tables::Position;
use crate::durable::tables::outlook::{Fronts, Outlook};
use crate::sync::{after, earliest, has_passed};

#[derive(Default)]
pub(super) struct Prospects {
    /// For each level, whether it has tasks that are due.
    pub(super) ready: [bool; 3],
    /// When to look at the inbox. `None` if it has nothing.
    pub(super) admit_at: Option<Instant>,
    /// When a delayed task or a retry will be due.
    pub(super) next_due: Option<Instant>,
    pub(super) is_paused: bool,
    /// Something has changed that only a poll can tell.
    pub(super) wants_poll: bool,
    cursors: Fronts<Cursor>,
}

impl Prospects {
    pub(super) fn has_ready(&self) -> bool {
        self.ready.contains(&true)
    }

    pub(super) fn needs_poll(&self) -> bool {
        self.wants_poll || has_passed(self.next_due)
    }

    /// Where to start reading.
    pub(super) fn positions(&mut self, uses_cursors: bool) -> Fronts<Position> {
        if !uses_cursors {
            return Fronts::FIRST;
        }
        let Fronts { ready, inbox } = &mut self.cursors;
        Fronts {
            ready: ready.each_mut().map(Cursor::position),
            inbox: inbox.each_mut().map(Cursor::position),
        }
    }

    /// Replaces the guess with what a poll has found.
    pub(super) fn note_poll(&mut self, outlook: &Outlook) {
        (self.ready, self.admit_at, self.wants_poll) = ([false; 3], None, false);
        (self.next_due, self.is_paused) = (outlook.next_due.and_then(after), outlook.is_paused);
        self.note_found(outlook);
    }

    /// Adds what a look has found. It may be out of date.
    pub(super) fn note_found(&mut self, outlook: &Outlook) {
        for (level, first) in Level::ALL.into_iter().zip(outlook.first.ready) {
            if let Some(position) = first {
                self.note_ready(level, position);
            }
        }
        for (range, first) in outlook.first.inbox.into_iter().enumerate() {
            if let Some(position) = first {
                self.note_arrival(range, position);
            }
        }
        if outlook.has_unmerged {
            self.admit_soon();
        }
    }

    /// True if a claim that began before this may have missed the task.
    pub(super) fn note_ready(&mut self, level: Level, position: Position) -> bool {
        self.ready[level as usize] = true;
        self.cursors.ready[level as usize].include(position)
    }

    /// True if the cursor had passed the row.
    pub(super) fn note_arrival(&mut self, range: usize, position: Position) -> bool {
        self.admit_soon();
        self.cursors.inbox[range].include(position)
    }

    pub(super) fn note_claimed(&mut self, level: Level, last: Position) {
        self.cursors.ready[level as usize].advance(last);
    }

    pub(super) fn note_admitted(&mut self, range: usize, last: Position) {
        self.cursors.inbox[range].advance(last);
    }

    pub(super) fn note_delay(&mut self, delay: Duration) {
        self.next_due = earliest(self.next_due, after(delay));
    }

    /// Notes a task that we have stored ourselves.
    pub(super) fn note_stored(&mut self, task: &NewRecord) {
        if task.at != 0 {
            // Only the database can compare a time with its clock.
            self.wants_poll = true;
        } else if !task.delay.is_zero() {
            self.note_delay(task.delay);
        } else if task.key.is_none() {
            self.ready[task.level as usize] = true;
        }
        if task.is_unique || task.key.is_some() && !task.may_be_delayed() {
            self.admit_soon();
        }
    }

    fn admit_soon(&mut self) {
        self.admit_at.get_or_insert_with(Instant::now);
    }
}
