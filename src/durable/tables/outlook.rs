//! Looking for what a queue has to offer, without changing anything.

use std::time::Duration;

use super::{Position, Tables, texts};
use crate::durable::database::Param;
use crate::durable::error::Fault;
use crate::durable::record::Level;

/// One value for each range of an index from whose front a queue takes rows.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fronts<T> {
    /// The ready tasks, for each level.
    pub(crate) ready: [T; 3],
    /// The rows of the inbox that were never delayed, and those that were.
    pub(crate) inbox: [T; 2],
}

impl Fronts<Position> {
    pub(crate) const FIRST: Self =
        Self { ready: [Position::FIRST; 3], inbox: [Position::FIRST; 2] };
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outlook {
    /// The first rows that are due.
    pub(crate) first: Fronts<Option<Position>>,
    /// How long it is until more will be due.
    pub(crate) next_due: Option<Duration>,
    /// A delayed row of the inbox has yet to replace its twins.
    pub(crate) has_unmerged: bool,
    /// A program that uses format 1 has set a task aside after a crash.
    pub(crate) has_set_aside: bool,
    pub(crate) is_paused: bool,
    /// It changes when a running task is cancelled.
    pub(crate) cancels: i64,
}

/// The bounds of `@delayed_to` for one of the inbox's two ranges: where to start, and whether to go on
/// up to the present.
pub(super) fn inbox_range(range: usize, from: Position) -> (Position, i64) {
    let is_delayed = range as i64;
    (from.max(Position { time: is_delayed, id: 0 }), is_delayed)
}

const READY: &str = "FROM pool_factory_tasks
    WHERE @is_unclaimed AND queue = :queue AND state = @READY AND priority = :priority";

pub(super) const DUE_IN_INBOX: &str = "FROM pool_factory_inbox AS arrival
    WHERE queue = :queue AND @inbox_from AND @delayed_to <= @now * :is_delayed";

impl Tables<'_> {
    /// For each queue, what it has from the given positions on. Also how long the server needed.
    pub(crate) fn outlook(
        &mut self,
        queues: &[(&str, Fronts<Position>)],
    ) -> Result<(Vec<Outlook>, Duration), Fault> {
        // One position of the lists for each range of each queue.
        let ranges = |count| (0..queues.len()).flat_map(move |it| (0..count).map(move |r| (it, r)));
        let common = |count| {
            params! {
                index: Param::ints(ranges(count).map(|(index, _)| index as i64)),
                range: Param::ints(ranges(count).map(|(_, range)| range as i64)),
                queue: texts(ranges(count).map(|(index, _)| queues[index].0)),
            }
        };

        let from = || ranges(3).map(|(index, level)| queues[index].1.ready[level]);
        let mut params = common(3);
        params.extend(params! {
            priority: Param::ints(ranges(3).map(|(_, level)| Level::ALL[level].priority())),
            from_time: Param::ints(from().map(|it| it.time)),
            from_id: Param::ints(from().map(|it| it.id)),
        });
        let first = format!("{READY} AND @ready_from AND due <= @now ORDER BY due, id LIMIT 1");
        let next = format!("{READY} AND due > @now ORDER BY due, id LIMIT 1");
        let ready = self.query(
            &format!(
                "SELECT :index, :range, (SELECT due {first}), (SELECT id {first}),
                     (SELECT due {next}) - @now, @micros_used @from_lists"
            ),
            params,
        );

        let from = || ranges(2).map(|(index, it)| inbox_range(it, queues[index].1.inbox[it]));
        let mut params = common(2);
        params.extend(params! {
            from_time: Param::ints(from().map(|it| it.0.time)),
            from_id: Param::ints(from().map(|it| it.0.id)),
            is_delayed: Param::ints(from().map(|it| it.1)),
        });
        let first = format!("{DUE_IN_INBOX} ORDER BY @delayed_to, id LIMIT 1");
        let inbox = self.query(
            &format!(
                "SELECT :index, :range, (SELECT @delayed_to {first}), (SELECT id {first}),
                     (SELECT not_before FROM pool_factory_inbox
                      WHERE :is_delayed <> 0 AND queue = :queue AND @delayed_to > @now
                      ORDER BY @delayed_to, id LIMIT 1) - @now,
                     @micros_used @from_lists"
            ),
            params,
        );

        let flags = self.query(
            "SELECT :index,
                 (SELECT 1 FROM pool_factory_inbox WHERE @queue_is AND @is_unmerged
                  ORDER BY queue, id LIMIT 1),
                 (SELECT 1 FROM pool_factory_tasks
                  WHERE @is_unclaimed AND queue = :queue AND state = @READY_IN_FORMAT_1
                  ORDER BY priority, due, id LIMIT 1),
                 (SELECT CAST(is_paused AS integer) FROM pool_factory_queues WHERE queue = :queue),
                 (SELECT cancels FROM pool_factory_queues WHERE queue = :queue)
             @from_lists",
            common(1),
        );

        let (mut outlooks, mut micros) = (vec![Outlook::default(); queues.len()], [0; 2]);
        self.database.query_all(&[ready, inbox, flags], true, &mut |query, row| {
            let outlook = &mut outlooks[row.int(0) as usize];
            let firsts = match query {
                0 => &mut outlook.first.ready[..],
                1 => &mut outlook.first.inbox[..],
                _ => {
                    (outlook.has_unmerged, outlook.has_set_aside) =
                        (row.is_true(1), row.is_true(2));
                    (outlook.is_paused, outlook.cancels) = (row.is_true(3), row.int(4));
                    return;
                }
            };
            firsts[row.int(1) as usize] = Position::read(row, 2);
            outlook.next_due = outlook.next_due.into_iter().chain(row.duration(4)).min();
            micros[query] = row.int(5).max(0) as u64;
        })?;
        Ok((outlooks, Duration::from_micros(micros.iter().sum())))
    }

    /// Lets the tasks run that a program of format 1 has set aside. It counted crashes differently.
    pub(crate) fn restore_set_aside(&mut self, queue: &str) -> Result<(), Fault> {
        self.share_queues(vec![queue])?;
        self.execute(
            "UPDATE pool_factory_tasks SET state = @READY, crashes = 0
             WHERE @is_unclaimed AND queue = :queue AND state = @READY_IN_FORMAT_1",
            params! { queue: queue },
        )
    }
}
