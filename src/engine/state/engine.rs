//! One pool: its two locks, and what can be read without them.
//!
//! The fields outside the locks are set once, are flags that only move forward, or are hints. So a thread
//! that reads a stale value does some needless work at worst, and decides nothing by it that it does not
//! check again under a lock.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::inbox::Inbox;
use super::pool_state::PoolState;
use crate::clock::{FOREVER, Time};
use crate::config::Plan;
use crate::engine::cleanup::Cleanup;
use crate::engine::test_clock::TestClock;
use crate::error::RejectReason;
use crate::job::CancelToken;
use crate::ledger::{AtomicStage, Reach, Stage};
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::sync::{HotLock, Latch, Mutex, thread, unique_id};
use crate::sys::fork::{ForkGeneration, PerProcess};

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

/// What the threads of one process share of a pool.
///
/// A forked child has none of its parent's threads, so a lock that one of them held is never released.
/// `Engine::shared` therefore gives a child an empty pool that is over, in place of the inherited one.
struct Shared {
    stage: AtomicStage,
    state: CachePadded<HotLock<PoolState>>,
    inbox: CachePadded<HotLock<Inbox>>,
    /// Set when intake has closed on all the pools of its drain.
    draining: Latch,
    cleanup: Cleanup,
}

impl Shared {
    fn new(state: PoolState) -> Self {
        let (stage, inbox, draining, cleanup) = Default::default();
        Self { stage, state: CachePadded::new(HotLock::new(state)), inbox, draining, cleanup }
    }

    #[cold]
    fn in_forked_child() -> &'static Self {
        static ENDED: PerProcess<Shared> = PerProcess::new();
        ENDED.get_or_inherit(|_| {
            let ended = Self::new(PoolState::new(Plan::by_name(""), None));
            ended.stage.end();
            ended.draining.set();
            ended
        })
    }
}

pub(crate) struct Engine {
    id: Identity,
    name: Box<str>,
    generation: ForkGeneration,
    /// Only `shared` may reach this.
    shared: Shared,
    /// What outsiders are told once the pool is closed.
    refusal: RejectReason,
    test_clock: Option<Arc<dyn TestClock>>,

    new_task: Signal,
    new_allowance: Signal,
    /// A caller has begun to wait for a task, so a worker should not wait for more to gather.
    new_waiter: Signal,
    /// How many outsiders were refused without a lock. The other refusals are counted in `state`.
    turned_away: CachePadded<AtomicU64>,
    /// How many shutdowns are waiting for the locks. Only a hint.
    urgent: AtomicU64,
    /// Held while the first thread is started, and while the settings change.
    setup: Mutex<()>,

    /// The terms, and their deadline on the clock of the timers.
    terms: OnceLock<(Terms, Time)>,
    /// Fired at the deadline.
    deadline: CancelToken,
    /// Set when the pool needs no more workers.
    stopped: Latch,
    /// How long the shutdown took.
    drain_time: OnceLock<Duration>,
}

impl Engine {
    pub(crate) fn new(name: &str, registry: u64, refusal: RejectReason, state: PoolState) -> Self {
        Self {
            id: Identity { pool: unique_id(), registry },
            name: name.into(),
            generation: ForkGeneration::current(),
            refusal,
            shared: Shared::new(state),
            test_clock: None,
            new_task: Signal::default(),
            new_allowance: Signal::default(),
            new_waiter: Signal::default(),
            turned_away: CachePadded::default(),
            urgent: AtomicU64::new(0),
            setup: Mutex::default(),
            terms: OnceLock::new(),
            deadline: CancelToken::default(),
            stopped: Latch::new(),
            drain_time: OnceLock::new(),
        }
    }

    /// Has a new pool go by a test's clock.
    pub(crate) fn with_test_clock(self, clock: Arc<dyn TestClock>) -> Self {
        Self { deadline: CancelToken::with_clock(clock.clone()), test_clock: Some(clock), ..self }
    }

    #[inline]
    pub(crate) fn test_clock(&self) -> Option<&Arc<dyn TestClock>> {
        self.test_clock.as_ref()
    }

    #[inline(always)]
    fn shared(&self) -> &Shared {
        if self.is_forked() { Shared::in_forked_child() } else { &self.shared }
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
        self.shared().stage.load()
    }

    /// Whether this is a forked child's copy, whose tasks have stayed with the parent.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        !self.generation.is_current()
    }

    /// The time by which this pool's timers, retries and expiry go.
    #[inline]
    pub(crate) fn now(&self) -> Time {
        self.test_clock.as_ref().map_or_else(Time::now, |clock| clock.now())
    }

    /// Refuses outsiders from now on. It takes neither lock. The first terms stand.
    pub(crate) fn close(&self, terms: Terms) {
        let left = match self.test_clock {
            // Its clock stands still, so the drain waits only for timers that are due already.
            Some(_) => Some(Duration::from_nanos(1)),
            None => terms.deadline.map(|at| at.saturating_duration_since(Instant::now())),
        };
        // Even a drain without a deadline does not wait for a timer that was set for never.
        let deadline = self.now().after(left.unwrap_or(FOREVER).min(FOREVER / 2));
        if self.terms.set((terms, deadline)).is_ok() {
            self.shared().stage.close(terms.follow_ups);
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
        &self.shared().stage
    }

    pub(crate) fn draining(&self) -> &Latch {
        &self.shared().draining
    }

    pub(crate) fn cleanup(&self) -> &Cleanup {
        &self.shared().cleanup
    }

    pub(crate) fn drain_time(&self) -> &OnceLock<Duration> {
        &self.drain_time
    }

    pub(in crate::engine) fn refusal(&self) -> RejectReason {
        if self.is_forked() { RejectReason::Forked } else { self.refusal }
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
        &self.shared().state
    }

    #[inline]
    pub(in crate::engine) fn inbox(&self) -> &HotLock<Inbox> {
        &self.shared().inbox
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
