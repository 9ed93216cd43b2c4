//! What the shop has promised, what its services have got, and when.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use shop::mocks::{Call, Mode, Service};

pub const QUEUES: [&str; 4] = ["mail", "reminders", "search", "webhooks"];

/// A queue, and the address, the cart or the product that one of its tasks is about.
pub type Subject = (&'static str, String);

/// A request to a replica that did not succeed.
#[derive(Debug)]
pub struct Failure {
    pub replica: SocketAddr,
    pub time: Range<Instant>,
    pub error: reqwest::Error,
}

#[derive(Default)]
pub struct Ledger {
    /// How many requests each replica has acknowledged.
    pub answers: HashMap<SocketAddr, u64>,
    pub failures: Vec<Failure>,
    /// How many calls of each replica have got no answer from a mock.
    pub hung_calls: HashMap<SocketAddr, u64>,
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
    deliveries: BTreeMap<&'static str, Vec<Instant>>,
}

impl Ledger {
    pub fn promise(&mut self, subject: Subject, version: u64) {
        self.promised.insert(subject.clone(), version);
        if self.delivered.get(&subject) < Some(&version) {
            self.open.insert((subject, version), Instant::now());
        }
    }

    pub fn receive(&mut self, replica: SocketAddr, call: Call) {
        if call.mode == Mode::Hung {
            *self.hung_calls.entry(replica).or_default() += 1;
            return;
        }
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
        self.deliveries.entry(subject.0).or_default().push(Instant::now());
        self.open.retain(|(other, promised), _| *other != subject || *promised > version);
        if self.delivered.insert(subject, version) == Some(version) {
            self.repeats += 1;
        }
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

    pub fn num_deliveries(&self, queue: &str) -> usize {
        self.deliveries.get(queue).map_or(0, Vec::len)
    }

    /// The longest time between two deliveries of a queue, less the time that the database was down,
    /// and when it began. The load never rests, so the queue stalled for this long at most.
    pub fn longest_stall(&self, queue: &str) -> (Duration, Instant) {
        let stall = |pair: &[Instant]| {
            let overlap = |outage: &Range<Instant>| {
                outage.end.min(pair[1]).saturating_duration_since(outage.start.max(pair[0]))
            };
            (pair[1] - pair[0] - self.outages.iter().map(overlap).sum::<Duration>(), pair[0])
        };
        self.deliveries[queue].windows(2).map(stall).max().unwrap()
    }
}
