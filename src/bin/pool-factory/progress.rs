//! Showing on standard error that long work goes on.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::text::note;

const REDRAW_EVERY: Duration = Duration::from_millis(100);

/// Without a terminal, a line is written for each so many tasks.
const TASKS_PER_LINE: u64 = 10_000;

/// Shows a spinner during work of unknown length, if there is a terminal.
pub fn during<T>(activity: &'static str, work: impl FnOnce() -> T) -> T {
    let _spinner = start(ProgressBar::new_spinner(), "{spinner} {msg} ({elapsed})", activity);
    work()
}

/// Counts the tasks that have been changed. It leaves the screen when it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(activity: &'static str, total: u64) -> Self {
        Self(start(
            ProgressBar::new(total),
            "{msg} {wide_bar} {pos} of {len}, {eta} left",
            activity,
        ))
    }

    pub fn done(&self) -> u64 {
        self.0.position()
    }

    pub fn add(&self, count: u64) {
        let lines = self.done() / TASKS_PER_LINE;
        self.0.inc(count);
        // More tasks may have come to match since they were counted.
        let total = self.0.length().unwrap_or_default().max(self.done());
        self.0.set_length(total);
        if self.0.is_hidden() && self.done() / TASKS_PER_LINE > lines {
            note(format_args!("{}: {} of {total}", self.0.message(), self.done()));
        }
    }
}

fn start(bar: ProgressBar, template: &str, activity: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    let bar = bar.with_style(style).with_message(activity).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(REDRAW_EVERY);
    bar
}
