//! Logs for the sequence from another thread, so that a logger that hangs cannot stop it.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use log::Level;

use super::threads;
use crate::contain::{self, contain};
use crate::registry::process as pools;
use crate::sync::Latch;

/// How long a line is waited for. Waiting keeps it in order with what hooks and tasks log.
const LINE_WAIT: Duration = Duration::from_millis(100);

/// How long all lines together are waited for, since that time is the hooks' and the drain's.
const TOTAL_WAIT: Duration = Duration::from_millis(200);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct LogThread {
    /// The way to the thread, which the first job starts.
    jobs: Option<mpsc::Sender<Job>>,
    /// Set when the latest job is done.
    latest: Option<Arc<Latch>>,
    /// How much of [`TOTAL_WAIT`] is spent.
    waited: Duration,
}

impl LogThread {
    pub fn log(&mut self, level: Level, line: String) {
        if level <= log::max_level() {
            self.write(move || contain::log(level, format_args!("{line}")));
        }
    }

    /// Logs a warning, which goes to stderr if logging is off.
    pub fn warn(&mut self, line: String) {
        self.write(move || contain::warn_or_stderr(format_args!("{line}")));
    }

    /// Keeps later lines, and the flush, behind the reports that drains are still logging.
    pub fn follow_reports(&mut self) {
        if !pools::wait_for_reports(Some(Instant::now())) {
            self.write(|| _ = pools::wait_for_reports(None));
        }
    }

    /// Flushes the logger behind the lines so far. If that takes longer than a line may, it gives
    /// a latch to go on waiting with.
    pub fn flush(&mut self) -> Option<Arc<Latch>> {
        let done = self.send(|| {
            contain("the logger's flush", || log::logger().flush());
        });
        (!done.wait(Some(Instant::now() + LINE_WAIT))).then_some(done)
    }

    fn write(&mut self, job: impl FnOnce() + Send + 'static) {
        let keeping_up = self.latest.as_ref().is_none_or(|done| done.is_set());
        let done = self.send(job);
        if keeping_up {
            let start = Instant::now();
            done.wait(Some(start + LINE_WAIT.min(TOTAL_WAIT.saturating_sub(self.waited))));
            self.waited += start.elapsed();
        }
    }

    fn send(&mut self, job: impl FnOnce() + Send + 'static) -> Arc<Latch> {
        let done = Arc::clone(self.latest.insert(Arc::new(Latch::new())));
        let finished = Arc::clone(&done);
        let jobs = self.jobs.get_or_insert_with(|| {
            let (jobs, queue) = mpsc::channel::<Job>();
            // If the thread is refused the queue is dropped, and each job comes back from `send`.
            let _ = threads::spawn("shutdown-log", move || queue.iter().for_each(|job| job()));
            jobs
        });
        let job = Box::new(move || {
            job();
            finished.set();
        });
        if let Err(mpsc::SendError(job)) = jobs.send(job) {
            job();
        }
        done
    }
}
