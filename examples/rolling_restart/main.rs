//! A rolling restart that fails no request and loses no background task.
//!
//! Three server processes register in ZooKeeper, and a client without retries keeps them busy.
//! Each server in turn gets SIGTERM and is started again. A control run then does the same with
//! `kill -9`, to show that the client would have noticed.
//!
//! ```text
//! cargo run --example rolling_restart --features zookeeper [-- RESTARTS]
//! ```
//!
//! It starts its own ZooKeeper, from Debian's `libzookeeper-java`. `server.rs` is the part to copy.

mod client;
mod process;
mod server;
mod zookeeper;

use std::collections::HashSet;
use std::error::Error;
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, fs, thread};

use pool_factory::discovery::Discovery;
use tempfile::NamedTempFile;

use crate::process::Process;
use crate::zookeeper::{ZooKeeper, free_port};

const SERVICE: &str = "orders";
const SERVERS: usize = 3;
const RESTARTS: usize = 12;
/// How long the whole fleet serves between two restarts.
const CALM: Duration = Duration::from_millis(500);
/// How long a server stays down, as it would while its new version is installed.
const DOWNTIME: Duration = Duration::from_millis(300);

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let args: Vec<_> = env::args().skip(1).collect();
    let restarts = match args.as_slice() {
        [] => RESTARTS,
        [restarts] => restarts.parse().map_err(|_| "usage: rolling_restart [RESTARTS]")?,
        [role, zookeeper, address, receipts] if role == "server" => {
            return server::run(zookeeper, address, receipts).map(|()| ExitCode::SUCCESS);
        }
        _ => return Err("usage: rolling_restart [RESTARTS]".into()),
    };

    let zookeeper = ZooKeeper::start();
    let Outcome { sent, failed, lost } = roll(&zookeeper.address(), "TERM", restarts)?;
    let control = roll(&zookeeper.address(), "KILL", SERVERS)?;
    println!(
        "restarts={restarts} sent={sent} failed={failed} lost={lost} control_failed={}",
        control.failed
    );
    let as_promised = failed == 0 && lost == 0 && control.failed > 0;
    Ok(if as_promised { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Outcome {
    sent: usize,
    failed: usize,
    /// Orders that were acknowledged and have no receipt.
    lost: usize,
}

/// Starts a fleet, and under load restarts one server after another with `signal`.
fn roll(zookeeper: &str, signal: &str, restarts: usize) -> Result<Outcome, Box<dyn Error>> {
    let receipts = NamedTempFile::new()?;
    let program = env::current_exe()?;
    let start = |address: &str| {
        let mut command = Command::new(&program);
        let server =
            Process::spawn(command.args(["server", zookeeper, address]).arg(receipts.path()));
        server.expect("ready");
        server
    };
    let mut fleet: Vec<_> = (0..SERVERS)
        .map(|_| format!("127.0.0.1:{}", free_port()))
        .map(|address| (start(&address), address))
        .collect();

    let cache = Discovery::connect(zookeeper)?.watch(SERVICE)?;
    let tally = client::under_load(&cache, || {
        for restart in 0..restarts {
            thread::sleep(CALM);
            let (server, address) = &mut fleet[restart % SERVERS];
            server.signal(signal);
            let status = server.wait();
            thread::sleep(DOWNTIME);
            *server = start(address);
            println!("restart {} of {restarts}: {address} ended with {status}", restart + 1);
        }
        thread::sleep(CALM);
    });

    fleet.iter().for_each(|(server, _)| server.signal("TERM"));
    for (server, _) in &mut fleet {
        server.wait();
    }
    let written: HashSet<u64> =
        fs::read_to_string(receipts.path())?.lines().map(str::parse).collect::<Result<_, _>>()?;
    let lost = tally.acknowledged.iter().filter(|order| !written.contains(order)).count();
    let outcome = Outcome { sent: tally.sent, failed: tally.failed(), lost };
    println!("SIG{signal}: {} sent, {} failed, {lost} lost", outcome.sent, outcome.failed);
    Ok(outcome)
}
