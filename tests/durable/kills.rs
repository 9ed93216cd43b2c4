//! Two replicas under load, of which one is killed at random, again and again.
//!
//! `KILLS=1000 SEED=2 cargo test --features sqlite,postgres --test durable kills` is the long run.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;
use std::{env, thread};

use pool_factory::durable::{DeadLetter, Store};

use crate::fixture::*;
use crate::programs::Running;
use crate::programs::cargo::example;
use crate::replica::{journal, replica};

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
        thread::sleep(ms(50));
        if std::mem::replace(&mut left, counts(&queue)) != left {
            progressed = Instant::now();
        }
    }
    // Two kills can hit one task in the moments when it runs alone, and then it is rightly buried.
    let letters = queue.dead_letters(0, 10).unwrap();
    assert!(
        letters.len() <= 1 && letters.iter().all(|it| it.error.contains("alone")),
        "{letters:?}"
    );
    letters
}

on! { [sqlite, postgres]
    fn no_acknowledged_task_is_lost_and_no_key_skips_ahead(db: &Db) {
        let kills = kill_at_random(|_, life| {
            let mut started = replica(db, "load").env("LIFE", life.to_string()).start();
            started.hear("ready");
            started
        });
        let _finisher = replica(db, "load").start();
        let letters = await_end(db, "load");
        let buried: Vec<(&str, u32)> = letters.iter().map(|it| serde_json::from_slice(&it.payload).unwrap()).collect();

        let journal = journal(db);
        let (mut acknowledged, mut ended, mut current) = (Vec::new(), HashSet::<_>::from_iter(buried), HashMap::new());
        let mut starts = 0;
        for line in journal.lines() {
            let [event, key, number] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let number: u32 = number.parse().unwrap();
            starts += usize::from(event == "started");
            match event {
                "acknowledged" => acknowledged.push((key, number)),
                "ended" => _ = ended.insert((key, number)),
                _ if key.starts_with("none") => {}
                _ => {
                    assert!(number == 0 || ended.contains(&(key, number - 1)), "too early: {line}");
                    assert!(current.insert(key, number) <= Some(number), "too late: {line}");
                }
            }
        }
        let lost: Vec<_> = acknowledged.iter().filter(|task| !ended.contains(task)).collect();
        assert!(lost.is_empty(), "lost: {lost:?}");
        assert!(acknowledged.len() as u64 > kills, "there was no load");
        let (tasks, repeats) = (acknowledged.len(), starts.saturating_sub(ended.len()));
        let (kind, buried) = (db.kind, letters.len());
        println!("{kind:?}: {kills} kills, {tasks} acknowledged, {repeats} repeated, {buried} buried");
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
