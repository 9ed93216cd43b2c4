//! Two replicas under load, of which one is killed at random, again and again.
//!
//! `KILLS=1000 SEED=2 cargo test --features sqlite,postgres,tokio --test durable kills` is the long run.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use pool_factory::durable::{Attempt, DeadLetter, Filter, Queue, Schedule, State, Store};
use pool_factory::{Lifecycle, PoolConfig, PoolFactory};

use crate::fixture::*;
use crate::programs::cargo::example;
use crate::programs::{Program, Running, hang, say};
use crate::replica::journal;

const TICK: Duration = ms(50);

/// A part of the error that a task has after a crash.
const CRASH: &str = "the process died";

/// The name of a series of tasks, and the task's number in it. The name begins with the kind.
type Task = (String, u64);

fn replica(db: &Db) -> Program {
    Program::new(env::current_exe().unwrap())
        .args(["--exact", "kills::main", "--ignored", "--nocapture"])
        .env("STORE", &db.address)
        .env("JOURNAL", db.folder.path().join("journal"))
}

/// A file that all replicas append to. A line is one write, so `kill -9` leaves it whole or absent.
#[derive(Clone)]
struct Journal(Arc<File>);

impl Journal {
    fn write(&self, event: &str, (series, number): &Task) {
        (&*self.0).write_all(format!("{event} {series} {number}\n").as_bytes()).unwrap();
    }

    /// Notes a start, and returns the task. Ticks have no numbers of their own, so they get their ids.
    fn start(&self, (series, number): Task, attempt: &Attempt) -> Task {
        let task = if series == "tick" { (series, attempt.task_id()) } else { (series, number) };
        self.write("started", &task);
        task
    }
}

/// A replica runs everybody's tasks. With a `LIFE`, it also pushes its own and declares the schedule.
#[test]
#[ignore = "other tests run it as a child process"]
fn main() {
    let Ok(address) = env::var("STORE") else { return };
    // The test harness has left a line open.
    println!();
    let journal = File::options().create(true).append(true).open(env::var("JOURNAL").unwrap());
    let journal = Journal(Arc::new(journal.unwrap()));
    let _lifecycle = Lifecycle::install().unwrap();
    PoolFactory::configure("load", PoolConfig::new().threads(4)).unwrap();
    let pool = PoolFactory::get("load");
    // No task is to blame for these crashes, so none may be buried however many it meets.
    let queue = Store::open(address).unwrap().queue::<Task>("load").unwrap();
    let queue = queue.retry_after_crash(std::iter::repeat(ms(20)));

    let life = env::var("LIFE").ok().map(|life| life.parse::<u64>().unwrap());
    if let Some(life) = life {
        queue.recur("often", Schedule::every(TICK), &("tick".into(), 0)).unwrap();
        for kind in ["key_a", "key_b", "plain", "unique"] {
            let (queue, journal) = (queue.clone(), journal.clone());
            thread::spawn(move || push_series(&queue, &journal, &format!("{kind}-{life}")));
        }
    }
    #[cfg(feature = "tokio")]
    if life.is_some_and(|life| life % 2 == 1) {
        let runtime = crate::async_handlers::runtime();
        let _inside = runtime.enter();
        let handler = move |task, attempt| {
            let (task, journal) = (journal.start(task, &attempt), journal.clone());
            async move {
                tokio::time::sleep(ms(1)).await;
                journal.write("ended", &task);
                OK
            }
        };
        queue.concurrency(20).serve_async(&pool, handler).unwrap();
        say("ready");
        return hang();
    }
    let handler = move |task, attempt| {
        let task = journal.start(task, &attempt);
        thread::sleep(ms(1));
        journal.write("ended", &task);
        OK
    };
    queue.serve_with(&pool, handler).unwrap();
    say("ready");
    hang();
}

fn push_series(queue: &Queue<Task>, journal: &Journal, series: &str) {
    for number in 0.. {
        let payload = (series.to_owned(), number);
        let task = match kind_of(series) {
            "plain" => queue.task(&payload),
            "unique" => queue.task(&payload).unique_key(series),
            _ => queue.task(&payload).key(series),
        };
        // After an error the task may or may not be stored, so the numbers cannot go on.
        if task.push().is_err() {
            return;
        }
        journal.write("acknowledged", &payload);
        thread::sleep(ms(4));
    }
}

