//! The last tick of each schedule.

use super::Tables;
use crate::durable::clock::system_time;
use crate::durable::error::Fault;
use crate::durable::stats::StoredSchedule;

/// Two times by the database's clock.
pub(crate) struct LastTick {
    /// The last tick, or the first declaration if there has been none.
    pub(crate) last: i64,
    pub(crate) now: i64,
}

impl Tables<'_> {
    /// It gives a schedule its row, if this is its first declaration.
    pub(crate) fn last_tick(&mut self, queue: &str, name: &str) -> Result<LastTick, Fault> {
        self.execute(
            "INSERT INTO pool_factory_schedules (queue, name, declared) VALUES (:queue, :name, @now)
             ON CONFLICT DO NOTHING",
            params! { queue: queue, name: name },
        )?;
        let mut rows = self.rows(
            "SELECT coalesce((SELECT coalesce(last_tick, declared) FROM pool_factory_schedules
                              WHERE queue = :queue AND name = :name), @now), @now",
            params! { queue: queue, name: name },
            |row| LastTick { last: row.int(0), now: row.int(1) },
        )?;
        Ok(rows.remove(0))
    }

    /// Records that all ticks up to `now` have been made. False if another process was first.
    pub(crate) fn tick(&mut self, queue: &str, name: &str, seen: &LastTick) -> Result<bool, Fault> {
        let template = "UPDATE pool_factory_schedules SET last_tick = :tick
            WHERE queue = :queue AND name = :name AND coalesce(last_tick, declared) = :last RETURNING 1";
        let params = params! { queue: queue, name: name, tick: seen.now, last: seen.last };
        Ok(self.number(template, params)? != 0)
    }

    pub(crate) fn schedules(&mut self, queue: &str) -> Result<Vec<StoredSchedule>, Fault> {
        self.rows(
            "SELECT name, last_tick FROM pool_factory_schedules WHERE queue = :queue ORDER BY name",
            params! { queue: queue },
            |row| StoredSchedule {
                name: row.text(0).unwrap_or_default(),
                last_tick: row.optional_int(1).map(system_time),
            },
        )
    }
}
