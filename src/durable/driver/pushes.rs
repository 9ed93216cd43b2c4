//! Storing the pushes of many callers with one sync.

use std::collections::VecDeque;
use std::time::Instant;

use crate::durable::database::Mode;
use crate::durable::error::{Error, Fault};
use crate::durable::mailbox::Push;
use crate::durable::record::NewRecord;
use crate::durable::tables::Connection;

type Pushes = VecDeque<(Instant, Push)>;

/// About the most that one statement inserts. A task counts as its payload and `ROW_BYTES` more.
const STATEMENT_BYTES: usize = 2 << 20;
const ROW_BYTES: usize = 400;

/// How many of the first `items` go into one statement. It is at least one, if there are any.
fn fitting<T>(items: impl IntoIterator<Item = T>, size: impl Fn(T) -> usize) -> usize {
    let sums =
        items.into_iter().scan(0, |sum, item| Some(std::mem::replace(sum, *sum + size(item))));
    sums.take_while(|&before| before < STATEMENT_BYTES).count()
}

fn size(task: &NewRecord) -> usize {
    task.payload.len() + ROW_BYTES
}

/// Takes the pushes for one transaction.
pub(super) fn next_batch(waiting: &mut Pushes) -> Vec<(Instant, Push)> {
    let count = fitting(&*waiting, |(_, push)| push.tasks.iter().map(size).sum());
    waiting.drain(..count).collect()
}

pub(super) fn insert(
    connection: &mut Connection,
    mut tasks: &[(&str, &NewRecord)],
    owner: Option<i64>,
) -> Result<(), Fault> {
    connection.transaction(Mode::Synced, |tables| {
        while !tasks.is_empty() {
            let (now, later) = tasks.split_at(fitting(tasks, |(_, task)| size(task)));
            // A huge `push_all` could outlast our lease. Nobody removes an owner whose row is locked.
            if let Some(owner) = owner.filter(|_| !later.is_empty() && tables.dialect.has_server) {
                tables.renew_owner(owner)?;
                tables.database.interrupt_at(None);
            }
            tables.insert(now)?;
            tasks = later;
        }
        Ok(())
    })
}

/// Tells the callers, or puts them back in line if another try may work.
pub(super) fn answer(
    batch: Vec<(Instant, Push)>,
    stored: Result<(), Fault>,
    waiting: &mut Pushes,
) -> Result<(), Error> {
    let can_repeat = stored.as_ref().is_err_and(|fault| fault.can_repeat);
    let result = stored.map_err(Error::from);
    if can_repeat {
        batch.into_iter().rev().for_each(|push| waiting.push_front(push));
    } else {
        batch.into_iter().for_each(|(_, push)| _ = push.reply.send(result.clone()));
    }
    result
}
