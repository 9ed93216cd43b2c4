//! One pool: its two locks, and what can be read without them.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::cleanup::Cleanup;
use super::inbox::Inbox;
use super::pool_state::PoolState;
use super::sandbox::SandboxState;
use super::workers::NewWorker;
use crate::clock::{FOREVER, Time};
use crate::error::RejectReason;
use crate::job::CancelToken;
use crate::ledger::{AtomicStage, Reach, Site, Stage};
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::sync::{HotLock, Latch, Mutex, thread, unique_id};
use crate::sys::fork::ForkGeneration;
use crate::timer::Alarm;

/// Which pool, of which registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) pool: u64,
    pub(crate) registry: u64,
}

/// The terms of the shutdown that closed a pool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) reach: Reach,
    pub(crate) follow_ups: bool,
    pub(crate) closed_at: Instant,
    pub(crate) deadline: Option<Instant>,
}

/// What a pool has other threads do. These operations are built on the state, so the state is given
/// them and does not import them.
pub(crate) struct EntryPoints {
    pub(crate) start_worker: fn(&Arc<Engine>, Box<NewWorker>),
    pub(crate) start_rescuer: fn(&Arc<Engine>),
    pub(crate) ring: fn(&Arc<Engine>),
}

/// A flag that one thread spins on and another raises. It is only a hint, so it orders nothing.
#[derive(Default)]
pub(crate) struct Signal(CachePadded<AtomicBool>);

impl Signal {
    #[inline]
    pub(crate) fn set(&self, is_raised: bool) {
        self.0.store(is_raised, Ordering::Relaxed);
    }

    /// Leaves the cache line alone if the flag is as it should be.
    #[inline]
    pub(crate) fn update(&self, is_raised: bool) {
        if self.is_raised() != is_raised {
            self.set(is_raised);
        }
    }

    #[inline]
    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub(crate) struct Engine {
    id: Identity,
    name: Box<str>,
    stage: AtomicStage,
    generation: ForkGeneration,
    /// What outsiders are told once the pool is closed.
    refusal: RejectReason,
    pub(super) entry_points: &'static EntryPoints,
    sandbox: Option<Arc<SandboxState>>,

    /// Taken before `inbox`. Nobody sleeps for one of the two while holding the other.
    state: CachePadded<HotLock<PoolState>>,
    inbox: CachePadded<HotLock<Inbox>>,
    new_task: Signal,
    new_allowance: Signal,
    /// A caller has begun to wait for a task, so a worker should not wait for more to gather.
    new_waiter: Signal,
    /// How many outsiders were refused without a lock. The other refusals are counted in `state`.
    turned_away: CachePadded<AtomicU64>,
    /// How many shutdowns are waiting for the locks. Only a hint.
    urgent: AtomicU64,
    /// Held while the first thread is started, and while the settings change. It comes before `state`.
    setup: Mutex<()>,

    /// The terms, and their deadline on the clock of the timers.
    terms: OnceLock<(Terms, Time)>,
    /// Set when intake has closed on all the pools of its drain.
    draining: Latch,
    /// Fired at the deadline.
    deadline: CancelToken,
    /// Set when the pool needs no more workers.
    stopped: Latch,
    cleanup: Cleanup,
    /// How long the shutdown took.
    drain_time: OnceLock<Duration>,
}

impl Engine {
    pub(crate) fn new(
        name: &str,
        registry: u64,
        refusal: RejectReason,
        state: PoolState,
        entry_points: &'static EntryPoints,
    ) -> Self {
        Self {
            id: Identity { pool: unique_id(), registry },
            name: name.into(),
            stage: AtomicStage::default(),
            generation: ForkGeneration::current(),
            refusal,
            entry_points,
            sandbox: None,
            state: CachePadded::new(HotLock::new(state)),
            inbox: CachePadded::default(),
            new_task: Signal::default(),
            new_allowance: Signal::default(),
            new_waiter: Signal::default(),
            turned_away: CachePadded::default(),
            urgent: AtomicU64::new(0),
            setup: Mutex::default(),
            terms: OnceLock::new(),
            draining: Latch::new(),
            deadline: CancelToken::default(),
            stopped: Latch::new(),
            cleanup: Cleanup::default(),
            drain_time: OnceLock::new(),
        }
    }

    /// `deadline` is a token on the sandbox's clock.
    pub(crate) fn in_sandbox(self, sandbox: Arc<SandboxState>, deadline: CancelToken) -> Self {
        Self { sandbox: Some(sandbox), deadline, ..self }
    }

