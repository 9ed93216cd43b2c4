//! A pool's workers: who sleeps, who is on the way, and whom to wake or start next.
//!
//! # No wake-up is lost
//!
//! **While tasks are ready and the limit allows one more to run, a worker is searching or starting.**
//! Everything that could break this happens under both of the pool's locks, and ends with `next_call`,
//! which mends it. That includes a searcher that takes a task, and so has to call the next one. The one
//! exception is a task that is added to the inbox, and `allowance` lets that happen only while the rule
//! holds with one more task.
//!
//! The rule cannot be kept if nobody sleeps and a thread has been refused. The tasks then wait for a
//! worker to end its task, or for the next upkeep, which tries again.
//!
//! # The solo worker
//!
//! One worker gets through tiny tasks faster than two that share a lock. So a pool that has run many
//! leaves its queue to one *solo* worker. In case that meets a long task, one sleeper is the *watcher*, and
//! takes only short naps. It stands for the searcher in the rule above: it ends the solo after a nap in
//! which the solo worker has not finished a window of tasks, or has used up the credit.

use std::sync::Arc;

use slab::Slab;

use crate::backend::PoolThread;
use crate::platform::WINDOWS_BEFORE_SOLO;
use crate::sync::{Parker, Unparker};

/// The most threads beyond its limit that a pool starts for tasks that wait for the pool itself.
const MAX_STAND_INS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Its thread runs the user's start hook, which may take any time.
    Starting,
    /// It is awake, or has been woken, and will look at the queue soon.
    Searching,
    /// It runs user code, and looks at the queue after that.
    Working,
    Asleep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// A thread that is started for this worker.
    Own,
    /// One of the threads of a rayon pool, which all start and exit together.
    Rayon,
    /// A thread of an adopted pool, for one short turn.
    Lent,
}

struct Worker {
    role: Role,
    source: Source,
    unparker: Unparker,
    thread: Option<Arc<PoolThread>>,
}

/// A worker that has its place, and has yet to get its thread.
pub(crate) struct NewWorker {
    pub(crate) index: usize,
    pub(crate) source: Source,
    pub(crate) parker: Parker,
    /// Only for `Source::Own`.
    pub(crate) thread: Option<Arc<PoolThread>>,
}

pub(crate) enum Call {
    Wake(Unparker),
    Start(Box<NewWorker>),
}

/// What follows from the settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) threads: usize,
    /// Where that many come from. Stand-ins are always the pool's own.
    pub(crate) source: Source,
    pub(crate) has_start_hook: bool,
    pub(crate) cores: usize,
}

pub(crate) struct Workers {
    /// Every worker reads this for each task, so it is kept away from what changes often.
    solo: Option<usize>,
    watcher: Option<usize>,
    /// Windows of tiny tasks, less a penalty for each other window. A solo that meets a long task costs
    /// up to two naps, so the pool must first have gained as much.
    credit: u32,
    /// A window has ended since the watcher last looked, and has left enough credit.
    has_progress: bool,
    size: Size,
    all: Slab<Worker>,
    /// How many have each `Role`, and each `Source`.
    in_role: [usize; 4],
    from_source: [usize; 3],
    /// The last is woken first: its cache is warm, and the others can retire.
    asleep: Vec<usize>,
    /// A searching worker is spinning, and so will see a new task at once.
    has_spinner: bool,
    /// Idle rayon workers that are looking for their part of a broadcast. They count as working, since
    /// that may take any time, but there is seldom one.
    polling: usize,
    /// Workers whose task waits for the drain. It is as good as over, so each gets a *stand-in*: a
    /// thread past the limit.
    pub(crate) held_for_drain: usize,
    /// Workers whose task waits for an idle pool. It will go on, so there is a stand-in only if no task
    /// could run otherwise.
    pub(crate) held_for_idle: usize,
    /// Whether any of `all` is known to have got its thread.
    has_thread: bool,
    has_ever_had_thread: bool,
    /// The system has refused a thread, or a start hook has panicked. No thread is started before the
    /// next upkeep.
    was_refused: bool,
    /// Threads that are not, or no longer, those of a worker. A shutdown waits for them too.
    other_threads: Vec<Arc<PoolThread>>,
}

