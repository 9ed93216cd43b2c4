//! One pool and a model of it, taken through the same random operations. Each task runs until the
//! test ends it, so after every step there is one right state for the pool to come to.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fastrand::Rng;
use pool_factory::{
    JoinError, OnShutdown, Overflow, Pool, PoolConfig, Registry, RejectReason, ShutdownReport,
    TaskHandle, task,
};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Queued,
    Running,
    Completed,
    Panicked,
    Withdrawn,
    Dropped,
}

const STATES: [State; 6] = [
    State::Queued,
    State::Running,
    State::Completed,
    State::Panicked,
    State::Withdrawn,
    State::Dropped,
];

#[derive(Debug)]
struct Model {
    threads: usize,
    capacity: usize,
    overflow: Overflow,
    on_shutdown: OnShutdown,
    /// Of each accepted task.
    states: Vec<State>,
    queue: VecDeque<usize>,
    rejected: u64,
    /// The states when intake closed.
    at_close: Option<Vec<State>>,
}

fn count(states: &[State], state: State) -> u64 {
    states.iter().filter(|&&it| it == state).count() as u64
}

impl Model {
    fn running(&self) -> usize {
        count(&self.states, State::Running) as usize
    }

    fn submit(&mut self) -> Result<(), RejectReason> {
        let is_full = self.running() + self.queue.len() >= self.threads + self.capacity;
        let evicts = self.overflow == Overflow::DropOldest && !self.queue.is_empty();
        if self.at_close.is_some() || is_full && !evicts {
            self.rejected += 1;
            let closed = self.at_close.is_some();
            return Err(if closed { RejectReason::ShuttingDown } else { RejectReason::Full });
        }
        if is_full {
            self.states[self.queue.pop_front().unwrap()] = State::Dropped;
        }
        self.queue.push_back(self.states.len());
        self.states.push(State::Queued);
        Ok(())
    }

    fn withdraw(&mut self, id: usize) -> bool {
        let is_queued = self.states[id] == State::Queued;
        if is_queued {
            self.queue.retain(|&queued| queued != id);
            self.states[id] = State::Withdrawn;
        }
        is_queued
    }

    fn close(&mut self) {
        self.at_close = Some(self.states.clone());
        if self.on_shutdown == OnShutdown::Discard {
            self.queue.drain(..).for_each(|id| self.states[id] = State::Dropped);
        }
    }

    fn start_tasks(&mut self) {
        while self.running() < self.threads
            && let Some(id) = self.queue.pop_front()
        {
            self.states[id] = State::Running;
        }
    }
}

/// The test's side of a real task.
struct Task {
    handle: TaskHandle<bool>,
    started: Arc<OnceLock<()>>,
    /// Says how to end.
    end: Sender<State>,
    /// Whether it was cancelled while it ran, which it must have heard.
    told: bool,
}

struct Trial {
    rng: Rng,
    model: Model,
    /// Before the registry, so that a failure ends the tasks before it waits for them.
    tasks: Vec<Task>,
    registry: Arc<Registry>,
    pool: Pool,
    shutdown: Option<JoinHandle<ShutdownReport>>,
}

pub fn round(rng: Rng) {
    let mut trial = Trial::new(rng);
    trial.reconfigure();
    let close_at = trial.rng.usize(..50);
    for step in 0..60 {
        match trial.rng.u8(..12) {
            _ if step == close_at => trial.close(),
            0..6 => trial.submit(),
            6..9 => trial.end_a_task(),
            9..11 => trial.cancel(),
            _ => trial.reconfigure(),
        }
        trial.compare();
    }
    while trial.model.running() > 0 {
        trial.end_a_task();
        trial.compare();
    }
    trial.check_the_end();
}

impl Trial {
    fn new(rng: Rng) -> Self {
        let registry = Arc::new(Registry::new());
        let model = Model {
            threads: 0,
            capacity: 0,
            overflow: Overflow::default(),
            on_shutdown: OnShutdown::default(),
            states: Vec::new(),
            queue: VecDeque::new(),
            rejected: 0,
            at_close: None,
        };
        Self { rng, model, tasks: Vec::new(), pool: registry.get("io"), registry, shutdown: None }
    }

