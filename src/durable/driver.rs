//! The store's thread, which does all the work on the database.
//!
//! It goes round in *turns*. A turn stores all the pushes that have arrived in one synced
//! transaction, and then writes all the ended claims and makes new ones in another. There is no timer
//! for batching: whatever arrives during one turn is the batch of the next.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::claims::Claims;
use super::database::{Database, Mode};
use super::error::Error;
use super::feeder::Ended;
use super::mailbox::{Mailbox, Requests};
use super::owner::{Change, Owner};
use super::pushes;
use super::record::{State, Update};
use super::tables::transaction;
use super::telemetry::Telemetry;
use crate::contain::OneLine;
use crate::spare;
use crate::sync::has_passed;

/// A caller that has waited this long gets the next error. A step takes at most 3 s, so no caller
/// waits much longer than 5 s.
const PATIENCE: Duration = Duration::from_secs(2);

/// The pause after a turn in which something failed.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// How often to look for stray claims without a reason to expect any.
const SWEEP_EVERY: Duration = Duration::from_secs(5);

/// The least time between two announcements to other processes.
const ANNOUNCE_GAP: Duration = Duration::from_millis(10);

pub(super) struct Driver {
    database: Box<dyn Database>,
    mailbox: Arc<Mailbox>,
    telemetry: Telemetry,
    requests: Requests,
    owner: Owner,
    claims: Claims,
    /// Queues that have new tasks which other processes could take.
    unannounced: HashSet<Arc<str>>,
    next_check: Instant,
    next_poll: Instant,
    next_sweep: Instant,
    next_announcement: Instant,
    has_failed: bool,
    is_abandoned: bool,
}

impl Driver {
    pub(super) fn new(database: Box<dyn Database>, mailbox: Arc<Mailbox>) -> Result<Self, Error> {
        mailbox.set_waker(database.waker());
        let now = Instant::now();
        Ok(Self {
            database,
            mailbox,
            telemetry: Telemetry::start().map_err(Error::unavailable)?,
            requests: Requests::default(),
            owner: Owner::default(),
            claims: Claims::default(),
            unannounced: HashSet::new(),
            next_check: now,
            next_poll: now,
            next_sweep: now,
            next_announcement: now,
            has_failed: false,
            is_abandoned: false,
        })
    }

    /// Returns when nothing is served and nobody can ask for anything any more.
    pub(super) fn run(mut self) {
        loop {
            self.turn();
            if self.is_abandoned && !self.claims.is_serving() && self.requests.is_empty() {
                return;
            }
            if std::mem::take(&mut self.has_failed) {
                thread::sleep(RETRY_PAUSE);
            } else if !self.has_work() {
                let announced = self.database.wait(self.next_turn());
                if announced.iter().any(|queue| self.claims.serves(queue)) {
                    self.next_poll = Instant::now();
                }
            }
        }
    }

    fn turn(&mut self) {
        self.receive();
        // Each step is tried whatever became of the others. A full disk may refuse new tasks and
        // still let finished ones be deleted.
        let steps = [
            Self::store,
            Self::look,
            Self::exchange,
            Self::answer_call,
            Self::announce,
            Self::count,
        ];
        for step in steps {
            // Between all steps, so that several slow ones do not add up to a lost lease.
            for step in [Self::check_owner, step] {
                if let Err(error) = step(self) {
                    self.fail(&error);
                }
            }
        }
        let finished = self.claims.tidy();
        if !self.claims.is_serving() {
            self.owner.leave(&mut *self.database);
        }
        if self.claims.is_settled() {
            self.requests.flushes.drain(..).for_each(|(_, reply)| _ = reply.send(Ok(())));
        }
        if !finished.is_empty() {
            // This drops the handlers, which are the application's.
            spare::run(move || drop(finished));
        }
    }

    fn receive(&mut self) {
        let mail = self.mailbox.take();
        self.requests.append(mail.requests);
        self.is_abandoned |= mail.is_abandoned;
        if mail.wants_poll {
            self.next_poll = Instant::now();
        }
        for queue in mail.queues {
            self.telemetry.watch(queue);
        }
        for consumer in mail.consumers {
            self.claims.add(consumer);
            let now = Instant::now();
            (self.next_check, self.next_poll, self.next_sweep) = (now, now, now);
        }
        for report in mail.reports {
            self.claims.end(report);
        }
    }

    fn fail(&mut self, error: &Error) {
        self.has_failed = true;
        if self.owner.has_lapsed() {
            self.claims.suspend(true);
        }
        self.telemetry.note_error(error);
        self.receive();
        self.requests.expire(PATIENCE, error);
        // A commit may have happened though it seemed to fail.
        let now = Instant::now();
        (self.next_poll, self.next_sweep) = (now, now);
    }

    fn has_work(&mut self) -> bool {
        let may_claim = self.owner.id_for_claims().is_some();
        !self.requests.is_empty() || self.claims.has_work(may_claim)
    }

    fn next_turn(&self) -> Option<Instant> {
        let serving = [
            Some(self.next_check),
            Some(self.next_poll),
            self.claims.next_due(),
            self.claims.full_until(),
        ];
        let serving = serving.into_iter().filter(|_| self.claims.is_serving());
        let announcement = Some(self.next_announcement).filter(|_| !self.unannounced.is_empty());
        serving.chain([announcement, self.telemetry.next_count()]).flatten().min()
    }

