//! User code that runs on a thread whose exit no shutdown waits for: a spare one or an adopted one. A
//! shutdown waits for the destructors among it, as it does for those of the tasks that it drops itself.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::cleanup_guard::CleanupGuard;
use super::state::{Locked, UserCode};
use crate::sync::local;

local! {
    /// For the destructor that this thread is in. It is empty again before the thread ends.
    static CURRENT: ManuallyDrop<RefCell<Option<CleanupGuard>>> = ManuallyDrop::new(RefCell::new(None));
}

pub(super) struct Due(UserCode, Option<CleanupGuard>);

/// Releases the locks, and gives the user code that is due.
pub(super) fn unlock_and_take(locked: Locked<'_>) -> Vec<Due> {
    let engine = Arc::clone(locked.engine());
    let count = || CleanupGuard::new(&engine);
    // Begun under the locks, so that a shutdown finds no gap between a drop and its destructor.
    // A pool that is over has made its report.
    let bridge = (locked.has_user_code() && !locked.stage().is_over()).then(count);
    let due = |code: UserCode| {
        let is_destructor = matches!(code, UserCode::Discard(_));
        Due(code, (is_destructor && bridge.is_some()).then(count))
    };
    locked.unlock_and_take_user_code().into_iter().map(due).collect()
}

impl Due {
    pub(super) fn run(self) {
        CURRENT.with(|current| current.replace(self.1));
        self.0.run();
        excuse_current();
    }
}

/// Stops counting the destructor that this thread is in, since it may itself wait for a shutdown.
pub(super) fn excuse_current() {
    drop(CURRENT.with(|current| current.take()));
}
