//! A thread that a pool starts: its name, its hooks, and waiting for its exit.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr};

use log::Level;

use crate::config::ThreadSetup;
use crate::contain::{self, prefix};
use crate::sync::thread::{Builder, JoinHandle};
use crate::sync::{Condvar, Mutex, local};
use crate::sys::threads::adopt_process_scheduling;

/// What Linux keeps of a thread's name.
const NAME_BYTES: usize = 15;

/// The pause after a start hook has panicked doubles from the first of these to the second.
const HOOK_BACK_OFF: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(5)];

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
    /// Its start hook has returned.
    has_started: bool,
    has_exited: bool,
    excuses: usize,
}

impl PoolThread {
    /// Starts the thread `<pool>-<index>`, which calls `work(true)` between the hooks.
    ///
    /// A thread whose start hook panics runs nothing else. It calls `pause`, and has a fresh thread
    /// try again. If `pause` returns false instead, it gives up and calls `work(false)`.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        setup: &ThreadSetup,
        (pool, index): (&str, usize),
        pause: impl Fn(Duration) -> bool + Send + 'static,
        work: impl FnOnce(bool) + Send + 'static,
    ) -> io::Result<()> {
        let suffix = format!("-{index}");
        let name = format!("{}{suffix}", prefix(pool, NAME_BYTES.saturating_sub(suffix.len())));
        let start = Arc::new(Start {
            thread: Arc::clone(self),
            setup: setup.clone(),
            pool: pool.into(),
            name,
            work: Mutex::new(Some(Box::new(work))),
        });
        let mut handle = self.handle.lock();
        let spawned = start.builder().spawn(move || start.run(pause));
        *handle = Some(spawned.inspect_err(|_| self.update(|it| it.has_exited = true))?);
        Ok(())
    }

    /// Waits until the thread has exited, or is itself waiting for a shutdown.
    pub(crate) fn join(&self) {
        let is_running = |it: &Progress| !it.has_exited && it.excuses == 0;
        let is_excused =
            self.changed.wait_while(self.progress.lock(), None, is_running).excuses > 0;
        let handle = self.handle.lock().take();
        if let Some(handle) = handle.filter(|_| !is_excused) {
            drop(handle.join());
        }
    }

    pub(crate) fn has_started(&self) -> bool {
        self.progress.lock().has_started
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

/// Announces a thread's exit, unless it is one that a first thread has started in its stead.
struct Exit(Option<Arc<PoolThread>>);

impl Drop for Exit {
    fn drop(&mut self) {
        let _ = CURRENT.try_with(|current| current.take());
        if let Some(thread) = &self.0 {
            thread.update(|it| it.has_exited = true);
        }
    }
}

type Work = Box<dyn FnOnce(bool) + Send>;

struct Start {
    thread: Arc<PoolThread>,
    setup: ThreadSetup,
    pool: Box<str>,
    name: String,
    /// `None` once a thread has taken it on.
    work: Mutex<Option<Work>>,
}

impl Start {
    fn builder(&self) -> Builder {
        let builder = Builder::new().name(self.name.clone());
        self.setup.stack_size().into_iter().fold(builder, Builder::stack_size)
    }

    fn run(self: Arc<Self>, pause: impl Fn(Duration) -> bool) {
        adopt_process_scheduling();
        self.attempt(Exit(Some(Arc::clone(&self.thread))));
        let [mut delay, longest] = HOOK_BACK_OFF;
        while self.work.lock().is_some() {
            let pool = &self.pool;
            contain::log(
                Level::Warn,
                format_args!(
                    "pool \"{pool}\": a thread whose start hook panicked takes no task; \
                 trying again in {delay:?}"
                ),
            );
            if !pause(delay) {
                return self.work(false);
            }
            let again = Arc::clone(&self);
            if let Ok(thread) = self.builder().spawn(move || again.attempt(Exit(None))) {
                drop(thread.join());
            }
            delay = longest.min(2 * delay);
        }
    }

    fn attempt(&self, exit: Exit) {
        CURRENT.with(|current| current.replace(Some(Arc::clone(&self.thread))));
        ADDRESS.with(|address| address.set(Arc::as_ptr(&self.thread).addr()));
        LAST_TO_DROP.with(|last| last.replace(Some(exit)));
        if self.setup.run_start_hook() {
            self.thread.progress.lock().has_started = true;
            self.work(true);
            self.setup.run_stop_hook();
        }
    }

    fn work(&self, has_started: bool) {
        let work = self.work.lock().take();
        if let Some(work) = work {
            work(has_started);
        }
    }
}
