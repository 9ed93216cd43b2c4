//! The store's thread, which stores the pushes, makes the claims and writes how they have ended.
//!
//! It goes round in *turns*. A turn stores all the pushes that have arrived in one synced transaction,
//! and then writes all the ended claims and makes new ones in another. Whatever arrives during one turn
//! is the batch of the next. No step reads more than a bounded number of rows; `background/` does that.
//!
//! Only this thread touches the types in this folder. Everybody else goes through the mailbox.

mod admission;
mod batch_size;
mod claims;
mod crashes;
mod cursor;
mod exchange;
mod feeder;
mod owner;
mod prospects;
mod pushes;
mod rests;
mod sharing;
mod ticks;
mod twins;
mod window;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use claims::Claims;
use owner::{Change, Owner};
use rests::Rests;
use ticks::Ticks;

use super::address::Address;
use super::background::housekeeping::{Housekeeping, Serving};
use super::background::telemetry::Telemetry;
use super::database::Mode;
use super::error::Error;
use super::mailbox::{Mailbox, Order, Requests};
use super::tables::Connection;
use crate::spare::{self, Lane};
use crate::sync::{after, earliest, has_passed};
use crate::testing::SandboxClock;

/// A caller that has waited this long gets the next error. A step takes at most 3 s, so no caller
/// waits much longer than 5 s.
const PATIENCE: Duration = Duration::from_secs(2);

/// The pause after a turn in which something failed.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The least time between two announcements to other processes.
const ANNOUNCE_GAP: Duration = Duration::from_millis(10);

pub(super) struct Driver {
    connection: Connection,
    mailbox: Arc<Mailbox>,
    housekeeping: Housekeeping,
    telemetry: Telemetry,
    requests: Requests,
    owner: Owner,
    claims: Claims,
    ticks: Ticks,
    next_check: Instant,
    wants_sweep: bool,
    next_announcement: Instant,
    has_failed: bool,
    is_abandoned: bool,
}

impl Driver {
    pub(super) fn new(
        address: &Address,
        connection: Connection,
        mailbox: Arc<Mailbox>,
    ) -> Result<Self, Error> {
        mailbox.set_reader(connection.database.waker());
        let telemetry = Telemetry::start(mailbox.clock().clone()).map_err(Error::unavailable)?;
        let now = Instant::now();
        Ok(Self {
            housekeeping: Housekeeping::start(address.clone(), &mailbox, &telemetry)?,
            claims: Claims::new(&connection),
            connection,
            mailbox,
            telemetry,
            requests: Requests::default(),
            owner: Owner::default(),
            ticks: Ticks::default(),
            next_check: now,
            wants_sweep: false,
            next_announcement: now,
            has_failed: false,
            is_abandoned: false,
        })
    }

    /// Returns when nothing is served or scheduled, and nobody can ask for anything any more.
    pub(super) fn run(mut self) {
        loop {
            self.turn();
            let is_needed = self.claims.is_serving() || !self.ticks.is_empty();
            if self.is_abandoned && !is_needed && self.requests.is_empty() {
                return;
            }
            if std::mem::take(&mut self.has_failed) {
                thread::sleep(RETRY_PAUSE);
                continue;
            }
            let next_turn = self.next_turn();
            if !has_passed(next_turn) {
                for queue in self.connection.database.wait(next_turn) {
                    self.claims.want_poll(Some(&queue));
                }
            }
        }
    }

