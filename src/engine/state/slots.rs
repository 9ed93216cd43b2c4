//! The tasks that are running, each in a slot.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::thread::Thread;
use std::time::Duration;
use std::{mem, ptr};

use crossbeam_utils::CachePadded;

use super::numbered::Numbered;
use super::workers::Awaits;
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
    pub(crate) excuse: Option<Awaits>,
    /// These two tell what the task has done from what an earlier task in its slot did.
    pub(crate) has_pending_future: bool,
    pub(crate) has_answered_probe: bool,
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

    pub(crate) fn excuse(&self) -> Option<Awaits> {
        self.notes.as_ref()?.excuse
    }

    pub(crate) fn notes(&mut self) -> &mut Notes {
        self.notes.get_or_insert_default()
    }

    /// The running task's token. A plain closure can only be cancelled by the `deadline`.
    pub(crate) fn token(&mut self, deadline: &CancelToken) -> CancelToken {
        let has_handle = self.task.is_some();
        let make = || if has_handle { deadline.child() } else { deadline.clone() };
        self.notes().token.get_or_insert_with(make).clone()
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
struct WorkerSlot {
    slot: Slot,
    /// How many tasks have started in it.
    starts: u64,
}

#[derive(Default)]
pub(crate) struct Slots {
    /// Each worker writes its own for each task.
    workers: Vec<CachePadded<WorkerSlot>>,
    /// Tasks that no worker runs: tracked futures, and those run by their caller or by a task that
    /// waits for them. The oldest is first.
    guests: Numbered<Slot>,
    /// The guests that have a thread, or have been excused from a wait. They are few.
    listed: BTreeSet<u64>,
    /// The other guests, by the address of their call site. They may be a million, and the end of a
    /// shutdown has no time to visit them.
    unlisted: BTreeMap<usize, (Site, u64)>,
}

impl Slots {
    pub(crate) fn add_worker(&mut self, index: usize, thread: Thread) {
        if self.workers.len() <= index {
            self.workers.resize_with(index + 1, CachePadded::default);
        }
        self.workers[index].slot.thread = Some(thread);
    }

    #[inline(always)]
    pub(crate) fn start_on_worker(&mut self, index: usize, site: Site, task: Option<&TaskRef>) {
        let worker = &mut *self.workers[index];
        worker.starts += 1;
        worker.slot.fill(SlotId::Worker(index), site, task);
    }

    /// A count that grows with each task that this worker starts.
    pub(crate) fn starts_on_worker(&self, index: usize) -> u64 {
        self.workers[index].starts
    }

    #[inline]
    pub(crate) fn start_guest(
        &mut self,
        site: Site,
        task: Option<&TaskRef>,
        thread: Option<Thread>,
    ) -> SlotId {
        let number = self.guests.next_number();
        if thread.is_some() || task.is_some() {
            self.listed.insert(number);
        } else {
            self.unlisted.entry(ptr::from_ref(site).addr()).or_insert((site, 0)).1 += 1;
        }
        let mut slot = Slot { thread, ..Slot::default() };
        slot.fill(SlotId::Guest(number), site, task);
        self.guests.push(slot);
        SlotId::Guest(number)
    }

    /// The slot must have no waker, since dropping one is user code.
    #[inline(always)]
    pub(crate) fn vacate(&mut self, id: SlotId) -> Vacated {
        match id {
            SlotId::Worker(index) => self.workers[index].slot.vacate(),
            SlotId::Guest(number) => self.vacate_guest(number),
        }
    }

    #[inline]
    fn vacate_guest(&mut self, number: u64) -> Vacated {
        let vacated = self.guests.get_mut(number).expect("it ends once").vacate();
        self.guests.remove(number);
        if !self.listed.remove(&number) {
            self.uncount(vacated.site);
        }
        vacated
    }

    fn uncount(&mut self, site: Site) {
        if let Some((_, count)) = self.unlisted.get_mut(&ptr::from_ref(site).addr()) {
            *count -= 1;
        }
    }

    /// Notes what the task in this slot, if there is one, is excused for.
    pub(crate) fn set_excuse(&mut self, id: SlotId, excuse: Option<Awaits>) {
        let Some(slot) = self.get(id) else { return };
        slot.notes().excuse = excuse;
        if let (SlotId::Guest(number), Some(site)) = (id, slot.site)
            && self.listed.insert(number)
        {
            self.uncount(site);
        }
    }

    /// All running tasks, but for the tracked futures that `unlisted` counts.
    pub(crate) fn listed(&self) -> impl Iterator<Item = (SlotId, &Slot)> {
        let workers = self.workers.iter().map(|worker| &worker.slot).enumerate();
        let workers = workers.filter(|(_, slot)| slot.site.is_some());
        let guests =
            self.listed.iter().filter_map(|&it| Some((SlotId::Guest(it), self.guests.get(it)?)));
        workers.map(|(index, slot)| (SlotId::Worker(index), slot)).chain(guests)
    }

    /// How many other tracked futures each call site has.
    pub(crate) fn unlisted(&self) -> impl Iterator<Item = (Site, u64)> {
        self.unlisted.values().copied().filter(|&(_, count)| count > 0)
    }

    pub(crate) fn has_guests(&self) -> bool {
        !self.guests.is_empty()
    }

    /// `None` unless a task runs there.
    pub(crate) fn get(&mut self, id: SlotId) -> Option<&mut Slot> {
        let slot = match id {
            SlotId::Worker(index) => self.workers.get_mut(index).map(|worker| &mut worker.slot),
            SlotId::Guest(number) => self.guests.get_mut(number),
        };
        slot.filter(|slot| slot.site.is_some())
    }

    /// The running tasks from `first` on: those of the workers, and then the guests.
    fn iter_from(&mut self, first: SlotId) -> impl Iterator<Item = (SlotId, &mut Slot)> {
        let (first_worker, first_guest) = match first {
            SlotId::Worker(index) => (index, 0),
            SlotId::Guest(number) => (self.workers.len(), number),
        };
        let workers = self.workers.iter_mut().enumerate().skip(first_worker);
        let workers = workers.map(|(index, worker)| (SlotId::Worker(index), &mut worker.slot));
        let guests = self.guests.iter_from(first_guest);
        let all = workers.chain(guests.map(|(number, slot)| (SlotId::Guest(number), slot)));
        all.filter(|(_, slot)| slot.site.is_some())
    }

    pub(crate) fn iter(&mut self) -> impl Iterator<Item = (SlotId, &mut Slot)> {
        self.iter_from(SlotId::Worker(0))
    }

    /// Visits some running tasks from `first` on, for as long as `visit` returns true. If it has not
    /// returned false, and there are more, this says where to go on.
    pub(crate) fn visit_batch(
        &mut self,
        first: SlotId,
        mut visit: impl FnMut(SlotId, &mut Slot) -> bool,
    ) -> Option<SlotId> {
        let mut slots = self.iter_from(first);
        let goes_on = slots.by_ref().take(BATCH).all(|(id, slot)| visit(id, slot));
        slots.next().filter(|_| goes_on).map(|(id, _)| id)
    }
}
