//! The life of a worker. It runs task after task under the main lock alone, and takes both locks to
//! choose its next step only when that is not enough.
//!
//! `live` is the slow loop: under both locks it chooses a step, lets go, takes the step, and locks again.
//! `run_tasks` is the fast one. It ends one task and starts the next in a single hold of the main lock. It
//! may do that only while nothing else can follow from a task's end, such as a waiter to wake or a worker to
//! retire. Whoever changes that has both locks, and leaves word in `PoolState::needs_attention`.
//!
//! A worker sets its role to `Asleep` under the locks, and parks after it has let go. A caller who wakes it
//! in between is not missed, since a parker keeps that wake-up for the next park.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::pacing::{Batching, Weight, Window};
use crate::clock::Time;
use crate::engine::cleanup::{self, Due};
use crate::engine::queue::Job;
use crate::engine::running::context::{self, Activity, Frame};
use crate::engine::running::guest::{end_if_forked, run_task};
use crate::engine::state::{Engine, Locked, NewWorker, PoolState, Role, Source, Timing};
use crate::engine::{close, end};
use crate::job::{Awaited, Ran, SlotId};
use crate::ledger::{Ending, Entry};
use crate::platform::can_spin;
use crate::sync::{HotGuard, Parker, Spinner, after, park, spin_until};

/// How long the watcher sleeps between two looks at the solo worker.
const NAP: Duration = Duration::from_micros(100);

/// How long a worker stays awake for the next task: about what going to sleep would cost.
const SPIN: Duration = Duration::from_micros(8);

/// The spin after one that failed. A caller who waited for an answer may have fallen asleep too, and
/// unless one spin outlasts its wake-up, the two take turns to sleep for ever.
const LONG_SPIN: Duration = Duration::from_micros(50);

/// After this long on a thread that has other jobs too, a worker lets those run.
const TURN: Duration = Duration::from_micros(500);

/// How long a worker goes on with the lines of keys before it looks at the inbox.
const FETCH_GAP: Duration = Duration::from_micros(20);

/// The shortest sleep of a rayon worker, which must look for jobs that cannot wake it.
const SHORTEST_POLL: Duration = Duration::from_millis(4);

/// The longest sleep of a worker that must look for something that cannot wake it.
const LONGEST_POLL: Duration = Duration::from_millis(200);

enum NextStep {
    Run,
    /// Release the locks, so that the user code that is due can run.
    RunUserCode,
    /// The flag says that the worker is idle, and knows of no such job.
    RunRayonJobs(bool),
    Spin,
    Sleep(Option<Duration>),
    Retire,
}

struct Worker<'a> {
    engine: &'a Arc<Engine>,
    index: usize,
    source: Source,
    parker: Parker,
    job: Job,
    window: Window,
    batching: Batching,
    spinner: Spinner,
    /// `None` while the worker has not waited since its last task.
    idle_since: Option<Time>,
    has_spun: bool,
    next_spin: Duration,
    /// When the other jobs of a rayon thread, or of an adopted one, are due.
    turn_ends: Time,
    is_turn_over: bool,
    /// When the task in hand arrived and began, if it is one of the sample that is timed.
    timed: Option<(Time, Time)>,
    fetch_is_due: Option<Time>,
}

/// Works for the pool on this thread, until it is time to retire.
pub(super) fn work(engine: &Arc<Engine>, worker: NewWorker) {
    let NewWorker { index, source, parker, .. } = worker;
    let mut worker = Worker {
        engine,
        index,
        source,
        parker,
        job: Job::default(),
        window: Window::new(),
        batching: Batching::default(),
        spinner: Spinner::new(),
        idle_since: None,
        has_spun: false,
        next_spin: SPIN,
        turn_ends: Time::now().after(TURN),
        is_turn_over: false,
        timed: None,
        fetch_is_due: None,
    };
    let mut frame = Some(Frame::new(Arc::clone(engine), Activity::Task(SlotId::Worker(index))));
    context::serve(engine.id(), || context::enter(&mut frame, || worker.live()));
}

