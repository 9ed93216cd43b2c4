//! What this process wants registered, and the loop that makes ZooKeeper agree.
//!
//! Callers only change an entry's [`Goal`] and wait. The loop starts from the goals alone on each
//! connection, so nothing that was withdrawn during an outage comes back after it.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::{Duration, Instant};

use async_io::Timer;
use event_listener::Event;
use futures::future::{BoxFuture, FutureExt, join_all};
use log::Level;
use zookeeper_client::Client;

use super::layout::{Instance, Node};
use super::nodes::{self, Writers};
use super::{Error, RETRY};
use crate::Lifecycle;
use crate::contain::log;
use crate::sync::Mutex;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    /// Create the node, in place of a predecessor's if there is one.
    Claim,
    /// Create the node again whenever it is missing, but leave a successor's alone.
    Hold,
    /// Delete the node if it is ours, then forget the entry.
    Leave,
}

type Outcome = Result<(), Error>;

struct Entry {
    node: Arc<Node>,
    goal: Goal,
    /// The callers that wait for `goal` to be reached.
    waiters: Vec<mpsc::Sender<Outcome>>,
}

impl Entry {
    fn subscribe(&mut self) -> mpsc::Receiver<Outcome> {
        let (waiter, outcome) = mpsc::channel();
        self.waiters.push(waiter);
        outcome
    }

    /// Moves on to `goal`, and gives `outcome` to those who waited for the goal before it.
    fn turn_to(&mut self, goal: Goal, outcome: &Outcome) {
        if self.goal != goal {
            self.goal = goal;
            self.answer(outcome);
        }
    }

    fn answer(&mut self, outcome: &Outcome) {
        for waiter in self.waiters.drain(..) {
            let _ = waiter.send(outcome.clone());
        }
    }
}

#[derive(Default)]
struct State {
    entries: BTreeMap<Instance, Entry>,
    /// Set for good by [`Registrar::close`].
    closed: bool,
}

/// An instance needs no attention on this connection until its alarm rings.
struct Alarm {
    /// A watch on the node, or a pause after a refusal.
    rings: BoxFuture<'static, ()>,
    /// The node's version until then, if it is ours.
    version: Option<i32>,
}

type Alarms = BTreeMap<Instance, Alarm>;

pub(super) struct Registrar {
    writers: Writers,
    leave_timeout: Duration,
    state: Mutex<State>,
    /// Notified after a goal has changed.
    changed: Event,
}

impl Registrar {
    pub fn new(writers: Writers, leave_timeout: Duration) -> Self {
        Self { writers, leave_timeout, state: Mutex::default(), changed: Event::new() }
    }

    /// Waits until `instance` is registered. After an error it is not, and will not be.
    pub fn register(&self, instance: Instance, node: Node, timeout: Duration) -> Outcome {
        let outcome = {
            let mut state = self.state.lock();
            if state.closed {
                return Err(Error::ShuttingDown);
            }
            let entry = state.entries.entry(instance.clone()).or_insert_with(|| Entry {
                node: Arc::new(node),
                goal: Goal::Claim,
                waiters: Vec::new(),
            });
            if entry.goal == Goal::Hold {
                return Ok(());
            }
            entry.turn_to(Goal::Claim, &Ok(()));
            entry.subscribe()
        };
        self.changed.notify(1);
        outcome.recv_timeout(timeout).unwrap_or_else(|_| {
            let late = Err(Error::timeout(format_args!("register {instance}"), timeout));
            self.settle_claim(&instance, &late);
            // Whichever came first, the server's answer or ours, has been sent by now.
            outcome.try_recv().unwrap_or(late)
        })
    }

    fn settle_claim(&self, instance: &Instance, outcome: &Outcome) {
        if let Some(entry) = self.state.lock().entries.get_mut(instance)
            && entry.goal == Goal::Claim
        {
            entry.turn_to(if outcome.is_ok() { Goal::Hold } else { Goal::Leave }, outcome);
        }
        self.changed.notify(1);
    }

    /// Starts to remove the instances that `chosen` picks.
    pub fn leave(&self, chosen: impl Fn(&Instance) -> bool) -> Departure {
        let mut state = self.state.lock();
        // A `register` that is overtaken by a `deregister` has simply come first.
        let overtaken = if state.closed { Err(Error::ShuttingDown) } else { Ok(()) };
        let entries = state.entries.iter_mut().filter(|(instance, _)| chosen(instance));
        let outcomes = entries
            .map(|(instance, entry)| {
                entry.turn_to(Goal::Leave, &overtaken);
                (instance.clone(), entry.subscribe())
            })
            .collect();
        drop(state);
        self.changed.notify(1);
        Departure { outcomes, started: Instant::now(), timeout: self.leave_timeout }
    }

