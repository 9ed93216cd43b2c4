//! The one timer thread that all pools share. Pools keep their own timers; this thread keeps one
//! alarm for each pool, and runs no user code.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Instant;

use crate::engine::{Engine, Refusal, Timer};
use crate::error::RejectReason;
use crate::job::Outcome;
use crate::sync::{Mutex, Parker};
use crate::sys::fork::PerProcess;

static CLOCK: PerProcess<Clock> = PerProcess::new();

#[derive(Default)]
struct Clock {
    /// Set under `alarms`' lock.
    started: AtomicBool,
    alarms: Mutex<Alarms>,
    parker: Parker,
}

#[derive(Default)]
struct Alarms {
    by_time: BTreeMap<(Instant, u64), Weak<Engine>>,
    by_pool: HashMap<u64, Instant>,
}

/// Gives `timer`, whose job has this `outcome`, to its pool, and sees that it will be looked at.
pub(crate) fn set(engine: &Arc<Engine>, timer: Timer, outcome: &Outcome) -> Result<(), Refusal> {
    let clock = CLOCK.get();
    if !clock.start() {
        let reason = RejectReason::NoThread;
        let reason = if timer.accepted { engine.reject(reason) } else { reason };
        return Err(Refusal { reason, job: timer.job });
    }
    if let Some(at) = engine.set_timer(timer, outcome)? {
        clock.alarms.lock().set(engine, at);
        clock.parker.unpark();
    }
    Ok(())
}

/// Lets go of a pool that is over.
pub(crate) fn forget(engine: &Engine) {
    CLOCK.get().alarms.lock().clear(engine.id.pool);
}

impl Clock {
    fn start(&'static self) -> bool {
        self.started.load(Ordering::Relaxed) || {
            let _starting = self.alarms.lock();
            let thread = thread::Builder::new().name("pool-timer".into());
            let started =
                self.started.load(Ordering::Relaxed) || thread.spawn(|| self.run()).is_ok();
            self.started.store(started, Ordering::Relaxed);
            started
        }
    }

    fn run(&self) {
        loop {
            let mut alarms = self.alarms.lock();
            let next = alarms.by_time.first_key_value().map(|(&key, _)| key);
            let Some((_, pool)) = next.filter(|&(at, _)| at <= Instant::now()) else {
                drop(alarms);
                self.parker.park(next.map(|(at, _)| at));
                continue;
            };
            let engine = alarms.clear(pool);
            drop(alarms);
            if let Some(engine) = engine.and_then(|engine| engine.upgrade())
                && let Some(at) = engine.ring()
            {
                self.alarms.lock().set(&engine, at);
            }
        }
    }
}

impl Alarms {
    /// Keeps the earlier of the pool's alarm and `at`.
    fn set(&mut self, engine: &Arc<Engine>, at: Instant) {
        let pool = engine.id.pool;
        if self.by_pool.get(&pool).is_none_or(|&current| at < current) {
            self.clear(pool);
            self.by_pool.insert(pool, at);
            self.by_time.insert((at, pool), Arc::downgrade(engine));
        }
    }

    fn clear(&mut self, pool: u64) -> Option<Weak<Engine>> {
        let at = self.by_pool.remove(&pool)?;
        self.by_time.remove(&(at, pool))
    }
}
