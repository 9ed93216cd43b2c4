//! Letting a pool hold tasks that borrow.
//!
//! # Why this is sound
//!
//! 1. `add` is the only place that forgets a lifetime. It puts the task on the scope's list.
//! 2. All that borrows is in the task's cell: its work, and later its result. A thread that takes the
//!    work out marks the cell as in use, until all that came of the work is dropped or is back in it.
//! 3. `Task::clear` waits until a cell is not in use, and then empties it for good. After that the
//!    pool may keep the task as long as it likes: running, discarding or freeing it touches nothing
//!    that is borrowed.
//! 4. A task leaves the list only to be cleared, and `with` does not end, by return or by panic,
//!    before the list is empty. Nobody can add to it afterwards: that takes a `'scope` reference, and
//!    whatever could still hold one has been cleared.
//!
//! None of this relies on a handle, which resolves before its task's captures are dropped, and which
//! may be leaked.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;
use std::{mem, process};

use super::progress::Progress;
use crate::job::{Body, Task, TaskRef};
use crate::sync::Mutex;

/// How many tasks are waited for, or cleared early, at a time.
const AT_ONCE: usize = 64;

/// Tasks that may borrow from the caller of [`Pool::scope`](crate::Pool::scope). They may hand more
/// tasks to the same scope.
///
/// As for [`std::thread::Scope`], `'scope` is the time in which the tasks may run, and `'env` that of
/// whatever they borrow.
pub struct Scope<'scope, 'env: 'scope> {
    /// Those that have not been cleared, oldest first.
    tasks: Mutex<VecDeque<TaskRef>>,
    pub(super) progress: &'scope Progress,
    // Invariant, or a task could borrow for less than the scope lasts.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

/// Ends the process if this is dropped, since tasks might then outlive what they borrow.
struct AbortOnUnwind;

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        process::abort();
    }
}

/// Calls `body`, which must not unwind, and then clears every task that was added.
pub(super) fn with<'env, R>(
    progress: &Progress,
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R,
) -> R {
    let scope = Scope { tasks: Mutex::default(), progress, scope: PhantomData, env: PhantomData };
    let guard = AbortOnUnwind;
    let result = body(&scope);
    loop {
        // They stay on the list while they are waited for, so that a cancel finds them.
        let oldest: Vec<_> = scope.tasks.lock().iter().take(AT_ONCE).cloned().collect();
        if oldest.is_empty() {
            break;
        }
        progress.wait_for(&oldest);
        oldest.iter().for_each(|task| progress.note_cleared(task, task.clear()));
        // Our clones have kept `add` from taking them, so they are still the first.
        scope.tasks.lock().drain(..oldest.len());
    }
    mem::forget(guard);
    result
}

/// Gives the task in a form that a pool can hold.
pub(super) fn add<'scope>(
    scope: &'scope Scope<'scope, '_>,
    task: Arc<Task<dyn Body + 'scope>>,
) -> TaskRef {
    // SAFETY: only the lifetime changes. The top of this file says why it is not outlived.
    let task = unsafe { mem::transmute::<Arc<Task<dyn Body + 'scope>>, TaskRef>(task) };
    let mut tasks = scope.tasks.lock();
    // A long scope must not keep every task that it ever had. Those that only the list has are over.
    let mut ended = Vec::new();
    if tasks.len() == tasks.capacity() && tasks.len() >= AT_ONCE {
        let all = mem::take(&mut *tasks);
        let mut kept = VecDeque::new();
        for task in all {
            if Arc::strong_count(&task) == 1 { ended.push(task) } else { kept.push_back(task) }
        }
        kept.reserve(kept.len().max(4 * AT_ONCE));
        *tasks = kept;
    }
    tasks.push_back(task.clone());
    drop(tasks);
    // The caller is the body, or a task that is in use, so `with` waits for this too.
    let guard = AbortOnUnwind;
    ended.iter().for_each(|task| scope.progress.note_cleared(task, task.clear()));
    mem::forget(guard);
    task
}

/// The tasks that have not been cleared.
pub(super) fn tasks(scope: &Scope<'_, '_>) -> Vec<TaskRef> {
    scope.tasks.lock().iter().cloned().collect()
}
