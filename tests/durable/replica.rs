//! The program that tests start, signal and kill. It is this test binary, run for one ignored test.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::{env, process};

use pool_factory::durable::{Queue, Store};
use pool_factory::{Lifecycle, Phase, PoolConfig, PoolFactory, task};

use crate::fixture::*;
use crate::programs::{Program, hang, impatient, os, say, wait_for_go};

pub const POISON: u32 = 500;

pub fn replica(db: &Db, role: &str) -> Program {
    Program::new(env::current_exe().unwrap())
        .args(["--exact", "replica::main", "--ignored", "--nocapture"])
        .env("ROLE", role)
        .env("STORE", &db.address)
        .env("JOURNAL", db.folder.path().join("journal"))
}

pub fn journal(db: &Db) -> String {
    std::fs::read_to_string(db.folder.path().join("journal")).unwrap_or_default()
}

/// A file that all replicas append to. A line is one write, so `kill -9` leaves it whole or absent.
#[derive(Clone)]
struct Journal(Arc<File>);

impl Journal {
    fn write(&self, line: String) {
        (&*self.0).write_all((line + "\n").as_bytes()).unwrap();
    }
}

#[test]
#[ignore = "other tests run it as a child process"]
fn main() {
    let Ok(role) = env::var("ROLE") else { return };
    // The test harness has left a line open.
    println!();
    let journal = File::options().create(true).append(true).open(env::var("JOURNAL").unwrap());
    let journal = Journal(Arc::new(journal.unwrap()));
    let lifecycle = if role == "leaving" { impatient() } else { Lifecycle::builder() };
    let _lifecycle = lifecycle.install().unwrap();
    let threads = env::var("THREADS").map_or(4, |count| count.parse().unwrap());
    PoolFactory::configure("jobs", PoolConfig::new().threads(threads)).unwrap();
    let pool = PoolFactory::get("jobs");
    if role == "open" {
        say("ready");
        wait_for_go();
    }
    let store = Store::open(env::var("STORE").unwrap()).unwrap();
    let queue: Queue<u32> = store.queue("jobs").unwrap();

    match &*role {
        "open" => return queue.push(&process::id()).unwrap(),
        // Its tasks succeed when they are told to stop.
        "wait" => queue.serve(&pool, |number| {
            say(format_args!("started {number}"));
            let _ = task::sleep(HOUR);
            say(format_args!("cancelled {number}"));
            OK
        }),
        "deaf" => queue.serve(&pool, deaf),
        // It soon abandons the deaf tasks when it is told to end, and has another queue beside them.
        "leaving" => {
            queue.serve(&pool, deaf).unwrap();
            let quick = store.queue("quick").unwrap();
            quick.serve(&PoolFactory::get("quick"), |_: u32| OK).unwrap();
            wait_for_go();
            if env::var_os("CALLS_EXIT").is_some() {
                process::exit(0);
            }
            return;
        }
        "work" | "poisoned" => {
            let late = store.queue::<u32>("late").unwrap();
            Lifecycle::hook(Phase::Cleanup, "late", move || late.push(&1).unwrap()).unwrap();
            queue.retry_after_crash([ms(0), ms(500)]).serve(&pool, move |number| {
                if number == POISON && role == "poisoned" {
                    os::kill(process::id(), libc::SIGKILL);
                    hang();
                }
                journal.write(format!("{number} {}", task::attempt()));
                if number % 100 == 0 {
                    say("working");
                }
                OK
            })
        }
        _ => unreachable!(),
    }
    .unwrap();
    say("ready");
    hang();
}

fn deaf(number: u32) -> Result<(), &'static str> {
    say(format_args!("started {number}"));
    hang();
    OK
}
