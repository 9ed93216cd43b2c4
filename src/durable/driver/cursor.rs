//! Where to start reading an index whose front is full of deleted rows.
//!
//! While another connection holds an old snapshot, as a backup does, PostgreSQL can remove nothing from
//! an index, and each claim would step over all the tasks that have run since. So once a look from the
//! beginning has become slow, the store starts near its last claim instead. A row can still appear
//! further ahead: another process gives a task back, or commits late. The housekeeping thread finds
//! those, by looking from the beginning now and then.

use std::time::{Duration, Instant};

use crate::durable::tables::Position;

/// A cursor follows this far behind, so that it does not pass the pushes that are being committed.
const LAG: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor {
    position: Position,
    /// Where it will move to, and when.
    next: Option<(Position, Instant)>,
    /// The furthest row that has been taken.
    furthest: Position,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { position: Position::FIRST, next: None, furthest: Position::FIRST }
    }
}

impl Cursor {
    pub(super) fn position(&mut self) -> Position {
        let now = Instant::now();
        if let Some((position, _)) = self.next.take_if(|(_, due)| *due <= now) {
            self.position = position;
        }
        if self.next.is_none() && self.furthest > self.position {
            self.next = Some((self.furthest, now + LAG));
        }
        self.position
    }

    /// Notes that all the rows up to `position` have been taken.
    pub(super) fn advance(&mut self, position: Position) {
        self.furthest = position;
        self.position();
    }

    /// Notes that there is a row at `position`. True if the cursor had passed it.
    pub(super) fn include(&mut self, position: Position) -> bool {
        let had_passed = position < self.position;
        self.position = self.position.min(position);
        self.furthest = self.furthest.min(position);
        if let Some((next, _)) = &mut self.next {
            *next = position.min(*next);
        }
        had_passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(id: i64) -> Position {
        Position { time: 7, id }
    }

    fn after_lag(cursor: &mut Cursor) -> Position {
        if let Some((_, due)) = &mut cursor.next {
            *due = Instant::now();
        }
        cursor.position()
    }

    #[test]
    fn a_cursor_follows_the_claims_late_and_never_passes_a_known_row() {
        let mut cursor = Cursor::default();
        cursor.advance(at(10));
        cursor.advance(at(20));
        assert_eq!(cursor.position, Position::FIRST);
        assert_eq!(after_lag(&mut cursor), at(10));

        assert!(!cursor.include(at(15)));
        assert_eq!([after_lag(&mut cursor), after_lag(&mut cursor)], [at(15), at(15)]);
        assert!(cursor.include(at(3)));
        assert_eq!(after_lag(&mut cursor), at(3));
    }
}
