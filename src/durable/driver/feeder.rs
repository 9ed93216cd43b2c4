//! Keeping one `serve` supplied: the claims that it holds, and how many more it can use.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::prospects::Prospects;
use super::rests::{Reason, Rests};
use super::sharing::Demand;
use super::window::{MAX_AHEAD, Pace, Window};
use crate::durable::clock::Clock;
use crate::durable::record::{Ended, Outcome};
use crate::durable::serving::consumer::{Consumer, Job, Report};
use crate::durable::serving::ticket::{Stop, Ticket, stop_all};
use crate::durable::tables::claims::Claimed;
use crate::sync::{earliest, has_passed};

/// A claim that has not started after this long goes back, so that another replica can have it.
const START_WITHIN: Duration = Duration::from_millis(500);

struct Held {
    ticket: Arc<Ticket>,
    bytes: usize,
    claimed_at: Instant,
    /// It has run for so long that it says nothing about the others, and needs a thread of its own.
    is_long: bool,
    is_marked_leaving: bool,
}

pub(super) struct Feeder {
    pub(super) consumer: Arc<Consumer>,
    /// Feeders whose tasks compete for the same threads have the same number.
    pub(super) group: u64,
    pub(super) prospects: Prospects,
    pub(super) passed_over: [usize; 3],
    pub(super) last_claim: Instant,
    /// The queue's count of cancels, when we last looked for ours among them.
    pub(super) cancels: Option<i64>,
    held: HashMap<i64, Held>,
    held_bytes: usize,
    num_long: usize,
    window: Window,
    /// The pool's size, when it was last asked.
    threads: usize,
    /// When the oldest claim that is not known to be long will be late, or a moment before that.
    next_review: Option<Instant>,
    /// Its last claims were late, because other work fills the pool. If the next ones waited behind
    /// that work too, none might ever start.
    was_late: bool,
}

impl Feeder {
    pub(super) fn new(consumer: Arc<Consumer>, group: u64) -> Self {
        let mut prospects = Prospects::default();
        prospects.wants_poll = true;
        Self {
            threads: consumer.pool.max_threads().max(1),
            consumer,
            group,
            prospects,
            passed_over: [0; 3],
            last_claim: Instant::now(),
            cancels: None,
            held: HashMap::new(),
            held_bytes: 0,
            num_long: 0,
            window: Window::default(),
            next_review: None,
            was_late: false,
        }
    }

    pub(super) fn queue(&self) -> &Arc<str> {
        &self.consumer.queue
    }

    pub(super) fn holds(&self, id: i64) -> bool {
        self.held.contains_key(&id)
    }

