//! Putting one thread to sleep until another wakes it. A parker is also a [`Waker`], so threads
//! and futures wait in the same lists.

use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::atomic::{AtomicU8, Ordering};
use super::{Condvar, Mutex, REAL_TIME, has_passed};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const WOKEN: u8 = 2;

/// Unlike `std::thread::park`, it shares no token with the user code on the same thread.
#[derive(Debug, Default)]
pub(crate) struct Parker {
    /// Becomes `ASLEEP` only under `lock`.
    state: AtomicU8,
    lock: Mutex<()>,
    woken: Condvar,
}

impl Parker {
    /// Polls until the result is ready, sleeping in between. `None` if `until` comes first.
    pub(crate) fn block_on<T>(
        until: Option<Instant>,
        mut poll: impl FnMut(&Waker) -> Poll<T>,
    ) -> Option<T> {
        let parker = Arc::new(Self::default());
        let waker = Waker::from(Arc::clone(&parker));
        loop {
            match poll(&waker) {
                Poll::Ready(result) => return Some(result),
                Poll::Pending if has_passed(until) => return None,
                Poll::Pending => parker.park(until),
            }
        }
    }

    /// Returns at `until`, or once `unpark` has been called since the last return.
    pub(crate) fn park(&self, until: Option<Instant>) {
        if !self.is_woken() {
            let guard = self.lock.lock();
            let (success, failure) = (Ordering::Relaxed, Ordering::Relaxed);
            if self.state.compare_exchange(AWAKE, ASLEEP, success, failure).is_ok() {
                drop(self.woken.wait_while(guard, until, |()| !self.is_woken()));
            }
        }
        // Pairs with the swap in `unpark`.
        self.state.swap(AWAKE, Ordering::Acquire);
    }

    #[inline]
    pub(crate) fn is_woken(&self) -> bool {
        self.state.load(Ordering::Relaxed) == WOKEN
    }

    pub(crate) fn unpark(&self) {
        if self.state.swap(WOKEN, Ordering::Release) == ASLEEP {
            // The sleeper holds the lock until it really waits.
            drop(self.lock.lock());
            self.woken.notify_all();
        }
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.unpark();
    }
}

/// Watches for `ready` for about `limit` without sleeping, which would take longer than that to
/// wake from. Other threads get the core meanwhile.
pub(crate) fn spin_until(limit: Duration, ready: impl Fn() -> bool) -> bool {
    if !REAL_TIME {
        return false;
    }
    let began = Instant::now();
    loop {
        for _ in 0..16 {
            hint::spin_loop();
            if ready() {
                return true;
            }
        }
        if began.elapsed() >= limit {
            return false;
        }
        if limit > Duration::from_micros(1) {
            thread::yield_now();
        }
    }
}

/// Lets `time` pass, which is too short to sleep for.
pub(crate) fn linger(time: Duration) {
    spin_until(time, || false);
}