    #[inline]
    pub(crate) fn sandbox(&self) -> Option<&Arc<SandboxState>> {
        self.sandbox.as_ref()
    }

    /// Notes that the application has learned of the panic of a task from `site`.
    #[cold]
    pub(crate) fn note_panic_seen(&self, site: Site, message: Option<&str>) {
        if let Some(sandbox) = &self.sandbox {
            sandbox.note_panic_seen(site, message);
        }
    }

    #[inline]
    pub(crate) fn id(&self) -> Identity {
        self.id
    }

    #[inline]
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub(crate) fn stage(&self) -> Stage {
        self.stage.load()
    }

    /// Whether this is a forked child's copy, whose locks may be held for ever.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        !self.generation.is_current()
    }

    /// The time by which this pool's timers, retries and expiry go.
    #[inline]
    pub(crate) fn now(&self) -> Time {
        self.sandbox.as_ref().map_or_else(Time::now, |sandbox| sandbox.now())
    }

    /// Refuses outsiders from now on. It takes neither lock. The first terms stand.
    pub(crate) fn close(&self, terms: Terms) {
        let left = match self.sandbox {
            // Its clock stands still, so the drain waits only for timers that are due already.
            Some(_) => Some(Duration::from_nanos(1)),
            None => terms.deadline.map(|at| at.saturating_duration_since(Instant::now())),
        };
        // Even a drain without a deadline does not wait for a timer that was set for never.
        let deadline = self.now().after(left.unwrap_or(FOREVER).min(FOREVER / 2));
        if self.terms.set((terms, deadline)).is_ok() {
            self.stage.close(terms.follow_ups);
        }
    }

    pub(crate) fn terms(&self) -> Option<Terms> {
        self.terms.get().map(|&(terms, _)| terms)
    }

    /// The earliest time for which the drain does not wait, once intake has closed.
    pub(crate) fn deadline_time(&self) -> Option<Time> {
        self.terms.get().map(|&(_, deadline)| deadline)
    }

    /// The flags that a shutdown sets.
    pub(crate) fn flags(&self) -> &AtomicStage {
        &self.stage
    }

    pub(crate) fn draining(&self) -> &Latch {
        &self.draining
    }

    pub(crate) fn cleanup(&self) -> &Cleanup {
        &self.cleanup
    }

    pub(crate) fn drain_time(&self) -> &OnceLock<Duration> {
        &self.drain_time
    }

    pub(in crate::engine) fn refusal(&self) -> RejectReason {
        self.refusal
    }

    pub(in crate::engine) fn turned_away(&self) -> &AtomicU64 {
        &self.turned_away
    }

    /// Runs a step of a shutdown, to which those who only look at the pool give way.
    pub(in crate::engine) fn urgently<T>(&self, step: impl FnOnce() -> T) -> T {
        self.urgent.fetch_add(1, Ordering::Relaxed);
        let result = step();
        self.urgent.fetch_sub(1, Ordering::Relaxed);
        result
    }

    /// Comes before a look at the pool that changes nothing. The locks are not fair, so a thread
    /// that looks in a loop could otherwise keep a shutdown from them for seconds.
    pub(in crate::engine) fn give_way(&self) {
        if self.urgent.load(Ordering::Relaxed) > 0 {
            thread::sleep(Duration::from_micros(100));
        }
    }

    pub(in crate::engine) fn deadline(&self) -> &CancelToken {
        &self.deadline
    }

    pub(in crate::engine) fn stopped(&self) -> &Latch {
        &self.stopped
    }

    pub(in crate::engine) fn setup(&self) -> &Mutex<()> {
        &self.setup
    }

    /// The main lock alone, under which the inbox's tasks are not counted yet.
    #[inline]
    pub(in crate::engine) fn state(&self) -> &HotLock<PoolState> {
        &self.state
    }

    #[inline]
    pub(in crate::engine) fn inbox(&self) -> &HotLock<Inbox> {
        &self.inbox
    }

    #[inline]
    pub(in crate::engine) fn new_task(&self) -> &Signal {
        &self.new_task
    }

    #[inline]
    pub(in crate::engine) fn new_waiter(&self) -> &Signal {
        &self.new_waiter
    }

    #[inline]
    pub(in crate::engine) fn new_allowance(&self) -> &Signal {
        &self.new_allowance
    }
}

impl Alarm for Engine {
    fn ring(self: Arc<Self>) {
        match &self.sandbox {
            Some(sandbox) => sandbox.forward_alarm(Arc::clone(&self)),
            None => (self.entry_points.ring)(&self),
        }
    }
}
