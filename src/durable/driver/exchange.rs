//! The *exchange*: one transaction that writes how claims have ended, and makes the next ones.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::claims::Claims;
use super::feeder::Feeder;
use super::rests::Reason;
use super::sharing;
use super::window::{MAX_AHEAD, MAX_BYTES};
use crate::durable::background::telemetry::Telemetry;
use crate::durable::database::Mode;
use crate::durable::error::Fault;
use crate::durable::record::{Ended, Level, NewRecord, Update};
use crate::durable::tables::claims::{Claimed, Wanted};
use crate::durable::tables::{Connection, Position};

/// While the pools have enough to do, ended claims wait this long for more to join them.
const LINGER: Duration = Duration::from_millis(20);

/// For a feeder's consumer, how many tasks to claim at each level.
type Plan = Vec<(u64, [usize; 3])>;

impl Claims {
    /// When the next exchange is due, if there is anything for it to do.
    pub(super) fn next_exchange(&mut self, may_claim: bool) -> Option<Instant> {
        let (now, pace) = (Instant::now(), self.pace);
        let plan = if may_claim { self.plan() } else { Plan::new() };
        if plan.is_empty() && self.is_settled() {
            return None;
        }
        let Some(since) = self.ended_since.filter(|_| !self.ended.is_empty()) else {
            return Some(now);
        };
        let has_ended = |it: &Feeder| self.ended.iter().any(|ended| ended.queue == *it.queue());
        let is_hungry = |(id, feeder): (&u64, &mut Feeder)| {
            let is_affected = plan.iter().any(|(planned, _)| planned == id) || has_ended(feeder);
            is_affected && !feeder.is_well_supplied(pace)
        };
        Some(if self.feeders.iter_mut().any(is_hungry) { now } else { since + LINGER })
    }

    fn plan(&mut self) -> Plan {
        let (mut plan, pace) = (Plan::new(), self.pace);
        let is_involved = |feeder: &&mut Feeder| feeder.prospects.has_ready() || !feeder.is_empty();
        let mut feeders: Vec<_> = self.feeders.values_mut().filter(is_involved).collect();
        feeders.sort_by_key(|feeder| (feeder.group, feeder.last_claim));
        for group in feeders.chunk_by_mut(|one, other| one.group == other.group) {
            let has_ready = group.iter().any(|feeder| feeder.prospects.has_ready());
            if !has_ready || self.rests.is_resting(group[0].group) {
                continue;
            }
            let places = group[0].room();
            if places == 0 {
                self.rests.begin(group[0].group, Reason::Full);
            }
            let demands = group.iter_mut().map(|feeder| feeder.demand(pace)).collect();
            let limits = sharing::share(group[0].capacity(), places, demands);
            let ids = group.iter().map(|feeder| feeder.consumer.id);
            plan.extend(ids.zip(limits).filter(|(_, limits)| *limits != [0; 3]));
        }
        plan
    }

