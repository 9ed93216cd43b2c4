//! What a task and its handle share: where the task is, how it ended, and its value.

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use crate::contain::{Payload, wake};
use crate::error::{JoinError, Panic};
use crate::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use crate::sync::{HotLock, Latch};

/// How a handle resolves. The first fate stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Ran = 2,
    Withdrawn,
    Dropped,
    Abandoned,
}

const PENDING: u8 = 0;
/// Pending, and `waiters` holds somebody to wake.
const AWAITED: u8 = 1;

/// Where a pool last put a task. It may have left since, so the pool checks what it finds there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// In the queue, under this id.
    Queue(u64),
    /// Among the timers, under this key.
    Timer(usize),
    /// Running, in this slot.
    Slot(usize),
}

pub(crate) type ValueCell<T> = HotLock<Option<Result<T, Payload>>>;

/// The pool sees it without the value's type.
pub(crate) struct Outcome<V: ?Sized = dyn Send + Sync> {
    /// `PENDING`, then perhaps `AWAITED`, then a `Fate`.
    state: AtomicU8,
    /// A `Place`, written under one of the pool's locks and read under both.
    place: AtomicU64,
    waiters: HotLock<Waiters>,
    value: V,
}

#[derive(Default)]
struct Waiters {
    future: Option<Waker>,
    threads: Option<Arc<Latch>>,
}

impl<V: Default> Default for Outcome<V> {
    fn default() -> Self {
        Self {
            state: AtomicU8::new(PENDING),
            place: AtomicU64::new(u64::MAX),
            waiters: HotLock::default(),
            value: V::default(),
        }
    }
}

impl<V: ?Sized> Outcome<V> {
    #[inline]
    pub(crate) fn set_place(&self, place: Place) {
        let bits = match place {
            Place::Queue(id) => id << 2,
            Place::Timer(key) => (key as u64) << 2 | 1,
            Place::Slot(slot) => (slot as u64) << 2 | 2,
        };
        self.place.store(bits, Ordering::Relaxed);
    }

    pub(crate) fn place(&self) -> Option<Place> {
        let bits = self.place.load(Ordering::Relaxed);
        match bits & 3 {
            0 => Some(Place::Queue(bits >> 2)),
            1 => Some(Place::Timer((bits >> 2) as usize)),
            2 => Some(Place::Slot((bits >> 2) as usize)),
            _ => None,
        }
    }

    /// Runs no user code, so a pool can do it in the same step as it counts the task. If this
    /// returns true, `wake` must follow.
    #[must_use]
    #[inline]
    pub(crate) fn resolve(&self, fate: Fate) -> bool {
        let first = |state| (state <= AWAITED).then_some(fate as u8);
        self.state.fetch_update(Ordering::AcqRel, Ordering::Relaxed, first) == Ok(AWAITED)
    }

    pub(crate) fn wake(&self) {
        let Waiters { future, threads } = mem::take(&mut *self.waiters.lock());
        threads.inspect(|latch| latch.set());
        future.into_iter().for_each(wake);
    }

    #[inline]
    pub(crate) fn is_resolved(&self) -> bool {
        self.state.load(Ordering::Acquire) > AWAITED
    }

    /// Only the latest waker is woken.
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<()> {
        if self.is_resolved() {
            return Poll::Ready(());
        }
        let waker = waker.clone();
        let _replaced = self.waiters.lock().future.replace(waker);
        if self.mark_awaited() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// True if the handle resolved by `until`.
    pub(crate) fn wait(&self, until: Option<Instant>) -> bool {
        let latch = Arc::clone(self.waiters.lock().threads.get_or_insert_default());
        if self.mark_awaited() {
            latch.wait(until);
        }
        self.is_resolved()
    }

    /// False if it is too late to be woken.
    fn mark_awaited(&self) -> bool {
        let before =
            self.state.compare_exchange(PENDING, AWAITED, Ordering::AcqRel, Ordering::Acquire);
        matches!(before, Ok(_) | Err(AWAITED))
    }
}

impl<T> Outcome<ValueCell<T>> {
    pub(super) fn store(&self, result: Result<T, Payload>) {
        *self.value.lock() = Some(result);
    }

    /// The result of a resolved task.
    #[inline]
    pub(crate) fn take(&self) -> Result<T, JoinError> {
        match self.state.load(Ordering::Acquire) {
            state if state == Fate::Withdrawn as u8 => Err(JoinError::Cancelled),
            state if state == Fate::Dropped as u8 => Err(JoinError::Dropped),
            state if state == Fate::Abandoned as u8 => Err(JoinError::Abandoned),
            _ => {
                let result = self.value.lock().take();
                let result = result.expect("a `TaskHandle` was used after it gave its result");
                result.map_err(|payload| JoinError::Panicked(Panic::new(payload)))
            }
        }
    }
}
