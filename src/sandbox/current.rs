//! Which sandbox this thread is in, if any.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::SandboxState;
use crate::engine::{Engine, Identity, context};
use crate::sync::unique_id;

/// Whether the process has ever had a sandbox. A thread that is in one has set this itself, or has got
/// its work from a thread that had seen it set.
static ANY: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The newest is last.
    static ENTERED: RefCell<Vec<Visit>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone)]
struct Visit {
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
    let (id, inside) = (unique_id(), context::with_innermost(Engine::id));
    let visit = Visit { id, sandbox: Arc::clone(sandbox), inside };
    _ = ENTERED.try_with(|entered| entered.borrow_mut().push(visit));
    Entered(id, PhantomData)
}

impl Drop for Entered {
    fn drop(&mut self) {
        _ = ENTERED.try_with(|entered| entered.borrow_mut().retain(|visit| visit.id != self.0));
    }
}

#[inline]
pub(crate) fn current() -> Option<Arc<SandboxState>> {
    if ANY.load(Ordering::Relaxed) { look_up() } else { None }
}

/// A task is in the sandbox of its pool, whichever thread runs it, unless it has opened one itself.
#[cold]
fn look_up() -> Option<Arc<SandboxState>> {
    let visit = ENTERED.try_with(|entered| entered.borrow().last().cloned()).ok().flatten();
    match context::with_innermost(|engine| (engine.id(), super::of(engine))) {
        Some((pool, Some(sandbox))) if visit.as_ref().is_none_or(|it| it.inside != Some(pool)) => {
            Some(sandbox)
        }
        _ => visit.map(|visit| visit.sandbox),
    }
}
