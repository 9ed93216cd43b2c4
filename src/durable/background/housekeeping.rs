//! The thread that makes the regular reads whose time grows with the tables.
//!
//! It counts the queues for the metrics. While the store serves, it also looks for claims that their
//! owner has left or does not know of, and for rows that the cursors have passed (see `driver/cursor.rs`).

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::telemetry::Telemetry;
use super::worker::{LazyConnection, Worker};
use crate::durable::address::Address;
use crate::durable::database::Mode;
use crate::durable::error::{Error, Fault};
use crate::durable::mailbox::Mailbox;
use crate::durable::tables::Tables;
use crate::durable::tables::outlook::Fronts;

/// How long after it is named a queue is first counted.
const FIRST_COUNT: Duration = Duration::from_secs(1);

/// Our own claims that are younger than this are not worth checking. Most would have ended by then.
const RECENT: Duration = Duration::from_secs(2);

/// The longest pause, so that an alert never rests on a count that is much older.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Chore {
    Count(Arc<str>),
    FindStrays,
    LookFromBeginning,
}

impl Chore {
    /// The usual pause between two runs, and how many times its own duration the pause is at least.
    fn pace(&self) -> (Duration, u32) {
        match self {
            Self::Count(_) | Self::FindStrays => (Duration::from_secs(5), 100),
            Self::LookFromBeginning => (Duration::from_millis(200), 20),
        }
    }
}

/// What the store serves, and whether it uses its cursors.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Serving {
    pub(crate) owner: Option<i64>,
    pub(crate) queues: Vec<Arc<str>>,
    pub(crate) uses_cursors: bool,
}

enum Message {
    Watch(Arc<str>),
    Serving(Serving),
}

pub(crate) struct Housekeeping {
    worker: Worker<Message>,
    /// What the thread was last told.
    serving: Serving,
}

impl Housekeeping {
    pub(crate) fn start(
        address: Address,
        mailbox: &Arc<Mailbox>,
        telemetry: &Telemetry,
    ) -> Result<Self, Error> {
        let (mailbox, telemetry, clock) =
            (Arc::clone(mailbox), telemetry.clone(), mailbox.clock().clone());
        let mut keeper =
            Keeper { mailbox, telemetry, serving: Serving::default(), chores: BTreeSet::new() };
        let run = move |messages: &Receiver<Message>, connection: &mut LazyConnection| {
            keeper.run(messages, connection)
        };
        Ok(Self {
            worker: Worker::start("pool-store-count", address, clock, run)?,
            serving: Serving::default(),
        })
    }

    pub(crate) fn watch(&self, queue: Arc<str>) {
        self.worker.send(Message::Watch(queue));
    }

    pub(crate) fn note_serving(&mut self, serving: Serving) {
        if serving != self.serving {
            self.worker.send(Message::Serving(serving.clone()));
            self.serving = serving;
        }
    }
}

struct Keeper {
    mailbox: Arc<Mailbox>,
    telemetry: Telemetry,
    serving: Serving,
    /// Each chore, with the time when it is next due.
    chores: BTreeSet<(Instant, Chore)>,
}

impl Keeper {
    fn run(&mut self, messages: &Receiver<Message>, connection: &mut LazyConnection) {
        loop {
            let next =
                self.chores.first().map(|(due, _)| due.saturating_duration_since(Instant::now()));
            match messages.recv_timeout(next.unwrap_or(LONGEST_PAUSE)) {
                Ok(Message::Watch(queue)) => {
                    self.chores.insert((Instant::now() + FIRST_COUNT, Chore::Count(queue)));
                }
                Ok(Message::Serving(serving)) => {
                    let is_serving = !serving.queues.is_empty();
                    self.set_regular(Chore::FindStrays, is_serving);
                    self.set_regular(Chore::LookFromBeginning, is_serving && serving.uses_cursors);
                    self.serving = serving;
                }
                Err(RecvTimeoutError::Timeout) => self.do_next(connection),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn set_regular(&mut self, chore: Chore, is_wanted: bool) {
        if !is_wanted {
            self.chores.retain(|(_, known)| *known != chore);
        } else if !self.chores.iter().any(|(_, known)| *known == chore) {
            self.chores.insert((Instant::now() + chore.pace().0, chore));
        }
    }

    fn do_next(&mut self, connection: &mut LazyConnection) {
        let Some((_, chore)) = self.chores.pop_first() else { return };
        let (mut pause, factor) = chore.pace();
        // With many queues, each count may be quick and all of them together still a load.
        let crowding =
            if matches!(chore, Chore::Count(_)) { 1 + self.chores.len() as u32 / 10 } else { 1 };
        let mut took = Duration::ZERO;
        let done = connection.transaction(Mode::Report, |tables| {
            // The time that it takes to connect says nothing about the tables.
            let began = Instant::now();
            self.do_chore(&chore, tables)?;
            took = began.elapsed();
            Ok(())
        });
        match done {
            Ok(()) => pause = (took * factor * crowding).clamp(pause, LONGEST_PAUSE),
            Err(fault) => self.telemetry.note_error(&fault.error),
        }
        self.chores.insert((Instant::now() + pause, chore));
    }

    fn do_chore(&self, chore: &Chore, tables: &mut Tables<'_>) -> Result<(), Fault> {
        let queues = &self.serving.queues;
        match chore {
            Chore::Count(queue) => self.telemetry.note_stats(queue, tables.stats(queue)?),
            Chore::FindStrays => {
                let is_served = |name: &str| queues.iter().any(|queue| **queue == *name);
                let mut strays = tables.strays(self.serving.owner, RECENT)?;
                strays.retain(|stray| is_served(&stray.queue));
                let ids = strays.iter().map(|stray| stray.record.id).collect();
                let _ = self.mailbox.post(|mail| mail.strays = ids);
            }
            Chore::LookFromBeginning => {
                let from: Vec<_> = queues.iter().map(|queue| (&**queue, Fronts::FIRST)).collect();
                let (outlooks, took) = tables.outlook(&from)?;
                let look = (queues.iter().cloned().zip(outlooks).collect(), took);
                let _ = self.mailbox.post(|mail| mail.full_look = Some(look));
            }
        }
        Ok(())
    }
}
