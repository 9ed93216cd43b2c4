//! The time from a server's call to deregister until a client's cache has changed, beside Apache
//! Curator's `ServiceDiscovery` and `ServiceCache`.
//!
//! ```text
//! cargo bench --bench discovery --features zookeeper
//! ```
//!
//! Both use Curator's layout, one local ZooKeeper, and separate sessions for server and client.
//! They take turns in short blocks, after a warm-up for both JVMs. The clock is read twice:
//!
//! - *updated*: in the callback that each library makes right after changing its cache, which is
//!   Curator's listener and our waker;
//! - *awake*: in an application thread that this callback wakes.

#[allow(dead_code, reason = "shared with the example")]
#[path = "../../examples/rolling_restart/process.rs"]
mod process;
#[path = "../../examples/rolling_restart/zookeeper.rs"]
mod zookeeper;

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use pool_factory::Lifecycle;
use pool_factory::discovery::{Changes, Discovery, Error, Layout};

use crate::process::Process;
use crate::zookeeper::{ZooKeeper, java_with_curator};

const BLOCK: usize = 100;
const WARM_UP_BLOCKS: usize = 60;
const MEASURED_BLOCKS: usize = 20;
const LEAVING: &str = "10.0.0.1:9999";

/// The times until *updated* and until *awake*.
type Round = [Duration; 2];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let _lifecycle = Lifecycle::builder().linger(Duration::ZERO).install()?;
    let zookeeper = ZooKeeper::start();
    println!("Median / 90% / 99% of {} deregistrations, in µs\n", BLOCK * MEASURED_BLOCKS);
    println!("| Instances | Library | Cache updated | Thread awake |\n|---|---|---|---|");
    for staying in [2, 100] {
        let ours = Ours::start(&zookeeper.address(), staying)?;
        let mut curator = Curator::start(&zookeeper.address(), staying);
        let (mut our_rounds, mut curator_rounds) = (Vec::new(), Vec::new());
        for _ in 0..WARM_UP_BLOCKS + MEASURED_BLOCKS {
            our_rounds.extend(ours.block()?);
            curator_rounds.extend(curator.block());
        }
        for (library, rounds) in [("pool-factory", our_rounds), ("Curator", curator_rounds)] {
            let measured = &rounds[WARM_UP_BLOCKS * BLOCK..];
            let [updated, awake] = [0, 1].map(|i| percentiles(measured.iter().map(|r| r[i])));
            println!("| {} | {library} | {updated} | {awake} |", staying + 1);
        }
    }
    Ok(())
}

fn percentiles(times: impl Iterator<Item = Duration>) -> String {
    let mut times: Vec<_> = times.collect();
    times.sort();
    [50, 90, 99].map(|p| times[times.len() * p / 100].as_micros().to_string()).join(" / ")
}

struct Ours {
    server: Discovery,
    /// Stands for the servers that stay.
    _others: Discovery,
    service: String,
    staying: usize,
    changes: mpsc::Receiver<Change>,
}

struct Change {
    updated: Option<Instant>,
    awake: Instant,
    size: usize,
}

impl Ours {
    fn start(servers: &str, staying: usize) -> Result<Self, Error> {
        let connect = || Discovery::builder(servers).layout(Layout::Curator).connect();
        let (server, others, service) = (connect()?, connect()?, format!("ours-{staying}"));
        for port in 1..=staying {
            others.register(&service, format!("10.0.0.1:{port}"))?;
        }
        let mut lists = connect()?.watch(&service)?.changes();
        let (sender, changes) = mpsc::channel();
        thread::spawn(move || while sender.send(next_change(&mut lists)).is_ok() {});
        Ok(Self { server, _others: others, service, staying, changes })
    }

    fn block(&self) -> Result<Vec<Round>, Error> {
        let when_size_is =
            |size| self.changes.iter().find(|change| change.size == size).expect("changes go on");
        let round = |_| {
            self.server.register(&self.service, LEAVING)?;
            when_size_is(self.staying + 1);
            // Lets the registration's last messages pass.
            thread::sleep(Duration::from_millis(1));
            let start = Instant::now();
            self.server.deregister(&self.service, LEAVING)?;
            let Change { updated, awake, .. } = when_size_is(self.staying);
            // A waker that was called for something earlier does not count in our favour.
            let updated = updated.filter(|&updated| updated > start).unwrap_or(awake);
            Ok([updated - start, awake - start])
        };
        (0..BLOCK).map(round).collect()
    }
}

fn next_change(lists: &mut Changes) -> Change {
    struct Clock(mpsc::Sender<Instant>);

    impl Wake for Clock {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(Instant::now());
        }
    }

    let (clock, readings) = mpsc::channel();
    let waker = Waker::from(Arc::new(Clock(clock)));
    let mut next = pin!(lists.next_async());
    let mut updated = None;
    loop {
        if let Poll::Ready(list) = next.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Change { updated, awake: Instant::now(), size: list.len() };
        }
        updated = readings.recv().ok();
    }
}

struct Curator(Process);

impl Curator {
    fn start(servers: &str, staying: usize) -> Self {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/discovery/CuratorRounds.java");
        Self(Process::spawn(java_with_curator().args([source, servers, &staying.to_string()])))
    }

    fn block(&mut self) -> Vec<Round> {
        self.0.send(&BLOCK.to_string());
        let parse = |nanos: &str| Duration::from_nanos(nanos.parse().expect("a number"));
        let times: Vec<_> = self.0.expect("times").split(' ').map(parse).collect();
        times.as_chunks().0.to_vec()
    }
}
