//! Moving the rows of the inbox that are due into their queue. This fixes the order of each key.
//!
//! A key's line is in the order of its ids, and a row keeps its id as it moves. If the line already has
//! a later id, as it may for a delayed row, the row is *renumbered*: it gets a new id for its place in
//! the line, and users go on knowing it by its first one.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::batch_size::BatchSize;
use super::prospects::Prospects;
use super::twins;
use crate::durable::error::Fault;
use crate::durable::record::Level;
use crate::durable::tables::inbox::{Admitted, Arrival, Arrivals};
use crate::durable::tables::{Position, Tables};

/// The most rows, and about the most bytes, that one transaction moves in their order.
const MAX_ROWS: usize = 1000;
const MAX_BYTES: usize = 8 << 20;

/// How many rows of a higher priority it looks at further back.
const MAX_URGENT: usize = 200;

/// How long to leave the inbox to another process that is admitting.
const BUSY_PAUSE: Duration = Duration::from_millis(5);

/// It updates `prospects` as if the commit had happened. After an error they need a poll.
pub(super) fn admit(
    tables: &mut Tables<'_>,
    queue: &str,
    prospects: &mut Prospects,
    uses_cursors: bool,
    size: &mut BatchSize,
) -> Result<(), Fault> {
    let (began, limit) = (Instant::now(), size.up_to(MAX_ROWS));
    let from = prospects.positions(uses_cursors).inbox;
    let Some(Arrivals { ranges, unmerged, newest }) = tables.arrivals(queue, from, limit)? else {
        prospects.admit_at = Some(Instant::now() + BUSY_PAUSE);
        return Ok(());
    };
    if find_passed_rows(&ranges, prospects) {
        return Ok(());
    }
    let found = ranges[0].len() + ranges[1].len();
    let mut batch = within_bytes(in_order(ranges).take(limit));
    let has_backlog = batch.len() < found || found >= limit;
    let mut last = [None; 2];
    for arrival in &batch {
        last[usize::from(arrival.position.time != 0)] = Some(arrival.position);
    }
    if has_backlog {
        add_urgent(tables, queue, &mut batch)?;
    }

    let unique = batch.iter().filter(|it| it.is_unique).filter_map(|it| it.key.as_deref());
    let unique_keys: Vec<_> = unique.chain(unmerged.iter().map(Vec::as_slice)).collect();
    if !unmerged.is_empty() || batch.iter().any(|arrival| arrival.key.is_some()) {
        tables.lock_queue(queue)?;
    }
    let merged = twins::merge(tables, queue, unique_keys, newest)?;
    batch.retain(|arrival| merged.may_admit(arrival));
    let admitted = choose_ids(&batch);
    // A leading row needs no unblocking. But if there is time, that mends a line whose first task
    // somebody has deleted by hand.
    let blocked: HashSet<_> = admitted.following.iter().chain(&admitted.renumbered).collect();
    let unsure = batch.iter().filter(|it| !has_backlog || blocked.contains(&it.position.id));
    let keys = unsure.filter_map(|it| it.key.as_deref()).chain(merged.changed_keys()).collect();
    for task in tables.admit(queue, &admitted, keys)? {
        prospects.note_ready(task.level, task.position);
    }

    for (range, position) in last.into_iter().enumerate() {
        if let Some(position) = position.filter(|_| merged.is_complete()) {
            prospects.note_admitted(range, position);
        }
    }
    // A merge may have changed when a task is due, or its level.
    prospects.wants_poll |= merged.changed_keys().next().is_some();
    let has_more = has_backlog || unmerged.len() >= limit || !merged.is_complete();
    size.note(batch.len(), began.elapsed());
    prospects.admit_at = has_more.then(Instant::now);
    Ok(())
}

/// A cursor may have passed a row that was committed late, and no later row of its key may overtake it.
/// True if the cursors have been set back for such a row.
fn find_passed_rows(ranges: &[Vec<Arrival>; 2], prospects: &mut Prospects) -> bool {
    let mut others = ranges.iter().flatten().filter_map(|it| it.first_other).peekable();
    if others.peek().is_none() {
        return false;
    }
    let seen: HashSet<_> = ranges.iter().flatten().map(|arrival| arrival.position.id).collect();
    let last_seen = seen.iter().max().copied().unwrap_or(0);
    match others.filter(|id| *id < last_seen && !seen.contains(id)).min() {
        // Nothing says in which of the two ranges it is.
        Some(id) => {
            prospects.note_arrival(0, Position { time: 0, id })
                | prospects.note_arrival(1, Position::FIRST)
        }
        None => false,
    }
}

/// Rows that were never delayed keep the order in which they were stored, even if the clock has been
/// set back. A delayed row takes its place among them at the time when it became due.
fn in_order([prompt, delayed]: [Vec<Arrival>; 2]) -> impl Iterator<Item = Arrival> {
    let (mut delayed, mut prompt) = (delayed.into_iter().peekable(), prompt.into_iter().peekable());
    std::iter::from_fn(move || {
        let next = prompt.peek().map(|it| Position { time: it.created, id: it.position.id });
        delayed.next_if(|it| next.is_none_or(|next| it.position < next)).or_else(|| prompt.next())
    })
}

fn within_bytes(arrivals: impl Iterator<Item = Arrival>) -> Vec<Arrival> {
    let mut bytes = 0;
    let fits = |arrival: &Arrival| {
        bytes += arrival.bytes;
        bytes <= MAX_BYTES
    };
    arrivals.take_while(fits).collect()
}

/// Adds rows from further back that outrank one in the batch, if no row of their key is ahead of them.
fn add_urgent(tables: &mut Tables<'_>, queue: &str, batch: &mut Vec<Arrival>) -> Result<(), Fault> {
    let lowest = batch.iter().map(|arrival| arrival.level).max().unwrap_or(Level::High);
    for level in Level::ALL.into_iter().filter(|level| *level < lowest) {
        let taken: HashSet<_> = batch.iter().map(|arrival| arrival.position.id).collect();
        let limit = MAX_URGENT + batch.iter().filter(|arrival| arrival.level == level).count();
        let may_go_ahead = |Arrival { position, first_other, .. }: &Arrival| {
            let is_first =
                first_other.is_none_or(|other| position.time == 0 && position.id < other);
            is_first && !taken.contains(&position.id)
        };
        let urgent = tables.urgent_arrivals(queue, level, limit)?;
        batch.extend(within_bytes(urgent.into_iter().filter(may_go_ahead)));
    }
    Ok(())
}

/// Finds the rows that can keep their ids, and those that must be renumbered.
fn choose_ids(batch: &[Arrival]) -> Admitted {
    let (mut admitted, mut last_ids) = (Admitted::default(), HashMap::new());
    for &Arrival { position: Position { id, .. }, ref key, last_blocked, .. } in batch {
        let Some(key) = key else {
            admitted.leading.push(id);
            continue;
        };
        let earlier = last_ids.insert(key, id);
        if id <= earlier.unwrap_or(last_blocked) {
            admitted.renumbered.push(id);
            last_ids.insert(key, i64::MAX);
        } else if earlier.is_some() {
            admitted.following.push(id);
        } else {
            admitted.leading.push(id);
        }
    }
    admitted
}
