//! The command `queues`: one screen that says what is wrong.

use std::io::{self, Write};
use std::time::Duration;

use pool_factory::durable::{Error, Filter, QueueStats, State, Store, StoredSchedule};
use serde_json::json;

use crate::failure::Failure;
use crate::table::Layout::{Number, Whole};
use crate::table::{Table, write_line};
use crate::text::{counted, in_words, timestamp, timestamp_and_relative};
use crate::{Queue, json, progress};

/// The limits of the alerts `QueueBacklogOld` and `QueueHandlerHung`.
const LONG_WAIT: Duration = Duration::from_secs(300);
const LONG_RUN: Duration = Duration::from_secs(600);

struct Overview {
    queue: Queue,
    stats: QueueStats,
    schedules: Vec<StoredSchedule>,
}

pub fn show(store: &Store, as_json: bool, out: &mut impl Write) -> Result<(), Failure> {
    let overviews = progress::during("Counting", || read(store))?;
    if as_json {
        return Ok(write_json(&overviews, out)?);
    }
    if overviews.is_empty() {
        return Ok(writeln!(out, "No queue has a task, a schedule or a replica.")?);
    }
    write_counts(&overviews, out)?;
    write_schedules(&overviews, out)?;
    writeln!(out)?;
    let mut is_well = true;
    for overview in &overviews {
        for line in problems(overview)? {
            write_line(out, &line)?;
            is_well = false;
        }
    }
    if is_well {
        writeln!(out, "No queue is paused, late or failing.")?;
    }
    Ok(())
}

fn read(store: &Store) -> Result<Vec<Overview>, Error> {
    let mut overviews = Vec::new();
    for name in store.queues()? {
        let queue = store.queue(&name)?;
        overviews.push(Overview { stats: queue.stats()?, schedules: queue.schedules()?, queue });
    }
    Ok(overviews)
}

fn write_counts(overviews: &[Overview], out: &mut impl Write) -> io::Result<()> {
    let mut table = Table::new([
        ("QUEUE", Whole),
        ("WAITING", Number),
        ("RETRYING", Number),
        ("RUNNING", Number),
        ("DEAD", Number),
        ("OLDEST DUE", Number),
        ("OLDEST RUN", Number),
        ("REPLICAS", Number),
    ]);
    let age = |age: Duration| if age.is_zero() { "-".into() } else { in_words(age) };
    for Overview { queue, stats, .. } in overviews {
        table.add([
            format!("{}{}", queue.name(), if stats.is_paused { " (paused)" } else { "" }),
            stats.waiting.to_string(),
            stats.retrying.to_string(),
            stats.running.to_string(),
            stats.dead.to_string(),
            age(stats.oldest_due),
            age(stats.oldest_running),
            stats.replicas.to_string(),
        ]);
    }
    table.write(out)
}

fn write_schedules(overviews: &[Overview], out: &mut impl Write) -> io::Result<()> {
    if overviews.iter().all(|overview| overview.schedules.is_empty()) {
        return Ok(());
    }
    let mut table = Table::new([("QUEUE", Whole), ("SCHEDULE", Whole), ("LAST TICK", Whole)]);
    for Overview { queue, schedules, .. } in overviews {
        for schedule in schedules {
            let tick = schedule.last_tick.map_or("none yet".into(), timestamp_and_relative);
            table.add([queue.name().into(), schedule.name.clone(), tick]);
        }
    }
    writeln!(out)?;
    table.write(out)
}

/// A sentence for each thing that needs a look. Below a count of failed tasks comes one of their errors.
fn problems(Overview { queue, stats, .. }: &Overview) -> Result<Vec<String>, Error> {
    let (name, mut lines) = (queue.name(), Vec::new());
    if stats.is_paused {
        lines.push(format!("{name} is paused."));
    }
    if stats.replicas == 0 && !stats.oldest_due.is_zero() {
        lines.push(format!("{name} has due tasks, and no replica serves it."));
    } else if stats.replicas == 0 && stats.running > 0 {
        lines
            .push(format!("{name} has claimed tasks, but its replicas have died or are stopping."));
    } else if stats.oldest_due > LONG_WAIT && !stats.is_paused {
        lines.push(format!(
            "{name} has a task that has been due for {}.",
            in_words(stats.oldest_due)
        ));
    }
    if stats.oldest_running > LONG_RUN {
        lines.push(format!(
            "{name} has a task that has run for {}.",
            in_words(stats.oldest_running)
        ));
    }
    if stats.waiting_after_crash > 0 {
        let tasks = counted(stats.waiting_after_crash, "task");
        lines.push(format!("{name} has {tasks} waiting after a crash."));
    }
    let failed = [
        (State::Retrying, stats.retrying, "retrying task"),
        (State::Dead, stats.dead, "dead letter"),
    ];
    for (state, count, noun) in failed {
        if count == 0 {
            continue;
        }
        lines.push(format!("{name} has {}.", counted(count, noun)));
        if let Some(task) = queue.tasks(&Filter::all().state(state), 0, 1)?.pop() {
            lines.push(format!("  Task {}: {}", task.id, task.error.unwrap_or_default()));
        }
    }
    Ok(lines)
}

fn write_json(overviews: &[Overview], out: &mut impl Write) -> io::Result<()> {
    let mut array = json::Array::new(out);
    for Overview { queue, stats, schedules } in overviews {
        let schedules = schedules
            .iter()
            .map(|it| json!({ "name": it.name, "last_tick": it.last_tick.map(timestamp) }));
        array.add(&json!({
            "name": queue.name(),
            "waiting": stats.waiting,
            "retrying": stats.retrying,
            "waiting_after_crash": stats.waiting_after_crash,
            "running": stats.running,
            "dead": stats.dead,
            "oldest_due_seconds": stats.oldest_due.as_secs_f64(),
            "oldest_running_seconds": stats.oldest_running.as_secs_f64(),
            "is_paused": stats.is_paused,
            "replicas": stats.replicas,
            "schedules": Vec::from_iter(schedules),
        }))?;
    }
    array.finish()
}
