//! Letting a pool hold tasks that borrow.
//!
//! # Why this is sound
//!
//! 1. Only a `Listed` forgets its lifetime, and only `add` makes one. It puts the task on the scope's list.
//! 2. All that borrows is in the task's cell: its work, and later its result. A thread that takes the
//!    work out marks the cell as in use, until all that came of the work is dropped or is back in it.
//! 3. `Task::clear` waits until a cell is not in use, and then empties it for good. After that the
//!    pool may keep the task as long as it likes: running, discarding or freeing it touches nothing
//!    that is borrowed.
//! 4. A task leaves the list only to be cleared: by `with`, or by a caller of `add`, which is the body
//!    or a task that is in use. `with` does not end, by return or by panic, before all are cleared.
//!    Nobody can add one afterwards: that takes a `'scope` reference, and whatever could still hold
//!    one is gone.
//! 5. A forked child has none of the threads that would use the tasks, and its pool touches none of
//!    them again. There they are leaked instead.
//!
//! None of this relies on a handle, which may resolve before its task's captures are dropped, and
//! which may be leaked.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::{mem, process};

use super::list::{List, is_over};
use super::progress::Progress;
use crate::error::JoinError;
use crate::job::{Body, Resolution, Task, TaskRef};
use crate::sync::HotLock;

/// How many tasks are waited for at a time.
const AT_ONCE: usize = 64;

thread_local! {
    /// Adding a task drops the values of old ones. If a destructor adds a task to the same scope, it must not do
    /// the same, or the stack would grow with the list.
    static IS_TRIMMING: Cell<bool> = const { Cell::new(false) };
}

/// Tasks that may borrow from the caller of [`Pool::scope`](crate::Pool::scope). They may hand more
/// tasks to the same scope.
///
/// As for [`std::thread::Scope`], `'scope` is the time in which the tasks may run, and `'env` that of
/// whatever they borrow. A task cannot borrow what ends with the body:
///
/// ```compile_fail,E0373
/// pool_factory::PoolFactory::get("cpu").scope(|scope| {
///     let local = 7;
///     scope.execute(|| println!("{local}")).unwrap();
/// });
/// ```
///
/// Two tasks cannot change the same value:
///
/// ```compile_fail,E0499
/// let mut total = 0;
/// pool_factory::PoolFactory::get("cpu").scope(|scope| {
///     scope.execute(|| total += 1).unwrap();
///     scope.execute(|| total += 2).unwrap();
/// });
/// ```
///
/// And the scope cannot be kept for later:
///
/// ```compile_fail,E0521
/// let mut kept = None;
/// pool_factory::PoolFactory::get("cpu").scope(|scope| kept = Some(scope));
/// ```
pub struct Scope<'scope, 'env: 'scope> {
    /// Those that have not been waited for.
    tasks: &'scope HotLock<List>,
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
    let tasks = HotLock::default();
    let scope = Scope { tasks: &tasks, progress, scope: PhantomData, env: PhantomData };
    let guard = AbortOnUnwind;
    let was_trimming = IS_TRIMMING.replace(false);
    let result = body(&scope);
    if progress.engine().is_forked() {
        if !tasks.try_lock().is_some_and(|tasks| tasks.is_empty()) {
            progress.fail(JoinError::Abandoned);
        }
        mem::forget(tasks);
    } else {
        // Dropping a value may add a task.
        while !scope.tasks.lock().is_empty() {
            clear(progress, wait_for_all(&scope));
        }
    }
    IS_TRIMMING.set(was_trimming);
    mem::forget(guard);
    result
}

/// Empties the list. Gives the tasks that have run and are not cleared yet: a task's value must stay
/// for as long as another task could ask for it through its handle.
fn wait_for_all(scope: &Scope<'_, '_>) -> List {
    let (mut with_values, mut resolved) = (List::default(), Vec::new());
    loop {
        let mut tasks = scope.tasks.lock();
        resolved.extend(tasks.take_resolved(AT_ONCE));
        if resolved.is_empty() {
            // They stay on the list while they are waited for, so that a cancel finds them.
            let mut oldest = tasks.iter().take(AT_ONCE);
            let Some(first) = oldest.next().cloned() else { return with_values };
            let last = oldest.next_back().cloned();
            drop(tasks);
            scope.progress.wait_for(&first, last.as_ref());
            continue;
        }
        drop(tasks);
        for task in resolved.drain(..) {
            if task.resolution() == Some(Resolution::Ran) && !is_over(&task) {
                clear(scope.progress, with_values.push_and_trim(task));
            } else {
                clear(scope.progress, [task]);
            }
        }
    }
}

#[inline]
fn clear(progress: &Progress, tasks: impl IntoIterator<Item = TaskRef>) {
    let guard = AbortOnUnwind;
    for task in tasks {
        progress.note_cleared(&task, task.clear());
    }
    mem::forget(guard);
}

/// A task that has been put on the list of its scope.
pub(super) struct Listed<'scope, B>(Arc<Task<B>>, PhantomData<&'scope mut &'scope ()>);

#[inline]
pub(super) fn add<'scope, B: Body + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    task: Arc<Task<B>>,
) -> Listed<'scope, B> {
    let erased = Listed::<'scope>(Arc::clone(&task), PhantomData).erase();
    if IS_TRIMMING.replace(true) {
        scope.tasks.lock().push(erased);
    } else {
        let ended = scope.tasks.lock().push_and_trim(erased);
        clear(scope.progress, ended);
        IS_TRIMMING.set(false);
    }
    Listed(task, PhantomData)
}

impl<'scope, B: Body + 'scope> Listed<'scope, B> {
    pub(super) fn typed(&self) -> &Arc<Task<B>> {
        &self.0
    }

    /// Gives the task in a form that a pool can hold.
    #[inline]
    pub(super) fn erase(self) -> TaskRef {
        let task: Arc<Task<dyn Body + 'scope>> = self.0;
        // SAFETY: only the lifetime changes. The top of this file says why it is not outlived.
        unsafe { mem::transmute::<Arc<Task<dyn Body + 'scope>>, TaskRef>(task) }
    }
}

impl<B> Clone for Listed<'_, B> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0), PhantomData)
    }
}

/// The tasks that have not been waited for.
pub(super) fn tasks(scope: &Scope<'_, '_>) -> Vec<TaskRef> {
    scope.tasks.lock().iter().cloned().collect()
}
