//! What `src/platform.rs` is on a [`Machine`].

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use crate::machine::{self, Machine};

pub(crate) const LOOKS_PER_CLOCK_READ: u32 = 1;
pub(crate) const TASKS_IN_WINDOW: u32 = 1;
pub(crate) const WINDOWS_BEFORE_SOLO: u32 = 1;

pub(crate) fn can_spin() -> bool {
    Machine::current().can_spin
}

/// A yield is a spin with one look, so the machines that spin cover it.
pub(crate) fn may_yield() -> bool {
    false
}

pub(crate) fn yield_core() {}

pub(crate) fn nanos() -> u64 {
    let tick = if Machine::current().has_tiny_tasks { 1 } else { 1_000 };
    machine::pass(Duration::from_nanos(tick)).as_nanos() as u64
}

/// It outlasts any spin, so a spinning thread looks twice and gives up.
pub(crate) fn spin_loop() {
    machine::pass(Duration::from_micros(50));
}

macro_rules! local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        loom::thread_local!(static $name: $type = $value);
    };
}
pub(crate) use local;

pub(crate) type SpinGuard<'a, T> = sync::MutexGuard<'a, T>;

#[derive(Default)]
pub(crate) struct SpinMutex<T>(sync::Mutex<T>);

impl<T> SpinMutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub(crate) fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}

/// A sleep that ends before the lock has been free changes nothing, so this one never does.
pub(crate) fn sleep_for_lock<T>(lock: &SpinMutex<T>, _: Duration) {
    drop(lock.0.lock());
}

pub(crate) mod thread {
    use std::io;

    pub(crate) use loom::thread::JoinHandle;

    use crate::machine;

    pub(crate) struct Builder;

    impl Builder {
        pub(crate) fn new() -> Self {
            Self
        }

        pub(crate) fn name(self, _: String) -> Self {
            self
        }

        pub(crate) fn stack_size(self, _: usize) -> Self {
            self
        }

        pub(crate) fn spawn(self, f: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
            machine::take_pool_thread()
                .then(|| machine::spawn(f))
                .ok_or(io::ErrorKind::WouldBlock.into())
        }
    }

    /// It lets the others go first, unless loom preempts them.
    pub(crate) fn sleep(time: std::time::Duration) {
        loom::thread::yield_now();
        machine::pass(time);
    }
}

pub(crate) mod sync {
    use std::ops::{Deref, DerefMut};
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::sync::{LockResult, TryLockError, TryLockResult, WaitTimeoutResult};
    use std::time::Duration;

    pub(crate) use loom::sync::atomic;

    /// Loom does not switch threads at an unlock, so with its own mutex a `try_lock` would hardly
    /// ever fail. The holder of this one can lose its core just before it lets go.
    #[derive(Default)]
    pub(crate) struct Mutex<T> {
        inner: loom::sync::Mutex<T>,
        /// Only for such a lock is the added switch worth its cost.
        is_ever_tried: AtomicBool,
        /// Further tries then fail at once. One that succeeds is like a first try that comes later.
        has_refused: AtomicBool,
    }

    pub(crate) struct MutexGuard<'a, T> {
        mutex: &'a Mutex<T>,
        inner: Option<loom::sync::MutexGuard<'a, T>>,
    }

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            let inner = loom::sync::Mutex::new(value);
            Self { inner, is_ever_tried: false.into(), has_refused: false.into() }
        }

        pub(crate) fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
            Ok(MutexGuard { mutex: self, inner: self.inner.lock().ok() })
        }

        pub(crate) fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
            self.is_ever_tried.store(true, Relaxed);
            let inner =
                if self.has_refused.load(Relaxed) { None } else { self.inner.try_lock().ok() };
            self.has_refused.store(inner.is_none(), Relaxed);
            match inner {
                Some(_) => Ok(MutexGuard { mutex: self, inner }),
                None => Err(TryLockError::WouldBlock),
            }
        }

        pub(crate) fn into_inner(self) -> LockResult<T> {
            self.inner.into_inner()
        }
    }

    impl<T> Drop for MutexGuard<'_, T> {
        fn drop(&mut self) {
            if self.mutex.is_ever_tried.load(Relaxed) && !std::thread::panicking() {
                // It fails, but loom counts it as a use of the lock.
                drop(self.mutex.inner.try_lock());
            }
            self.mutex.has_refused.store(false, Relaxed);
        }
    }

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.inner.as_ref().unwrap()
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            self.inner.as_mut().unwrap()
        }
    }

    #[derive(Debug, Default)]
    pub(crate) struct Condvar(loom::sync::Condvar);

    impl Condvar {
        pub(crate) fn wait<'a, T>(
            &self,
            mut guard: MutexGuard<'a, T>,
        ) -> LockResult<MutexGuard<'a, T>> {
            guard.inner = self.0.wait(guard.inner.take().unwrap()).ok();
            Ok(guard)
        }

        pub(crate) fn wait_timeout<'a, T>(
            &self,
            _: MutexGuard<'a, T>,
            _: Duration,
        ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
            unreachable!("no model gives such a wait a limit");
        }

        pub(crate) fn notify_all(&self) {
            self.0.notify_all();
        }
    }
}

pub(crate) struct Parker(Unparker);

#[derive(Clone)]
pub(crate) struct Unparker(Arc<Token>);

#[derive(Default)]
struct Token {
    is_given: loom::sync::Mutex<bool>,
    changed: loom::sync::Condvar,
}

impl Parker {
    pub(crate) fn new() -> Self {
        Self(Unparker(Arc::default()))
    }

    pub(crate) fn unparker(&self) -> Unparker {
        self.0.clone()
    }

    pub(crate) fn park(&self) {
        let token = &self.0.0;
        let mut is_given = token.is_given.lock().unwrap();
        while !std::mem::take(&mut *is_given) {
            is_given = token.changed.wait(is_given).unwrap();
        }
    }

    pub(crate) fn park_deadline(&self, _: Instant) -> bool {
        if !Machine::current().naps_end {
            self.park();
            return true;
        }
        thread::sleep(Duration::from_micros(100));
        std::mem::take(&mut *self.0.0.is_given.lock().unwrap())
    }
}

impl Unparker {
    pub(crate) fn unpark(&self) -> bool {
        let mut is_given = self.0.is_given.lock().unwrap();
        self.0.changed.notify_one();
        !std::mem::replace(&mut *is_given, true)
    }
}

impl Wake for Token {
    fn wake(self: Arc<Self>) {
        Unparker(self).unpark();
    }
}

impl From<Unparker> for Waker {
    fn from(unparker: Unparker) -> Self {
        unparker.0.into()
    }
}
