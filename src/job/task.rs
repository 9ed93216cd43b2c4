//! A task that the pool can find again: where it is, how its handle resolved, and who waits for it.

use std::ptr;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::key::KeyId;
use super::options::{Cadence, Options, Priority, Unfinished};
use super::work::{Origin, Ran};
use crate::clock::Time;
use crate::contain::{Payload, wake};
use crate::ledger::{Ending, Entry, Period, Site};
use crate::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering};
use crate::sync::{HotLock, block_on};

pub(crate) type TaskRef = Arc<Task>;

/// A task's work, without its type.
pub(crate) trait Body: Send + Sync {
    fn run(&self, origin: Origin<'_>) -> Ran;

    /// True if a rescue took the data and returned.
    fn discard(&self, why: Unfinished) -> bool;

    /// Drops the work or its result, unless another thread is using it.
    fn clear(&self) -> Taken;

    fn stored_name(&self) -> Option<&StoredName> {
        None
    }
}

/// Which row of a durable queue a task is a copy of.
#[derive(Clone, Debug)]
pub(crate) struct StoredName {
    pub(crate) queue: Arc<str>,
    pub(crate) id: u64,
}

/// What [`Body::clear`] found.
pub(crate) enum Taken {
    /// Nothing of the work is left anywhere.
    All,
    /// The same, and the task, or a destructor, panicked with this.
    Panic(Payload),
    InUse,
}

/// How a handle resolves. The first resolution stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resolution {
    Ran,
    Withdrawn,
    Dropped,
    Abandoned,
}

/// Which waiters a resolution has to wake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) enum Awaited {
    No,
    /// Only wakers of this crate, which are quick.
    ByThreads,
    /// A waker that is user code.
    ByFuture,
}

/// Where a task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SlotId {
    /// On the worker with this index.
    Worker(usize),
    /// Anywhere else, as the guest with this index.
    Guest(usize),
}

/// Where a task is. A drain takes whole queues away, so the pool checks what it finds there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Not accepted, or a repeat that has stopped.
    Nowhere,
    /// Ready to run, at this position of its priority's queue.
    Ready(u64),
    /// Behind other tasks of its key, at this position.
    BehindKey(u64),
    /// Waiting for this time.
    Delayed(Time),
    Running(SlotId),
    Ended(Entry),
}

/// The times of a task by which a pool keeps it in order.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TimeOf {
    Start,
    Expiry,
}

/// Bits of `Task::progress`. The bits above them are zero, or one more than a `Resolution`.
const AWAITED_BY_THREAD: u8 = 1;
const AWAITED_BY_FUTURE: u8 = 2;
const RESOLUTION_SHIFT: u8 = 2;

/// What few tasks need is boxed. A task with a small closure then fits the sizes that allocators can
/// free on another thread without a lock.
pub(crate) struct Task<B: ?Sized = dyn Body> {
    // These three are read and written under the pool's lock. They are atomic only so that the task
    // can be shared.
    place: AtomicU64,
    /// Its index among the delayed tasks.
    delay_index: AtomicUsize,
    /// Whether it has run before.
    is_retried: AtomicBool,

    key: Option<KeyId>,
    times: Option<Box<Times>>,
    site: Site,
    priority: Priority,
    has_rescue: bool,
    is_stored: bool,
    progress: AtomicU8,
    waiters: HotLock<Option<Box<Waiters>>>,
    body: B,
}

/// The atomics are guarded by the pool's lock.
#[derive(Default)]
struct Times {
    expiry: AtomicU64,
    expiry_index: AtomicUsize,
    cadence: Option<Cadence>,
    /// When a repeat's latest run was due.
    due: AtomicU64,
}

#[derive(Default)]
struct Waiters {
    future: Option<Waker>,
    threads: SmallVec<[Waker; 1]>,
}

impl<B> Task<B> {
    #[inline]
    pub(crate) fn new(body: B, site: Site, options: &Options, has_rescue: bool) -> Self {
        let expires =
            options.expire_after.is_some() || options.cadence.is_some() || options.is_stored;
        Self {
            place: AtomicU64::new(0),
            delay_index: AtomicUsize::new(0),
            is_retried: AtomicBool::new(false),
            key: options.key,
            times: expires
                .then(|| Box::new(Times { cadence: options.cadence, ..Times::default() })),
            site,
            priority: options.priority,
            has_rescue,
            is_stored: options.is_stored,
            progress: AtomicU8::new(0),
            waiters: HotLock::default(),
            body,
        }
    }
}

