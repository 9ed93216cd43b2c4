//! The lock for a task's way through a pool. It is held for nanoseconds, millions of times a second.
//!
//! An atomic instruction costs as much as the rest of a tiny task's stay under the lock. So this lock
//! keeps no list of waiters, which makes unlocking a plain store. And moving its cache line to another
//! core costs many times more. So a thread that finds it taken stays away for ever longer, and the
//! holder has a long run at full speed meanwhile. It never yields: among busy threads that would cost
//! a whole time slice.

use std::cell::Cell;
use std::time::Duration;

use crate::clock::Time;
pub(crate) use crate::platform::SpinGuard as HotGuard;
use crate::platform::{SpinMutex, can_spin, local, sleep_for_lock, spin_loop};

/// The pauses before each further try, in turns of `hint::spin_loop`. Together they take some tens of
/// microseconds. If that is not enough, the holder has lost its core.
const BACK_OFF: [u32; 9] = [3, 6, 16, 48, 128, 128, 256, 256, 256];

/// The sleeps after that grow from the first of these to the second.
const SLEEP: [Duration; 2] = [Duration::from_micros(10), Duration::from_micros(500)];

/// A thread that has lately spent this much too long on waiting for locks sleeps instead of spinning.
/// It gains nothing by taking turns with the holder, and its core can do other work.
const MOST_DEBT: Duration = Duration::from_micros(8);

local! {
    /// The time spent on spinning for locks, less half of all other time, as of a moment.
    static DEBT: Cell<(Duration, Time)> = Cell::new((Duration::ZERO, Time::from_nanos(0)));
}

#[derive(Default)]
pub(crate) struct HotLock<T>(SpinMutex<T>);

impl<T> HotLock<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> HotGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<HotGuard<'_, T>> {
        self.0.try_lock()
    }

    /// Tries for a microsecond or so, and never sleeps.
    #[inline]
    pub(crate) fn try_lock_briefly(&self) -> Option<HotGuard<'_, T>> {
        self.try_lock().or_else(|| self.retry(&[1, 1, 1, 2, 2, 2, 4, 4, 4, 8, 8, 8]))
    }

    /// For a caller who has tried once.
    #[cold]
    pub(crate) fn lock_contended(&self) -> HotGuard<'_, T> {
        let (debt, since) = DEBT.with(Cell::get);
        let began = Time::now();
        let debt = debt.saturating_sub(began.since(since) / 2);
        let pauses = if debt < MOST_DEBT && can_spin() { &BACK_OFF[..] } else { &[] };
        let mut waited = Duration::ZERO;
        for &turns in pauses {
            (0..turns).for_each(|_| spin_loop());
            // The clock is read before the try, to keep it out of the time under the lock.
            waited = Time::now().since(began);
            if let Some(guard) = self.try_lock() {
                DEBT.with(|cell| cell.set((debt + waited, began.after(waited))));
                return guard;
            }
        }
        let [mut pause, longest] = SLEEP;
        loop {
            sleep_for_lock(&self.0, pause);
            DEBT.with(|cell| cell.set(((debt + waited).min(MOST_DEBT), Time::now())));
            if let Some(guard) = self.try_lock_briefly() {
                return guard;
            }
            pause = longest.min(2 * pause);
        }
    }

    #[cold]
    fn retry(&self, pauses: &[u32]) -> Option<HotGuard<'_, T>> {
        if !can_spin() {
            return None;
        }
        pauses.iter().find_map(|&turns| {
            (0..turns).for_each(|_| spin_loop());
            self.try_lock()
        })
    }
}
