//! What `src/spare.rs` is on a machine that has few spare threads. Work that gets none runs on the
//! caller, as it does when a real system refuses a thread.

use crate::machine;

pub(crate) fn spawn_or_run(_name: &str, work: impl FnOnce() + Send + 'static) {
    if machine::take_spare_thread() { drop(machine::spawn(work)) } else { work() }
}

pub(crate) fn run(work: impl FnOnce() + Send + 'static) {
    spawn_or_run("pool-cleanup", work);
}

#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Wakers,
    Destructors,
}

pub(crate) fn queue<I>(_: Lane, items: I, f: impl Fn(I::Item) + Send + Sync + 'static)
where
    I: Iterator + Send + 'static,
{
    run(move || items.for_each(f));
}
