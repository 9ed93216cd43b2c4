//! The command `tasks`: a table, one task in full, or JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};

use pool_factory::durable::{State, StoredTask};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::arguments::{Listing, priority_name};
use crate::failure::Failure;
use crate::table::Layout::{AtMost, Number, Whole};
use crate::table::{Table, write_line};
use crate::text::{age, counted, escape, note, relative, timestamp, timestamp_and_relative};
use crate::{Queue, json, progress};

const ROWS: u32 = 50;
const COMMONEST_ERRORS: usize = 3;

/// The most tasks that are read at once. Each may have a payload of 1 MiB.
const PAGE: usize = 200;

/// The most bytes of a payload that a row could show.
const PAYLOAD_IN_ROW: usize = 1000;

pub fn show(queue: &Queue, listing: &Listing, out: &mut impl Write) -> Result<(), Failure> {
    if listing.json {
        let mut array = json::Array::new(out);
        let limit = listing.limit.map_or(usize::MAX, |limit| limit as usize);
        for_each_task(queue, listing, limit, |task| array.add(&JsonTask::new(&task)))?;
        return Ok(array.finish()?);
    }
    if listing.selection.id.is_some() {
        let found = queue.tasks(&listing.selection.filter(), listing.after, 1)?.pop();
        let reason = "no task matches; one that has succeeded or was cancelled is no longer stored";
        return Ok(write_in_full(&found.ok_or(Failure::other(reason))?, out)?);
    }
    write_table(queue, listing, out)
}

fn for_each_task(
    queue: &Queue,
    listing: &Listing,
    limit: usize,
    mut visit: impl FnMut(StoredTask) -> io::Result<()>,
) -> Result<(), Failure> {
    let (filter, mut after, mut left) = (listing.selection.filter(), listing.after, limit);
    while left > 0 {
        let wanted = left.min(PAGE);
        let page = queue.tasks(&filter, after, wanted)?;
        left = if page.len() < wanted { 0 } else { left - wanted };
        for task in page {
            after = task.id;
            visit(task)?;
        }
    }
    Ok(())
}

fn write_table(queue: &Queue, listing: &Listing, out: &mut impl Write) -> Result<(), Failure> {
    let mut table = Table::new([
        ("ID", Number),
        ("STATE", Whole),
        ("AGE", Number),
        ("WHEN", Whole),
        ("FAILED", Number),
        ("KEY", AtMost(16)),
        ("ERROR", AtMost(100)),
        ("PAYLOAD", AtMost(100)),
    ]);
    let (limit, mut ids) = (listing.limit.unwrap_or(ROWS) as usize, Vec::new());
    let mut errors = BTreeMap::new();
    progress::during("Searching", || {
        // One task more tells whether the list goes on.
        for_each_task(queue, listing, limit.saturating_add(1), |task| {
            ids.push(task.id);
            if ids.len() <= limit {
                if let Some(error) = &task.error {
                    *errors.entry(error.clone()).or_default() += 1;
                }
                table.add(row(task));
            }
            Ok(())
        })
    })?;
    if ids.is_empty() {
        return Ok(writeln!(out, "No task matches.")?);
    }
    table.write(out)?;
    if io::stdout().is_terminal() && !errors.is_empty() {
        write_commonest(errors, out)?;
    }
    if ids.len() > limit {
        out.flush()?;
        note(format_args!(
            "More tasks match. Go on with --after {}, or raise --limit.",
            ids[limit - 1]
        ));
    }
    Ok(())
}

/// A row on a narrow screen has room for only the first words of its error.
fn write_commonest(errors: BTreeMap<String, u64>, out: &mut impl Write) -> io::Result<()> {
    let mut errors = Vec::from_iter(errors);
    errors.sort_by_key(|&(_, count)| Reverse(count));
    writeln!(out, "\nThe commonest errors in this list:")?;
    for (error, count) in errors.iter().take(COMMONEST_ERRORS) {
        write_line(out, &format!("  {}: {error}", counted(*count, "task")))?;
    }
    Ok(())
}

/// A cancelled task stays `running` until its handler has ended.
fn state_in_words(task: &StoredTask) -> String {
    format!("{}{}", task.state, if task.is_cancelled { " (cancelled)" } else { "" })
}

fn row(task: StoredTask) -> [String; 8] {
    let state = state_in_words(&task);
    let schedule = task.schedule.map(|name| format!("({name})"));
    let payload = &task.payload[..task.payload.len().min(PAYLOAD_IN_ROW)];
    [
        task.id.to_string(),
        state,
        age(task.created_at),
        relative(task.claimed_at.unwrap_or(task.due_at)),
        task.attempts.to_string(),
        task.key.or(schedule).unwrap_or_default(),
        task.error.unwrap_or_default(),
        String::from_utf8_lossy(payload).into_owned(),
    ]
}

fn write_in_full(task: &StoredTask, out: &mut impl Write) -> io::Result<()> {
    let fields = [
        ("Id", Some(task.id.to_string())),
        ("State", Some(state_in_words(task))),
        (if task.is_unique { "Unique key" } else { "Key" }, task.key.clone()),
        ("Schedule", task.schedule.clone()),
        ("Priority", Some(priority_name(task.priority))),
        ("Failures", Some(task.attempts.to_string())),
        ("Crashes", Some(task.crashes.to_string())),
        ("Pushed", Some(timestamp_and_relative(task.created_at))),
        (
            if task.state == State::Dead { "Dead since" } else { "Due" },
            Some(timestamp_and_relative(task.due_at)),
        ),
        ("Claimed", task.claimed_at.map(timestamp_and_relative)),
        ("Error", task.error.clone()),
        ("Payload", Some(String::from_utf8_lossy(&task.payload).into_owned())),
    ];
    for (name, value) in fields {
        let Some(value) = value else { continue };
        // Later lines are indented, so that stored text cannot pass for another field.
        for (number, line) in value.split('\n').enumerate() {
            let name = if number == 0 { name } else { "" };
            writeln!(out, "{name:<12}{}", escape(line))?;
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct JsonTask<'a> {
    id: u64,
    state: String,
    is_cancelled: bool,
    key: Option<&'a str>,
    is_unique: bool,
    schedule: Option<&'a str>,
    priority: String,
    attempts: u32,
    crashes: u32,
    created_at: String,
    due_at: String,
    claimed_at: Option<String>,
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<&'a RawValue>,
    /// It stands in for a payload that is not JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_text: Option<String>,
}

impl<'a> JsonTask<'a> {
    fn new(task: &'a StoredTask) -> Self {
        // `RawValue` alone lets through what would make a reader refuse the whole array, such as half a
        // surrogate pair.
        let readable = serde_json::from_slice::<serde_json::Value>(&task.payload);
        let (payload, payload_text) = match readable.and(serde_json::from_slice(&task.payload)) {
            Ok(payload) => (Some(payload), None),
            Err(_) => (None, Some(String::from_utf8_lossy(&task.payload).into_owned())),
        };
        Self {
            id: task.id,
            state: task.state.to_string(),
            is_cancelled: task.is_cancelled,
            key: task.key.as_deref(),
            is_unique: task.is_unique,
            schedule: task.schedule.as_deref(),
            priority: priority_name(task.priority),
            attempts: task.attempts,
            crashes: task.crashes,
            created_at: timestamp(task.created_at),
            due_at: timestamp(task.due_at),
            claimed_at: task.claimed_at.map(timestamp),
            error: task.error.as_deref(),
            payload,
            payload_text,
        }
    }
}
