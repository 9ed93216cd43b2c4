//! The tasks that are running, each in a slot.
//!
//! The main lock guards them. Only whoever runs a task fills and empties its slot. Others may look, and add
//! notes: a handle that cancels, a shutdown, or a snapshot. A slot is used again for later tasks, so its id
//! means a task only while that task's place says so, or to the thread that runs it.

use std::mem;
use std::task::Waker;
use std::thread::Thread;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use slab::Slab;

use crate::clock::Time;
use crate::job::{CancelToken, Place, SlotId, TaskRef};
use crate::ledger::Site;

/// How many slots a walk visits before it lets go of the pool's lock.
const BATCH: usize = 256;

#[derive(Default)]
pub(crate) struct Slot {
    /// `Some` while a task runs.
    site: Option<Site>,
    task: Option<TaskRef>,
    notes: Option<Box<Notes>>,
    /// When a walk first found the task. No task reads a clock for this.
    first_seen: Option<Time>,
    /// A tracked future has none.
    thread: Option<Thread>,
    /// How to wake a tracked future at the deadline.
    waker: Option<Waker>,
}

/// What only a few tasks ever need, kept out of the way of the others.
#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) token: Option<CancelToken>,
    pub(crate) label: Option<String>,
    pub(crate) was_warned_of: bool,
    /// Its handle has asked it to stop.
    pub(crate) is_cancelled: bool,
    /// It waits for a drain, which therefore does not wait for it.
    pub(crate) is_excused: bool,
}

impl Notes {
    /// Notes with a new token, which are made before the pool is locked. A task without a handle can
    /// only be cancelled by the `deadline`.
    pub(crate) fn with_token(deadline: &CancelToken, has_handle: bool) -> Box<Self> {
        let token = if has_handle { deadline.child() } else { deadline.clone() };
        Box::new(Self { token: Some(token), ..Self::default() })
    }
}

/// What was in a slot.
pub(crate) struct Vacated {
    pub(crate) site: Site,
    pub(crate) task: Option<TaskRef>,
    pub(crate) notes: Option<Box<Notes>>,
}

impl Slot {
    pub(crate) fn site(&self) -> Option<Site> {
        self.site
    }

    pub(crate) fn task(&self) -> Option<&TaskRef> {
        self.task.as_ref()
    }

    pub(crate) fn thread(&self) -> Option<&Thread> {
        self.thread.as_ref()
    }

    pub(crate) fn label(&self) -> Option<&str> {
        self.notes.as_ref()?.label.as_deref()
    }

    pub(crate) fn is_excused(&self) -> bool {
        self.notes.as_ref().is_some_and(|notes| notes.is_excused)
    }

    pub(crate) fn notes(&mut self) -> &mut Notes {
        self.notes.get_or_insert_default()
    }

    pub(crate) fn token(&self) -> Option<&CancelToken> {
        self.notes.as_ref()?.token.as_ref()
    }

    /// Takes over the label of `new`, and its token if the task has none yet.
    pub(crate) fn add_notes(&mut self, new: Box<Notes>) {
        let Some(notes) = &mut self.notes else {
            self.notes = Some(new);
            return;
        };
        notes.token = notes.token.take().or(new.token);
        notes.label = new.label.or(notes.label.take());
    }

    pub(crate) fn set_thread(&mut self, thread: Thread) {
        self.thread = Some(thread);
    }

    pub(crate) fn replace_waker(&mut self, waker: Option<Waker>) -> Option<Waker> {
        mem::replace(&mut self.waker, waker)
    }

    /// How long the task has run, counted from the first call that saw it.
    pub(crate) fn age(&mut self, now: Time) -> Duration {
        now.since(*self.first_seen.get_or_insert(now))
    }

    #[inline(always)]
    fn fill(&mut self, id: SlotId, site: Site, task: Option<&TaskRef>) {
        self.site = Some(site);
        self.first_seen = None;
        if let Some(task) = task {
            task.set_place(Place::Running(id));
            self.task = Some(task.clone());
        }
    }

    #[inline(always)]
    fn vacate(&mut self) -> Vacated {
        let site = self.site.take().expect("a task runs in this slot");
        Vacated { site, task: self.task.take(), notes: self.notes.take() }
    }
}

#[derive(Default)]
pub(crate) struct Slots {
    /// Each worker writes its own for each task.
    workers: Vec<CachePadded<Slot>>,
    /// Tasks that no worker runs: tracked futures, and those run by their caller or by a task that
    /// waits for them.
    guests: Slab<Slot>,
}

impl Slots {
    pub(crate) fn add_worker(&mut self, index: usize, thread: Thread) {
        if self.workers.len() <= index {
            self.workers.resize_with(index + 1, CachePadded::default);
        }
        self.workers[index].thread = Some(thread);
    }

    #[inline(always)]
    pub(crate) fn start_on_worker(&mut self, index: usize, site: Site, task: Option<&TaskRef>) {
        self.workers[index].fill(SlotId::Worker(index), site, task);
    }

    #[inline]
    pub(crate) fn start_guest(
        &mut self,
        site: Site,
        task: Option<&TaskRef>,
        thread: Option<Thread>,
    ) -> SlotId {
        let entry = self.guests.vacant_entry();
        let id = SlotId::Guest(entry.key());
        entry.insert(Slot { thread, ..Slot::default() }).fill(id, site, task);
        id
    }

    /// The slot must have no waker, since dropping one is user code.
    #[inline(always)]
    pub(crate) fn vacate(&mut self, id: SlotId) -> Vacated {
        match id {
            SlotId::Worker(index) => self.workers[index].vacate(),
            SlotId::Guest(index) => self.guests.remove(index).vacate(),
        }
    }

    pub(crate) fn has_guests(&self) -> bool {
        !self.guests.is_empty()
    }

    /// `None` unless a task runs there.
    pub(crate) fn get(&mut self, id: SlotId) -> Option<&mut Slot> {
        let slot = match id {
            SlotId::Worker(index) => self.workers.get_mut(index).map(|slot| &mut **slot),
            SlotId::Guest(index) => self.guests.get_mut(index),
        };
        slot.filter(|slot| slot.site.is_some())
    }

    /// The running tasks: those of the workers, and then the guests.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (SlotId, &Slot)> {
        let workers = self.workers.iter().enumerate().filter(|(_, slot)| slot.site.is_some());
        let workers = workers.map(|(index, slot)| (SlotId::Worker(index), &**slot));
        workers.chain(self.guests.iter().map(|(index, slot)| (SlotId::Guest(index), slot)))
    }

    /// Visits some guests from the `first` on, and says where to go on. The last batch also has the
    /// workers' tasks.
    pub(crate) fn visit_batch(
        &mut self,
        first: usize,
        mut visit: impl FnMut(&mut Slot),
    ) -> Option<usize> {
        let (guests, end) = (self.guests.capacity(), first + BATCH);
        for index in first..end.min(guests) {
            if let Some(slot) = self.guests.get_mut(index) {
                visit(slot);
            }
        }
        if end < guests {
            return Some(end);
        }
        let workers = self.workers.iter_mut().map(|slot| &mut **slot);
        workers.filter(|slot| slot.site.is_some()).for_each(visit);
        None
    }

    /// Whether `trim` has something to give back, now or when there are fewer guests.
    #[inline]
    pub(crate) fn has_grown(&self) -> bool {
        self.guests.capacity() > BATCH
    }

    pub(crate) fn trim(&mut self) {
        if self.guests.capacity() > 8 * self.guests.len().max(8) {
            self.guests.shrink_to_fit();
        }
    }
}
