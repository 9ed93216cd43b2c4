//! Telling a forked child from its parent.
//!
//! A child inherits memory but no threads, so a lock that was held at the fork is never released.
//! Whatever owns threads remembers the [`ForkGeneration`] in which it was made, and takes none of
//! its locks in any other.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

/// How many forks lie between the first process and this one. Written only in a child, before it
/// has a second thread.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// One process in a line of forks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ForkGeneration(u32);

impl ForkGeneration {
    pub(crate) fn current() -> Self {
        #[cfg(unix)]
        count_forks();
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// False in a child that was forked after this generation was taken.
    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

#[cfg(unix)]
fn count_forks() {
    use std::sync::atomic::AtomicBool;

    // Not a `Once`, which a child could inherit half-run. Registering twice does no harm.
    static REGISTERED: AtomicBool = AtomicBool::new(false);

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }

    if !REGISTERED.load(Ordering::Acquire) {
        // SAFETY: the handler touches one atomic, which is async-signal-safe.
        let status = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        REGISTERED.store(status == 0, Ordering::Release);
    }
}

/// A static that starts afresh in a forked child.
pub(crate) struct PerProcess<T> {
    /// Null, or a leaked box.
    current: AtomicPtr<(ForkGeneration, T)>,
    shared: PhantomData<T>,
}

impl<T: Send + Sync + 'static> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), shared: PhantomData }
    }

    pub(crate) fn get(&self) -> &'static T
    where
        T: Default,
    {
        self.get_or_inherit(|_| T::default())
    }

    /// This process's value, if it has been made. It is safe to call in a signal handler.
    #[inline]
    pub(crate) fn peek(&self) -> Option<&'static T> {
        // SAFETY: a pointer that was stored came from a box that is never freed or written to.
        let (generation, value) = unsafe { self.current.load(Ordering::Acquire).as_ref() }?;
        generation.is_current().then_some(value)
    }

    /// On first use, `make` gets the value of the nearest ancestor that had one, and must wait for
    /// none of that value's locks. Several threads may call it, and one result is kept.
    #[inline]
    pub(crate) fn get_or_inherit(&self, make: impl Fn(Option<&T>) -> T) -> &'static T {
        loop {
            match self.peek() {
                Some(value) => return value,
                None => self.replace_inherited(&make),
            }
        }
    }

    #[cold]
    fn replace_inherited(&self, make: impl Fn(Option<&T>) -> T) {
        let seen = self.current.load(Ordering::Acquire);
        // SAFETY: as in `peek`.
        let inherited = match unsafe { seen.as_ref() } {
            Some((generation, _)) if generation.is_current() => return,
            other => other.map(|(_, value)| value),
        };
        let fresh = Box::into_raw(Box::new((ForkGeneration::current(), make(inherited))));
        if self.current.compare_exchange(seen, fresh, Ordering::Release, Ordering::Relaxed).is_err()
        {
            // SAFETY: `fresh` came from the box above, and no other thread has seen it.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}
