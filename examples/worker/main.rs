//! A worker that never loses a job that it has acknowledged, however it is asked to stop.
//!
//! Clients send one job a line. The answer `ok` means that a pool has accepted the job, and
//! `refused` that the client must take it elsewhere. Finished jobs are printed.
//!
//! ```sh
//! cargo build --example worker
//! target/debug/examples/worker 127.0.0.1:7070 & echo $! > worker.pid
//! seq 1000 | nc -N 127.0.0.1 7070
//! examples/worker/stop.sh worker.pid
//! ```

use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use std::{env, thread};

use pool_factory::{Lifecycle, PoolConfig, PoolFactory};

fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let _lifecycle = Lifecycle::install()?;
    // The bound keeps the backlog short enough to drain well within the grace.
    PoolFactory::configure("jobs", PoolConfig::new().max_threads(8).queue_capacity(200))?;

    let address = env::args().nth(1).unwrap_or_else(|| "127.0.0.1:0".into());
    let listener = TcpListener::bind(address)?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (client, _) = listener.accept()?;
        thread::spawn(move || serve(&client));
    }
}

fn serve(mut client: &TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    let pool = PoolFactory::get("jobs");
    for job in BufReader::new(client).lines() {
        let job = job?;
        let answer = match pool.execute(move || work(&job)) {
            Ok(()) => "ok\n",
            Err(_) => "refused\n",
        };
        client.write_all(answer.as_bytes())?;
    }
    Ok(())
}

fn work(job: &str) {
    thread::sleep(Duration::from_millis(2));
    println!("done {job}");
}
