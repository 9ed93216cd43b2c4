//! Moving the rows of the inbox that are due into their queue. This fixes the order of each key.

use super::error::Fault;
use super::tables::{Arrival, Outlook, Tables};

/// The most rows, and about the most bytes, that one transaction moves.
const MAX_ROWS: usize = 2000;
const MAX_BYTES: usize = 16 << 20;

pub(super) fn admit(
    tables: &mut Tables<'_>,
    queue: &str,
    outlook: &mut Outlook,
) -> Result<(), Fault> {
    let found = tables.arrivals(queue, MAX_ROWS)?;
    let count = found.len();
    let mut bytes = 0;
    let fits = |arrival: &Arrival| {
        bytes += arrival.bytes;
        bytes <= MAX_BYTES
    };
    let arrivals: Vec<_> = in_order(found).take(MAX_ROWS).take_while(fits).collect();
    outlook.has_arrivals = arrivals.len() < count || count >= MAX_ROWS;
    if !arrivals.is_empty() {
        tables.admit(&arrivals)?;
        let keys = arrivals.iter().filter_map(|arrival| arrival.key.as_deref());
        for level in tables.unblock(queue, keys.collect())? {
            outlook.ready[level] = true;
        }
        if arrivals.iter().any(|arrival| arrival.key.is_none()) {
            outlook.ready = [true; 3];
        }
    }
    Ok(())
}

/// Rows that were never delayed keep the order in which they were stored, even if the clock has been
/// set back. A delayed row takes its place among them at the time when it became due.
fn in_order(arrivals: Vec<Arrival>) -> impl Iterator<Item = Arrival> {
    let (mut delayed, mut prompt): (Vec<_>, Vec<_>) =
        arrivals.into_iter().partition(|arrival| arrival.was_delayed);
    delayed.sort_unstable_by_key(|arrival| (arrival.due, arrival.id));
    prompt.sort_unstable_by_key(|arrival| arrival.id);
    let (mut delayed, mut prompt) = (delayed.into_iter().peekable(), prompt.into_iter().peekable());
    std::iter::from_fn(move || {
        let next = prompt.peek().map_or((i64::MAX, 0), |arrival| (arrival.due, arrival.id));
        delayed.next_if(|arrival| (arrival.due, arrival.id) < next).or_else(|| prompt.next())
    })
}
