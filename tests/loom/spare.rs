//! What `src/spare.rs` is on a machine that has few spare threads. Work that gets none runs on the
//! caller, as it does when a real system refuses a thread.

use std::sync::Arc;

use crate::machine;
use crate::sync::Latch;

pub(crate) fn spawn_or_run(_name: &str, work: impl FnOnce() + Send + 'static) {
    if machine::take_spare_thread() { drop(machine::spawn(work)) } else { work() }
}

pub(crate) fn run(work: impl FnOnce() + Send + 'static) {
    spawn_or_run("pool-cleanup", work);
}

pub(crate) fn run_at_usual_priority(work: impl FnOnce()) -> Option<Arc<Latch>> {
    work();
    None
}

pub(crate) fn run_all<T: Send + 'static>(items: Vec<T>, f: fn(T)) {
    if !items.is_empty() {
        run(move || for_each(items.into_iter(), f));
    }
}

pub(crate) fn for_each<I: Iterator>(items: I, f: fn(I::Item)) {
    items.for_each(f);
}
