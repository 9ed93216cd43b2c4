//! Passes discovery's log lines to the logger on a thread of their own.
//!
//! The session's thread must keep answering ZooKeeper, or its nodes expire. So it never calls the
//! application's logger, which may block.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use log::Level;

use crate::contain::{self, OneLine};
use crate::sync::{Latch, Mutex, after};

/// How many lines may wait for the logger. Later ones are dropped and counted.
const CAPACITY: usize = 1024;
/// How long [`flush`] waits for the logger.
const FLUSH_WAIT: Duration = Duration::from_millis(100);
/// A long line keeps this many characters at each end. A node's name or data can be 1 MB long.
const KEPT_CHARS: usize = 300;
/// A [`WarningLimit`] lets this many warnings through in a minute.
const WARNINGS_A_MINUTE: u32 = 10;

enum Message {
    Line(Level, String),
    Flush(Arc<Latch>),
}

/// Set by the first line. If the thread could not be started, every send fails.
static QUEUE: OnceLock<SyncSender<Message>> = OnceLock::new();
static DROPPED: AtomicUsize = AtomicUsize::new(0);

/// Queues a line for the logger. It never blocks.
pub(super) fn log(level: Level, line: fmt::Arguments<'_>) {
    if level > log::max_level() {
        return;
    }
    let queue = QUEUE.get_or_init(|| {
        let (queue, messages) = mpsc::sync_channel(CAPACITY);
        let _ = thread::Builder::new().name("discovery-log".into()).spawn(|| write(messages));
        queue
    });
    if queue.try_send(Message::Line(level, shorten(line.to_string()))).is_err() {
        DROPPED.fetch_add(1, Ordering::Relaxed);
    }
}

/// Waits briefly for the queued lines, so that they come before the caller's own and are not lost
/// if it exits.
pub(super) fn flush() {
    if let Some(queue) = QUEUE.get() {
        let done = Arc::new(Latch::new());
        if queue.try_send(Message::Flush(Arc::clone(&done))).is_ok() {
            done.wait(after(FLUSH_WAIT));
        }
    }
}

fn write(messages: Receiver<Message>) {
    for message in messages {
        match message {
            Message::Line(level, line) => contain::log(level, format_args!("{}", OneLine(&line))),
            Message::Flush(done) => done.set(),
        }
        if let dropped @ 1.. = DROPPED.swap(0, Ordering::Relaxed) {
            let line = format_args!("the logger was too slow for {dropped} lines about ZooKeeper");
            contain::log(Level::Warn, line);
        }
    }
}

/// Cuts out the middle of a long line. Its start names the subject, and its end the cause.
fn shorten(mut line: String) -> String {
    let starts = || line.char_indices().map(|(index, _)| index);
    if let (Some(from), Some(to)) = (starts().nth(KEPT_CHARS), starts().nth_back(KEPT_CHARS))
        && from < to
    {
        line.replace_range(from..to, &format!("[{} bytes cut]", to - from));
        line.shrink_to_fit();
    }
    line
}

/// Keeps one source of warnings from flooding the log.
#[derive(Default)]
pub(super) struct WarningLimit {
    /// When the current minute began, and the warnings since then.
    minute: Mutex<Option<(Instant, u32)>>,
}

impl WarningLimit {
    pub fn warn(&self, line: fmt::Arguments<'_>) {
        let count = {
            let mut minute = self.minute.lock();
            minute.take_if(|(start, _)| start.elapsed().as_secs() >= 60);
            let (_, count) = minute.get_or_insert_with(|| (Instant::now(), 0));
            *count = count.saturating_add(1);
            *count
        };
        match count {
            ..WARNINGS_A_MINUTE => log(Level::Warn, line),
            WARNINGS_A_MINUTE => {
                log(Level::Warn, format_args!("{line} (more warnings are left out for a minute)"));
            }
            _ => {}
        }
    }
}
