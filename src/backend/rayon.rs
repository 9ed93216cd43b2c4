//! A rayon pool as a lender.

use std::io;

use log::Level;
use rayon::{ThreadBuilder, ThreadPool, ThreadPoolBuilder};

use super::Lender;
use crate::contain::{self, OneLine, panic_message};

/// Builds a pool whose threads `spawn` starts, so that they can be joined.
pub(crate) fn start(
    pool: &str,
    threads: usize,
    spawn: impl FnMut(ThreadBuilder) -> io::Result<()>,
) -> Option<ThreadPool> {
    let pool = pool.to_owned();
    ThreadPoolBuilder::new()
        .num_threads(threads)
        // Without a handler, a panic in a bare `rayon::spawn` aborts the process.
        .panic_handler(move |payload| {
            let text = OneLine(panic_message(&*payload));
            let message = format_args!("pool \"{pool}\": a `rayon::spawn` job panicked: {text}");
            contain::log(Level::Error, message);
            contain::release(payload);
        })
        .spawn_handler(spawn)
        .build()
        .ok()
}

impl Lender for ThreadPool {
    fn lend(&self, turn: Box<dyn FnOnce() + Send>) {
        self.spawn(turn);
    }

    fn threads(&self) -> usize {
        self.current_num_threads()
    }
}
