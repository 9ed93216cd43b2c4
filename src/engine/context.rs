//! Which pool, and which of its tasks, this thread is in.
//!
//! Tasks nest: one can run another inline, or poll a tracked future. So each thread has a stack of
//! frames. The thread-locals have no destructors, which keeps them readable in an exit handler.

use std::cell::{Cell, RefCell};
use std::iter;
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use super::outlet::Slot;
use super::{Engine, Identity};
use crate::job::CancelToken;
use crate::sync::local;

local! {
    /// Scopes push and pop, so nothing is left to drop when a thread ends.
    static TOP: ManuallyDrop<RefCell<Option<Frame>>> = ManuallyDrop::new(RefCell::new(None));
}

local! {
    /// The adopted pool that this thread belongs to, which is known once it has been lent to us.
    static HOME: Cell<Option<Identity>> = Cell::new(None);
}

pub(super) struct Frame {
    pub(super) engine: Arc<Engine>,
    /// `None` on a rayon thread outside any task of ours: in a stolen piece, or a bare `spawn`.
    pub(super) slot: Option<usize>,
    /// The running task's token, once it has been asked for.
    token: Option<CancelToken>,
    outer: Option<Box<Frame>>,
}

impl Frame {
    #[inline]
    pub(super) fn new(engine: Arc<Engine>, slot: Option<usize>) -> Self {
        Self { engine, slot, token: None, outer: None }
    }

    fn token(&mut self) -> &CancelToken {
        let deadline = &self.engine.deadline;
        if self.token.is_none() {
            self.token = self.with_task(|task| task.token(deadline).clone());
        }
        self.token.as_ref().unwrap_or(deadline)
    }

    /// `None` between two tasks, where a waker or a destructor may run.
    fn with_task<R>(&self, f: impl FnOnce(&mut Slot) -> R) -> Option<R> {
        let slot = self.slot.filter(|_| !self.engine.is_orphaned())?;
        let slot = &mut self.engine.outlet.lock().slots[slot];
        slot.site.map(|_| f(slot))
    }
}

/// Runs `f` with `frame` on top of this thread's stack, and then puts it back.
#[inline]
pub(super) fn enter<R>(frame: &mut Option<Frame>, f: impl FnOnce() -> R) -> R {
    struct Leave<'a>(&'a mut Option<Frame>);

    impl Drop for Leave<'_> {
        #[inline]
        fn drop(&mut self) {
            TOP.with(|top| {
                let top = &mut *top.borrow_mut();
                mem::swap(top, self.0);
                if let Some(outer) = self.0.as_mut().and_then(|left| left.outer.take()) {
                    *top = Some(*outer);
                }
            });
        }
    }

    TOP.with(|top| {
        let top = &mut *top.borrow_mut();
        if let (Some(frame), true) = (frame.as_mut(), top.is_some()) {
            frame.outer = top.take().map(Box::new);
        }
        mem::swap(top, frame);
    });
    let _leave = Leave(frame);
    f()
}

/// `f` must run no user code.
fn with_top<R>(f: impl FnOnce(&mut Frame) -> R) -> Option<R> {
    TOP.with(|top| top.borrow_mut().as_mut().map(f))
}

/// Applies `pick` to each frame, innermost first.
pub(super) fn collect<T>(pick: impl FnMut(&Frame) -> Option<T>) -> Vec<T> {
    with_top(|top| stack(top).filter_map(pick).collect()).unwrap_or_default()
}

fn any(matches: impl FnMut(&Frame) -> bool) -> bool {
    with_top(|top| stack(top).any(matches)).unwrap_or(false)
}

fn stack(top: &Frame) -> impl Iterator<Item = &Frame> {
    iter::successors(Some(top), |frame| frame.outer.as_deref())
}

/// Tells the top frame that its thread has moved on to another task.
#[cold]
pub(super) fn next_task(slot: usize) {
    with_top(|top| (top.slot, top.token) = (Some(slot), None));
}

/// The slot of each frame that this thread has in `engine`.
#[cfg(feature = "rayon")]
pub(super) fn slots_in(engine: &Engine) -> Vec<Option<usize>> {
    collect(|frame| (frame.engine.id == engine.id).then_some(frame.slot))
}

pub(super) fn set_home(pool: Identity) {
    HOME.with(|home| home.set(Some(pool)));
}

/// The pools that this thread works for.
pub(super) fn pools() -> impl Iterator<Item = Identity> {
    let nth = |depth| with_top(|top| stack(top).nth(depth).map(|frame| frame.engine.id)).flatten();
    (0..).map_while(nth).chain(HOME.with(Cell::get))
}

/// Whether this thread runs a task of `engine`, or is one of its rayon threads.
pub(crate) fn is_in(engine: &Engine) -> bool {
    any(|frame| frame.engine.id == engine.id)
}

/// Whether this is a thread of the adopted pool `engine`.
pub(super) fn is_at_home(engine: &Engine) -> bool {
    HOME.with(Cell::get) == Some(engine.id)
}

pub(super) fn is_in_task() -> bool {
    any(|frame| frame.slot.is_some())
}

/// The innermost pool, and the slot of the task that runs there.
pub(super) fn current() -> Option<(Arc<Engine>, Option<usize>)> {
    with_top(|top| (Arc::clone(&top.engine), top.slot))
}

pub(crate) fn engine() -> Option<Arc<Engine>> {
    current().map(|(engine, _)| engine)
}

pub(crate) fn is_draining() -> bool {
    // The pools of a drain close one by one, and the latch is set right after the last. Waiting for
    // it keeps a task from acting on the news while another pool is still open.
    let is_closed = |engine: &Engine| {
        !engine.state.load().is_open() && (engine.is_orphaned() || engine.draining.wait(None))
    };
    with_top(|top| is_closed(&top.engine)).unwrap_or(false)
}

pub(crate) fn is_cancelled() -> bool {
    with_top(|top| top.engine.state.load().is_cut() || top.token().is_cancelled()).unwrap_or(false)
}

pub(crate) fn token() -> CancelToken {
    with_top(|top| top.token().clone()).unwrap_or_default()
}

pub(crate) fn set_label(label: String) {
    with_top(|top| top.with_task(|task| task.notes().label = Some(label)));
}

/// Whether this thread is in `engine`, or is an adopted thread of it.
pub(crate) fn works_for(engine: &Engine) -> bool {
    pools().any(|pool| pool == engine.id)
}
