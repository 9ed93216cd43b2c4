//! What a shutdown says on stderr, past the logger: what it is waiting for, and what it has lost.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use log::LevelFilter;

use super::phase::Step;
use super::state::{ShutdownState, monitor};
use super::threads;
use crate::registry::process as pools;
use crate::sys::signals;
use crate::{PoolReport, PoolSnapshot, ShutdownReport};

/// How long a shutdown may take without a notice.
pub(super) const QUIET: Duration = Duration::from_secs(1);

/// How often the notice is repeated while the same step goes on.
const REPEAT: Duration = Duration::from_secs(5);

/// How long a write may take. Another thread can hold the lock of stderr for ever.
const WRITE_WAIT: Duration = Duration::from_millis(100);

/// How many items of a list a line shows.
const SHOWN: usize = 5;

/// Writes a line that must not depend on the logger.
pub(super) fn write_to_stderr(line: String) {
    threads::attempt(WRITE_WAIT, move || write_line(&line));
}

fn write_line(line: &str) {
    // `eprintln!` would panic on a closed stderr.
    _ = io::stderr().write_all(format!("pool-factory: {line}\n").as_bytes());
}

/// Repeats the drain's warnings in one line. A logger that writes from a thread of its own loses its
/// last lines when the process dies by a signal.
pub(super) fn announce_losses(report: &ShutdownReport) {
    let losses = list(report.pools().iter().filter_map(PoolReport::describe_unwanted_loss), "; ");
    // With logging off, the warnings themselves have gone to stderr.
    if !losses.is_empty() && log::max_level() != LevelFilter::Off {
        write_to_stderr(losses);
    }
}

/// Says what the shutdown that began at `start` is waiting for, until it is over. A service with a
/// logger and no terminal has the same in its log.
pub(super) fn announce_waits(start: Instant) {
    let on_terminal = io::stderr().is_terminal();
    if !on_terminal && log::max_level() != LevelFilter::Off {
        return;
    }
    let mut last: Option<(Step, Instant)> = None;
    loop {
        let now = Instant::now();
        if let Some((step, _)) = monitor().with(|state| state.step)
            && last.is_none_or(|(shown, at)| shown != step || now - at >= REPEAT)
            && let Some(awaited) = awaited_in(step)
        {
            last = Some((step, now));
            let hint = if on_terminal { monitor().with(|state| how_to_hurry(state)) } else { "" };
            let seconds = (now - start).as_secs();
            write_line(&format!("shutting down for {seconds} s, waiting for {awaited}{hint}"));
        }
        if monitor().wait(|_| Some(now + QUIET), |state| state.outcome.is_some()) {
            return;
        }
    }
}

/// `None` if the step is just ending.
fn awaited_in(step: Step) -> Option<String> {
    let awaited = match (step, step.phase()) {
        (_, Some(phase)) => monitor().with(|state| match state.hooks.awaited() {
            Some(hook) => format!("the {phase} hook {hook}"),
            None => {
                let holds = state.hooks.holds(phase).map(|hold| format!("the {phase} hold {hold}"));
                list(holds.chain(state.own_listener(phase)), ", ")
            }
        }),
        (Step::Linger, _) => "clients to notice (the linger)".into(),
        (Step::Logger, _) => "the logger".into(),
        (Step::Drain, _) => match list(pools::snapshots().iter().filter_map(describe_load), "; ") {
            load if load.is_empty() => "rescues and thread exits".into(),
            load => load,
        },
        _ => "rescues and the destructors of dropped tasks".into(),
    };
    Some(awaited).filter(|awaited| !awaited.is_empty())
}

fn describe_load(pool: &PoolSnapshot) -> Option<String> {
    let (name, queued, running) = (&pool.name, pool.stats.queued, pool.stats.running);
    let sites: BTreeSet<_> =
        pool.running.iter().map(|it| (it.site.file(), it.site.line())).collect();
    let sites = list(sites.iter().map(|(file, line)| format!("{file}:{line}")), ", ");
    let from = if sites.is_empty() { "" } else { " from " };
    (queued + running > 0)
        .then(|| format!("pool \"{name}\": {queued} queued, {running} running{from}{sites}"))
}

fn how_to_hurry(state: &ShutdownState) -> &'static str {
    let takes_ctrl_c = state.settings.is_some_and(|settings| {
        settings.signals.as_ref().is_none_or(|chosen| chosen.contains(&signals::CTRL_C))
    });
    match (takes_ctrl_c, state.ctrl_c_at, state.hurried_at) {
        (false, ..) => " (press Ctrl-C to quit, and lose this work)",
        (true, None, _) => " (press Ctrl-C twice to stop waiting)",
        (true, Some(_), None) => " (press Ctrl-C again to stop waiting)",
        (true, Some(_), Some(_)) => "",
    }
}

/// The first few items, and how many more there are.
fn list(mut items: impl Iterator<Item = impl ToString>, separator: &str) -> String {
    let mut shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    shown.extend(
        Some(items.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")),
    );
    shown.join(separator)
}