impl<'a> Worker<'a> {
    fn live(&mut self) {
        let thread = thread::current();
        let mut locked = Locked::new(self.engine);
        locked.slots.add_worker(self.index, thread);
        locked.workers.confirm_thread();
        loop {
            let step = self.choose_step(&mut locked);
            if matches!(step, NextStep::Retire) {
                locked.workers.remove(self.index);
                if self.source == Source::Own {
                    locked.request_upkeep();
                }
                return;
            }
            if self.source == Source::Lent && matches!(step, NextStep::RunUserCode) {
                // No shutdown waits for this thread's exit, so it has to wait for the destructors.
                cleanup::unlock_and_take(locked).into_iter().for_each(Due::run);
            } else {
                drop(locked);
            }
            locked = match step {
                NextStep::Run => self.run_tasks(),
                NextStep::Spin => self.spin(),
                NextStep::Sleep(time) => self.sleep(time),
                NextStep::RunRayonJobs(is_poll) => self.run_rayon_jobs(is_poll),
                NextStep::RunUserCode | NextStep::Retire => Locked::new(self.engine),
            };
        }
    }

    fn choose_step(&mut self, locked: &mut Locked<'_>) -> NextStep {
        let index = self.index;
        close::apply(locked);
        locked.wake_waiters();
        // User code may take any time, in which this worker must neither seem free nor hold a task.
        if locked.has_user_code() {
            locked.workers.set_role(index, Role::Working);
            return NextStep::RunUserCode;
        }
        locked.workers.set_role(index, Role::Searching);
        if !locked.stage().needs_workers() || locked.workers.has_too_many(self.source) {
            return NextStep::Retire;
        }
        if self.is_turn_over {
            return self.end_turn(locked);
        }

        let may_work = locked.workers.may_work() && !locked.workers.is_left_to_another(index);
        if may_work && locked.startable() > 0 {
            locked.workers.set_role(index, Role::Working);
            locked.workers.offer_solo(index);
            self.start_next(locked);
            (self.idle_since, self.has_spun) = (None, false);
            return NextStep::Run;
        }
        #[cfg(feature = "rayon")]
        if self.source == Source::Rayon && crate::backend::rayon::has_local_jobs() {
            return self.end_turn(locked);
        }
        let may_spin = may_work && !self.has_spun && !locked.workers.has_spinner();
        self.has_spun = true;
        if may_spin && self.spinner.wants_to_spin() {
            locked.workers.set_spinner(true);
            locked.inbox().watch(true);
            self.engine.new_task().set(false);
            return NextStep::Spin;
        }
        self.choose_sleep(locked)
    }

    fn end_turn(&mut self, locked: &mut Locked<'_>) -> NextStep {
        locked.workers.set_role(self.index, Role::Working);
        if self.source == Source::Lent {
            return NextStep::Retire;
        }
        let is_poll = locked.startable() == 0 || self.idle_since.is_some();
        #[cfg(feature = "rayon")]
        let is_poll = is_poll && !crate::backend::rayon::has_local_jobs();
        if is_poll {
            locked.workers.note_polling(true);
        }
        NextStep::RunRayonJobs(is_poll)
    }

    fn choose_sleep(&mut self, locked: &mut Locked<'_>) -> NextStep {
        locked.workers.set_role(self.index, Role::Asleep);
        if locked.workers.watch(self.index) {
            return NextStep::Sleep(Some(NAP));
        }
        let now = Time::now();
        let idle = now.since(*self.idle_since.get_or_insert(now));
        match self.source {
            Source::Lent => NextStep::Retire,
            // Rayon cannot wake a worker for its part of a `broadcast`.
            Source::Rayon => NextStep::Sleep(Some(idle.clamp(SHORTEST_POLL, LONGEST_POLL))),
            Source::Own if locked.workers.len() <= locked.plan.min_threads => NextStep::Sleep(None),
            Source::Own if idle < locked.plan.keep_alive => {
                NextStep::Sleep(Some(locked.plan.keep_alive - idle))
            }
            // The system may refuse a new thread, so the last one stays for the tasks to come.
            Source::Own if locked.threads() == 1 && expects_tasks(locked) => {
                NextStep::Sleep(Some(LONGEST_POLL.max(locked.plan.keep_alive)))
            }
            Source::Own => NextStep::Retire,
        }
    }

