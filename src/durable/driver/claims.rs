//! All the claims of one store, and the feeders that hold them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch_size::BatchSize;
use super::feeder::Feeder;
use super::rests::Rests;
use super::window::Pace;
use super::{admission, crashes};
use crate::durable::background::telemetry::Telemetry;
use crate::durable::database::Mode;
use crate::durable::error::Fault;
use crate::durable::mailbox::{CaughtUp, FullLook};
use crate::durable::record::{Ended, NewRecord};
use crate::durable::serving::consumer::{Consumer, Report};
use crate::durable::tables::{Connection, Tables};
use crate::sync::has_passed;
use crate::testing::Supply;

/// A look from the beginning of the indexes is slow if the server needs longer than the first time,
/// plus the second for each queue. `cursor.rs` says what follows.
const SLOW_LOOK: (Duration, Duration) = (Duration::from_micros(600), Duration::from_micros(200));

/// Only the store's thread touches this. `exchange.rs` has the methods that make new claims.
pub(super) struct Claims {
    /// By the id of their consumer.
    pub(super) feeders: BTreeMap<u64, Feeder>,
    pub(super) ended: Vec<Ended>,
    /// When the first of `ended` was reported.
    pub(super) ended_since: Option<Instant>,
    pub(super) rests: Rests,
    pub(super) pace: Pace,
    admission_size: BatchSize,
    pub(super) uses_cursors: bool,
    pub(super) is_exiting: bool,
    /// Queues that have new tasks which other processes could take.
    pub(super) unannounced: HashSet<Arc<str>>,
    /// There have been such tasks since a sandbox last asked. It may have asked their store already.
    pub(super) has_news: bool,
    /// A sandbox must see at once what a test has done, wherever in an index that is.
    may_use_cursors: bool,
}

impl Claims {
    pub(super) fn new(connection: &Connection) -> Self {
        let dialect = connection.dialect();
        Self {
            feeders: BTreeMap::new(),
            ended: Vec::new(),
            ended_since: None,
            rests: Rests::default(),
            pace: Pace { exchange_time: Duration::ZERO, size: BatchSize::new(dialect) },
            admission_size: BatchSize::new(dialect),
            uses_cursors: false,
            is_exiting: false,
            unannounced: HashSet::new(),
            has_news: false,
            may_use_cursors: connection.clock.sandbox().is_none(),
        }
    }

    pub(super) fn add(&mut self, consumer: Arc<Consumer>) {
        let shares_threads = |other: &&Feeder| {
            let other = &other.consumer;
            !consumer.is_async() && !other.is_async() && other.pool.is_same(&consumer.pool)
        };
        let group = self.feeders.values().find(shares_threads).map_or(consumer.id, |it| it.group);
        self.feeders.insert(consumer.id, Feeder::new(consumer, group));
    }

    pub(super) fn is_serving(&self) -> bool {
        !self.feeders.is_empty()
    }

    pub(super) fn served_queues(&self) -> BTreeSet<&Arc<str>> {
        let open = self.feeders.values().filter(|feeder| feeder.consumer.is_open());
        open.map(Feeder::queue).collect()
    }

    /// The same, one on each line.
    pub(super) fn served_names(&self) -> String {
        self.served_queues().into_iter().flat_map(|queue| [queue, "\n"]).collect()
    }

    pub(super) fn feeders_of(&mut self, queue: &str) -> impl Iterator<Item = &mut Feeder> {
        self.feeders.values_mut().filter(move |feeder| **feeder.queue() == *queue)
    }

    /// Whether we hold this claim, or are about to write its end.
    pub(super) fn knows(&self, id: i64) -> bool {
        self.feeders.values().any(|feeder| feeder.holds(id))
            || self.ended.iter().any(|ended| ended.record.id == id)
    }

    /// Whether the database knows all that there is to know about our claims.
    pub(super) fn is_settled(&self) -> bool {
        self.ended.is_empty() && self.leaving().is_empty()
    }

    /// The claims that must be marked, so that the end of this process does not count as their crash.
    pub(super) fn leaving(&self) -> Vec<i64> {
        self.feeders.values().filter(|it| self.is_leaving(it)).flat_map(Feeder::unmarked).collect()
    }

