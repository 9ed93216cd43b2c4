//! A thread that runs a pool's rescues, for as long as there are some.
//!
//! `Rescues` is guarded by the pool's locks. A thread takes a rescue out under them, and runs it with none.
//! It finds the list empty and stops counting itself in one step. So a rescue that is booked a moment later
//! finds no thread counted, and gets a new one.

use std::sync::Arc;
use std::time::Duration;

use super::end;
use super::running::context::{self, Activity, Frame};
use super::running::guest::end_if_forked;
use super::state::{Engine, Locked};
use crate::job::{Place, Unfinished};
use crate::spare;
use crate::sync::thread;

/// A pool that keeps dropping tasks would otherwise start a thread for each.
const STAY: Duration = Duration::from_millis(1);

/// The pool has counted the thread, and has begun its clean-up.
pub(super) fn start(engine: &Arc<Engine>) {
    let engine = Arc::clone(engine);
    spare::spawn_or_run("pool-rescue", move || {
        let mut frame = Some(Frame::new(Arc::clone(&engine), Activity::Rescue));
        context::enter(&mut frame, || run(&engine));
        engine.cleanup().end();
    });
}

fn run(engine: &Arc<Engine>) {
    let (mut locked, mut has_stayed) = (Locked::new(engine), false);
    loop {
        let Some(task) = locked.rescues.pop_due() else {
            // A shutdown waits for this thread, so it does not stay once the pool has closed.
            if has_stayed || !locked.stage().is_open() {
                return locked.rescues.remove_thread();
            }
            drop(locked);
            thread::sleep(STAY);
            (locked, has_stayed) = (Locked::new(engine), true);
            continue;
        };
        let Place::Ended(entry) = task.place() else {
            unreachable!("a rescue is booked when its task has ended");
        };
        drop(locked);
        let has_returned = task.body().discard(Unfinished::of(entry.ending));
        end_if_forked(engine, entry.ending);
        engine.give_way();
        (locked, has_stayed) = (Locked::new(engine), false);
        end::after_rescue(&mut locked, &task, entry, has_returned);
    }
}
