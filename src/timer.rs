//! The one timer thread that all pools share. Pools keep their own timers; this thread keeps one
//! alarm for each pool, and runs no user code.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::thread;

use crate::clock::Time;
use crate::sync::{Mutex, Parker, Unparker, park};
use crate::sys::fork::PerProcess;
use crate::sys::threads::adopt_process_scheduling;

static TIMER: PerProcess<Timer> = PerProcess::new();

pub(crate) trait Alarm: Send + Sync {
    fn ring(self: Arc<Self>);
}

#[derive(Default)]
struct Timer {
    /// Set under `alarms`' lock, once the thread runs.
    thread: OnceLock<Unparker>,
    alarms: Mutex<Alarms>,
}

#[derive(Default)]
struct Alarms {
    by_time: BTreeMap<(Time, u64), Weak<dyn Alarm>>,
    by_owner: BTreeMap<u64, Time>,
}

/// Starts the thread if it does not run. False if the system refuses.
#[inline]
pub(crate) fn start() -> bool {
    let timer = TIMER.get();
    timer.thread.get().is_some() || timer.start()
}

/// Has `alarm` rung at `at`, unless its `owner` has set one for earlier.
pub(crate) fn set(owner: u64, alarm: Weak<dyn Alarm>, at: Time) {
    start();
    let timer = TIMER.get();
    let mut alarms = timer.alarms.lock();
    if alarms.by_owner.get(&owner).is_some_and(|&earlier| earlier <= at) {
        return;
    }
    let is_first = alarms.first().is_none_or(|(first, _)| at < first);
    alarms.clear(owner);
    alarms.by_owner.insert(owner, at);
    alarms.by_time.insert((at, owner), alarm);
    drop(alarms);
    if is_first && let Some(thread) = timer.thread.get() {
        thread.unpark();
    }
}

/// Lets go of an owner that needs no more alarms.
pub(crate) fn forget(owner: u64) {
    TIMER.get().alarms.lock().clear(owner);
}

impl Timer {
    #[cold]
    fn start(&'static self) -> bool {
        let _starting = self.alarms.lock();
        if self.thread.get().is_none() {
            let parker = Parker::new();
            let unparker = parker.unparker();
            let thread = thread::Builder::new().name("pool-timer".into());
            if thread.spawn(move || self.run(&parker)).is_ok() {
                self.thread.get_or_init(|| unparker);
            }
        }
        self.thread.get().is_some()
    }

    fn run(&self, parker: &Parker) {
        adopt_process_scheduling();
        loop {
            let mut alarms = self.alarms.lock();
            let first = alarms.first();
            let Some((_, owner)) = first.filter(|&(at, _)| at <= Time::now()) else {
                drop(alarms);
                park(parker, first.and_then(|(at, _)| at.to_instant()));
                continue;
            };
            let alarm = alarms.clear(owner);
            drop(alarms);
            if let Some(alarm) = alarm.and_then(|alarm| alarm.upgrade()) {
                alarm.ring();
            }
        }
    }
}

impl Alarms {
    fn first(&self) -> Option<(Time, u64)> {
        self.by_time.first_key_value().map(|(&key, _)| key)
    }

    fn clear(&mut self, owner: u64) -> Option<Weak<dyn Alarm>> {
        let at = self.by_owner.remove(&owner)?;
        self.by_time.remove(&(at, owner))
    }
}