    fn turn(&mut self) {
        self.receive();
        let catch_ups = self.requests.catch_ups.len();
        // Each step is tried whatever became of the others. A full disk may refuse new tasks and
        // still let finished ones be deleted.
        let steps =
            [Self::store, Self::tick, Self::look, Self::admit, Self::exchange, Self::announce];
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
            self.owner.leave(&mut self.connection);
            self.housekeeping.note_serving(Serving::default());
        }
        if self.claims.is_settled() && !self.ticks.has_new() {
            self.requests.flushes.drain(..).for_each(|(_, reply)| _ = reply.send(Ok(())));
        }
        if catch_ups > 0 && !self.has_failed {
            self.answer_sandboxes();
        }
        if !finished.is_empty() {
            // This drops the handlers, which are the application's.
            spare::queue(Lane::Destructors, finished.into_iter(), drop);
        }
    }

    fn receive(&mut self) {
        let (mail, now) = (self.mailbox.take(), Instant::now());
        if mail.wants_poll || !mail.requests.catch_ups.is_empty() {
            self.claims.want_poll(None);
            self.claims.rests = Rests::default();
        }
        self.requests.append(mail.requests);
        self.is_abandoned |= mail.is_abandoned;
        self.claims.is_exiting |= mail.is_exiting;
        self.wants_sweep |= mail.strays.into_iter().any(|id| !self.claims.knows(id));
        if let Some(look) = mail.full_look {
            self.claims.note_full_look(look);
        }
        for order in mail.orders {
            match order {
                Order::Watch(queue) => self.housekeeping.watch(queue),
                Order::Serve(consumer) => {
                    self.claims.add(consumer);
                    (self.next_check, self.wants_sweep) = (now, true);
                }
                Order::Recur(it) => {
                    self.ticks.add(it, self.connection.clock.now(), &self.telemetry)
                }
                Order::StopRecurring(queue) => {
                    self.ticks.remove(&self.telemetry, |it| *it == *queue)
                }
            }
        }
        for report in mail.reports {
            self.claims.end(report);
        }
    }

    fn fail(&mut self, error: &Error) {
        self.has_failed = true;
        if self.owner.has_lapsed() {
            self.claims.revoke_all();
        }
        self.telemetry.note_error(error);
        self.receive();
        self.requests.expire(PATIENCE, error);
        // A commit may have happened though it seemed to fail.
        self.wants_sweep = true;
        self.claims.want_poll(None);
    }

    /// When there will be something to do, unless the mailbox or another process wakes us before.
    fn next_turn(&mut self) -> Option<Instant> {
        let has_owner = self.owner.id().is_some();
        if !self.requests.is_empty() || has_owner && (self.wants_sweep || self.claims.needs_poll())
        {
            return Some(Instant::now());
        }
        let now = self.connection.clock.now();
        let mut next = self.ticks.next_look().and_then(|at| after(at.since(now)));
        if !self.claims.unannounced.is_empty() {
            next = earliest(next, Some(self.next_announcement));
        }
        if self.claims.is_serving() {
            let exchange = self.claims.next_exchange(self.owner.id_for_claims().is_some());
            let serving = [Some(self.next_check), self.claims.next_wake(), exchange];
            next = serving.into_iter().fold(next, earliest);
        }
        next
    }

    fn answer_sandboxes(&mut self) {
        let now = self.connection.clock.now();
        let has_work = std::mem::take(&mut self.claims.has_news)
            || self.claims.needs_poll()
            || self.claims.next_exchange(self.owner.id_for_claims().is_some()).is_some()
            || self.ticks.is_due(now);
        let next_tick = self.ticks.next_tick().map(|at| at.since(now));
        let follows_sandbox = self.connection.clock.sandbox().is_some();
        for (_, reply) in self.requests.catch_ups.drain(..) {
            let (mut supply, timed_out) = self.claims.supply();
            supply.is_busy |= has_work;
            let next_due = supply.next_due.into_iter().chain(next_tick).min();
            supply.next_due = if follows_sandbox { next_due } else { None };
            let _ = reply.send(Ok((supply, timed_out)));
        }
    }

    fn check_owner(&mut self) -> Result<(), Error> {
        // Another replica may start our tasks a second after the lease has ended. They must have been
        // cancelled by then, so no wait for the database may last beyond the lease.
        self.connection.database.interrupt_at(self.owner.lease_end());
        if self.owner.has_lapsed() && !self.owner.is_healthy() {
            self.claims.revoke_all();
        }
        if !self.claims.is_serving() || Instant::now() < self.next_check {
            return Ok(());
        }
        let checked = self.owner.check(&mut self.connection, &self.claims.served_names());
        let now = Instant::now();
        self.next_check = now + self.connection.dialect().poll;
        if let Some(error) = self.owner.take_uncertainty() {
            self.telemetry.note_error(&error);
        }
        match checked {
            Ok(Change::Removed) => {
                self.telemetry
                    .warn("the task store was taken for dead, so its running tasks are cancelled");
                self.claims.lose_all();
                (self.next_check, self.wants_sweep) = (now, true);
            }
            Ok(change) => {
                self.mailbox.set_lease_end(self.owner.lease_end());
                self.connection.database.interrupt_at(self.owner.lease_end());
                // The poll follows the check, so that an idle store wakes once for both.
                self.claims.want_poll(None);
                let queues = self.claims.served_queues().into_iter().cloned().collect();
                let (owner, uses_cursors) = (self.owner.id(), self.claims.uses_cursors);
                self.housekeeping.note_serving(Serving { owner, queues, uses_cursors });
                self.next_check =
                    self.next_check.min(self.owner.next_removal().unwrap_or(self.next_check));
                self.wants_sweep |= change == Change::OwnersLeft;
            }
            Err(fault) => {
                if self.connection.dialect().has_server {
                    self.claims.recall_all();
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
        let (connection, claims) = (&mut self.connection, &mut self.claims);
        let started = match (&tasks[..], self.owner.id_for_claims()) {
            (&[task], Some(owner)) => claims.store_and_start(connection, owner, task),
            _ => Ok(false),
        };
        let stored = match started {
            Ok(false) => pushes::insert(connection, &tasks, self.owner.id()).map(|()| {
                tasks.iter().for_each(|(queue, task)| claims.note_stored(queue, task));
                batch.iter().for_each(|(_, push)| claims.note_news(&push.queue));
            }),
            other => other.map(drop),
        };
        pushes::answer(batch, stored, &mut self.requests.pushes)
    }

    fn tick(&mut self) -> Result<(), Error> {
        if self.connection.clock.sandbox().is_some_and(SandboxClock::is_over) {
            self.ticks.remove(&self.telemetry, |_| true);
        }
        if let Some(queue) = self.ticks.look(&mut self.connection, &self.telemetry)? {
            self.claims.want_poll(Some(&queue));
            self.claims.note_news(&queue);
        }
        Ok(())
    }

    /// Finds out what there is to claim.
    fn look(&mut self) -> Result<(), Error> {
        let Some(owner) = self.owner.id().filter(|_| self.claims.is_serving()) else {
            return Ok(());
        };
        if self.wants_sweep {
            self.claims.sweep(&mut self.connection, owner, &self.telemetry)?;
            self.wants_sweep = false;
        }
        Ok(self.claims.poll(&mut self.connection)?)
    }

    fn admit(&mut self) -> Result<(), Error> {
        Ok(self.claims.admit(&mut self.connection)?)
    }

    fn exchange(&mut self) -> Result<(), Error> {
        let Some(owner) = self.owner.id() else { return Ok(()) };
        let may_claim = self.owner.id_for_claims().is_some();
        let is_awaited = !self.requests.flushes.is_empty() || !self.requests.catch_ups.is_empty();
        let due = self.claims.next_exchange(may_claim);
        if has_passed(due) || due.is_some() && is_awaited {
            self.claims.exchange(&mut self.connection, (owner, may_claim), &self.telemetry)?;
        }
        Ok(())
    }

    /// Tells other processes of new tasks, so that they need not wait for their next poll. It is not
    /// part of the push, because PostgreSQL commits the transactions that notify one at a time.
    fn announce(&mut self) -> Result<(), Error> {
        if !self.connection.dialect().has_server {
            self.claims.unannounced.clear();
        }
        if self.claims.unannounced.is_empty() || Instant::now() < self.next_announcement {
            return Ok(());
        }
        self.next_announcement = Instant::now() + ANNOUNCE_GAP;
        let queues = std::mem::take(&mut self.claims.unannounced);
        let queues: Vec<_> = queues.iter().map(|queue| &**queue).collect();
        Ok(self.connection.transaction(Mode::Write, |tables| tables.announce(&queues))?)
    }
}
