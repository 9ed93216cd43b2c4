//! Loggers for a child to install. What they write goes to stderr.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use log::{LevelFilter, Log, Metadata, Record};

/// Writes nothing until it is flushed.
struct Buffered {
    lines: Mutex<String>,
    delay: Duration,
}

impl Log for Buffered {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        thread::sleep(self.delay);
        *self.lines.lock().unwrap() += &format!("{} {}\n", record.level(), record.args());
    }

    fn flush(&self) {
        eprint!("{}", std::mem::take(&mut *self.lines.lock().unwrap()));
    }
}

/// Does one thing, whatever it is asked.
struct Broken(fn());

impl Log for Broken {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, _: &Record<'_>) {
        self.0();
    }

    fn flush(&self) {
        self.0();
    }
}

pub fn buffered() {
    slow(Duration::ZERO);
}

/// A buffered logger that takes `delay` over each line.
pub fn slow(delay: Duration) {
    install(Buffered { lines: Mutex::default(), delay });
}

pub fn broken(behaviour: fn()) {
    install(Broken(behaviour));
}

fn install(logger: impl Log + 'static) {
    log::set_logger(Box::leak(Box::new(logger))).unwrap();
    log::set_max_level(LevelFilter::Info);
}
