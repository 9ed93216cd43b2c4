//! Keeping one pool supplied from one queue: what to claim, and the claims that are held.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::consumer::{self, Consumer, Report, Ticket};
use super::error::Fault;
use super::record::{Outcome, Record, State, Update};
use super::tables::{Claimed, Outlook, Tables};
use super::window::{MAX_BYTES, Window};
use crate::RejectReason;

/// If tasks still wait in the pool this long after the last claim, they are slower than they were.
/// They go back, so that other replicas can have them.
const HOARDING: Duration = Duration::from_millis(500);

/// How long to leave a full pool alone: the first time, and at most.
const FULL_PAUSE: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(50));

/// A claim that has ended here, but not yet in the database.
pub(super) struct Ended {
    pub(super) queue: Arc<str>,
    pub(super) record: Record,
    /// `None` if the task is done.
    pub(super) update: Option<Update>,
}

impl Ended {
    pub(super) fn new(queue: &Arc<str>, mut record: Record, outcome: Outcome) -> Self {
        Self { queue: Arc::clone(queue), update: record.apply(outcome), record }
    }

    /// The key that the task no longer holds back.
    pub(super) fn freed_key(&self) -> Option<&[u8]> {
        let is_over = self.update.as_ref().is_none_or(|update| update.state == State::Dead);
        self.record.key.as_deref().filter(|_| is_over)
    }
}

struct Held {
    record: Record,
    bytes: usize,
    ticket: Ticket,
}

pub(super) struct Feeder {
    pub(super) consumer: Arc<Consumer>,
    /// A guess, which saves asking for what is not there. Each poll corrects it.
    pub(super) outlook: Outlook,
    held: HashMap<i64, Held>,
    held_bytes: usize,
    window: Window,
    last_claim: Instant,
    /// Set while the pool is full: when to look again, and how long that pause is.
    full: Option<(Instant, Duration)>,
}

impl Feeder {
    pub(super) fn new(consumer: Arc<Consumer>) -> Self {
        Self {
            consumer,
            outlook: Outlook::default(),
            held: HashMap::new(),
            held_bytes: 0,
            window: Window::default(),
            last_claim: Instant::now(),
            full: None,
        }
    }

    pub(super) fn queue(&self) -> &Arc<str> {
        &self.consumer.queue
    }