    pub(super) fn exchange(
        &mut self,
        connection: &mut Connection,
        (owner, may_claim): (i64, bool),
        telemetry: &Telemetry,
    ) -> Result<(), Fault> {
        let requests = self.requests(may_claim);
        let wanted: Vec<_> = requests.iter().map(|(_, wanted)| wanted).collect();
        let (ended, leaving, began) =
            (std::mem::take(&mut self.ended), self.leaving(), Instant::now());

        // A server that crashes undoes what is not synced, while the tasks that it gave out run on.
        // Without a server, only a power cut does that, and it ends the tasks too.
        let must_sync = connection.dialect().has_server && !wanted.is_empty();
        let exchanged =
            connection.transaction(if must_sync { Mode::Synced } else { Mode::Write }, |tables| {
                let mut queues: Vec<_> = ended.iter().map(|ended| &*ended.queue).collect();
                queues.dedup();
                queues.extend(wanted.iter().map(|wanted| &*wanted.queue));
                if !leaving.is_empty() {
                    queues.extend(self.feeders.values().map(|feeder| &**feeder.queue()));
                }
                tables.share_queues(queues)?;
                if !leaving.is_empty() {
                    tables.mark_leaving(&leaving, owner)?;
                }
                let began = Instant::now();
                let exchanged = tables.exchange(&ended, &wanted, owner)?;
                let claimed = exchanged.claimed.iter().map(Vec::len).sum();
                self.pace.size.note(ended.len().max(claimed), began.elapsed());
                Ok(exchanged)
            });
        let exchanged = match exchanged {
            Ok(exchanged) => exchanged,
            Err(fault) => {
                self.ended = ended;
                self.feeders.values_mut().for_each(Feeder::note_failed_exchange);
                return Err(fault);
            }
        };
        self.pace.exchange_time = (self.pace.exchange_time * 3 + began.elapsed()) / 4;
        self.ended_since = None;
        let marked = self
            .feeders
            .values_mut()
            .filter(|it| it.unmarked().next().is_some_and(|id| leaving.contains(&id)));
        marked.for_each(Feeder::note_marked);

        self.note_written(&ended, &exchanged.cancelled, telemetry);
        let mut missed = HashSet::new();
        for (queue, task) in &exchanged.unblocked {
            for feeder in self.feeders_of(queue) {
                if feeder.prospects.note_ready(task.level, task.position) {
                    missed.insert((feeder.consumer.id, task.level));
                }
            }
        }
        let mut claimed = HashMap::<u64, Vec<Claimed>>::new();
        for (&(id, ref wanted), tasks) in requests.iter().zip(exchanged.claimed) {
            let Some(Feeder { prospects, .. }) = self.feeders.get_mut(&id) else { continue };
            let Wanted { level, limit, is_for_successors, .. } = *wanted;
            // A claim of successors has not looked at the tasks that are ready.
            if !is_for_successors {
                let has_missed = self.uses_cursors && missed.contains(&(id, level));
                prospects.ready[level as usize] = tasks.len() == limit || has_missed;
                if let Some(Claimed { record, .. }) = tasks.last().filter(|_| !has_missed) {
                    prospects.note_claimed(level, Position { time: record.due, id: record.id });
                }
            }
            claimed.entry(id).or_default().extend(tasks);
        }
        self.note_shares(&claimed);
        self.start(connection, claimed)
    }

    /// What the next exchange is to claim, and for which consumer.
    fn requests(&mut self, may_claim: bool) -> Vec<(u64, Wanted)> {
        let only_successors = self.expect_successors();
        let mut requests: Vec<(u64, Wanted)> = Vec::new();
        for (id, limits) in if may_claim { self.plan() } else { Plan::new() } {
            let Some(feeder) = self.feeders.get_mut(&id) else { continue };
            let queue = Arc::clone(feeder.queue());
            let from = feeder.prospects.positions(self.uses_cursors).ready;
            let has_key = |ended: &&Ended| ended.record.key.is_some() && ended.queue == queue;
            let keys = self.ended.iter().filter(has_key).count();
            for level in Level::ALL.into_iter().filter(|level| limits[*level as usize] > 0) {
                let (from, limit) = (from[level as usize], limits[level as usize]);
                // If others are ready, or there is no room for all, the due times must decide.
                let is_for_successors = only_successors.contains(&(id, level))
                    && keys <= limit
                    && !requests.iter().any(|(_, it)| it.is_for_successors && it.queue == queue);
                feeder.prospects.ready[level as usize] &= !is_for_successors;
                let queue = Arc::clone(&queue);
                requests.push((id, Wanted { queue, level, from, limit, is_for_successors }));
            }
        }
        requests
    }

    /// A task that ends may let the next of its key start, and the same transaction can claim that.
    /// Returns the consumers and levels that have nothing else to claim.
    fn expect_successors(&mut self) -> Vec<(u64, Level)> {
        let keyed = self.ended.iter().filter(|it| it.record.key.is_some() && it.update.is_none());
        let mut levels: Vec<_> = keyed.map(|it| (&it.queue, it.record.level)).collect();
        levels.dedup();
        let mut only_successors = Vec::new();
        for (id, feeder) in &mut self.feeders {
            for (_, level) in levels.iter().filter(|(queue, _)| **queue == feeder.consumer.queue) {
                let had_ready =
                    std::mem::replace(&mut feeder.prospects.ready[*level as usize], true);
                if !had_ready {
                    only_successors.push((*id, *level));
                }
            }
        }
        only_successors
    }

    /// Follows up ended claims that have been committed.
    pub(super) fn note_written(
        &mut self,
        ended: &[Ended],
        cancelled: &HashSet<i64>,
        telemetry: &Telemetry,
    ) {
        let kept = || ended.iter().filter(|ended| !cancelled.contains(&ended.record.id));
        telemetry.note_ended(kept());
        for Ended { queue, record, update, .. } in kept() {
            let Some(Update { is_dead: false, delay, .. }) = update else { continue };
            for Feeder { prospects, .. } in self.feeders_of(queue) {
                match delay {
                    Some(delay) => prospects.note_delay(*delay),
                    None => {
                        _ = prospects
                            .note_ready(record.level, Position { time: record.due, id: record.id })
                    }
                }
            }
            if delay.is_none() {
                self.note_news(queue);
            }
        }
    }