    fn reconfigure(&mut self) {
        let (rng, model) = (&mut self.rng, &mut self.model);
        let (threads, capacity) = (rng.usize(..5), rng.usize(..6));
        let threads = threads.max(usize::from(model.threads == 0));
        let overflow =
            rng.choice([Overflow::Block, Overflow::Reject, Overflow::DropOldest]).unwrap();
        let on_shutdown = rng.choice([OnShutdown::Drain, OnShutdown::Discard]).unwrap();
        let config = PoolConfig::new()
            .min_threads(rng.usize(..=threads))
            .max_threads(threads)
            .keep_alive(rng.choice([Duration::ZERO, HOUR]).unwrap())
            .queue_capacity(capacity)
            .overflow(overflow)
            .on_shutdown(on_shutdown);

        let is_valid = threads > 0 && model.at_close.is_none();
        assert_eq!(self.registry.configure("io", config).is_ok(), is_valid);
        if is_valid {
            (model.threads, model.capacity) = (threads, capacity);
            (model.overflow, model.on_shutdown) = (overflow, on_shutdown);
        }
    }

    fn submit(&mut self) {
        let (started, (end, ending)) = (Arc::new(OnceLock::new()), mpsc::channel());
        let start = Arc::clone(&started);
        let answer = self.pool.try_submit(move || {
            start.set(()).unwrap();
            if ending.recv() == Ok(State::Panicked) {
                panic_quietly("as planned");
            }
            task::is_cancelled()
        });
        assert_eq!(answer.as_ref().map(drop).map_err(|it| it.reason()), self.model.submit());
        self.tasks.extend(answer.ok().map(|handle| Task { handle, started, end, told: false }));
    }

    fn end_a_task(&mut self) {
        let states = &mut self.model.states;
        let running: Vec<_> =
            (0..states.len()).filter(|&id| states[id] == State::Running).collect();
        if let Some(id) = self.rng.choice(running) {
            states[id] = if self.rng.u8(..4) == 0 { State::Panicked } else { State::Completed };
            self.tasks[id].end.send(states[id]).unwrap();
        }
    }

    fn cancel(&mut self) {
        let recent = self.tasks.len().saturating_sub(8)..self.tasks.len();
        if let Some(id) = self.rng.choice(recent) {
            self.tasks[id].told |= self.model.states[id] == State::Running;
            assert_eq!(self.tasks[id].handle.cancel(), self.model.withdraw(id));
        }
    }

    fn close(&mut self) {
        let registry = Arc::clone(&self.registry);
        self.shutdown = Some(thread::spawn(move || registry.shutdown_all_with(patient())));
        self.model.close();
        self.wait_until(|trial| trial.registry.try_get("io").is_err());
    }

    fn compare(&mut self) {
        self.model.start_tasks();
        self.wait_until(Self::agrees);
    }

    fn agrees(&self) -> bool {
        let (s, states) = (assert_balanced(&self.pool), &self.model.states);
        let task_agrees = |(task, state): (&Task, &State)| {
            let has_started = matches!(state, State::Running | State::Completed | State::Panicked);
            let has_ended = !matches!(state, State::Queued | State::Running);
            (task.started.get().is_some(), task.handle.is_finished()) == (has_started, has_ended)
        };
        [s.queued, s.running, s.completed, s.panicked, s.withdrawn, s.dropped]
            == STATES.map(|state| count(states, state))
            && s.rejected == self.model.rejected
            && self.tasks.iter().zip(states).all(task_agrees)
    }

    /// Most steps take microseconds, so this starts with much shorter naps than `eventually`.
    fn wait_until(&self, holds: fn(&Self) -> bool) {
        let began = Instant::now();
        while !holds(self) {
            assert!(began.elapsed() < PATIENCE / 2, "{:?}\n{:?}", self.pool.stats(), self.model);
            thread::sleep(began.elapsed().min(ms(1)));
        }
    }

    fn check_the_end(self) {
        let Model { states, at_close, .. } = self.model;
        let (report, at_close) = (self.shutdown.unwrap().join().unwrap(), at_close.unwrap());
        let since_close = STATES.map(|it| count(&states, it).saturating_sub(count(&at_close, it)));
        let reported = [report.drained(), report.panicked(), report.withdrawn(), report.dropped()];
        assert_eq!(reported, since_close[2..], "{report}");
        assert!(report.met_deadline() && self.pool.stats().threads == 0, "{report}");

        for (task, state) in self.tasks.into_iter().zip(states) {
            match (state, task.handle.join()) {
                (State::Completed, Ok(heard)) => assert_eq!(heard, task.told),
                outcome => assert_is!(
                    outcome,
                    (State::Panicked, Err(JoinError::Panicked(_)))
                        | (State::Withdrawn, Err(JoinError::Cancelled))
                        | (State::Dropped, Err(JoinError::Dropped))
                ),
            }
        }
    }
}