    fn check_owner(&mut self) -> Result<(), Error> {
        // Another replica may start our tasks a second after the lease has ended. They must have been
        // cancelled by then, so no wait for the database may last beyond the lease.
        self.database.interrupt_at(self.owner.lease_end());
        if self.owner.has_lapsed() && !self.owner.is_healthy() {
            self.claims.suspend(true);
        }
        if !self.claims.is_serving() || Instant::now() < self.next_check {
            return Ok(());
        }
        let checked = self.owner.check(&mut *self.database);
        let now = Instant::now();
        self.next_check = now + self.database.dialect().poll;
        match checked {
            Ok(Change::Removed) => {
                let line = "the task store was taken for dead, so its running tasks are cancelled";
                self.telemetry.warn(line.into());
                self.claims.lose_all();
                (self.next_check, self.next_sweep) = (now, now);
            }
            Ok(change) => {
                self.mailbox.set_lease_end(self.owner.lease_end());
                self.database.interrupt_at(self.owner.lease_end());
                // The poll follows the check, so that an idle store wakes once for both.
                self.next_poll = now;
                self.next_check =
                    self.owner.next_removal().map_or(self.next_check, |at| at.min(self.next_check));
                if change == Change::OwnersLeft {
                    self.next_sweep = now;
                }
            }
            Err(fault) => {
                if self.database.dialect().has_leases {
                    self.claims.suspend(false);
                }
                self.next_check = now + RETRY_PAUSE;
                return Err(fault.error);
            }
        }
        Ok(())
    }

    /// Stores the next batch of pushes.
    fn store(&mut self) -> Result<(), Error> {
        let batch = pushes::next_batch(&mut self.requests.pushes);
        if batch.is_empty() {
            return Ok(());
        }
        let tasks: Vec<_> = batch
            .iter()
            .flat_map(|(_, push)| push.tasks.iter().map(|task| (&*push.queue, task)))
            .collect();
        let database = &mut *self.database;
        let started = match (&tasks[..], self.owner.id_for_claims()) {
            (&[task], Some(owner)) => self.claims.store_and_start(database, owner, task),
            _ => Ok(false),
        };
        let stored = match started {
            Ok(false) => pushes::insert(database, &tasks, self.owner.id()).map(|()| {
                tasks.iter().for_each(|(queue, task)| self.claims.note_stored(queue, task));
                self.unannounced.extend(batch.iter().map(|(_, push)| Arc::clone(&push.queue)));
            }),
            other => other.map(drop),
        };
        pushes::answer(batch, stored, &mut self.requests.pushes)
    }

    /// Finds out what there is to claim.
    fn look(&mut self) -> Result<(), Error> {
        let Some(owner) = self.owner.id().filter(|_| self.claims.is_serving()) else {
            return Ok(());
        };
        let now = Instant::now();
        if now >= self.next_sweep {
            self.claims.sweep(&mut *self.database, owner)?;
            self.next_sweep = now + SWEEP_EVERY;
        }
        if now >= self.next_poll || has_passed(self.claims.next_due()) {
            self.next_poll = now + 2 * self.database.dialect().poll;
            self.claims.poll(&mut *self.database)?;
        }
        Ok(())
    }

    fn exchange(&mut self) -> Result<(), Error> {
        let may_claim = self.owner.id_for_claims().is_some();
        let Some(owner) = self.owner.id().filter(|_| self.claims.has_work(may_claim)) else {
            return Ok(());
        };
        for Ended { queue, record, update } in
            self.claims.exchange(&mut *self.database, owner, may_claim)?
        {
            match update {
                Some(Update { state: State::Dead, error, .. }) => {
                    let (id, error) = (record.id, error.unwrap_or_default());
                    let error = OneLine(&error);
                    self.telemetry.warn(format!(
                        "task {id} of queue \"{queue}\" is now a dead letter: {error}"
                    ));
                }
                Some(Update { delay: None, .. }) => _ = self.unannounced.insert(queue),
                Some(_) | None => {}
            }
        }
        Ok(())
    }

    fn answer_call(&mut self) -> Result<(), Error> {
        let error =
            self.requests.calls.pop_front().and_then(|(_, call)| call(Ok(&mut *self.database)));
        error.map_or(Ok(()), Err)
    }

    /// Tells other processes of new tasks, so that they need not wait for their next poll. It is not
    /// part of the push, because PostgreSQL commits the transactions that notify one at a time.
    fn announce(&mut self) -> Result<(), Error> {
        if self.database.dialect().announce.is_none() {
            self.unannounced.clear();
        }
        if self.unannounced.is_empty() || Instant::now() < self.next_announcement {
            return Ok(());
        }
        self.next_announcement = Instant::now() + ANNOUNCE_GAP;
        let queues = std::mem::take(&mut self.unannounced);
        let queues: Vec<_> = queues.iter().map(|queue| &**queue).collect();
        Ok(transaction(&mut *self.database, Mode::Write, |tables| tables.announce(&queues))?)
    }

    fn count(&mut self) -> Result<(), Error> {
        if has_passed(self.telemetry.next_count()) {
            self.telemetry.count(&mut *self.database)?;
        }
        Ok(())
    }
}