fn kind_of(series: &str) -> &str {
    series.split_once('-').map_or(series, |(kind, _)| kind)
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Keeps two replicas going, and kills one after another. `start` gets a replica's place, 0 or 1, and
/// its number. Returns how many were killed.
fn kill_at_random(start: impl Fn(usize, u64) -> Running) -> u64 {
    let (kills, mut random) = (setting("KILLS", 20), fastrand::Rng::with_seed(setting("SEED", 1)));
    let mut replicas = [start(0, 0), start(1, 1)];
    for life in 2..kills {
        thread::sleep(ms(random.u64(..120)));
        let place = random.usize(..2);
        replicas[place].signal(libc::SIGKILL);
        replicas[place] = start(place, life);
    }
    // Dropping the last two kills them as well.
    kills
}

/// Waits for the queue to empty, for as long as it makes progress. Returns its dead letters.
fn await_end(db: &Db, queue: &str) -> Vec<DeadLetter> {
    let queue = Store::open(&db.address).unwrap().queue::<()>(queue).unwrap();
    let (mut left, mut progressed) = (counts(&queue), Instant::now());
    while left[..2] != [0, 0] {
        assert!(progressed.elapsed() < PATIENCE, "stuck at {left:?}");
        // By default a task may wait for minutes after its third crash in a row.
        queue.retry_now(&Filter::all().state(State::Retrying).error_contains(CRASH)).unwrap();
        thread::sleep(ms(50));
        if std::mem::replace(&mut left, counts(&queue)) != left {
            progressed = Instant::now();
        }
    }
    queue.dead_letters(0, 10).unwrap()
}

on! { [sqlite, postgres]
    fn no_acknowledged_task_is_lost_and_no_key_skips_ahead(db: &Db) {
        let (kills, took) = timed(|| kill_at_random(|_, life| {
            let mut started = replica(db).env("LIFE", life.to_string()).start();
            started.hear("ready");
            started
        }));
        let _finisher = replica(db).start();
        assert_eq!(await_end(db, "load"), []);

        let journal = journal(db);
        let (mut acknowledged, mut ended, mut current) = (Vec::new(), HashSet::new(), HashMap::new());
        let (mut starts, mut last_ended) = (0, HashMap::new());
        for line in journal.lines() {
            let [event, series, number] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let number: u64 = number.parse().unwrap();
            starts += usize::from(event == "started");
            match (event, kind_of(series)) {
                ("acknowledged", _) => acknowledged.push((series, number)),
                ("ended", _) => {
                    ended.insert((series, number));
                    last_ended.insert(series, number);
                }
                (_, "plain") => {}
                (_, kind) => {
                    // A unique task or a tick may be replaced before it is claimed, but not after.
                    let before = current.insert(series, number);
                    let awaited = if kind.starts_with("key") { number.checked_sub(1) } else { before.filter(|it| *it != number) };
                    assert!(awaited.is_none_or(|it| ended.contains(&(series, it))), "too early: {line}");
                    assert!(before <= Some(number), "too late: {line}");
                }
            }
        }
        let is_done = |&&(series, number): &&(&str, u64)| match kind_of(series) {
            "unique" => last_ended.get(series) >= Some(&number),
            _ => ended.contains(&(series, number)),
        };
        let lost: Vec<_> = acknowledged.iter().filter(|task| !is_done(task)).collect();
        assert!(lost.is_empty(), "lost: {lost:?}");
        assert!(acknowledged.len() as u64 > kills, "there was no load");
        let ticks = ended.iter().filter(|(series, _)| *series == "tick").count() as u32;
        assert!(ticks > 0 && TICK * (ticks - 1) <= took, "{ticks} ticks in {took:?}");
        let (kind, tasks, repeats) = (db.kind, acknowledged.len(), starts - ended.len());
        println!("{kind:?}: {kills} kills, {tasks} acknowledged, {ticks} ticks, {repeats} repeated");
    }

    fn two_replicas_of_the_webhooks_example_deliver_each_acknowledged_event_in_order(db: &Db) {
        // Both append their output to the journal, which so has the deliveries in their true order.
        let service = example("webhooks")
            .under(&["sh", "-c", r#"exec "$0" "$@" >>"$JOURNAL" 2>/dev/null"#])
            .env("JOURNAL", db.folder.path().join("journal"));
        let addresses = Mutex::new([0, 1].map(|_| None));
        let start = |place: usize, life: u64| {
            addresses.lock().unwrap()[place] = None;
            let started = service.args(["127.0.0.1:0", &db.address]).start();
            eventually("it listens", || {
                let journal = journal(db);
                let mut all = journal.lines().filter_map(|line| line.strip_prefix("listening on "));
                let address = all.nth(life as usize).map(String::from);
                addresses.lock().unwrap()[place].clone_from(&address);
                address.is_some()
            });
            started
        };
        // Each client is a customer, and posts its events one after another to either replica.
        let is_over = AtomicBool::new(false);
        let client = |customer: usize| {
            let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE));
            let agent: ureq::Agent = config.build().into();
            let is_acknowledged = |event: &u32| {
                thread::sleep(ms(10));
                let address = addresses.lock().unwrap()[fastrand::usize(..2)].clone();
                let url = address.map(|address| format!("http://{address}/events/{customer}"));
                url.is_some_and(|url| agent.post(url).send(event.to_string()).is_ok_and(|it| it.status() == 202))
            };
            Vec::from_iter((0..).take_while(|_| !is_over.load(Relaxed)).filter(is_acknowledged))
        };
        let (kills, acknowledged) = thread::scope(|scope| {
            let clients = [0, 1, 2, 3].map(|customer| scope.spawn(move || client(customer)));
            let kills = catch_unwind(AssertUnwindSafe(|| kill_at_random(start)));
            is_over.store(true, Relaxed);
            (kills.unwrap(), clients.map(|client| client.join().unwrap()))
        });
        let _finisher = start(0, kills);
        let letters = await_end(db, "webhooks");
        // Six kills in a row can hit the same task, and then it is rightly buried.
        assert!(letters.len() <= 1 && letters.iter().all(|it| it.error.contains(CRASH)), "{letters:?}");

        let journal = journal(db);
        for (customer, acknowledged) in acknowledged.iter().enumerate() {
            let prefix = format!("received \"{customer}\" ");
            let events = journal.lines().filter_map(|line| line.strip_prefix(&prefix)?.trim_matches('"').parse().ok());
            let is_buried = |event: &u32| {
                let payload = format!(r#"{{"customer":"{customer}","event":"{event}"}}"#);
                letters.iter().any(|letter| letter.payload == payload.as_bytes())
            };
            let expected: Vec<_> = acknowledged.iter().copied().filter(|it| !is_buried(it)).collect();
            // An event whose answer a kill cut off may have been stored. One may also come twice in a row.
            let mut events: Vec<u32> = events.filter(|it| expected.binary_search(it).is_ok()).collect();
            events.dedup();
            assert_eq!(events, expected, "customer {customer}");
        }
        let events = acknowledged.concat().len();
        assert!(events > 0, "there was no load");
        println!("{:?}: {kills} kills, {events} acknowledged, {} buried", db.kind, letters.len());
    }
}