    pub(super) fn holds(&self, id: i64) -> bool {
        self.held.contains_key(&id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn has_ready(&self) -> bool {
        self.outlook.ready.contains(&true)
    }

    pub(super) fn found_pool_full(&self) -> bool {
        self.full.is_some()
    }

    /// When to see whether a full pool has room again. Nothing else tells us.
    pub(super) fn full_until(&self) -> Option<Instant> {
        self.full.map(|(until, _)| until).filter(|&until| until > Instant::now())
    }

    /// How many tasks to claim now.
    pub(super) fn wanted(&mut self) -> usize {
        if !self.consumer.is_open() {
            return 0;
        }
        let wanted = self.window.wanted(self.consumer.threads(), self.held.len(), self.held_bytes);
        let room = if wanted == 0 { 0 } else { self.consumer.room() };
        if wanted > 0 && room == 0 {
            self.note_full();
        }
        wanted.min(room)
    }

    /// After a failed transaction the outlook may be wrong, and the claim may have been too large for
    /// the network.
    pub(super) fn start_over(&mut self) {
        self.outlook = Outlook::default();
        self.window.reset();
    }

    fn note_full(&mut self) {
        if self.full_until().is_none() {
            let pause = self.full.map_or(FULL_PAUSE.0, |(_, last)| (last * 2).min(FULL_PAUSE.1));
            self.full = Some((Instant::now() + pause, pause));
        }
    }

    /// Claims up to `wanted` ready tasks.
    pub(super) fn claim(
        &mut self,
        tables: &mut Tables<'_>,
        owner: i64,
        wanted: usize,
    ) -> Result<Vec<Claimed>, Fault> {
        let shares = self.window.shares(self.outlook.ready, wanted);
        let mut tasks = Vec::new();
        for (level, share) in shares.into_iter().enumerate() {
            let for_lower: usize = shares[level + 1..].iter().sum();
            let limit = (wanted - tasks.len() - for_lower).max(share);
            if self.outlook.ready[level] && limit > 0 {
                let change = (State::Ready, State::Claimed);
                let claimed = tables.claim(self.queue(), level, change, owner, limit)?;
                self.outlook.ready[level] = claimed.len() == limit;
                tasks.extend(claimed);
            }
        }
        self.fetch_payloads(tables, tasks)
    }

    /// Claims one suspect, if there is one.
    pub(super) fn claim_suspect(
        &mut self,
        tables: &mut Tables<'_>,
        owner: i64,
        state: State,
    ) -> Result<Vec<Claimed>, Fault> {
        for level in 0..self.outlook.ready.len() {
            let tasks = tables.claim(self.queue(), level, (State::Suspect, state), owner, 1)?;
            if !tasks.is_empty() {
                return self.fetch_payloads(tables, tasks);
            }
        }
        self.outlook.has_suspects = false;
        Ok(Vec::new())
    }

    /// Fetches the large payloads that memory has room for. The other tasks will go back.
    fn fetch_payloads(
        &mut self,
        tables: &mut Tables<'_>,
        mut tasks: Vec<Claimed>,
    ) -> Result<Vec<Claimed>, Fault> {
        self.window.note_payloads(tasks.len(), tasks.iter().map(|task| task.bytes).sum());
        let (mut bytes, mut ids) = (self.held_bytes, Vec::new());
        for task in tasks.iter().filter(|task| task.payload.is_none()) {
            if bytes < MAX_BYTES {
                bytes += task.bytes;
                ids.push(task.record.id);
            }
        }
        // In pieces, so that a slow network can deliver each within the time limit.
        let per_piece = (ids.len() * (4 << 20) / (bytes - self.held_bytes).max(1)).max(1);
        let mut payloads = HashMap::new();
        for piece in ids.chunks(per_piece) {
            payloads.extend(tables.payloads(piece)?);
        }
        for task in tasks.iter_mut().filter(|task| task.payload.is_none()) {
            task.payload = payloads.remove(&task.record.id);
        }
        Ok(tasks)
    }

    /// Hands committed claims to the pool. Those that it does not take are added to `ended`.
    pub(super) fn submit(&mut self, tasks: Vec<Claimed>, ended: &mut Vec<Ended>) {
        self.consumer.expect(tasks.iter().filter(|task| task.payload.is_some()).count());
        for Claimed { record, level, bytes, payload } in tasks {
            match payload.map(|payload| self.consumer.submit(&record, level, payload)) {
                Some(Ok(ticket)) => {
                    self.full = None;
                    self.held_bytes += bytes;
                    self.held.insert(record.id, Held { record, bytes, ticket });
                    continue;
                }
                Some(Err(RejectReason::Full | RejectReason::NoThread)) => self.note_full(),
                Some(Err(RejectReason::ShuttingDown)) | None => {}
                Some(Err(_)) => self.consumer.stop(),
            }
            ended.push(Ended::new(self.queue(), record, Outcome::Released));
        }
        self.last_claim = Instant::now();
    }

    /// `None` if the claim was lost while its task ran.
    pub(super) fn end(&mut self, report: Report) -> Option<Ended> {
        self.held.get(&report.id).filter(|held| held.record.owner == report.owner)?;
        let Held { record, bytes, .. } = self.held.remove(&report.id)?;
        self.held_bytes -= bytes;
        if let Some(time) = report.ran_for {
            self.window.note_run(time);
        }
        Some(Ended::new(self.queue(), record, report.outcome))
    }

    pub(super) fn is_hoarding(&self) -> bool {
        let startable = || if self.consumer.is_paused() { 0 } else { self.consumer.threads() };
        self.last_claim.elapsed() > HOARDING && self.held.len() > startable()
    }

    /// Takes back the tasks that have not started.
    pub(super) fn recall(&mut self, ended: &mut Vec<Ended>) {
        let mut handles = Vec::new();
        for (_, mut held) in self.held.extract_if(|_, held| held.ticket.recall()) {
            self.held_bytes -= held.bytes;
            self.consumer.forget(1);
            handles.extend(held.ticket.take_handle());
            ended.push(Ended::new(&self.consumer.queue, held.record, Outcome::Released));
        }
        consumer::cancel(handles);
        self.window.reset();
        self.last_claim = Instant::now();
    }

    /// Tells the tasks to stop. They stay claimed until they report.
    pub(super) fn interrupt(&mut self) {
        consumer::cancel(self.held.values_mut().filter_map(|it| it.ticket.take_handle()).collect());
    }

    /// Forgets all claims, because they are no longer ours.
    pub(super) fn lose_claims(&mut self) {
        self.recall(&mut Vec::new());
        self.interrupt();
        self.held.clear();
        self.held_bytes = 0;
    }
}