impl<B: ?Sized> Task<B> {
    #[inline]
    pub(crate) fn body(&self) -> &B {
        &self.body
    }

    #[inline]
    pub(crate) fn site(&self) -> Site {
        self.site
    }

    #[inline]
    pub(crate) fn key(&self) -> Option<KeyId> {
        self.key
    }

    #[inline]
    pub(crate) fn priority(&self) -> Priority {
        self.priority
    }

    pub(crate) fn has_rescue(&self) -> bool {
        self.has_rescue
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.is_stored
    }

    #[inline]
    pub(crate) fn is_repeat(&self) -> bool {
        self.times.as_ref().is_some_and(|times| times.cadence.is_some())
    }

    #[inline]
    pub(crate) fn is(&self, other: &Task) -> bool {
        ptr::addr_eq(self, other)
    }

    /// Where the pool has last put the task among those that it orders by this time.
    #[inline]
    pub(crate) fn timetable_index(&self, time: TimeOf) -> usize {
        self.index_by(time).load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn set_timetable_index(&self, time: TimeOf, index: usize) {
        self.index_by(time).store(index, Ordering::Relaxed);
    }

    #[inline]
    fn index_by(&self, time: TimeOf) -> &AtomicUsize {
        match time {
            TimeOf::Start => &self.delay_index,
            TimeOf::Expiry => &self.times.as_ref().expect("it has an expiry").expiry_index,
        }
    }

    /// When the task is dropped if it is waiting. [`Time::MAX`] stands for the close of intake.
    #[inline]
    pub(crate) fn expiry(&self) -> Option<Time> {
        Some(Time::from_nanos(self.times.as_ref()?.expiry.load(Ordering::Relaxed)))
    }

    pub(crate) fn set_expiry(&self, at: Time) {
        let times = self.times.as_ref().expect("its options give the task an expiry");
        times.expiry.store(at.as_nanos(), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn is_retried(&self) -> bool {
        self.is_retried.load(Ordering::Relaxed)
    }

    pub(crate) fn mark_retried(&self) {
        self.is_retried.store(true, Ordering::Relaxed);
    }

    /// When a repeat is due again, after a run that has ended `now`.
    pub(crate) fn next_run(&self, now: Time) -> Option<Time> {
        let Times { cadence, due, .. } = self.times.as_deref()?;
        Some((*cadence)?.next(Time::from_nanos(due.load(Ordering::Relaxed)), now))
    }

    #[inline]
    pub(crate) fn set_place(&self, place: Place) {
        let (tag, payload) = match place {
            Place::Nowhere => (0, 0),
            Place::Ready(position) => (1, position),
            Place::BehindKey(position) => (2, position),
            Place::Delayed(due) => {
                if let Some(times) = &self.times {
                    times.due.store(due.as_nanos(), Ordering::Relaxed);
                }
                // 61 bits hold 73 years, and no delay is longer than 50.
                (3, due.as_nanos())
            }
            Place::Running(SlotId::Worker(index)) => (4, index as u64),
            Place::Running(SlotId::Guest(index)) => (5, index as u64),
            Place::Ended(Entry { period, ending }) => (6, (period as u64) << 8 | ending as u64),
        };
        self.place.store(payload << 3 | tag, Ordering::Relaxed);
    }

    pub(crate) fn place(&self) -> Place {
        let bits = self.place.load(Ordering::Relaxed);
        match (bits & 7, bits >> 3) {
            (1, position) => Place::Ready(position),
            (2, position) => Place::BehindKey(position),
            (3, due) => Place::Delayed(Time::from_nanos(due)),
            (4, index) => Place::Running(SlotId::Worker(index as usize)),
            (5, index) => Place::Running(SlotId::Guest(index as usize)),
            (6, entry) => Place::Ended(Entry {
                period: Period::ALL[entry as usize >> 8],
                ending: Ending::ALL[entry as usize & 0xff],
            }),
            _ => Place::Nowhere,
        }
    }

    /// Runs no user code, so a pool can do it in the same step as it counts the task. Unless the
    /// answer is `No`, [`wake`](Self::wake) must follow.
    #[inline]
    pub(crate) fn resolve(&self, resolution: Resolution) -> Awaited {
        let resolved = (resolution as u8 + 1) << RESOLUTION_SHIFT;
        match self.update_unresolved(|_| resolved) {
            None | Some(0) => Awaited::No,
            Some(AWAITED_BY_THREAD) => Awaited::ByThreads,
            Some(_) => Awaited::ByFuture,
        }
    }

    #[inline]
    pub(crate) fn resolution(&self) -> Option<Resolution> {
        use Resolution::{Abandoned, Dropped, Ran, Withdrawn};
        let number = self.progress.load(Ordering::Acquire) >> RESOLUTION_SHIFT;
        Some([Ran, Withdrawn, Dropped, Abandoned][usize::from(number.checked_sub(1)?)])
    }

    #[inline]
    pub(crate) fn is_resolved(&self) -> bool {
        self.progress.load(Ordering::Acquire) >> RESOLUTION_SHIFT != 0
    }

    pub(crate) fn wake(&self) {
        let waiters = self.waiters.lock().take();
        let Waiters { future, threads } = waiters.map(|waiters| *waiters).unwrap_or_default();
        threads.into_iter().for_each(Waker::wake);
        if let Some(future) = future {
            wake(future);
        }
    }

    /// For a future. Only its latest waker is woken.
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<()> {
        if self.is_resolved() {
            return Poll::Ready(());
        }
        let waker = waker.clone();
        let _replaced = self.with_waiters(|waiters| waiters.future.replace(waker));
        self.mark_awaited(AWAITED_BY_FUTURE)
    }

    /// Gives back the waker of a future that is going away.
    pub(crate) fn take_waker(&self) -> Option<Waker> {
        self.waiters.lock().as_mut()?.future.take()
    }

    /// For a waker of this crate. Each call adds one.
    pub(crate) fn notify(&self, waker: Waker) -> Poll<()> {
        self.with_waiters(|waiters| waiters.threads.push(waker));
        self.mark_awaited(AWAITED_BY_THREAD)
    }

    /// Polls for the handle to resolve, for a thread that always brings the same waker.
    pub(crate) fn waiter(&self) -> impl FnMut(&Waker) -> Poll<()> {
        let mut is_registered = false;
        move |waker| {
            if !std::mem::replace(&mut is_registered, true) {
                return self.notify(waker.clone());
            }
            if self.is_resolved() { Poll::Ready(()) } else { Poll::Pending }
        }
    }

    /// True if the handle resolved by `until`.
    pub(crate) fn wait(&self, until: Option<Instant>) -> bool {
        let (mut added, mut waiter) = (None, self.waiter());
        block_on(until, |waker| waiter(added.get_or_insert_with(|| waker.clone())));
        if let Some(added) = added
            && !self.is_resolved()
        {
            self.with_waiters(|waiters| waiters.threads.retain(|it| it.data() != added.data()));
        }
        self.is_resolved()
    }

    /// Waits for another thread to be done with the work, and then drops whatever is left of it.
    pub(crate) fn clear(&self) -> Taken
    where
        B: Body,
    {
        // A resolved task is in use only if it was abandoned, or is just being discarded. That is
        // too rare to make every task announce its end a second time.
        let mut pause = Duration::from_micros(20);
        loop {
            match self.body.clear() {
                Taken::InUse => std::thread::sleep(pause),
                taken => return taken,
            }
            pause = (2 * pause).min(Duration::from_millis(5));
        }
    }

    fn with_waiters<R>(&self, f: impl FnOnce(&mut Waiters) -> R) -> R {
        // Only the first waiter needs the box, and it is made before the lock is taken.
        let is_first = self.progress.load(Ordering::Relaxed) == 0;
        let new = is_first.then(Box::default);
        f(self.waiters.lock().get_or_insert_with(|| new.unwrap_or_default()))
    }

    fn mark_awaited(&self, bit: u8) -> Poll<()> {
        self.update_unresolved(|bits| bits | bit).map_or(Poll::Ready(()), |_| Poll::Pending)
    }

    /// Gives the bits from before, unless the handle had resolved.
    #[inline]
    fn update_unresolved(&self, update: impl Fn(u8) -> u8) -> Option<u8> {
        let unresolved = |bits| (bits >> RESOLUTION_SHIFT == 0).then(|| update(bits));
        self.progress.fetch_update(Ordering::AcqRel, Ordering::Acquire, unresolved).ok()
    }
}
