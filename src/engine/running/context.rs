//! Which pool, and which of its tasks, this thread is in.
//!
//! Tasks nest: one can run another that it waits for, or poll a tracked future. So each thread has a
//! stack of frames. The thread-locals have no destructors, which keeps them readable in an exit
//! handler.

use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::{iter, ptr};

use crate::engine::state::{Engine, Identity, Notes, Slot};
use crate::job::{CancelToken, SlotId};
use crate::sync::local;

local! {
    /// Scopes push and pop, so nothing is left to drop when a thread ends.
    static TOP: ManuallyDrop<RefCell<Option<Frame>>> = ManuallyDrop::new(RefCell::new(None));
}

local! {
    /// The pool whose thread this is. An adopted thread knows that once it has been lent to us.
    static HOME: Cell<Option<Identity>> = Cell::new(None);
}

local! {
    /// Whether this thread is a worker, or is in the task that it was started for.
    static IS_SERVING: Cell<bool> = Cell::new(false);
}

local! {
    /// Where the stack stood when the outermost frame was entered.
    static STACK_BASE: Cell<usize> = Cell::new(0);
}

/// What a thread does for a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    /// It runs the task in this slot. A worker keeps its frame between tasks.
    Task(SlotId),
    /// It runs code that is no task of ours, though a task may be waiting for it: a stolen rayon
    /// piece, or a job that went straight to rayon or to an adopted pool.
    Foreign,
    Rescue,
}

pub(crate) struct Frame {
    engine: Arc<Engine>,
    activity: Activity,
    /// Whether the task is a tracked future.
    is_future: bool,
    /// The running task's token, once it has been asked for.
    token: Option<CancelToken>,
    outer: Option<Box<Frame>>,
}

impl Frame {
    #[inline]
    pub(crate) fn new(engine: Arc<Engine>, activity: Activity) -> Self {
        Self { engine, activity, is_future: false, token: None, outer: None }
    }

    #[inline]
    pub(crate) fn of_guest(engine: Arc<Engine>, slot: SlotId, is_future: bool) -> Self {
        Self { is_future, ..Self::new(engine, Activity::Task(slot)) }
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub(super) fn token(&mut self) -> &CancelToken {
        if self.token.is_none() {
            self.token = self.token_of_slot();
        }
        self.token.as_ref().unwrap_or(self.engine.deadline())
    }

    fn token_of_slot(&self) -> Option<CancelToken> {
        let has_handle = self.with_slot(|slot| slot.task().is_some())?;
        let notes = Notes::with_token(self.engine.deadline(), has_handle);
        // The handle may have made a token already, in order to fire it.
        self.with_slot(|slot| {
            slot.add_notes(notes);
            slot.token().cloned()
        })?
    }

    /// `None` between two tasks, where a waker or a destructor may run.
    fn with_slot<R>(&self, f: impl FnOnce(&mut Slot) -> R) -> Option<R> {
        match self.activity {
            Activity::Task(id) => self.engine.state().lock().slots.get(id).map(f),
            Activity::Foreign | Activity::Rescue => None,
        }
    }
}

/// Runs `f` with `frame` on top of this thread's stack, and then puts it back.
#[inline]
pub(crate) fn enter<R>(frame: &mut Option<Frame>, f: impl FnOnce() -> R) -> R {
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
        match (frame.as_mut(), top.is_some()) {
            (Some(frame), true) => frame.outer = top.take().map(Box::new),
            _ => STACK_BASE.with(|base| base.set(stack_position())),
        }
        mem::swap(top, frame);
    });
    let _leave = Leave(frame);
    f()
}

#[inline(always)]
fn stack_position() -> usize {
    let marker = 0_u8;
    ptr::from_ref(&marker).addr()
}

/// How many bytes of stack the tasks on this thread use together.
pub(crate) fn stack_in_use() -> usize {
    with_top(|_| STACK_BASE.with(Cell::get).abs_diff(stack_position())).unwrap_or(0)
}

