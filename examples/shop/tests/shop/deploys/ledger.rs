//! What the shop has promised, what its services have got, and when.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use shop::mocks::{Call, Mode, Service};

pub const QUEUES: [&str; 4] = ["mail", "reminders", "search", "webhooks"];

/// Replicas are numbered as they start. A port would not tell them apart, because ports are used again.
pub type ReplicaId = usize;

/// A queue, and the address, the cart or the product that one of its tasks is about.
pub type Subject = (&'static str, String);

/// A request to a replica that did not succeed.
#[derive(Debug)]
pub struct Failure {
    pub replica: ReplicaId,
    pub time: Range<Instant>,
    pub error: reqwest::Error,
}

#[derive(Default)]
pub struct Ledger {
    /// How many requests each replica has acknowledged.
    pub answers: HashMap<ReplicaId, u64>,
    pub failures: Vec<Failure>,
    /// How many calls of each replica have got no answer from a mock.
    pub hung_calls: HashMap<ReplicaId, u64>,
    /// When the database was down.
    pub outages: Vec<Range<Instant>>,
    /// How many calls were accepted, though that subject had been delivered in that version.
    pub repeats: u64,
    /// The version of each subject that was acknowledged last. Only a product has more than one.
    promised: HashMap<Subject, u64>,
    /// The version that was delivered last.
    delivered: HashMap<Subject, u64>,
    /// The promises that are not kept yet, and when each was made.
    open: HashMap<(Subject, u64), Instant>,
    /// For each queue, the times from one call to the next.
    gaps: HashMap<&'static str, Vec<Gap>>,
}

struct Gap {
    time: Range<Instant>,
    /// From when the queue had an open promise. Before that, it was the load that stood still.
    stalled_from: Instant,
}

impl Ledger {
    pub fn promise(&mut self, subject: Subject, version: u64) {
        self.promised.insert(subject.clone(), version);
        if self.delivered.get(&subject) < Some(&version) {
            self.open.insert((subject, version), Instant::now());
        }
    }

    pub fn receive(&mut self, replica: ReplicaId, call: Call) {
        let text = |field: &str| call.body[field].as_str().unwrap().to_owned();
        let (subject, version) = match call.service {
            Service::Mail if text("text") == "Welcome!" => (("mail", text("to")), 0),
            Service::Mail if text("to") == "owner@example.com" => return,
            Service::Mail => (("reminders", text("to")), 0),
            Service::Warehouse => (("webhooks", call.body["cart"].to_string()), 0),
            Service::Search => {
                (("search", call.body["product"].to_string()), text("name").parse().unwrap())
            }
        };
        self.end_gap(subject.0);
        if call.mode == Mode::Hung {
            *self.hung_calls.entry(replica).or_default() += 1;
            return;
        }
        self.open.retain(|(other, promised), _| *other != subject || *promised > version);
        if self.delivered.insert(subject, version) == Some(version) {
            self.repeats += 1;
        }
    }

    fn end_gap(&mut self, queue: &'static str) {
        let (now, gaps) = (Instant::now(), self.gaps.entry(queue).or_default());
        let start = gaps.last().map_or(now, |gap| gap.time.end);
        let open = self.open.iter().filter(|((subject, _), _)| subject.0 == queue);
        let oldest_promise = open.map(|(_, made)| *made).min().unwrap_or(now);
        gaps.push(Gap { time: start..now, stalled_from: start.max(oldest_promise) });
    }

    /// The promises from before `time` that are not kept yet.
    pub fn open_since(&self, time: Instant) -> impl Iterator<Item = &(Subject, u64)> {
        self.open.iter().filter(move |(_, made)| **made < time).map(|(promise, _)| promise)
    }

    /// The subjects whose last delivery is missing, or is older than what was acknowledged.
    pub fn lost(&self) -> Vec<&Subject> {
        let is_lost = |(subject, version): &(_, _)| self.delivered.get(*subject) < Some(*version);
        self.promised.iter().filter(is_lost).map(|(subject, _)| subject).collect()
    }

    /// The subjects that a queue has delivered.
    pub fn delivered_by(&self, queue: &str) -> impl Iterator<Item = &String> {
        self.delivered.keys().filter(move |subject| subject.0 == queue).map(|subject| &subject.1)
    }

    pub fn num_calls(&self, queue: &str) -> usize {
        self.gaps.get(queue).map_or(0, Vec::len)
    }

    /// The longest time in which a queue had acknowledged work and made no call, and when it ended.
    pub fn longest_stall(&self, queue: &str) -> (Duration, Instant) {
        let stall = |gap: &Gap| (self.uptime(gap.stalled_from..gap.time.end), gap.time.end);
        self.gaps[queue].iter().map(stall).max().unwrap()
    }

    /// The longest time in which it made no call, with or without work.
    pub fn longest_gap(&self, queue: &str) -> Duration {
        self.gaps[queue].iter().map(|gap| self.uptime(gap.time.clone())).max().unwrap()
    }

    /// For how much of `time` the database was up.
    fn uptime(&self, time: Range<Instant>) -> Duration {
        let overlap = |outage: &Range<Instant>| {
            outage.end.min(time.end).saturating_duration_since(outage.start.max(time.start))
        };
        time.end - time.start - self.outages.iter().map(overlap).sum::<Duration>()
    }
}
