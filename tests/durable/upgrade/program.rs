//! One program for two versions. `.ci/last-release` builds this file against 0.2.0, and the tests
//! build it against the present code. So it uses only what both have, and none of the tests' support.

use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;
use std::{env, process, thread};

use pool_factory::durable::Store;
use pool_factory::{Lifecycle, PoolConfig, PoolFactory, Priority, task};

const HOUR: Duration = Duration::from_secs(3600);

/// Does the `STEPS`, which are one on each line, and then waits for a signal.
pub fn main() -> Result<(), Box<dyn Error>> {
    let _lifecycle = Lifecycle::install()?;
    PoolFactory::configure("jobs", PoolConfig::new().threads(2))?;
    let store = Store::open(env::var("STORE")?).unwrap_or_else(|error| {
        eprintln!("{error}");
        process::exit(1)
    });
    for step in env::var("STEPS")?.lines() {
        match step.split(',').collect::<Vec<_>>()[..] {
            ["push", queue, name] => push(&store, queue, name)?,
            ["serve", queue] => serve(&store, queue)?,
            ["load", name] => load(&store, name)?,
            ["take turns"] => take_turns(&store)?,
            ["wait"] => {
                println!("> waiting");
                io::stdin().read_line(&mut String::new())?;
            }
            _ => panic!("there is no step {step:?}"),
        }
    }
    println!("> ready");
    thread::sleep(HOUR);
    Ok(())
}

/// The words in the name choose the task's options.
fn push(store: &Store, queue: &str, name: &str) -> Result<(), Box<dyn Error>> {
    let queue = store.queue(queue)?;
    let mut task = queue.task(&name);
    for word in name.split(' ') {
        task = match word {
            "keyed" => task.key("k"),
            "delayed" => task.delay(1000 * HOUR),
            "high" => task.priority(Priority::High),
            _ => task,
        };
    }
    Ok(task.push()?)
}

/// A task named "dead" is buried, one named "retrying" fails, and any other never ends.
fn serve(store: &Store, queue: &str) -> Result<(), Box<dyn Error>> {
    let queue = store.queue::<String>(queue)?.retry([1000 * HOUR]);
    Ok(queue.serve(&PoolFactory::get("jobs"), |name| {
        match &*name {
            "dead" => task::give_up(),
            "retrying" => {}
            _ => thread::sleep(HOUR),
        }
        Err("refused")
    })?)
}

/// Pushes numbered tasks under keys of its own until the shutdown, and runs everybody's. Each step is
/// a line in the `JOURNAL`, which all replicas append to.
fn load(store: &Store, name: &str) -> Result<(), Box<dyn Error>> {
    let journal = Arc::new(File::options().create(true).append(true).open(env::var("JOURNAL")?)?);
    let note = move |line: String| (&*journal).write_all((line + "\n").as_bytes()).unwrap();
    let queue = store.queue::<(String, u32)>("load")?.retry([Duration::from_millis(5)]);
    PoolFactory::configure("pushers", PoolConfig::new().threads(4))?;
    // Some lines grow, and in others a push meets the end of the task before it.
    for pause in [10, 25, 60] {
        let (queue, note, key) = (queue.clone(), note.clone(), format!("{name}-{pause}"));
        PoolFactory::get("pushers").execute(move || {
            for number in 0.. {
                queue.task(&(key.clone(), number)).key(&key).push().unwrap();
                note(format!("acknowledged {key} {number}"));
                if task::wait_draining(Duration::from_millis(pause)) {
                    break;
                }
            }
        })?;
    }
    PoolFactory::get("pushers").execute(pause_now_and_then)?;
    let name = name.to_owned();
    Ok(queue.serve(&PoolFactory::get("jobs"), move |(key, number)| {
        if number % 16 == 5 && task::attempt() == 1 {
            return Err("some tasks need a retry, which must hold their key");
        }
        note(format!("started {key} {number} {name}"));
        thread::sleep(Duration::from_millis(1));
        note(format!("ended {key} {number}"));
        Ok(())
    })?)
}

/// A busy key stays with the replica that has it. Pausing makes the keys change hands.
fn pause_now_and_then() {
    let pool = PoolFactory::get("jobs");
    let wait = || task::wait_draining(Duration::from_millis(fastrand::u64(..400)));
    while !wait() {
        pool.pause();
        wait();
        pool.resume();
    }
}

/// For each line of input, pushes the next of 0, 3, 6 and so on under the key "shared".
fn take_turns(store: &Store) -> Result<(), Box<dyn Error>> {
    let queue = store.queue::<(&str, usize)>("load")?;
    thread::spawn(move || {
        for (turn, _) in io::stdin().lines().enumerate() {
            queue.task(&("shared", 3 * turn)).key("shared").push().unwrap();
            println!("> pushed");
        }
    });
    Ok(())
}
