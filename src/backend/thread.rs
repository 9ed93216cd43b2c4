//! A thread that a pool starts: its name, and waiting for its exit.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::{io, ptr};

use crate::contain::prefix;
use crate::sync::thread::{Builder, JoinHandle};
use crate::sync::{Condvar, Mutex, local};
use crate::sys::threads::adopt_process_scheduling;

/// What Linux keeps of a thread's name.
const NAME_BYTES: usize = 15;

local! {
    /// It has no destructor, so that the destructors of other thread-locals can still read it.
    static CURRENT: ManuallyDrop<RefCell<Option<Arc<PoolThread>>>> =
        ManuallyDrop::new(RefCell::new(None));
}

local! {
    /// The address of `CURRENT`'s value. An exit handler can still read it, after all the destructors.
    static ADDRESS: Cell<usize> = Cell::new(0);
}

local! {
    /// Set before any user code runs. Thread-locals are destroyed in reverse order where we can test
    /// that. Where they are not, `join` still waits for all of them.
    static LAST_TO_DROP: RefCell<Option<Exit>> = RefCell::new(None);
}

#[derive(Default)]
pub(crate) struct PoolThread {
    /// Locked while the thread is being started, so `join` never finds it missing.
    handle: Mutex<Option<JoinHandle<()>>>,
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Default)]
struct Progress {
    has_exited: bool,
    excuses: usize,
}

impl PoolThread {
    /// Starts the thread `<pool>-<index>`.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        (pool, index): (&str, usize),
        stack_size: Option<usize>,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let suffix = format!("-{index}");
        let name = format!("{}{suffix}", prefix(pool, NAME_BYTES.saturating_sub(suffix.len())));
        let mut builder = Builder::new().name(name);
        if let Some(bytes) = stack_size {
            builder = builder.stack_size(bytes);
        }
        let thread = Arc::clone(self);
        let mut handle = self.handle.lock();
        let spawned = builder.spawn(move || {
            adopt_process_scheduling();
            ADDRESS.with(|address| address.set(Arc::as_ptr(&thread).addr()));
            CURRENT.with(|current| current.replace(Some(Arc::clone(&thread))));
            LAST_TO_DROP.with(|last| last.replace(Some(Exit(thread))));
            work();
        });
        *handle = Some(spawned.inspect_err(|_| self.update(|it| it.has_exited = true))?);
        Ok(())
    }

    /// Waits until the thread has exited, or is itself waiting for a shutdown.
    pub(crate) fn join(&self) {
        let is_running = |it: &Progress| !it.has_exited && it.excuses == 0;
        let is_excused =
            self.changed.wait_while(self.progress.lock(), None, is_running).excuses > 0;
        let handle = self.handle.lock().take();
        if !is_excused && let Some(handle) = handle {
            drop(handle.join());
        }
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.progress.lock().has_exited
    }

    /// The pool thread that calls this, even from the destructor of a thread-local.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.with(|current| current.borrow().clone())
    }

    /// Whether this is the calling thread, even if that is in an exit handler.
    pub(crate) fn is_current(&self) -> bool {
        ADDRESS.with(Cell::get) == ptr::from_ref(self).addr()
    }

    /// Keeps a shutdown from waiting for this thread's exit, which is waiting for that shutdown.
    pub(crate) fn excuse(self: Arc<Self>) -> JoinExcuse {
        self.update(|it| it.excuses += 1);
        JoinExcuse(self)
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock());
        self.changed.notify_all();
    }
}

pub(crate) struct JoinExcuse(Arc<PoolThread>);

impl Drop for JoinExcuse {
    fn drop(&mut self) {
        self.0.update(|it| it.excuses -= 1);
    }
}

/// Announces a thread's exit.
struct Exit(Arc<PoolThread>);

impl Drop for Exit {
    fn drop(&mut self) {
        let _ = CURRENT.try_with(|current| current.take());
        self.0.update(|it| it.has_exited = true);
    }
}
