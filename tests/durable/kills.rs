//! Two replicas under load, of which one is killed at random, again and again.
//!
//! `KILLS=1000 SEED=2 cargo test --features sqlite,postgres --test durable kills` is the long run.

use std::collections::{HashMap, HashSet};
use std::time::Instant;
use std::{env, thread};

use pool_factory::durable::Store;

use crate::fixture::*;
use crate::replica::{journal, replica};

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

on! { [sqlite, postgres]
    fn no_acknowledged_task_is_lost_and_no_key_skips_ahead(db: &Db) {
        let (kills, mut random) = (setting("KILLS", 20), fastrand::Rng::with_seed(setting("SEED", 1)));
        let start = |life: u64| {
            let mut started = replica(db, "load").env("LIFE", life.to_string()).start();
            started.hear("ready");
            started
        };
        let mut replicas = [start(0), start(1)];
        for life in 2..kills {
            thread::sleep(ms(random.u64(..120)));
            // Dropping the old one kills it.
            replicas[random.usize(..2)] = start(life);
        }
        drop(replicas);

        let queue = Store::open(&db.address).unwrap().queue::<()>("load").unwrap();
        let _finisher = replica(db, "load").start();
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
        assert!(letters.len() <= 1 && letters.iter().all(|it| it.error.contains("alone")), "{letters:?}");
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
}