    pub(super) fn is_leaving(&self, feeder: &Feeder) -> bool {
        self.is_exiting || feeder.consumer.pool.is_closed()
    }

    pub(super) fn next_wake(&self) -> Option<Instant> {
        self.feeders.values().filter_map(Feeder::next_wake).chain(self.rests.next_end()).min()
    }

    pub(super) fn end(&mut self, report: Report) {
        let Some(feeder) = self.feeders.get_mut(&report.consumer) else { return };
        if report.ran_for.is_some() {
            self.rests.end(feeder.group);
        }
        if let Some(ended) = feeder.end(report) {
            self.ended.push(ended);
            self.ended_since.get_or_insert_with(Instant::now);
        }
    }

    /// Takes back what should not wait in a pool, and returns the consumers that are finished.
    pub(super) fn tidy(&mut self) -> Vec<Arc<Consumer>> {
        let mut finished = Vec::new();
        self.feeders.retain(|_, feeder| {
            feeder.tidy(&mut self.ended, &mut self.rests);
            let is_finished =
                feeder.is_empty() && !feeder.consumer.is_open() && self.ended.is_empty();
            if is_finished {
                finished.push(Arc::clone(&feeder.consumer));
            }
            !is_finished
        });
        finished
    }

    /// Starts no more tasks, because the claims may be taken from us.
    pub(super) fn recall_all(&mut self) {
        for feeder in self.feeders.values_mut() {
            feeder.recall_all(&mut self.ended);
        }
    }

    /// The same, and tells the running ones to stop.
    pub(super) fn revoke_all(&mut self) {
        for feeder in self.feeders.values_mut() {
            feeder.revoke(&mut self.ended, |_| true);
        }
    }

    /// Forgets every claim, because we were taken for dead.
    pub(super) fn lose_all(&mut self) {
        self.feeders.values_mut().for_each(Feeder::lose_claims);
        self.ended.clear();
    }

    /// Updates the prospects for a task that we have stored.
    pub(super) fn note_stored(&mut self, queue: &str, task: &NewRecord) {
        for feeder in self.feeders_of(queue) {
            feeder.prospects.note_stored(task);
        }
    }

    pub(super) fn note_news(&mut self, queue: &Arc<str>) {
        self.unannounced.insert(Arc::clone(queue));
        self.has_news = true;
    }

    /// Has the next `poll` look at this queue, or at all.
    pub(super) fn want_poll(&mut self, queue: Option<&str>) {
        for feeder in self.feeders.values_mut() {
            feeder.prospects.wants_poll |= queue.is_none_or(|queue| **feeder.queue() == *queue);
        }
    }

    pub(super) fn needs_poll(&self) -> bool {
        self.feeders.values().any(|feeder| feeder.prospects.needs_poll())
    }

    /// Asks what the queues have, as far as that may have changed.
    pub(super) fn poll(&mut self, connection: &mut Connection) -> Result<(), Fault> {
        let mut feeders: Vec<_> =
            self.feeders.values_mut().filter(|feeder| feeder.prospects.needs_poll()).collect();
        if feeders.is_empty() {
            return Ok(());
        }
        let from: Vec<_> =
            feeders.iter_mut().map(|it| it.prospects.positions(self.uses_cursors)).collect();
        let queues: Vec<_> = feeders.iter().map(|feeder| &**feeder.queue()).zip(from).collect();
        let (outlooks, took) = connection.transaction(Mode::Read, |it| it.outlook(&queues))?;
        self.uses_cursors |= self.may_use_cursors && is_slow(took, queues.len());

        for (feeder, outlook) in feeders.into_iter().zip(outlooks) {
            if feeder.cancels != Some(outlook.cancels) && !feeder.is_empty() {
                let held = feeder.held_ids();
                let cancelled =
                    connection.transaction(Mode::Read, |it| it.cancelled_among(&held))?;
                let cancelled: HashSet<_> = cancelled.into_iter().collect();
                feeder.revoke(&mut self.ended, |id| cancelled.contains(&id));
            }
            feeder.cancels = Some(outlook.cancels);
            feeder.note_pool_size();
            feeder.prospects.note_poll(&outlook);
            if outlook.has_set_aside {
                connection.transaction(Mode::Write, |it| it.restore_set_aside(feeder.queue()))?;
                feeder.prospects.wants_poll = true;
            }
        }
        Ok(())
    }

