//! Which run of its task this thread is in, and whether the task has called its error permanent.

use std::cell::Cell;

use crate::sync::local;

#[derive(Clone, Copy)]
struct Attempt {
    number: u32,
    gave_up: bool,
}

local! {
    static CURRENT: Cell<Attempt> = Cell::new(Attempt { number: 1, gave_up: false });
}

/// Runs `f` as the run with this `number`, and says whether it gave up.
pub(crate) fn run_as_attempt<R>(number: u32, f: impl FnOnce() -> R) -> (R, bool) {
    struct Restore(Attempt);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.with(|current| current.set(self.0));
        }
    }

    let _outer = Restore(CURRENT.with(|it| it.replace(Attempt { number, gave_up: false })));
    (f(), CURRENT.with(Cell::get).gave_up)
}

pub(crate) fn number() -> u32 {
    CURRENT.with(Cell::get).number
}

pub(crate) fn give_up() {
    CURRENT.with(|current| current.set(Attempt { gave_up: true, ..current.get() }));
}
