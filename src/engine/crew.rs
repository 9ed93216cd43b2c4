//! A pool's threads, under the intake lock: who sleeps, who is on the way, and whom to call next.
//!
//! A worker is in one of four roles:
//!
//! - *Starting*: its thread runs the user's start hook, which may take any time.
//! - *Searching*: it has been called, and will look at the queue.
//! - *Working*: it holds a task, and looks at the queue when that ends.
//! - *Asleep*: it waits to be called. One sleeper may be the *watcher*, which also wakes by itself.
//!
//! **While tasks are queued and the limit allows another worker, one is searching, or one is
//! watching while another works.** Three steps could break that: queueing a task, a searcher
//! taking one, and a worker falling asleep or retiring. All three happen under the intake lock. The
//! first two call `summon` there, and a worker sleeps only after it has seen, under that same lock,
//! an empty queue or a working colleague to watch. So no wake-up can be lost.
//!
//! Only one worker is called at a time, and it calls the next when it takes a task. The watcher
//! stops that chain while tasks are so short that a second worker would slow the first.

use std::collections::HashSet;
use std::sync::Arc;

use slab::Slab;

use super::lent::Loan;
use super::{Engine, worker};
use crate::backend::Lender;
use crate::config::Plan;
use crate::error::RejectReason;
use crate::sync::Parker;
use crate::sync::thread::JoinHandle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Starting,
    Searching,
    Working,
    Asleep,
}

struct Member {
    role: Role,
    parker: Arc<Parker>,
    /// `None` once a shutdown has taken it.
    thread: Option<JoinHandle<()>>,
}

pub(super) struct Crew {
    /// How many members have each `Role`.
    in_role: [usize; 4],
    pub(super) watcher: Option<usize>,
    /// The most members: the plan's maximum, or none if threads are lent, and then the stand-ins.
    limit: usize,
    members: Slab<Member>,
    /// The sleepers. The last is called first: its cache is warm, and the others can retire.
    asleep: Vec<usize>,
    /// Extra places, one for each thread that a task holds while it waits for this pool.
    pub(super) stand_ins: usize,
    /// The last thread to retire. The next one joins it, so that joining one joins them all.
    retired: Option<JoinHandle<()>>,
    pub(super) loan: Loan,
    pub(super) plan: Plan,
}

impl Crew {
    pub(super) fn new(plan: Plan, lender: Option<Arc<dyn Lender>>) -> Self {
        let mut crew = Self {
            in_role: [0; 4],
            watcher: None,
            limit: 0,
            members: Slab::new(),
            asleep: Vec::new(),
            stand_ins: 0,
            retired: None,
            loan: Loan::new(lender),
            plan,
        };
        crew.update_limits();
        crew
    }

    /// Follows a change of the plan, the stand-ins or the lender's size.
    pub(super) fn update_limits(&mut self) {
        self.loan.update_limit(&self.plan);
        let own = if self.loan.limit == 0 { self.plan.max_threads } else { 0 };
        self.limit = own.saturating_add(self.stand_ins);
    }

    pub(super) fn max_threads(&self) -> usize {
        if self.loan.limit == 0 { self.plan.max_threads } else { self.loan.limit }
    }

    /// The most unfinished tasks.
    pub(super) fn bound(&self) -> u64 {
        (self.max_threads() as u64).saturating_add(self.plan.queue_capacity as u64)
    }

    pub(super) fn threads(&self) -> usize {
        self.members.len() + self.loan.threads()
    }

    pub(super) fn is_over_limit(&self) -> bool {
        self.members.len() > self.limit
    }

    pub(super) fn is_above_minimum(&self) -> bool {
        self.members.len() > self.plan.min_threads
    }

    #[inline]
    pub(super) fn count(&self, role: Role) -> usize {
        self.in_role[role as usize]
    }

    /// Whether a queued task would be a reason to `summon`.
    #[inline]
    pub(super) fn is_short(&self) -> bool {
        self.wants_member() || self.loan.has_free_thread()
    }

    #[inline]
    fn wants_member(&self) -> bool {
        let watched = self.watcher.is_some() && self.count(Role::Working) > 0;
        self.count(Role::Searching) == 0
            && !watched
            && (!self.asleep.is_empty() || self.members.len() < self.limit)
    }

    /// Gets a thread on its way to the queue, if one is needed and allowed. A sleeper is returned,
    /// to be unparked when the lock is free. Fails only if the pool is left with no thread at all.
    #[cold]
    pub(super) fn summon(
        &mut self,
        engine: &Arc<Engine>,
        queued: usize,
    ) -> Result<Option<Arc<Parker>>, RejectReason> {
        if self.loan.has_free_thread() {
            self.loan.borrow_thread(engine, &self.plan)?;
        }
        if !self.wants_member() {
            return Ok(None);
        }
        if let Some(&index) = self.asleep.last() {
            self.set_role(index, Role::Searching);
            return Ok(Some(Arc::clone(&self.members[index].parker)));
        }
        if self.count(Role::Starting) < queued {
            self.hire(engine);
        }
        if self.threads() == 0 { Err(RejectReason::NoThread) } else { Ok(None) }
    }

    /// Starting the thread under the lock makes its failure, and its handle, part of one step.
    fn hire(&mut self, engine: &Arc<Engine>) {
        let index = self.members.vacant_key();
        let parker = Arc::new(Parker::default());
        let work = worker::work(Arc::clone(engine), index, Arc::clone(&parker));
        if let Ok(thread) = self.plan.setup.spawn(&engine.name, index, work) {
            let slow = self.plan.setup.has_start_hook();
            let role = if slow { Role::Starting } else { Role::Searching };
            self.in_role[role as usize] += 1;
            self.members.insert(Member { role, parker, thread: Some(thread) });
        }
    }

    pub(super) fn role(&self, index: usize) -> Role {
        self.members[index].role
    }

    pub(super) fn set_role(&mut self, index: usize, role: Role) {
        let old = std::mem::replace(&mut self.members[index].role, role);
        self.in_role[old as usize] -= 1;
        self.in_role[role as usize] += 1;
        match (old == Role::Asleep, role == Role::Asleep) {
            (false, true) if self.watcher == Some(index) => self.asleep.insert(0, index),
            (false, true) => self.asleep.push(index),
            (true, false) => {
                let position = self.asleep.iter().rposition(|&sleeper| sleeper == index);
                self.asleep.remove(position.expect("every sleeper is listed"));
                self.watcher.take_if(|watcher| *watcher == index);
            }
            _ => {}
        }
    }

    /// Takes a member off the books. It must join the thread that this returns.
    pub(super) fn retire(&mut self, index: usize, pool_is_over: bool) -> Option<JoinHandle<()>> {
        self.set_role(index, Role::Working);
        self.in_role[Role::Working as usize] -= 1;
        // Once the pool is over nobody would join it, and its stack would stay.
        let own = self.members.remove(index).thread.filter(|_| !pool_is_over)?;
        self.retired.replace(own)
    }

    pub(super) fn sleepers(&self) -> impl Iterator<Item = Arc<Parker>> {
        self.asleep.iter().map(|&index| Arc::clone(&self.members[index].parker))
    }

    /// The threads of all but the `busy` members, which exit when they see that the pool is over.
    pub(super) fn take_threads(&mut self, busy: &HashSet<usize>) -> Vec<JoinHandle<()>> {
        let free = self.members.iter_mut().filter(|(index, _)| !busy.contains(index));
        free.filter_map(|(_, member)| member.thread.take()).chain(self.retired.take()).collect()
    }
}