    pub(super) fn note_full_look(&mut self, (outlooks, took): FullLook) {
        self.uses_cursors = is_slow(took, outlooks.len());
        for (queue, outlook) in outlooks {
            self.feeders_of(&queue).for_each(|feeder| feeder.prospects.note_found(&outlook));
        }
    }

    /// Admits one batch from the inbox that has waited longest.
    pub(super) fn admit(&mut self, connection: &mut Connection) -> Result<(), Fault> {
        let waiting = self.feeders.values_mut().filter(|feeder| has_arrivals(feeder));
        let Some(feeder) = waiting.min_by_key(|it| it.prospects.admit_at) else { return Ok(()) };
        let (queue, prospects) = (&feeder.consumer.queue, &mut feeder.prospects);
        // A power cut may undo this. The rows then come again, with the same ids.
        connection.transaction(Mode::Write, |it| {
            admission::admit(it, queue, prospects, self.uses_cursors, &mut self.admission_size)
        })
    }

    /// Frees the claims of dead owners, and our own from commits whose answer never came.
    pub(super) fn sweep(
        &mut self,
        connection: &mut Connection,
        owner: i64,
        telemetry: &Telemetry,
    ) -> Result<(), Fault> {
        let served = |queue: &str| {
            let feeder = self.feeders.values().find(|feeder| **feeder.queue() == *queue)?;
            Some((feeder.queue(), &feeder.consumer.settings.retry_after_crash))
        };
        let judge = |tables: &mut Tables<'_>| {
            let mut strays = tables.strays(Some(owner), Duration::ZERO)?;
            strays.retain(|stray| stray.record.owner != owner || !self.knows(stray.record.id));
            Ok(crashes::judge(strays, owner, served))
        };
        if connection.transaction(Mode::Read, judge)?.ended.is_empty() {
            return Ok(());
        }
        let (freed, cancelled) = connection.transaction(Mode::Write, |tables| {
            tables.lock_sweep()?;
            let crashes::Verdicts { ended, left } = judge(tables)?;
            let queues = ended.iter().map(|ended| &*ended.queue);
            tables.share_queues(queues.chain(left.iter().map(|(queue, ..)| &**queue)).collect())?;
            tables.note_peer_crashes(&left.iter().map(|it| (it.1, it.2)).collect::<Vec<_>>())?;
            let cancelled = tables.exchange(&ended, &[], owner)?.cancelled;
            Ok((ended, cancelled))
        })?;
        self.note_written(&freed, &cancelled, telemetry);
        self.want_poll(None);
        Ok(())
    }

    /// What a sandbox has to wait for.
    pub(super) fn supply(&self) -> CaughtUp {
        let (mut timed_out, mut next_due) = (Vec::new(), Vec::new());
        for Feeder { consumer, prospects, .. } in self.feeders.values() {
            if let Some(timeouts) = &consumer.timeouts {
                let (stoppers, next) = timeouts.expire();
                timed_out.extend(stoppers);
                next_due.extend(next);
            }
            next_due.extend(
                prospects.next_due.map(|due| due.saturating_duration_since(Instant::now())),
            );
        }
        let is_busy = |it: &Feeder| {
            it.keeps_sandbox_busy() || it.consumer.is_open() && it.prospects.admit_at.is_some()
        };
        let is_busy = !timed_out.is_empty() || self.feeders.values().any(is_busy);
        (Supply { is_busy, next_due: next_due.into_iter().min() }, timed_out)
    }
}

fn has_arrivals(feeder: &Feeder) -> bool {
    has_passed(feeder.prospects.admit_at) && feeder.consumer.is_open()
}

fn is_slow(took: Duration, queues: usize) -> bool {
    took > SLOW_LOOK.0 + SLOW_LOOK.1 * queues as u32
}
