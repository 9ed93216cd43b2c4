//! The commands `retry` and `cancel`: count, ask, and then change the tasks in pieces.

use std::io::{self, IsTerminal, Write};

use pool_factory::durable::{Error, Filter, State};

use crate::Queue;
use crate::arguments::{Change, STATES};
use crate::failure::Failure;
use crate::progress::{self, Progress};
use crate::text::{counted, escape, note};

#[derive(Clone, Copy)]
pub enum Action {
    Retry,
    Cancel,
}

pub fn run(
    action: Action,
    queue: &Queue,
    change: &Change,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let filter = change.selection.filter();
    let (states, pieces, [question, doing, done]) = match action {
        Action::Retry => (
            filter.retried_states(),
            queue.retry_now_in_pieces(&filter),
            ["Run now?", "Retrying", "Retried"],
        ),
        Action::Cancel => (
            change.selection.state.map_or(STATES.to_vec(), |state| vec![state]),
            queue.cancel_in_pieces(&filter),
            ["Delete for good?", "Cancelling", "Cancelled"],
        ),
    };
    if states.is_empty() {
        return Err(Failure::other("only dead, retrying and delayed tasks can be retried"));
    }

    let counts = progress::during("Counting", || count_by_state(queue, &filter, &states))?;
    let total = counts.iter().map(|(_, count)| count).sum();
    note(describe_matches(queue, total, &counts, &states));
    let can_ask = io::stdin().is_terminal() && io::stderr().is_terminal();
    if !change.yes && !can_ask {
        return Err(Failure::other("there is no terminal to ask on; add --yes to go ahead"));
    }
    if total > 0 && !change.yes && !is_confirmed(question)? {
        return Err(Failure::other("the answer was not yes, so nothing was changed"));
    }

    let mut changed = 0;
    if total > 0 {
        let progress = Progress::new(doing, total);
        for piece in pieces {
            let so_far = counted(progress.done(), "task");
            progress.add(piece.map_err(|error| {
                Failure::other(format!(
                    "{error}. {done} {so_far} before that; run it again for the rest"
                ))
            })?);
        }
        changed = progress.done();
    }
    Ok(writeln!(out, "{done} {}.", counted(changed, "task"))?)
}

/// Leaves out the states in which no task matches.
fn count_by_state(
    queue: &Queue,
    filter: &Filter,
    states: &[State],
) -> Result<Vec<(State, u64)>, Error> {
    let mut counts = Vec::new();
    for &state in states {
        let count = queue.count(&filter.clone().state(state))?;
        if count > 0 {
            counts.push((state, count));
        }
    }
    Ok(counts)
}

fn describe_matches(
    queue: &Queue,
    total: u64,
    counts: &[(State, u64)],
    states: &[State],
) -> String {
    let name = escape(queue.name());
    if total == 0 {
        let states = Vec::from_iter(states.iter().map(State::to_string)).join(", ");
        return format!("No task of {name} matches. These states were searched: {states}.");
    }
    let parts = Vec::from_iter(counts.iter().map(|(state, count)| format!("{count} {state}")));
    let verb = if total == 1 { "matches" } else { "match" };
    format!("{} of {name} {verb}: {}.", counted(total, "task"), parts.join(", "))
}

fn is_confirmed(question: &str) -> Result<bool, Failure> {
    let mut answer = String::new();
    write!(io::stderr(), "{question} [y/N] ")
        .and_then(|()| io::stdin().read_line(&mut answer))
        .map_err(|error| Failure::other(format!("cannot ask on the terminal: {error}")))?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
