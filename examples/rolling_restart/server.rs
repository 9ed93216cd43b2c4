//! A server that takes an order, answers at once, and writes the receipt in the background.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use pool_factory::discovery::Discovery;
use pool_factory::{Lifecycle, PoolConfig, PoolFactory};

/// Longer than the linger, so that every shutdown has receipts left to drain.
const RECEIPT_TIME: Duration = Duration::from_millis(3300);

pub fn run(zookeeper: &str, address: &str, receipts: &str) -> Result<(), Box<dyn Error>> {
    let _lifecycle = Lifecycle::install()?;

    PoolFactory::configure("receipts", PoolConfig::new().max_threads(1000))?;
    let receipts = Arc::new(File::options().append(true).open(receipts)?);
    let listener = TcpListener::bind(address)?;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let receipts = Arc::clone(&receipts);
            // A refusal drops the connection, which the client counts as a failure.
            let _ = PoolFactory::get("requests").execute(move || {
                if let Err(error) = take_order(stream, receipts) {
                    eprintln!("an order failed: {error}");
                }
            });
        }
    });

    // This is all that it takes: on SIGTERM the node goes first, then the server lingers.
    let discovery = Discovery::connect(zookeeper)?;
    discovery.register(crate::SERVICE, address)?;
    println!("ready");

    // Serve until a signal comes, or the process that started this one is gone.
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

fn take_order(mut stream: TcpStream, receipts: Arc<File>) -> Result<(), Box<dyn Error>> {
    let mut order = String::new();
    BufReader::new(&stream).read_line(&mut order)?;
    PoolFactory::get("receipts").execute(move || {
        thread::sleep(RECEIPT_TIME);
        (&*receipts).write_all(order.as_bytes()).expect("the receipt is written");
    })?;
    Ok(stream.write_all(b"ok\n")?)
}
