//! Starting the threads of a shutdown, which must go on even if the OS refuses one.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

pub(super) use crate::spare::spawn_or_run;
use crate::sync::{self, Latch};

pub(super) fn spawn(name: &str, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.into()).spawn(job).map(drop)
}

/// Gives a job that may block at most `time`, and says whether it finished.
pub(super) fn attempt(time: Duration, job: impl FnOnce() + Send + 'static) -> bool {
    let done = Arc::new(Latch::new());
    let finished = Arc::clone(&done);
    let started = spawn("shutdown-write", move || {
        job();
        finished.set();
    });
    started.is_ok() && done.wait(sync::after(time))
}

/// For a thread with nothing left to do while another ends the process.
pub(super) fn sleep_for_ever() -> ! {
    loop {
        thread::sleep(Duration::MAX);
    }
}