    fn spin(&mut self) -> Locked<'a> {
        let began = Time::now();
        let new_task = self.engine.new_task();
        let came = self.spinner.spin(self.next_spin, || new_task.is_raised());
        self.next_spin = if came { SPIN } else { LONG_SPIN };
        self.window.leave_out(Time::now().since(began));
        let mut locked = Locked::new(self.engine);
        locked.workers.set_spinner(false);
        locked.inbox().watch(false);
        if !can_spin() {
            // The spin was a yield. For one task that nobody joins, a wake-up would have been quicker.
            if locked.startable() == 1 && !self.engine.new_waiter().is_raised() {
                self.spinner.note_failure();
            }
            self.engine.new_waiter().update(false);
        }
        locked
    }

    fn sleep(&mut self, time: Option<Duration>) -> Locked<'a> {
        let began = Time::now();
        park(&self.parker, time.and_then(after));
        let now = Time::now();
        self.window.leave_out(now.since(began));
        self.is_turn_over = self.source != Source::Own && now >= self.turn_ends;
        let mut locked = Locked::new(self.engine);
        locked.workers.check_solo(self.index);
        // A worker that was woken for a task takes that first.
        if locked.startable() > 0 && !locked.workers.is_left_to_another(self.index) {
            self.is_turn_over = false;
        }
        locked
    }

    fn run_rayon_jobs(&mut self, is_poll: bool) -> Locked<'a> {
        #[cfg(feature = "rayon")]
        crate::backend::rayon::run_local_jobs();
        (self.turn_ends, self.is_turn_over) = (Time::now().after(TURN), false);
        let mut locked = Locked::new(self.engine);
        if is_poll {
            locked.workers.note_polling(false);
        }
        locked
    }

    /// Takes the next task, which must be there.
    #[inline(always)]
    fn start_next(&mut self, state: &mut PoolState) {
        state.queue.pop_into(&mut self.job);
        let site = match self.job.task() {
            Some(task) => {
                end::note_start(state, task);
                task.site()
            }
            None => self.job.closure_site().expect("a task was ready"),
        };
        state.slots.start_on_worker(self.index, site, self.job.task());
    }

    /// Runs the task in hand, and those after it for as long as the main lock is all that takes.
    #[inline(never)]
    fn run_tasks(&mut self) -> Locked<'a> {
        let engine = self.engine;
        self.fetch_is_due = None;
        loop {
            if let Some(arrived) = self.job.take_arrival() {
                self.timed = Some((arrived, Time::now()));
            }
            let (task, ending, weight) = match self.job.run_closure(engine.name()) {
                Some(ending) => (None, ending, Weight::Closure),
                None => {
                    let task = self.job.take_task().expect("a job is a closure or a task");
                    let ran = run_task(engine, &task);
                    let weight = if task.key().is_some() { Weight::Keyed } else { Weight::Task };
                    match end::simple_ending(ran, &task) {
                        Some(ending) => (Some(task), ending, weight),
                        None => return self.after_unusual_run(ran),
                    }
                }
            };
            let mut state = self.lock_after_task(ending, weight);
            let (stage, vacated) = (engine.stage(), state.slots.vacate(SlotId::Worker(self.index)));
            let awaited =
                end::finish(&mut state, &vacated, Entry { period: stage.period(), ending });
            if vacated.notes.is_some() {
                context::forget_token();
            }

            let needs_both_locks = self.is_turn_over
                || awaited == Awaited::ByFuture
                || state.needs_attention()
                || state.workers.is_left_to_another(self.index);
            let mut goes_on = stage.may_start() && !needs_both_locks;
            if let Some((task, key)) = task.as_ref().and_then(|task| Some((task, task.key()?))) {
                if !stage.is_open() || !state.room_waiters.is_empty() {
                    let mut locked = Locked::with_state(engine, state);
                    locked.wake_handle(task, awaited);
                    end::leave_key(&mut locked, task);
                    return locked;
                }
                let has_successor = end::leave_key_quietly(&mut state, task, key);
                if has_successor && self.is_fetch_due() {
                    // A long line of one key must not keep the inbox waiting.
                    goes_on = false;
                }
            }
            // With no normal task here, one in the inbox may be next, whatever else is ready.
            if goes_on && (state.queue.has_normal() || self.fetch_quickly(&mut state)) {
                self.start_next(&mut state);
                drop(state);
                if let (Some(task), Awaited::ByThreads) = (&task, awaited) {
                    task.wake();
                }
                continue;
            }

            let may_pause = goes_on && awaited == Awaited::No;
            let mut locked =
                if may_pause { self.fetch(state) } else { Locked::with_state(engine, state) };
            if let Some(task) = &task {
                locked.wake_handle(task, awaited);
            }
            return locked;
        }
    }

    /// Takes the main lock after a run.
    #[inline(always)]
    fn lock_after_task(&mut self, ending: Ending, weight: Weight) -> HotGuard<'a, PoolState> {
        end_if_forked(self.engine, ending);
        let window = self.window.count_task(weight);
        if self.source != Source::Own && self.window.is_worth_a_clock_read() {
            self.is_turn_over = Time::now() >= self.turn_ends;
        }
        let mut state = match self.timed {
            None => self.engine.state().try_lock().unwrap_or_else(|| self.lock_contended()),
            Some((arrived, began)) => self.lock_and_note_timing(arrived, began),
        };
        if let Some(were_tiny) = window {
            state.workers.note_window(self.index, were_tiny);
        }
        state
    }

    #[cold]
    fn lock_and_note_timing(&mut self, arrived: Time, began: Time) -> HotGuard<'a, PoolState> {
        let timing = Timing { wait: began.since(arrived), run: Time::now().since(began) };
        let mut state = self.engine.state().lock();
        state.note_timing(timing);
        self.timed = None;
        state
    }

    #[inline(never)]
    fn after_unusual_run(&mut self, ran: Ran) -> Locked<'a> {
        let mut locked =
            Locked::with_state(self.engine, self.lock_after_task(ran.ending(), Weight::Task));
        context::forget_token();
        end::after_run(&mut locked, SlotId::Worker(self.index), ran);
        locked
    }

    /// Keys that pass from task to task keep the queue from running empty, and so must not keep the
    /// tasks in the inbox waiting.
    fn is_fetch_due(&mut self) -> bool {
        if !self.window.is_worth_a_clock_read() {
            return false;
        }
        let now = Time::now();
        now >= *self.fetch_is_due.get_or_insert(now.after(FETCH_GAP))
    }

    #[cold]
    fn lock_contended(&mut self) -> HotGuard<'a, PoolState> {
        // The clock is read first, to keep it out of the time under the lock.
        self.window.restart();
        self.engine.state().lock_contended()
    }

    /// Moves the inbox's tasks to an empty queue, in the usual case that nothing else follows from
    /// that. True if the queue then has the task that is to start next.
    #[inline]
    fn fetch_quickly(&mut self, state: &mut PoolState) -> bool {
        if self.batching.pause().is_some() {
            return false;
        }
        let Some(mut inbox) = self.engine.inbox().try_lock() else {
            return false;
        };
        if !inbox.is_quiet() {
            // With nothing to fetch, a task of another priority is next.
            return inbox.is_empty() && state.queue.ready() > 0;
        }
        let fetched = inbox.empty_into(&mut state.queue);
        drop(inbox);
        state.accepted += fetched;
        self.batching.note_fetch(fetched as usize);
        state.queue.has_normal()
    }

    /// Takes both locks because the queue has no normal task, after a pause if that has been paying.
    fn fetch(&mut self, state: HotGuard<'a, PoolState>) -> Locked<'a> {
        if state.queue.ready() > 0 {
            return Locked::with_state(self.engine, state);
        }
        let accepted = state.accepted;
        let locked = match self.batching.pause() {
            Some(pause) => {
                drop(state);
                let new_waiter = self.engine.new_waiter();
                if !spin_until(pause, || new_waiter.is_raised()) {
                    self.window.leave_out(pause);
                }
                new_waiter.update(false);
                Locked::new(self.engine)
            }
            None => Locked::with_state(self.engine, state),
        };
        self.batching.note_fetch((locked.accepted - accepted) as usize);
        locked
    }
}

fn expects_tasks(state: &PoolState) -> bool {
    state.queue.len() > 0 || state.queue.has_timers() || state.entering > 0
}
