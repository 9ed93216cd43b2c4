//! Replicas that run tasks of 20 ms on 8 threads each, against a PostgreSQL that is 2 ms away. The best
//! possible is 400 tasks a second for each replica.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use pool_factory::durable::Store;
use pool_factory::{PoolConfig, Registry};

use crate::harness::{Mail, median, setting};

const EACH_WAY: Duration = Duration::from_millis(1);
const MEASURED: Duration = Duration::from_secs(4);

pub async fn run(new_database: impl AsyncFn(&str) -> String) {
    for (replicas, keys) in [(1, None), (12, None), (12, Some(2000))] {
        let mut rates = Vec::new();
        for _ in 0..setting("ROUNDS", 3) {
            rates.push(measure(&new_database("").await, replicas, keys).await);
        }
        let (rate, keys) = (median(&mut rates).unwrap(), keys.unwrap_or(0));
        println!("{replicas:2} replicas, {keys:4} keys {rate:9.0} a second {rates:.0?}");
    }
}

async fn measure(url: &str, replicas: usize, keys: Option<usize>) -> f64 {
    let (queue, mail) = (Store::open(url).unwrap().queue("mail").unwrap(), Mail::new(32));
    let pushes = (0..replicas * 2400).map(|index| match keys {
        Some(keys) => queue.task(&mail).key(index % keys).push_async(),
        None => queue.task(&mail).push_async(),
    });
    futures::future::try_join_all(pushes).await.unwrap();

    let (far, registry, done) = (through_relay(url), Registry::new(), Arc::new(AtomicU64::new(0)));
    let queues: Vec<_> =
        (0..replicas).map(|_| Store::open(&far).unwrap().queue("mail").unwrap()).collect();
    for (replica, queue) in queues.iter().enumerate() {
        let (name, done) = (format!("replica-{replica}"), Arc::clone(&done));
        registry.configure(&name, PoolConfig::new().threads(8)).unwrap();
        let handler = move |_: Mail| {
            thread::sleep(Duration::from_millis(20));
            done.fetch_add(1, Relaxed);
            Ok::<(), Infallible>(())
        };
        queue.serve(&registry.get(&name), handler).unwrap();
    }
    thread::sleep(MEASURED);
    let rate = done.load(Relaxed) as f64 / MEASURED.as_secs_f64();
    registry.shutdown_all();
    rate
}

/// The same URL, by way of a relay on this machine.
fn through_relay(url: &str) -> String {
    let server = url.rsplit('@').next().unwrap().split('/').next().unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let far = url.replace(&server, &listener.local_addr().unwrap().to_string());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&server).unwrap();
            delay(client.try_clone().unwrap(), server.try_clone().unwrap());
            delay(server, client);
        }
    });
    far
}

/// Passes bytes on late, without limiting how many are on their way.
fn delay(mut from: TcpStream, mut to: TcpStream) {
    to.set_nodelay(true).unwrap();
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = sender.send((Instant::now() + EACH_WAY, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in receiver {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&bytes);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
