//! What the pools of one test's sandbox share.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::task::Waker;
use std::thread::{self, ThreadId};

use super::supplier::Supplier;
use super::waits::Waits;
use crate::clock::Time;
use crate::engine::context::Activity;
use crate::engine::{Engine, Identity};
use crate::ledger::Site;
use crate::sync::{Guard, Mutex};

pub(crate) struct SandboxState {
    /// The registry, whose type is built on the engine.
    registry: Weak<dyn Any + Send + Sync>,
    /// The only thread that moves the clock.
    owner: ThreadId,
    nanos: AtomicU64,
    sleepers: Mutex<Sleepers>,
    /// No other lock is taken under this one.
    waits: Mutex<Waits>,
    pools: Mutex<Vec<Weak<Engine>>>,
    /// Leads to the sandbox's own timer thread, which ends when this is dropped.
    alarms: mpsc::Sender<Arc<Engine>>,
    /// How many alarms are on their way to that thread, or being answered.
    open_alarms: AtomicUsize,
    unseen_panics: Mutex<Vec<UnseenPanic>>,
    is_being_dropped: AtomicBool,
    suppliers: Mutex<Vec<Arc<dyn Supplier>>>,
}

#[derive(Default)]
pub(crate) struct Sleepers {
    /// By the time at which they wake, and a ticket.
    pub(crate) by_time: BTreeMap<(Time, u64), Sleeper>,
    /// The sandbox is gone, so nobody will move its clock again.
    pub(crate) is_over: bool,
}

pub(crate) struct Sleeper {
    pub(crate) holds: Vec<Hold>,
    /// Whether something other than the clock has ended the sleep.
    pub(crate) is_cut_short: Box<dyn Fn() -> bool + Send>,
    pub(crate) waker: Waker,
}

/// What cannot go on while a thread sleeps or waits.
pub(crate) type Hold = (Identity, Activity);

pub(crate) struct UnseenPanic {
    /// Where the task was submitted. `None` for other code, such as a rescue.
    pub(crate) site: Option<Site>,
    pub(crate) culprit: String,
    pub(crate) message: String,
}

impl SandboxState {
    pub(super) fn new(
        registry: Weak<dyn Any + Send + Sync>,
        alarms: mpsc::Sender<Arc<Engine>>,
    ) -> Self {
        Self {
            registry,
            owner: thread::current().id(),
            nanos: AtomicU64::new(0),
            sleepers: Mutex::default(),
            waits: Mutex::default(),
            pools: Mutex::default(),
            alarms,
            open_alarms: AtomicUsize::new(0),
            unseen_panics: Mutex::default(),
            is_being_dropped: AtomicBool::new(false),
            suppliers: Mutex::default(),
        }
    }

    pub(super) fn supplier_list(&self) -> Guard<'_, Vec<Arc<dyn Supplier>>> {
        self.suppliers.lock()
    }

    pub(crate) fn suppliers(&self) -> Vec<Arc<dyn Supplier>> {
        self.suppliers.lock().clone()
    }

    pub(crate) fn registry(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.registry.upgrade()
    }

    pub(super) fn is_owned_by_this_thread(&self) -> bool {
        self.owner == thread::current().id()
    }

    pub(crate) fn now(&self) -> Time {
        Time::from_nanos(self.nanos.load(Ordering::Acquire))
    }

    /// The clock never goes back.
    pub(super) fn set_time(&self, time: Time) {
        self.nanos.fetch_max(time.as_nanos(), Ordering::Release);
    }

    pub(super) fn sleepers(&self) -> Guard<'_, Sleepers> {
        self.sleepers.lock()
    }

    pub(super) fn waits(&self) -> Guard<'_, Waits> {
        self.waits.lock()
    }

    pub(super) fn add_pool(&self, engine: &Arc<Engine>) {
        let mut pools = self.pools.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(engine));
    }

    /// Those that are not over.
    pub(super) fn pools(&self) -> Vec<Arc<Engine>> {
        let mut pools: Vec<_> = self.pools.lock().iter().filter_map(Weak::upgrade).collect();
        pools.retain(|pool| !pool.stage().is_over());
        pools
    }

    /// A thread prints into the captured output of the test whose thread has started it. An alarm may
    /// start a worker, so the timer thread that all tests share does not answer it.
    pub(super) fn forward_alarm(&self, engine: Arc<Engine>) {
        self.open_alarms.fetch_add(1, Ordering::SeqCst);
        _ = self.alarms.send(engine);
    }

    pub(super) fn note_alarm_answered(&self) {
        self.open_alarms.fetch_sub(1, Ordering::SeqCst);
    }

    pub(super) fn has_open_alarms(&self) -> bool {
        self.open_alarms.load(Ordering::SeqCst) > 0
    }

    pub(super) fn note_panic(&self, panic: UnseenPanic) {
        self.unseen_panics.lock().push(panic);
    }

    /// Takes back one panic of a task from `site`, with this message if that is known.
    pub(super) fn take_back_panic(&self, site: Site, message: Option<&str>) {
        let mut panics = self.unseen_panics.lock();
        let is_it = |it: &UnseenPanic| {
            it.site == Some(site) && message.is_none_or(|message| it.message == message)
        };
        if let Some(position) = panics.iter().rposition(is_it) {
            panics.remove(position);
        }
    }

    pub(crate) fn take_unseen_panics(&self) -> Vec<UnseenPanic> {
        std::mem::take(&mut self.unseen_panics.lock())
    }

    pub(crate) fn begin_drop(&self) {
        self.is_being_dropped.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_being_dropped(&self) -> bool {
        self.is_being_dropped.load(Ordering::Relaxed)
    }
}

// A token has it, and no panic can leave it half changed.
impl std::panic::RefUnwindSafe for SandboxState {}
