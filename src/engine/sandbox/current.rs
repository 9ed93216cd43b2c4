//! Which sandbox this thread is in, if any.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::config::ThreadSetup;
use crate::engine::running::context;
use crate::engine::state::{Engine, Identity, SandboxState};
use crate::sync::unique_id;

/// Whether the process has ever had a sandbox. A thread that is in one has set this itself, or has got
/// its work from a thread that had seen it set.
static ANY: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The newest is last.
    static ENTERED: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone)]
struct Entry {
    id: u64,
    sandbox: Arc<SandboxState>,
    /// The pool whose task the thread was in when it entered.
    inside: Option<Identity>,
}

/// Keeps this thread in a sandbox. Guards may be dropped in any order.
#[must_use]
pub(crate) struct Entered(u64, PhantomData<*const ()>);

pub(crate) fn enter(sandbox: &Arc<SandboxState>) -> Entered {
    ANY.store(true, Ordering::Relaxed);
    let (id, inside) = (unique_id(), context::innermost().map(|(pool, _)| pool));
    let entry = Entry { id, sandbox: Arc::clone(sandbox), inside };
    _ = ENTERED.try_with(|entered| entered.borrow_mut().push(entry));
    Entered(id, PhantomData)
}

impl Drop for Entered {
    fn drop(&mut self) {
        _ = ENTERED.try_with(|entered| entered.borrow_mut().retain(|entry| entry.id != self.0));
    }
}

/// Runs `f` in the pool's sandbox, if it has one.
pub(crate) fn within<R>(engine: &Engine, f: impl FnOnce() -> R) -> R {
    let _entered = engine.sandbox().map(enter);
    f()
}

/// The setup for a thread of this pool, which is in the pool's sandbox from before its start hook.
pub(crate) fn thread_setup(engine: &Engine, setup: &ThreadSetup) -> ThreadSetup {
    match engine.sandbox().cloned() {
        Some(sandbox) => setup.around_start(move |hook| {
            std::mem::forget(enter(&sandbox));
            hook();
        }),
        None => setup.clone(),
    }
}

#[inline]
pub(crate) fn current() -> Option<Arc<SandboxState>> {
    if ANY.load(Ordering::Relaxed) { look_up() } else { None }
}

/// A task is in the sandbox of its pool, whichever thread runs it, unless it has opened one itself.
#[cold]
fn look_up() -> Option<Arc<SandboxState>> {
    let entry = ENTERED.try_with(|entered| entered.borrow().last().cloned()).ok().flatten();
    match context::innermost() {
        Some((pool, Some(sandbox))) if entry.as_ref().is_none_or(|it| it.inside != Some(pool)) => {
            Some(sandbox)
        }
        _ => entry.map(|entry| entry.sandbox),
    }
}
