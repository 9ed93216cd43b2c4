//! How many rows one transaction should change.
//!
//! SQLite has one write lock, which the application may be waiting for. So a transaction there is sized
//! by how long the last ones took. A server lets others write meanwhile, and gets the largest size.

use std::time::Duration;

use crate::durable::database::Dialect;

const TARGET: Duration = Duration::from_millis(15);

/// The size before anything has been measured, and the least.
const FIRST: usize = 250;
const LEAST: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct BatchSize {
    rows: usize,
    is_fixed: bool,
}

impl BatchSize {
    pub(super) fn new(dialect: &Dialect) -> Self {
        let is_fixed = dialect.has_server;
        Self { rows: if is_fixed { usize::MAX } else { FIRST }, is_fixed }
    }

    pub(super) fn up_to(self, most: usize) -> usize {
        self.rows.min(most)
    }

    /// `took` leaves out the wait for the lock, and the commit.
    pub(super) fn note(&mut self, rows: usize, took: Duration) {
        if !self.is_fixed && rows >= LEAST {
            self.rows = ((rows as f64 * TARGET.div_duration_f64(took)) as usize).max(LEAST);
        }
    }
}