    pub(super) fn held_ids(&self) -> Vec<i64> {
        self.held.keys().copied().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// The next moment at which it may have something to do without being told.
    pub(super) fn next_wake(&self) -> Option<Instant> {
        let Prospects { admit_at, next_due, .. } = self.prospects;
        let admit_at = if self.consumer.is_open() { admit_at } else { None };
        earliest(self.next_review, earliest(admit_at, next_due))
    }

    /// How many threads its group has. An async `serve` is a group of its own.
    pub(super) fn capacity(&self) -> usize {
        if self.consumer.is_async() {
            self.consumer.concurrency(self.threads)
        } else {
            self.threads
        }
    }

    pub(super) fn demand(&mut self, pace: Pace) -> Demand {
        let concurrency = self.consumer.concurrency(self.threads);
        let ahead = self.window.ahead(concurrency, pace);
        let depth = 1.0 + ahead as f64 / concurrency as f64;
        let load = self.num_long as f64 + (self.held.len() - self.num_long) as f64 / depth;
        let may_claim = self.consumer.is_open() && !self.prospects.is_paused;
        let most = if may_claim { self.window.fitting(self.held_bytes).min(MAX_AHEAD) } else { 0 };
        Demand {
            concurrency,
            depth,
            load,
            most,
            ready: self.prospects.ready,
            passed_over: self.passed_over,
        }
    }

    /// Whether it has enough tasks waiting that an exchange can be put off, to make it a larger one.
    pub(super) fn is_well_supplied(&mut self, pace: Pace) -> bool {
        let concurrency = self.consumer.concurrency(self.threads);
        self.held.len() > concurrency.saturating_add(self.window.ahead(concurrency, pace) / 2)
    }

    /// How many more tasks the pool takes now. A paused one would keep them from other replicas.
    pub(super) fn room(&self) -> usize {
        let pool = &self.consumer.pool;
        if pool.is_paused() { 0 } else { pool.room() }
    }

    /// The claim that failed may have been too large for the network.
    pub(super) fn note_failed_exchange(&mut self) {
        self.window.reset();
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Launches committed claims. Those whose payload is missing are added to `ended`.
    pub(super) fn start(&mut self, tasks: Vec<Claimed>, clock: &Clock, ended: &mut Vec<Ended>) {
        self.window.note_payloads(tasks.len(), tasks.iter().map(|task| task.bytes).sum());
        let (claimed_at, time, goes_first) = (Instant::now(), clock.now(), self.was_late);
        let mut jobs = Vec::with_capacity(tasks.len());
        for Claimed { record, bytes, payload } in tasks {
            let Some(payload) = payload else {
                ended.push(Ended::new(self.queue(), record, Outcome::Released));
                continue;
            };
            let ticket = Arc::new(Ticket::new(record, clock, time));
            jobs.push(Job { ticket: Arc::clone(&ticket), payload, goes_first });
            let held = Held { ticket, bytes, claimed_at, is_long: false, is_marked_leaving: false };
            self.held_bytes += bytes;
            self.held.insert(held.ticket.record.id, held);
        }
        self.next_review.get_or_insert(claimed_at + START_WITHIN);
        (self.last_claim, self.was_late) = (claimed_at, false);
        self.consumer.add(jobs, self.threads);
    }

    /// `None` if the claim was lost while its task ran.
    pub(super) fn end(&mut self, Report { ticket, outcome, ran_for, .. }: Report) -> Option<Ended> {
        self.held.get(&ticket.record.id).filter(|held| Arc::ptr_eq(&held.ticket, &ticket))?;
        let held = self.held.remove(&ticket.record.id)?;
        self.held_bytes -= held.bytes;
        self.num_long -= usize::from(held.is_long);
        if let Some(time) = ran_for {
            self.window.note_run(time);
        }
        Some(Ended::new(self.queue(), ticket.record.clone(), outcome))
    }

    /// Takes back the claims that should wait no longer, and launches those that can now start.
    pub(super) fn tidy(&mut self, ended: &mut Vec<Ended>, rests: &mut Rests) {
        let was_refused = self.consumer.take_refusal();
        if was_refused {
            rests.begin(self.group, Reason::Full);
        }
        if was_refused || !self.consumer.is_open() || self.prospects.is_paused {
            self.recall(ended, |_| true);
        }
        if has_passed(self.next_review) {
            self.review(ended, rests);
        }
        self.consumer.launch_waiting();
    }

    pub(super) fn note_pool_size(&mut self) {
        self.threads = self.consumer.pool.max_threads().max(1);
    }

    fn review(&mut self, ended: &mut Vec<Ended>, rests: &mut Rests) {
        let now = Instant::now();
        // Claims that are nearly late go too, so that a steady stream needs few reviews.
        let is_old = |held: &Held| now - held.claimed_at >= START_WITHIN * 9 / 10;
        if self.recall(ended, is_old) {
            self.window.reset();
            rests.begin(self.group, Reason::Late);
            self.was_late = !self.consumer.pool.is_paused();
        }
        self.next_review = None;
        for held in self.held.values_mut().filter(|held| !held.is_long) {
            held.is_long = is_old(held);
            if held.is_long {
                self.num_long += 1;
            } else {
                self.next_review = earliest(self.next_review, Some(held.claimed_at + START_WITHIN));
            }
        }
    }

    /// Takes back those of the `chosen` tasks that have not started. True if there were any.
    fn recall(&mut self, ended: &mut Vec<Ended>, chosen: impl Fn(&Held) -> bool) -> bool {
        let (mut stoppers, before) = (Vec::new(), ended.len());
        for (_, held) in self.held.extract_if(|_, held| chosen(held) && held.ticket.withdraw()) {
            self.held_bytes -= held.bytes;
            stoppers.extend(held.ticket.ask_to_stop(Stop::Revoked));
            let record = held.ticket.record.clone();
            ended.push(Ended::new(&self.consumer.queue, record, Outcome::Released));
        }
        let has_recalled = ended.len() > before;
        if has_recalled {
            self.consumer.drop_withdrawn();
            stop_all(stoppers);
        }
        has_recalled
    }

    pub(super) fn recall_all(&mut self, ended: &mut Vec<Ended>) {
        self.recall(ended, |_| true);
    }

    /// Takes back or tells to stop the `chosen` tasks. Those that run stay claimed until they report.
    pub(super) fn revoke(&mut self, ended: &mut Vec<Ended>, chosen: impl Fn(i64) -> bool) {
        self.recall(ended, |held| chosen(held.ticket.record.id));
        let running = self.held.iter().filter(|(id, _)| chosen(**id));
        stop_all(running.filter_map(|(_, held)| held.ticket.ask_to_stop(Stop::Revoked)).collect());
    }

    /// Forgets all claims, because they are no longer ours.
    pub(super) fn lose_claims(&mut self) {
        self.revoke(&mut Vec::new(), |_| true);
        self.held.clear();
        (self.held_bytes, self.num_long) = (0, 0);
        self.window.reset();
    }

    /// The claims that the database does not yet know to belong to a process that is shutting down.
    pub(super) fn unmarked(&self) -> impl Iterator<Item = i64> {
        self.held.iter().filter(|(_, held)| !held.is_marked_leaving).map(|(id, _)| *id)
    }

    pub(super) fn note_marked(&mut self) {
        for held in self.held.values_mut() {
            held.is_marked_leaving = true;
        }
    }

    /// Whether a sandbox has to wait for one of its async handlers. The pool tells of blocking ones.
    pub(super) fn keeps_sandbox_busy(&self) -> bool {
        let has_timeout = self.consumer.timeouts.is_some();
        let waits_for_clock = |held: &Held| has_timeout && held.ticket.seems_to_hang();
        self.consumer.is_async() && !self.held.values().all(waits_for_clock)
    }
}
