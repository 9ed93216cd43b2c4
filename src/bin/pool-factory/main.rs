//! The program `pool-factory`, which looks at the durable queues of a store and mends them.
//!
//! Each command is a few calls of `pool_factory::durable`. Results go to standard output. Questions,
//! progress, notes and errors go to standard error. `docs/runbook.md` is the reference.

mod arguments;
mod failure;
mod json;
mod mend;
mod progress;
mod push;
mod queues;
mod table;
mod tasks;
mod text;

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use pool_factory::durable::{self, Store};
use serde_json::value::RawValue;

use arguments::Command;
use failure::Failure;
use mend::Action;
use text::{escape, note};

/// The program knows no payload's type, so it keeps each as the text that it is.
type Queue = durable::Queue<Box<RawValue>>;

fn main() -> ExitCode {
    let (address, command) = arguments::parse();
    let mut out = BufWriter::new(io::stdout());
    let result = run(&address, command, &mut out).and_then(|()| Ok(out.flush()?));
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it wants.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            ExitCode::SUCCESS
        }
        Err(failure) => {
            note(format_args!("error: {}", escape(&failure.to_string())));
            ExitCode::FAILURE
        }
    }
}

fn run(address: &Path, command: Command, out: &mut impl Write) -> Result<(), Failure> {
    let store = match command {
        Command::Migrate => progress::during("Migrating", || Store::open(address))?,
        _ => progress::during("Connecting", || Store::open_existing(address))?,
    };
    match command {
        Command::Queues { json } => queues::show(&store, json, out),
        Command::Tasks(listing) => {
            tasks::show(&existing_queue(&store, &listing.selection.queue)?, &listing, out)
        }
        Command::Retry(change) => mend::run(
            Action::Retry,
            &existing_queue(&store, &change.selection.queue)?,
            &change,
            out,
        ),
        Command::Cancel(change) => {
            let queue = existing_queue(&store, &change.selection.queue)?;
            mend::run(Action::Cancel, &queue, &change, out)
        }
        Command::Pause { queue } => {
            any_queue(&store, &queue)?.pause()?;
            Ok(writeln!(out, "Paused {}. Its running tasks go on to their end.", escape(&queue))?)
        }
        Command::Resume { queue } => {
            existing_queue(&store, &queue)?.resume()?;
            Ok(writeln!(out, "Resumed {}.", escape(&queue))?)
        }
        Command::Push(task) => {
            let payload = push::read_payload(task.payload.as_deref())?;
            push::store(&any_queue(&store, &task.queue)?, payload, &task)?;
            Ok(writeln!(out, "Pushed 1 task to {}.", escape(&task.queue))?)
        }
        Command::Migrate => Ok(writeln!(out, "The store has the current format.")?),
    }
}

fn existing_queue(store: &Store, name: &str) -> Result<Queue, Failure> {
    let known = store.queues()?;
    if !known.iter().any(|it| it == name) {
        return Err(Failure::NoSuchQueue { known });
    }
    Ok(store.queue(name)?)
}

/// A queue that need not exist yet. A new name may be a typing mistake, so it gets a note.
fn any_queue(store: &Store, name: &str) -> Result<Queue, Failure> {
    let queue = store.queue(name)?;
    if !store.queues()?.iter().any(|it| it == name) {
        note("note: the store has no such queue yet, so check the name");
    }
    Ok(queue)
}
