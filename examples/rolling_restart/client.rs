//! Steady load on whichever servers the cache lists. A request that fails is never tried again.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use pool_factory::discovery::ServiceCache;

const THREADS: usize = 4;
const THINK_TIME: Duration = Duration::from_millis(20);

pub struct Tally {
    pub sent: usize,
    /// The orders that a server has promised a receipt for.
    pub acknowledged: Vec<u64>,
}

impl Tally {
    pub fn failed(&self) -> usize {
        self.sent - self.acknowledged.len()
    }
}

/// Places orders for as long as `scenario` runs.
pub fn under_load(servers: &ServiceCache, scenario: impl FnOnce() + Send) -> Tally {
    let done = AtomicBool::new(false);
    let customer = || {
        let mut outcomes = Vec::new();
        while !done.load(Ordering::Relaxed) {
            outcomes.push(place_order(servers));
            thread::sleep(THINK_TIME);
        }
        outcomes
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let customers: Vec<_> = (0..THREADS).map(|_| scope.spawn(customer)).collect();
        let ran = scope.spawn(scenario).join();
        done.store(true, Ordering::Relaxed);
        ran.expect("the scenario runs to its end");
        customers.into_iter().flat_map(|c| c.join().expect("a customer does not panic")).collect()
    });
    Tally { sent: outcomes.len(), acknowledged: outcomes.into_iter().flatten().collect() }
}

fn place_order(servers: &ServiceCache) -> io::Result<u64> {
    static NEXT_ORDER: AtomicU64 = AtomicU64::new(0);
    let order = NEXT_ORDER.fetch_add(1, Ordering::Relaxed);

    let address = servers.pick().ok_or_else(|| io::Error::other("no server is registered"))?;
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(format!("{order}\n").as_bytes())?;
    let mut reply = String::new();
    BufReader::new(stream).read_line(&mut reply)?;
    if reply == "ok\n" { Ok(order) } else { Err(io::Error::other("the order was not taken")) }
}