/// `f` must run no user code.
fn with_top<R>(f: impl FnOnce(&mut Frame) -> R) -> Option<R> {
    TOP.with(|top| top.borrow_mut().as_mut().map(f))
}

/// The same for the functions of `task`. A rescue is no task: the deadline does not stop it.
fn with_task<R>(f: impl FnOnce(&mut Frame) -> R) -> Option<R> {
    with_top(|top| if top.activity == Activity::Rescue { None } else { Some(f(top)) })?
}

fn stack(top: &Frame) -> impl Iterator<Item = &Frame> {
    iter::successors(Some(top), |frame| frame.outer.as_deref())
}

/// What this thread does for which pool, innermost first. A forked child does nothing for its parent's.
pub(crate) fn activities() -> Vec<(Arc<Engine>, Activity)> {
    let describe = |frame: &Frame| (Arc::clone(&frame.engine), frame.activity);
    let frames = |top: &mut Frame| {
        stack(top).filter(|frame| !frame.engine.is_forked()).map(describe).collect()
    };
    with_top(frames).unwrap_or_default()
}

/// Tells the top frame that its thread has moved on to another task.
#[cold]
pub(crate) fn forget_token() {
    with_top(|top| top.token = None);
}

pub(crate) fn set_home(pool: Identity) {
    HOME.with(|home| home.set(Some(pool)));
}

/// Runs `f`, for which `pool` has started or borrowed this thread.
pub(crate) fn serve(pool: Identity, f: impl FnOnce()) {
    set_home(pool);
    IS_SERVING.with(|is_serving| is_serving.set(true));
    f();
    IS_SERVING.with(|is_serving| is_serving.set(false));
}

/// The pool whose thread this is, if the thread is taken up by [foreign](Activity::Foreign) code. That
/// holds also while such code runs a task itself.
pub(crate) fn foreign_to() -> Option<Identity> {
    if IS_SERVING.with(Cell::get) { None } else { home() }
}

/// The pool whose thread this is.
#[inline]
pub(crate) fn home() -> Option<Identity> {
    HOME.with(Cell::get)
}

/// Whether this thread works for a pool that `matches`.
pub(crate) fn works_for(matches: impl Fn(Identity) -> bool) -> bool {
    home().is_some_and(&matches)
        || with_top(|top| stack(top).any(|frame| matches(frame.engine.id()))).unwrap_or(false)
}

/// The pool of the task that this thread is in.
pub(crate) fn engine() -> Option<Arc<Engine>> {
    with_task(|top| Arc::clone(&top.engine))
}

/// Whether this thread is polling a tracked future of this pool.
pub(crate) fn is_in_future_of(pool: Identity) -> bool {
    with_top(|top| stack(top).any(|it| it.is_future && it.engine.id() == pool)).unwrap_or(false)
}

/// Looks at the pool that this thread does something for at the moment. `f` must run no user code.
pub(crate) fn with_innermost<R>(f: impl FnOnce(&Engine) -> R) -> Option<R> {
    with_top(|top| f(&top.engine))
}

pub(crate) fn is_draining() -> bool {
    // The pools of a drain close one by one, and the latch is set right after the last. Waiting for
    // it keeps a task from acting on the news while another pool is still open.
    let is_closed = |engine: &Engine| !engine.stage().is_open() && engine.draining().wait(None);
    with_task(|top| is_closed(&top.engine)).unwrap_or(false)
}

pub(crate) fn is_cancelled() -> bool {
    with_task(|top| top.engine.stage().is_past_deadline() || top.token().is_cancelled())
        .unwrap_or(false)
}

/// `None` outside any task.
pub(crate) fn token() -> Option<CancelToken> {
    with_task(|top| top.token().clone())
}

pub(crate) fn set_label(label: String) {
    let notes = Box::new(Notes { label: Some(label), ..Notes::default() });
    with_task(|top| top.with_slot(|slot| slot.add_notes(notes)));
}