    /// Notes for each lower priority how often it has been passed over.
    fn note_shares(&mut self, claimed: &HashMap<u64, Vec<Claimed>>) {
        let count = |id: &u64| {
            let tasks = claimed.get(id).map_or(&[][..], Vec::as_slice);
            Level::ALL.map(|level| tasks.iter().filter(|task| task.record.level == level).count())
        };
        let mut by_group = HashMap::<u64, [usize; 3]>::new();
        for (id, feeder) in &self.feeders {
            let (all, own) = (by_group.entry(feeder.group).or_default(), count(id));
            *all = [0, 1, 2].map(|level| all[level] + own[level]);
        }
        for (id, feeder) in &mut self.feeders {
            let (ready, all) = (feeder.prospects.ready, by_group[&feeder.group]);
            sharing::note_claims(&mut feeder.passed_over, ready, count(id), all);
        }
    }

    /// Launches committed claims, those of a higher priority first.
    fn start(
        &mut self,
        connection: &mut Connection,
        claimed: HashMap<u64, Vec<Claimed>>,
    ) -> Result<(), Fault> {
        let mut claimed: Vec<_> =
            claimed.into_iter().filter(|(_, tasks)| !tasks.is_empty()).collect();
        claimed.sort_unstable_by_key(|(id, tasks)| (tasks[0].record.level, *id));
        let mut fetched = Ok(());
        for (id, mut tasks) in claimed {
            let Some(feeder) = self.feeders.get_mut(&id) else { continue };
            if fetched.is_ok() {
                fetched = fetch_payloads(connection, &mut tasks, feeder.held_bytes());
            }
            feeder.start(tasks, &connection.clock, &mut self.ended);
        }
        fetched
    }

    /// Stores a task as claimed and starts it, which saves a transaction. False if the task has to
    /// wait for something, and so was not stored.
    pub(super) fn store_and_start(
        &mut self,
        connection: &mut Connection,
        owner: i64,
        (queue, task): (&str, &NewRecord),
    ) -> Result<bool, Fault> {
        // While ended claims cannot be written, new ones would only pile up.
        if task.key.is_some() || task.may_be_delayed() || self.ended.len() >= MAX_AHEAD {
            return Ok(false);
        }
        let is_idle = |feeder: &Feeder| {
            let prospects = &feeder.prospects;
            !prospects.has_ready() && prospects.admit_at.is_none() && !prospects.needs_poll()
        };
        let Some(feeder) = self.feeders_of(queue).find(|it| is_idle(it)) else { return Ok(false) };
        // It starts only if it would be the one to be claimed.
        let id = feeder.consumer.id;
        feeder.prospects.ready[task.level as usize] = true;
        let has_turn = self.plan().iter().any(|(planned, _)| *planned == id);
        let Some(feeder) = self.feeders.get_mut(&id).filter(|_| has_turn) else { return Ok(false) };
        feeder.prospects.ready[task.level as usize] = false;

        let record =
            connection.transaction(Mode::Synced, |it| it.insert_claimed((queue, task), owner))?;
        let Some(record) = record else { return Ok(false) };
        let (bytes, payload) = (task.payload.len(), Some(task.payload.clone().into_bytes()));
        feeder.start(vec![Claimed { record, bytes, payload }], &connection.clock, &mut self.ended);
        Ok(true)
    }
}

/// Fetches the large payloads that memory has room for. The other tasks will go back.
fn fetch_payloads(
    connection: &mut Connection,
    tasks: &mut [Claimed],
    mut held_bytes: usize,
) -> Result<(), Fault> {
    /// In pieces, so that a slow network can deliver each within the time limit.
    const PIECE: usize = 4 << 20;

    let mut missing = tasks.iter_mut().filter(|task| task.payload.is_none()).peekable();
    while missing.peek().is_some() && held_bytes < MAX_BYTES {
        let (mut piece, limit) = (HashMap::new(), MAX_BYTES.min(held_bytes + PIECE));
        while let Some(task) = missing.next_if(|_| held_bytes < limit) {
            held_bytes += task.bytes;
            piece.insert(task.record.id, task);
        }
        let ids: Vec<_> = piece.keys().copied().collect();
        for (id, payload) in connection.transaction(Mode::Read, |tables| tables.payloads(&ids))? {
            if let Some(task) = piece.get_mut(&id) {
                task.payload = Some(payload);
            }
        }
    }
    Ok(())
}
