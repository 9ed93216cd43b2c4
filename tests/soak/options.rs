//! Tasks with random options on a pool with one thread, and a model of them in one list. Each run
//! pauses the pool, so that `resume` starts exactly one, and there is one right order.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use pool_factory::{
    JoinError, KeyId, OnShutdown, Overflow, Pool, PoolConfig, Priority, Registry, RejectReason,
    TaskHandle, Unfinished, task,
};

use crate::support::*;

/// Too few for a lower priority to be owed a start.
const STEPS: usize = 60;

#[derive(Clone, Debug)]
struct Plan {
    priority: Priority,
    key: Option<u8>,
    // Each of these times is zero or an hour: it has come at once, or it never comes.
    delay: Option<Duration>,
    lifetime: Option<Duration>,
    retries: Vec<Duration>,
    /// This many runs fail, and the next one succeeds or panics.
    failures: u32,
    gives_up: bool,
    panics: bool,
    has_rescue: bool,
}

impl Plan {
    fn random(rng: &mut Rng) -> Self {
        let time = |rng: &mut Rng| if rng.u8(..3) == 0 { HOUR } else { Duration::ZERO };
        Self {
            priority: [Priority::Low, Priority::Normal, Priority::High][rng.usize(..3)],
            key: (rng.u8(..4) > 0).then(|| rng.u8(..3)),
            delay: (rng.u8(..5) == 0).then(|| time(rng)),
            lifetime: (rng.u8(..8) == 0).then(|| time(rng)),
            retries: (0..rng.u8(..3)).map(|_| time(rng)).collect(),
            failures: rng.u32(..3),
            gives_up: rng.u8(..8) == 0,
            panics: rng.u8(..8) == 0,
            has_rescue: rng.bool(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Delayed,
    InLine,
    Ready,
    /// `None` for success.
    Ended(Option<Unfinished>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Run(u32),
    Rescue(Unfinished),
}

#[derive(Debug)]
struct Task {
    plan: Plan,
    state: State,
    /// When it came into that state.
    since: u32,
    runs: u32,
    holds_key: bool,
}

#[derive(Debug, Default)]
struct Model {
    bound: usize,
    key_capacity: usize,
    drops_oldest: bool,
    tasks: Vec<Task>,
    events: Vec<(usize, Event)>,
    clock: u32,
}

impl Model {
    fn all(&self, wanted: impl Fn(&Task) -> bool) -> Vec<usize> {
        let mut ids: Vec<_> = (0..self.tasks.len()).filter(|&id| wanted(&self.tasks[id])).collect();
        ids.sort_by_key(|&id| self.tasks[id].since);
        ids
    }

    fn waiting(&self, wanted: impl Fn(&Task) -> bool) -> Vec<usize> {
        self.all(|task| !matches!(task.state, State::Ended(_)) && wanted(task))
    }

    fn line(&self, key: Option<u8>) -> Vec<usize> {
        self.all(|task| task.state == State::InLine && task.plan.key == key)
    }

    fn set(&mut self, id: usize, state: State) {
        self.clock += 1;
        let task = &mut self.tasks[id];
        (task.state, task.since) = (state, self.clock);
        task.holds_key |= state == State::Ready && task.plan.key.is_some();
    }

    /// `None` if the task is refused.
    fn submit(&mut self, plan: Plan) -> Option<usize> {
        let key = plan.key;
        let is_key_full =
            key.is_some() && self.waiting(|it| it.plan.key == key).len() >= self.key_capacity;
        if is_key_full || self.waiting(|_| true).len() >= self.bound {
            let victim = self.victim(key.filter(|_| is_key_full)).filter(|_| self.drops_oldest)?;
            self.finish(victim, Some(Unfinished::Dropped));
        }
        let is_held = !self.all(|it| it.holds_key && it.plan.key == key).is_empty();
        let state = match plan.delay {
            Some(HOUR) => State::Delayed,
            _ if is_held => State::InLine,
            _ => State::Ready,
        };
        let (id, expires) = (self.tasks.len(), plan.lifetime == Some(Duration::ZERO));
        self.tasks.push(Task { plan, state, since: 0, runs: 0, holds_key: false });
        self.set(id, state);
        if expires {
            self.finish(id, Some(Unfinished::Expired));
        }
        Some(id)
    }

    fn victim(&self, full_key: Option<u8>) -> Option<usize> {
        let mut ids = self.all(|it| it.state == State::Ready);
        let mut firsts: Vec<_> =
            (0..3).filter_map(|key| self.line(Some(key)).first().copied()).collect();
        firsts.sort_by_key(|&id| self.tasks[id].since);
        ids.extend(firsts);
        match full_key {
            Some(_) => ids.into_iter().find(|&id| self.tasks[id].plan.key == full_key),
            None => ids.into_iter().min_by_key(|&id| self.tasks[id].plan.priority),
        }
    }

    fn end(&mut self, id: usize, why: Option<Unfinished>) {
        self.set(id, State::Ended(why));
        let why = why.filter(|_| self.tasks[id].plan.has_rescue);
        self.events.extend(why.map(|why| (id, Event::Rescue(why))));
    }

    fn free_key(&mut self, id: usize) {
        if std::mem::take(&mut self.tasks[id].holds_key)
            && let Some(&next) = self.line(self.tasks[id].plan.key).first()
        {
            self.set(next, State::Ready);
        }
    }

    fn finish(&mut self, id: usize, why: Option<Unfinished>) {
        self.end(id, why);
        self.free_key(id);
    }

    /// False if no task is ready.
    fn run_one(&mut self) -> bool {
        let ready = self.all(|it| it.state == State::Ready).into_iter();
        let Some(id) = ready.min_by_key(|&id| std::cmp::Reverse(self.tasks[id].plan.priority))
        else {
            return false;
        };
        self.tasks[id].runs += 1;
        let Task { ref plan, runs, .. } = self.tasks[id];
        self.events.push((id, Event::Run(runs)));
        match plan.retries.get(runs as usize - 1).filter(|_| !plan.gives_up) {
            _ if runs > plan.failures => {
                self.finish(id, plan.panics.then_some(Unfinished::Panicked))
            }
            Some(&HOUR) => self.set(id, State::Delayed),
            Some(_) => self.set(id, State::Ready),
            None => self.finish(id, Some(Unfinished::Failed)),
        }
        true
    }

    fn shut_down(&mut self, on_shutdown: OnShutdown) {
        while on_shutdown != OnShutdown::Discard && self.run_one() {}
        for id in [self.waiting(|it| it.holds_key), self.waiting(|it| !it.holds_key)].concat() {
            self.end(id, Some(Unfinished::Dropped));
        }
    }

    fn view(&self) -> View {
        use Unfinished::{Dropped, Expired, Failed, Panicked, Withdrawn};
        let ended = |why| self.all(|it| it.state == State::Ended(why)).len() as u64;
        let is_rescued = |it: &Task| {
            it.plan.has_rescue && matches!(it.state, State::Ended(Some(Dropped | Expired)))
        };
        let lines = (0..3).map(|key| (KeyId::of(key), self.line(Some(key)).len() as u64));
        View {
            counts: [
                ("accepted", self.tasks.len() as u64),
                ("queued", self.waiting(|_| true).len() as u64),
                ("running", 0),
                ("completed", ended(None) + ended(Some(Failed))),
                ("failed", ended(Some(Failed))),
                ("panicked", ended(Some(Panicked))),
                ("withdrawn", ended(Some(Withdrawn))),
                ("dropped", ended(Some(Dropped)) + ended(Some(Expired))),
                ("expired", ended(Some(Expired))),
                ("rescued", self.all(is_rescued).len() as u64),
                ("retried", self.tasks.iter().map(|it| u64::from(it.runs.max(1) - 1)).sum()),
            ],
            lines: lines.filter(|line| line.1 > 0).collect(),
            events: self.events.len(),
        }
    }
}

/// What can be seen of a pool from outside.
#[derive(Debug, PartialEq)]
struct View {
    counts: [(&'static str, u64); 11],
    lines: BTreeMap<KeyId, u64>,
    events: usize,
}

struct Real {
    registry: Registry,
    pool: Pool,
    handles: Vec<TaskHandle<Result<(), &'static str>>>,
    events: Arc<Mutex<Vec<(usize, Event)>>>,
}

impl Real {
    fn submit(&mut self, plan: Plan) -> Option<usize> {
        let (id, pool) = (self.handles.len(), self.pool.clone());
        let (runs, rescues) = (Arc::clone(&self.events), Arc::clone(&self.events));
        let run = move |id: &mut usize| {
            pool.pause();
            runs.lock().unwrap().push((*id, Event::Run(task::attempt())));
            if plan.gives_up {
                task::give_up();
            }
            match task::attempt() > plan.failures {
                true if plan.panics => panic_quietly("as planned"),
                true => Ok(()),
                false => Err("as planned"),
            }
        };
        let mut builder = self.pool.task_with(id, run).priority(plan.priority).retry(plan.retries);
        if let Some(key) = plan.key {
            builder = builder.key(key);
        }
        if let Some(delay) = plan.delay {
            builder = builder.delay(delay);
        }
        if let Some(lifetime) = plan.lifetime {
            builder = builder.expire_after(lifetime);
        }
        let rescue = move |id, why| rescues.lock().unwrap().push((id, Event::Rescue(why)));
        let sent = match plan.has_rescue {
            true => builder.rescue(rescue).try_submit(),
            false => builder.try_submit(),
        };
        let sent = sent.map_err(|refused| assert_eq!(refused.reason(), RejectReason::Full));
        self.handles.push(sent.ok()?);
        Some(id)
    }

    fn view(&self) -> View {
        let (s, pools) = (assert_balanced(&self.pool), self.registry.snapshot().pools);
        let lines = pools.iter().flat_map(|pool| &pool.longest_lines);
        View {
            counts: [
                ("accepted", s.accepted),
                ("queued", s.queued),
                ("running", s.running),
                ("completed", s.completed),
                ("failed", s.failed),
                ("panicked", s.panicked),
                ("withdrawn", s.withdrawn),
                ("dropped", s.dropped),
                ("expired", s.expired),
                ("rescued", s.rescued),
                ("retried", s.retried),
            ],
            lines: lines.map(|line| (line.key, line.waiting)).collect(),
            events: self.events.lock().unwrap().len(),
        }
    }

    /// Waits until the pool looks like the model.
    fn settle(&self, model: &Model) {
        let (expected, began) = (model.view(), Instant::now());
        // A view is not taken at one moment, and its counts may be older than its events.
        while self.view() != expected || self.view() != expected {
            if began.elapsed() > PATIENCE {
                assert_eq!(self.view(), expected, "{model:?}");
            }
            thread::sleep(Duration::from_micros(50));
        }
    }
}

pub fn round(mut rng: Rng) {
    use OnShutdown::{Discard, DiscardDelayed, Drain};
    use Overflow::{Block, CallerRuns, DropOldest, Reject};
    let overflow = [Block, Reject, CallerRuns, DropOldest, DropOldest][rng.usize(..5)];
    let on_shutdown = [Drain, DiscardDelayed, Discard][rng.usize(..3)];
    let (bound, key_capacity) = (rng.usize(1..20), if rng.bool() { rng.usize(1..5) } else { 99 });
    let config = if rng.bool() { PoolConfig::new() } else { PoolConfig::compute() };
    let config = config.threads(1).queue_capacity(bound - 1).key_capacity(key_capacity);
    let registry = Registry::new();
    let pool = pool_with(&registry, "work", config.overflow(overflow).on_shutdown(on_shutdown));
    pool.pause();
    let mut real = Real { registry, pool, handles: Vec::new(), events: Arc::default() };
    let drops_oldest = overflow == DropOldest;
    let mut model = Model { bound, key_capacity, drops_oldest, ..Model::default() };

    for _ in 0..STEPS {
        match rng.u8(..10) {
            0..5 => {
                let plan = Plan::random(&mut rng);
                assert_eq!(real.submit(plan.clone()), model.submit(plan), "{model:?}");
            }
            5 if !model.tasks.is_empty() => {
                let id = rng.usize(model.tasks.len().saturating_sub(8)..model.tasks.len());
                let is_waiting = !matches!(model.tasks[id].state, State::Ended(_));
                assert_eq!(real.handles[id].cancel(), is_waiting);
                if is_waiting {
                    model.finish(id, Some(Unfinished::Withdrawn));
                }
            }
            _ if model.run_one() => real.pool.resume(),
            _ => {}
        }
        real.settle(&model);
    }
    assert_eq!(*real.events.lock().unwrap(), model.events, "{model:?}");

    // In a drain, only the tasks that have a place in the order of one key have an order.
    let is_timer = |it: &Task| it.plan.delay == Some(HOUR);
    let groups: Vec<_> = (0..3)
        .map(|key| model.all(|it| it.plan.key == Some(key) && !is_timer(it)))
        .chain((0..model.tasks.len()).map(|id| vec![id]))
        .collect();
    real.registry.shutdown_all_with(patient());
    model.shut_down(on_shutdown);
    real.settle(&model);
    for ids in groups {
        let of = |events: &[(usize, Event)]| -> Vec<_> {
            events.iter().copied().filter(|(id, _)| ids.contains(id)).collect()
        };
        assert_eq!(of(&real.events.lock().unwrap()), of(&model.events), "{model:?}");
    }
    for (handle, task) in real.handles.into_iter().zip(&model.tasks) {
        let why = match handle.join() {
            Ok(result) => result.err().map(|_| Unfinished::Failed),
            Err(JoinError::Panicked(_)) => Some(Unfinished::Panicked),
            Err(JoinError::Cancelled) => Some(Unfinished::Withdrawn),
            Err(JoinError::Dropped) if task.plan.lifetime == Some(Duration::ZERO) => {
                Some(Unfinished::Expired)
            }
            Err(JoinError::Dropped) => Some(Unfinished::Dropped),
            Err(other) => panic!("{other}"),
        };
        assert_eq!(State::Ended(why), task.state);
    }
}