impl Workers {
    pub(crate) fn new(size: Size) -> Self {
        Self {
            solo: None,
            watcher: None,
            credit: 0,
            has_progress: false,
            size,
            all: Slab::new(),
            in_role: [0; 4],
            from_source: [0; 3],
            asleep: Vec::new(),
            has_spinner: false,
            polling: 0,
            held_for_drain: 0,
            held_for_idle: 0,
            has_thread: false,
            has_ever_had_thread: false,
            was_refused: false,
            other_threads: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> Size {
        self.size
    }

    pub(crate) fn resize(&mut self, size: Size) {
        self.size = size;
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    #[inline]
    pub(crate) fn count(&self, role: Role) -> usize {
        self.in_role[role as usize]
    }

    #[inline]
    pub(crate) fn of(&self, source: Source) -> usize {
        self.from_source[source as usize]
    }

    /// Whether a task that is accepted now is sure to find a thread.
    #[inline]
    pub(crate) fn has_thread(&self) -> bool {
        self.has_thread || self.size.source == Source::Lent
    }

    pub(crate) fn confirm_thread(&mut self) {
        self.has_thread = !self.all.is_empty();
        self.has_ever_had_thread = true;
    }

    pub(crate) fn has_ever_had_thread(&self) -> bool {
        self.has_ever_had_thread
    }

    /// The most workers that may run tasks at once.
    #[inline]
    fn limit(&self) -> usize {
        let wanted = self.size.threads.saturating_add(self.held_for_drain).max(self.held() + 1);
        wanted.min(self.size.threads.saturating_add(MAX_STAND_INS))
    }

    /// Whether tasks that wait for the pool itself hold every thread that it may ever have.
    pub(crate) fn are_all_held(&self) -> bool {
        self.held() >= self.limit()
    }

    /// How many workers' tasks wait for the pool itself.
    #[inline]
    pub(crate) fn held(&self) -> usize {
        self.held_for_drain + self.held_for_idle
    }

    /// Whether there are more workers from `source` than there may be.
    #[inline]
    pub(crate) fn has_too_many(&self, source: Source) -> bool {
        match (source, self.size.source) {
            (Source::Own, Source::Lent) => self.of(source) > self.limit() - self.size.threads,
            // In a compute pool, these also replace rayon's threads whose start hook has panicked.
            (Source::Own, _) => self.len() > self.limit(),
            (Source::Rayon | Source::Lent, _) => self.of(source) > self.size.threads,
        }
    }

    /// Whether a worker that is not working may start a task.
    #[inline]
    pub(crate) fn may_work(&self) -> bool {
        self.count(Role::Working) < self.limit()
    }

    /// How many threads could start a task without waiting for another task to end.
    pub(crate) fn free(&self) -> usize {
        let possible = if self.was_refused { self.len().min(self.limit()) } else { self.limit() };
        possible.saturating_sub(self.count(Role::Working))
    }

    /// How many searchers are enough, however many tasks are ready.
    #[inline]
    fn enough_searchers(&self) -> usize {
        match (self.solo, self.watcher) {
            _ if self.has_spinner => 0,
            (Some(_), Some(_)) => 0,
            (Some(_), None) => 1,
            // More could not all run, and each that finds a task calls the next.
            (None, _) => self.size.cores,
        }
    }

    /// Workers that were borrowed before an adopted pool shrank. They may never get a thread.
    #[inline]
    fn surplus(&self) -> usize {
        self.of(Source::Lent).saturating_sub(self.size.threads)
    }

    /// The searchers that can be counted on.
    #[inline]
    fn searching(&self) -> usize {
        self.count(Role::Searching).saturating_sub(self.surplus())
    }

    /// Whether one more searcher is possible, and would be called if enough tasks were ready.
    #[inline]
    fn could_call(&self) -> bool {
        let (searching, limit) = (self.searching(), self.limit());
        let may_start = self.len() - self.surplus() < limit && !self.was_refused;
        searching < self.enough_searchers()
            && self.count(Role::Working) + searching < limit
            && (!self.asleep.is_empty() || may_start)
    }

    /// A worker to get on its way, if these `ready` tasks need one more.
    #[inline]
    pub(crate) fn next_call(&mut self, ready: usize) -> Option<Call> {
        let searching = self.searching();
        if ready <= searching || !self.could_call() {
            return None;
        }
        if let Some(&index) = self.asleep.last() {
            self.set_role(index, Role::Searching);
            return Some(Call::Wake(self.all[index].unparker.clone()));
        }
        if searching + self.count(Role::Starting) >= ready {
            return None;
        }
        let borrows = self.size.source == Source::Lent && self.of(Source::Lent) < self.size.threads;
        Some(Call::Start(self.add(if borrows { Source::Lent } else { Source::Own })))
    }

    /// How many tasks may be added to these `ready` ones before `next_call` would give a worker.
    #[inline]
    pub(crate) fn allowance(&self, ready: usize) -> u64 {
        if self.could_call() { self.searching().saturating_sub(ready) as u64 } else { u64::MAX }
    }

    #[cold]
    pub(crate) fn add(&mut self, source: Source) -> Box<NewWorker> {
        let runs_hook = self.size.has_start_hook && source != Source::Lent;
        let role = if runs_hook { Role::Starting } else { Role::Searching };
        let (parker, thread) = (Parker::new(), (source == Source::Own).then(Arc::default));
        self.in_role[role as usize] += 1;
        self.from_source[source as usize] += 1;
        let worker = Worker { role, source, unparker: parker.unparker(), thread: thread.clone() };
        Box::new(NewWorker { index: self.all.insert(worker), source, parker, thread })
    }

    pub(crate) fn remove(&mut self, index: usize) {
        self.set_role(index, Role::Working);
        self.solo.take_if(|solo| *solo == index);
        let worker = self.all.remove(index);
        self.in_role[Role::Working as usize] -= 1;
        self.from_source[worker.source as usize] -= 1;
        if self.all.is_empty() {
            self.has_thread = false;
        }
        if let Some(thread) = worker.thread {
            self.add_other_thread(thread);
        }
    }

    pub(crate) fn add_other_thread(&mut self, thread: Arc<PoolThread>) {
        if self.other_threads.len() == self.other_threads.capacity() {
            self.forget_exited_threads();
        }
        self.other_threads.push(thread);
    }

    /// This frees their stacks.
    pub(crate) fn forget_exited_threads(&mut self) {
        self.other_threads.retain(|thread| !thread.has_exited());
        self.other_threads.shrink_to(2 * self.other_threads.len());
    }

    /// All threads but those of the workers that are `busy`.
    pub(crate) fn threads_to_join(&self, busy: impl Fn(usize) -> bool) -> Vec<Arc<PoolThread>> {
        let free = self.all.iter().filter(|&(index, _)| !busy(index));
        let threads = free.filter_map(|(_, worker)| worker.thread.as_ref());
        threads.chain(&self.other_threads).cloned().collect()
    }

    #[inline]
    pub(crate) fn set_role(&mut self, index: usize, role: Role) {
        let old = std::mem::replace(&mut self.all[index].role, role);
        if old == role {
            return;
        }
        self.in_role[old as usize] -= 1;
        self.in_role[role as usize] += 1;
        if role == Role::Asleep {
            self.solo.take_if(|solo| *solo == index);
            self.asleep.push(index);
        } else if old == Role::Asleep {
            let position = self.asleep.iter().rposition(|&sleeper| sleeper == index);
            self.asleep.remove(position.expect("every sleeper is listed"));
            self.watcher.take_if(|watcher| *watcher == index);
        }
    }

    pub(crate) fn sleepers(&self) -> impl Iterator<Item = Unparker> {
        self.asleep.iter().map(|&index| self.all[index].unparker.clone())
    }

    pub(crate) fn note_refusal(&mut self, was_refused: bool) {
        self.was_refused = was_refused;
    }

    pub(crate) fn is_any_polling(&self) -> bool {
        self.polling > 0
    }

    pub(crate) fn note_polling(&mut self, is_polling: bool) {
        self.polling = if is_polling { self.polling + 1 } else { self.polling - 1 };
    }

    pub(crate) fn has_spinner(&self) -> bool {
        self.has_spinner
    }

    pub(crate) fn set_spinner(&mut self, has_spinner: bool) {
        self.has_spinner = has_spinner;
    }

    #[inline]
    pub(crate) fn is_left_to_another(&self, index: usize) -> bool {
        self.solo.is_some_and(|solo| solo != index)
    }

    /// Makes this worker the solo worker, if there should be one.
    #[inline]
    pub(crate) fn offer_solo(&mut self, index: usize) {
        if self.solo.is_none() && self.credit >= WINDOWS_BEFORE_SOLO {
            self.solo = Some(index);
        }
    }

    /// This may begin a solo but ends none. So it calls for no searcher, and the main lock is enough.
    pub(crate) fn note_window(&mut self, index: usize, were_tiny: bool) {
        if were_tiny {
            self.credit = (self.credit + 1).min(2 * WINDOWS_BEFORE_SOLO);
            self.offer_solo(index);
        } else {
            self.credit = self.credit.saturating_sub(WINDOWS_BEFORE_SOLO.div_ceil(2));
        }
        self.has_progress = self.credit >= WINDOWS_BEFORE_SOLO;
    }

    /// Makes this sleeper the watcher, if one is needed. True if it is the watcher.
    pub(crate) fn watch(&mut self, index: usize) -> bool {
        self.solo.is_some() && *self.watcher.get_or_insert(index) == index
    }

    /// For a worker that has slept. If it is the watcher, it may end the solo.
    pub(crate) fn check_solo(&mut self, index: usize) {
        if self.watcher == Some(index) && !std::mem::take(&mut self.has_progress) {
            (self.solo, self.credit) = (None, 0);
        }
    }
}
