//! The life of one of our own threads: what it does each time it has no task. `crew` has the
//! protocol.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::crew::Role;
use super::outlet::BRISK;
use super::pace::Pace;
use super::runner::Runner;
use super::{Engine, Locked};
use crate::sync::{Parker, after, has_passed, linger, spin_until};

/// How often the watcher looks, and so about how long a task can wait behind one that turns out
/// not to be short.
const NAP: Duration = Duration::from_micros(200);

/// How long a worker stays awake for the next task, if tasks have been coming that fast.
const SPIN: Duration = Duration::from_micros(50);

enum Step {
    Run,
    Sleep(Option<Instant>),
    Nap,
    Linger(Duration),
    Retire,
}

struct Worker<'a> {
    runner: Runner<'a>,
    index: usize,
    parker: &'a Parker,
    /// `None` while the worker has had no sleep since its last task.
    idle_since: Option<Instant>,
    spin_pays: bool,
    last_look: Option<Look>,
    pace: Pace,
}

/// The queue's progress, as the watcher saw it.
struct Look {
    at: Instant,
    arrived: u64,
    departed: u64,
}

/// The body of the thread that is member `index` of the crew.
pub(super) fn work(engine: Arc<Engine>, index: usize, parker: Arc<Parker>) -> impl FnOnce() {
    move || {
        let predecessor = Runner::serve(&engine, Some(index), |runner| {
            let parker = &*parker;
            let mut worker = Worker {
                runner,
                index,
                parker,
                idle_since: None,
                spin_pays: false,
                last_look: None,
                pace: Pace::default(),
            };
            let mut locked = worker.live();
            worker.runner.leave(&mut locked);
            let is_over = locked.state().is_over();
            let predecessor = locked.intake.crew.retire(index, is_over);
            if locked.state().needs_workers() {
                locked.staff();
            }
            predecessor
        });
        predecessor.map(|thread| thread.join());
    }
}

impl<'a> Worker<'a> {
    /// Returns when it is time to retire.
    fn live(&mut self) -> Locked<'a> {
        let engine = self.runner.engine;
        let mut locked = engine.lock();
        loop {
            match self.decide(&mut locked) {
                Step::Run => {
                    drop(locked);
                    locked = self.runner.run(|| true);
                    continue;
                }
                Step::Sleep(until) => {
                    drop(locked);
                    self.sleep(until);
                }
                Step::Nap => {
                    drop(locked);
                    self.parker.park(after(NAP));
                }
                Step::Linger(time) => {
                    drop(locked);
                    linger(time);
                }
                Step::Retire => return locked,
            }
            locked = engine.lock();
        }
    }

    fn decide(&mut self, locked: &mut Locked<'_>) -> Step {
        let state = locked.state();
        if !state.needs_workers() || locked.intake.crew.is_over_limit() {
            return Step::Retire;
        }
        locked.outlet.recheck &= locked.intake.crew.loan.limit > 0;

        if self.should_watch(locked) {
            let crew = &mut locked.intake.crew;
            let watcher = *crew.watcher.get_or_insert(self.index);
            crew.set_role(self.index, Role::Asleep);
            if watcher == self.index {
                self.last_look = Some(Look::now(locked));
                return Step::Nap;
            }
        } else if let Some(time) = self.pace.linger(locked.outlet.brisk, locked.queued()) {
            locked.intake.crew.set_role(self.index, Role::Searching);
            return Step::Linger(time);
        } else if state.may_start() && locked.queued() > 0 {
            locked.intake.crew.set_role(self.index, Role::Working);
            self.idle_since = None;
            assert!(self.runner.start_next(locked), "a job is queued");
            return Step::Run;
        }

        let crew = &mut locked.intake.crew;
        crew.set_role(self.index, Role::Asleep);
        let idle_since = *self.idle_since.get_or_insert_with(Instant::now);
        let until =
            idle_since.checked_add(crew.plan.keep_alive).filter(|_| crew.is_above_minimum());
        if has_passed(until) { Step::Retire } else { Step::Sleep(until) }
    }

    /// Whether to leave the queue to a colleague who gets through it faster alone.
    fn should_watch(&mut self, locked: &mut Locked<'_>) -> bool {
        let crowded = mem::take(&mut self.runner.crowded);
        let last_look = self.last_look.take();
        let crew = &mut locked.intake.crew;
        let role = crew.role(self.index);
        let awake = [Role::Working, Role::Searching];
        let colleagues = awake.map(|role| crew.count(role)).iter().sum::<usize>()
            - usize::from(awake.contains(&role));

        if crew.watcher.take_if(|watcher| *watcher == self.index).is_some()
            && let Some(last_look) = last_look
        {
            locked.outlet.brisk = Look::now(locked).is_brisk_since(&last_look);
        }
        locked.outlet.brisk
            && match role {
                Role::Working => crowded && colleagues > 0,
                _ => colleagues > 0 || locked.queued() == 0,
            }
    }

    fn sleep(&mut self, until: Option<Instant>) {
        let spun = self.spin_pays && spin_until(SPIN, || self.parker.is_woken());
        self.parker.park(until);
        self.spin_pays = spun || self.idle_since.is_some_and(|since| since.elapsed() < 2 * SPIN);
    }
}

impl Look {
    fn now(locked: &Locked<'_>) -> Self {
        let arrived = locked.intake.next_id;
        Self { at: Instant::now(), arrived, departed: arrived - locked.queued() as u64 }
    }

    /// Whether the workers have cleared all that was queued then, or are going flat out.
    fn is_brisk_since(&self, earlier: &Self) -> bool {
        let departed = u128::from(self.departed - earlier.departed);
        let flat_out = departed * BRISK.as_nanos() >= (self.at - earlier.at).as_nanos();
        departed > 0 && (self.departed >= earlier.arrived || flat_out)
    }
}