    /// Starts to remove every instance, and refuses new ones from now on.
    pub fn close(&self) -> Departure {
        self.state.lock().closed = true;
        self.leave(|_| true)
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// Works towards the goals for as long as this connection lasts.
    pub async fn run(&self, client: &Client) {
        let mut alarms = Alarms::new();
        loop {
            let mut changed = self.changed.listen();
            self.remove_leavers(client, &mut alarms).await;

            let due = self.select(|instance, goal| match goal {
                Goal::Claim => true,
                // The hook that ends a hold may be behind a slow one.
                Goal::Hold => !alarms.contains_key(instance) && !Lifecycle::is_stopping(),
                Goal::Leave => false,
            });
            let attending = due.into_iter().map(async |(instance, node, goal)| {
                let alarm = self.attend(client, &instance, &node, goal).await;
                (instance, alarm)
            });
            alarms.extend(join_all(attending).await);

            poll_fn(|cx| {
                let set = alarms.len();
                alarms.retain(|_, alarm| alarm.rings.poll_unpin(cx).is_pending());
                if alarms.len() < set { Poll::Ready(()) } else { changed.poll_unpin(cx) }
            })
            .await;
        }
    }

    fn select(&self, wanted: impl Fn(&Instance, Goal) -> bool) -> Vec<(Instance, Arc<Node>, Goal)> {
        let state = self.state.lock();
        let entries = state.entries.iter().filter(|(instance, entry)| wanted(instance, entry.goal));
        entries.map(|(instance, e)| (instance.clone(), Arc::clone(&e.node), e.goal)).collect()
    }

    /// Puts one node in place, and returns its next alarm.
    async fn attend(&self, client: &Client, instance: &Instance, node: &Node, goal: Goal) -> Alarm {
        let (outcome, rings, version) =
            match nodes::ensure(client, node, self.writers, goal == Goal::Claim).await {
                Ok((watch, version)) => (Ok(()), watch.changed().map(drop).boxed(), version),
                Err(no) => {
                    let error = Error::refused(format_args!("register {instance}"), no);
                    (Err(error), Timer::after(RETRY).map(drop).boxed(), None)
                }
            };
        if goal == Goal::Claim {
            self.settle_claim(instance, &outcome);
        } else if let Err(error) = outcome {
            log(Level::Warn, format_args!("{error}; trying again"));
        }
        Alarm { rings, version }
    }

    async fn remove_leavers(&self, client: &Client, alarms: &mut Alarms) {
        let leavers = self.select(|_, goal| goal == Goal::Leave);
        let version = |instance| alarms.get(instance).and_then(|alarm: &Alarm| alarm.version);
        let doomed: Vec<_> =
            leavers.iter().map(|(instance, node, _)| (&**node, version(instance))).collect();
        for ((instance, ..), outcome) in leavers.iter().zip(nodes::delete(client, &doomed).await) {
            alarms.remove(instance);
            let refused = |no| Error::refused(format_args!("deregister {instance}"), no);
            self.settle_leave(instance, &outcome.map_err(refused));
        }
    }

    fn settle_leave(&self, instance: &Instance, outcome: &Outcome) {
        let mut state = self.state.lock();
        if state.entries.get(instance).is_some_and(|entry| entry.goal == Goal::Leave)
            && let Some(mut entry) = state.entries.remove(instance)
        {
            entry.answer(outcome);
        }
    }
}

/// Removals that are under way. They go on whether or not anyone waits.
pub(super) struct Departure {
    outcomes: Vec<(Instance, mpsc::Receiver<Outcome>)>,
    started: Instant,
    timeout: Duration,
}

impl Departure {
    /// Gives up no later than `limit` after the start.
    pub fn within(self, limit: Duration) -> Self {
        Self { timeout: self.timeout.min(limit), ..self }
    }

    /// Waits until the nodes are gone, at most until the leave timeout has passed since the start.
    pub fn wait(self) -> Outcome {
        let mut unanswered = Vec::new();
        let mut refusal = Ok(());
        for (instance, outcome) in self.outcomes {
            match outcome.recv_timeout(self.timeout.saturating_sub(self.started.elapsed())) {
                Ok(Ok(())) => log(Level::Info, format_args!("deregistered {instance}")),
                Ok(refused) => refusal = refusal.and(refused),
                Err(_) => unanswered.push(instance.to_string()),
            }
        }
        if unanswered.is_empty() {
            return refusal;
        }
        Err(Error::timeout(format_args!("deregister {}", unanswered.join(", ")), self.timeout))
    }
}
