//! What this process wants registered, and the loop that makes ZooKeeper agree.
//!
//! Callers only change an entry's [`Goal`] and wait. On each connection the loop starts from the
//! goals alone, so a service that was deregistered during an outage does not come back after it.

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

use super::access::Writers;
use super::layout::{Instance, Node};
use super::log_thread::{WarningLimit, log};
use super::nodes::{self, Placed};
use super::{Error, RETRY};
use crate::Lifecycle;
use crate::sync::Mutex;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    /// Create the node, in place of a predecessor's if there is one.
    Create,
    /// Repair the node whenever it is missing or changed, but leave a successor's alone.
    Keep,
    /// Delete the node if it is ours, then forget the entry.
    Delete,
}

type Answer = Result<(), Error>;

struct Entry {
    node: Arc<Node>,
    goal: Goal,
    /// The callers that wait for `goal` to be reached.
    waiters: Vec<mpsc::Sender<Answer>>,
}

impl Entry {
    fn subscribe(&mut self) -> mpsc::Receiver<Answer> {
        let (waiter, answer) = mpsc::channel();
        self.waiters.push(waiter);
        answer
    }

    /// Changes the goal, and gives `answer` to those who waited for the old one.
    fn set_goal(&mut self, goal: Goal, answer: &Answer) {
        if self.goal != goal {
            self.goal = goal;
            self.answer(answer);
        }
    }

    fn answer(&mut self, answer: &Answer) {
        for waiter in self.waiters.drain(..) {
            let _ = waiter.send(answer.clone());
        }
    }
}

#[derive(Default)]
struct Registrations {
    entries: BTreeMap<Instance, Entry>,
    /// Set by [`Registrar::close`], and never cleared.
    closed: bool,
}

/// When to look at an instance's node again on this connection.
struct NextCheck {
    /// A watch on the node, or a pause after a refusal.
    due: BoxFuture<'static, ()>,
    /// The node's version until then, if it is ours.
    version: Option<i32>,
}

type NextChecks = BTreeMap<Instance, NextCheck>;

pub(super) struct Registrar {
    writers: Writers,
    leave_timeout: Duration,
    registrations: Mutex<Registrations>,
    /// Notified after a goal has changed or an entry has gone.
    changed: Event,
    warnings: WarningLimit,
}

impl Registrar {
    pub fn new(writers: Writers, leave_timeout: Duration) -> Self {
        Self {
            writers,
            leave_timeout,
            registrations: Mutex::default(),
            changed: Event::new(),
            warnings: WarningLimit::default(),
        }
    }

    /// Waits until `instance` is registered. After an error it is not, and will not be.
    pub fn register(&self, instance: Instance, node: Node, timeout: Duration) -> Answer {
        let answer =
            {
                let mut registrations = self.registrations.lock();
                if registrations.closed {
                    return Err(Error::ShuttingDown);
                }
                let entry = registrations.entries.entry(instance.clone()).or_insert_with(|| {
                    Entry { node: Arc::new(node), goal: Goal::Create, waiters: Vec::new() }
                });
                if entry.goal == Goal::Keep {
                    return Ok(());
                }
                entry.set_goal(Goal::Create, &Ok(()));
                entry.subscribe()
            };
        self.changed.notify(usize::MAX);
        answer.recv_timeout(timeout).unwrap_or_else(|_| {
            let late = Err(Error::timeout(format_args!("register {instance}"), timeout));
            self.finish_creation(&instance, &late);
            // Whichever came first, the server's answer or ours, has been sent by now.
            answer.try_recv().unwrap_or(late)
        })
    }

    fn finish_creation(&self, instance: &Instance, answer: &Answer) {
        if let Some(entry) = self.registrations.lock().entries.get_mut(instance)
            && entry.goal == Goal::Create
        {
            if answer.is_ok() {
                log(Level::Info, format_args!("registered {instance}"));
            }
            entry.set_goal(if answer.is_ok() { Goal::Keep } else { Goal::Delete }, answer);
        }
        self.changed.notify(usize::MAX);
    }

    /// Starts to remove the instances that `chosen` picks.
    pub fn deregister(&self, chosen: impl Fn(&Instance) -> bool) -> Removal {
        let mut registrations = self.registrations.lock();
        // A `register` that is still waiting succeeds, as if it had ended just before this call.
        let to_waiters = if registrations.closed { Err(Error::ShuttingDown) } else { Ok(()) };
        let entries = registrations.entries.iter_mut().filter(|(instance, _)| chosen(instance));
        let answers = entries
            .map(|(instance, entry)| {
                entry.set_goal(Goal::Delete, &to_waiters);
                (instance.clone(), entry.subscribe())
            })
            .collect();
        drop(registrations);
        self.changed.notify(usize::MAX);
        Removal { answers, started: Instant::now(), timeout: self.leave_timeout }
    }

    /// Starts to remove every instance, and refuses new ones from now on.
    pub fn close(&self) -> Removal {
        self.registrations.lock().closed = true;
        self.deregister(|_| true)
    }

    pub fn is_closed(&self) -> bool {
        self.registrations.lock().closed
    }

    /// Whether a node is waiting to be deleted.
    pub fn is_deleting(&self) -> bool {
        self.registrations.lock().entries.values().any(|entry| entry.goal == Goal::Delete)
    }

