//! One pool's machinery: intake, queue, workers and books. [`Pool`](crate::Pool) is its face.
//!
//! The state is split between two locks, so that producers and workers each stay on their own
//! cache lines. Producers append to chunks under the *intake* lock. Workers take one job at a time
//! from the oldest chunk under the *outlet* lock, and meet the producers only to fetch the next
//! chunk. Each side pays for one uncontended lock a task, and that one lock also makes admission,
//! the bound, the counts and the wake-up a single step.
//!
//! Everything else takes both locks, outlet first, as a [`Locked`], and sees the whole pool at rest.

mod admission;
mod claim;
mod closing;
pub(crate) mod context;
mod crew;
mod excuse;
mod guest;
mod inspect;
#[cfg(feature = "rayon")]
mod install;
mod intake;
mod lent;
mod line;
mod locked;
mod outlet;
mod pace;
mod queue;
mod reconfigure;
mod runner;
mod submit;
mod timers;
mod wait_graph;
mod worker;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;

pub(crate) use admission::{Door, Refusal};
pub(crate) use claim::Claim;
pub(crate) use closing::{Fallout, SiteCounts, Terms};
pub(crate) use excuse::Excuse;
pub(crate) use guest::Guest;
pub(crate) use inspect::Reading;
pub use inspect::{PoolSnapshot, RunningTask};
use intake::Intake;
pub(crate) use line::{Line, Waiter};
use locked::Locked;
use outlet::Outlet;
pub(crate) use timers::{FOREVER, Timer};

use crate::backend::Lender;
use crate::config::{OnShutdown, Plan};
use crate::error::RejectReason;
use crate::job::CancelToken;
use crate::ledger::AtomicState;
use crate::sync::atomic::AtomicBool;
use crate::sync::{HotLock, Latch, Pending};
use crate::sys::fork::ForkGeneration;

/// A number that this process gives out once.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Which pool, of which registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) pool: u64,
    pub(crate) registry: u64,
}

pub(crate) struct Engine {
    pub(crate) id: Identity,
    pub(crate) name: Box<str>,
    pub(crate) state: AtomicState,
    generation: ForkGeneration,
    /// What outsiders are told once the pool is closed.
    refusal: RejectReason,
    /// How many were told so without a lock. The other refusals are counted in `intake`.
    turned_away: CachePadded<AtomicU64>,
    /// The shutdown has found the locks taken, and is not done with them. Only a hint.
    shutdown_waits: std::sync::atomic::AtomicBool,
    intake: CachePadded<HotLock<Intake>>,
    outlet: CachePadded<HotLock<Outlet>>,
    /// A copy of the plan's `on_shutdown`, since closing takes no lock.
    discards: AtomicBool,
    terms: OnceLock<Terms>,
    /// Set when intake has closed on all the pools of its drain.
    pub(crate) draining: Latch,
    /// Fired at the deadline.
    deadline: CancelToken,
    /// Rescues, destructors and thread exits that a shutdown has handed to spare threads.
    pub(crate) cleanup: Pending,
    /// How long the shutdown took.
    pub(crate) drain_time: OnceLock<Duration>,
}

impl Engine {
    /// An open pool, with no threads yet unless `lender` brings its own.
    pub(crate) fn new(
        name: &str,
        registry: u64,
        plan: Plan,
        lender: Option<Arc<dyn Lender>>,
    ) -> Self {
        Self {
            id: Identity { pool: unique_id(), registry },
            name: name.into(),
            state: AtomicState::default(),
            generation: ForkGeneration::current(),
            refusal: RejectReason::ShuttingDown,
            turned_away: CachePadded::default(),
            shutdown_waits: false.into(),
            discards: AtomicBool::new(plan.on_shutdown == OnShutdown::Discard),
            intake: CachePadded::new(HotLock::new(Intake::new(plan, lender))),
            outlet: CachePadded::default(),
            terms: OnceLock::new(),
            draining: Latch::new(),
            deadline: CancelToken::default(),
            cleanup: Pending::default(),
            drain_time: OnceLock::new(),
        }
    }

    /// A stand-in for a pool that could not be made. It rejects everything.
    pub(crate) fn refusing(name: &str, refusal: RejectReason) -> Self {
        let engine = Self { refusal, ..Self::new(name, 0, Plan::by_name(name), None) };
        engine.state.end();
        engine
    }

    /// Whether this is a forked child's copy, whose locks may be held for ever.
    #[inline]
    pub(crate) fn is_orphaned(&self) -> bool {
        !self.generation.is_current()
    }
}