    /// Waits until [`is_deleting`](Self::is_deleting) gives `wanted`.
    pub async fn until_deleting(&self, wanted: bool) {
        loop {
            let changed = self.changed.listen();
            if self.is_deleting() == wanted {
                return;
            }
            changed.await;
        }
    }

    /// Works towards the goals for as long as this connection lasts.
    pub async fn run(&self, client: &Client) {
        let mut next_checks = NextChecks::new();
        loop {
            let mut changed = self.changed.listen();
            self.delete_nodes(client, &mut next_checks).await;

            let due = self.select(|instance, goal| match goal {
                Goal::Create => true,
                // In a shutdown our hook may still be waiting behind a slow one. Repair nothing.
                Goal::Keep => !next_checks.contains_key(instance) && !Lifecycle::is_stopping(),
                Goal::Delete => false,
            });
            let checks = due.into_iter().map(async |(instance, node, goal)| {
                let next = self.ensure_node(client, &instance, &node, goal).await;
                (instance, next)
            });
            next_checks.extend(join_all(checks).await);

            // Sleep until a check is due or a goal has changed.
            poll_fn(|cx| {
                let before = next_checks.len();
                next_checks.retain(|_, next| next.due.poll_unpin(cx).is_pending());
                if next_checks.len() < before { Poll::Ready(()) } else { changed.poll_unpin(cx) }
            })
            .await;
        }
    }

    fn select(&self, wanted: impl Fn(&Instance, Goal) -> bool) -> Vec<(Instance, Arc<Node>, Goal)> {
        let registrations = self.registrations.lock();
        (registrations.entries.iter())
            .filter(|(instance, entry)| wanted(instance, entry.goal))
            .map(|(instance, entry)| (instance.clone(), Arc::clone(&entry.node), entry.goal))
            .collect()
    }

    async fn ensure_node(
        &self,
        client: &Client,
        instance: &Instance,
        node: &Node,
        goal: Goal,
    ) -> NextCheck {
        let warn = |fault: &str| self.warnings.warn(format_args!("{instance}: {fault}"));
        let (answer, due, version) =
            match nodes::ensure(client, node, self.writers, goal == Goal::Create, warn).await {
                Ok(Placed { watch, version }) => {
                    (Ok(()), watch.changed().map(drop).boxed(), version)
                }
                Err(reason) => {
                    let error = Error::refused(format_args!("register {instance}"), reason);
                    (Err(error), Timer::after(RETRY).map(drop).boxed(), None)
                }
            };
        if goal == Goal::Create {
            self.finish_creation(instance, &answer);
        } else if let Err(error) = answer {
            self.warnings.warn(format_args!("{error}; trying again"));
        }
        NextCheck { due, version }
    }

    async fn delete_nodes(&self, client: &Client, next_checks: &mut NextChecks) {
        let leaving = self.select(|_, goal| goal == Goal::Delete);
        let version = |instance| next_checks.get(instance).and_then(|n: &NextCheck| n.version);
        let deletions: Vec<_> =
            leaving.iter().map(|(instance, node, _)| (&**node, version(instance))).collect();
        let results = nodes::delete(client, &deletions).await;
        if results.iter().any(Result::is_ok) && Lifecycle::is_stopping() {
            // The hook may have given up waiting, and the clients learn of the deletion only now.
            crate::lifecycle::restart_linger();
        }
        for ((instance, ..), result) in leaving.iter().zip(results) {
            next_checks.remove(instance);
            let refused = |reason| Error::refused(format_args!("deregister {instance}"), reason);
            self.finish_deletion(instance, &result.map_err(refused));
        }
    }

    fn finish_deletion(&self, instance: &Instance, answer: &Answer) {
        let entries = &mut self.registrations.lock().entries;
        if entries.get(instance).is_some_and(|entry| entry.goal == Goal::Delete)
            && let Some(mut entry) = entries.remove(instance)
        {
            // A failed `register` also ends here, and has no waiter left.
            if answer.is_ok() && !entry.waiters.is_empty() {
                log(Level::Info, format_args!("deregistered {instance}"));
            }
            entry.answer(answer);
            self.changed.notify(usize::MAX);
        }
    }
}

/// Deletions that are under way. They go on whether or not anyone waits.
pub(super) struct Removal {
    answers: Vec<(Instance, mpsc::Receiver<Answer>)>,
    started: Instant,
    timeout: Duration,
}

impl Removal {
    /// Shortens the wait, so that it ends no later than `limit` after the start.
    pub fn within(self, limit: Duration) -> Self {
        Self { timeout: self.timeout.min(limit), ..self }
    }

    /// Waits until the nodes are gone, or until the leave timeout has passed since the start.
    pub fn wait(self) -> Answer {
        let mut unanswered = Vec::new();
        let mut first_refusal = Ok(());
        for (instance, answer) in self.answers {
            match answer.recv_timeout(self.timeout.saturating_sub(self.started.elapsed())) {
                Ok(answer) => first_refusal = first_refusal.and(answer),
                Err(_) => unanswered.push(instance.to_string()),
            }
        }
        if unanswered.is_empty() {
            return first_refusal;
        }
        Err(Error::timeout(format_args!("deregister {}", unanswered.join(", ")), self.timeout))
    }
}
