//! Processes that die or freeze, and one that does neither.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use libc::{SIGCONT, SIGKILL, SIGSTOP};
use pool_factory::durable::Store;
use pool_factory::task;

use crate::fixture::*;
use crate::replica::{POISON, journal, replica};

const LEASE: Duration = Duration::from_secs(10);

on! { [sqlite, postgres, pgbouncer]
    fn a_killed_replicas_task_runs_again_soon_and_keeps_its_keys_order(db: &Db) {
        let (queue, (sender, ran)) = (db.queue(), inbox());
        (1..=2).for_each(|number| queue.task(&number).key("a").push().unwrap());
        let mut owner = replica(db, "wait").start();
        owner.hear("started 1");
        queue.serve(&db.pool("jobs", 4), move |it: u32| sender.send((it, task::attempt()))).unwrap();
        ran.assert_quiet();

        let (first, took) = timed(|| {
            owner.signal(SIGKILL);
            ran.next()
        });
        assert_eq!([first, ran.next()], [(1, 1), (2, 1)]);
        let limit = match db.kind {
            Kind::Sqlite => ms(100) + SLACK / 2,
            Kind::Postgres => ms(1500) + SLACK / 2,
            Kind::Pooled => LEASE,
        };
        assert!(took < limit, "{took:?}");
    }

    fn a_long_task_is_not_taken_from_a_live_owner_whose_threads_are_all_busy(db: &Db) {
        let queue = db.queue();
        queue.push_all(1..=4).unwrap();
        let mut owner = replica(db, "wait").start();
        (0..4).for_each(|_| drop(owner.line_after("> started")));
        let ran = db.receive::<u32>(&queue, 4);
        thread::sleep(LEASE);
        ran.assert_quiet();
        owner.signal(SIGKILL);
        assert!(!owner.finish().stdout.concat().contains("cancelled"));
    }
}

on! { [postgres]
    fn a_frozen_replica_is_taken_over_and_its_late_acknowledgement_changes_nothing(db: &Db) {
        let (queue, blocker) = (db.queue(), Blocker::new());
        queue.push(&1).unwrap();
        let mut frozen = replica(db, "wait").start();
        frozen.hear("started 1");
        let gate = blocker.clone();
        queue.serve(&db.pool("jobs", 1), move |_: u32| { gate.wait(); OK }).unwrap();
        let ((), took) = timed(|| {
            frozen.signal(SIGSTOP);
            blocker.wait_for_arrivals(1);
        });
        assert!(took < LEASE, "{took:?}");

        frozen.signal(SIGCONT);
        frozen.hear("cancelled 1");
        // It serves again, as a new owner.
        queue.push(&2).unwrap();
        frozen.hear("started 2");
        assert_eq!(counts(&queue), [0, 2, 0]);
    }
}

on! { [sqlite, postgres]
    fn a_poison_task_is_buried_and_none_of_the_tasks_beside_it(db: &Db) {
        let queue = db.queue::<u32>();
        queue.push_all(0..1000).unwrap();
        // The replica has two delays after crashes, so the third crash can bury a task.
        let mut crashes = 0;
        while queue.stats().unwrap().dead == 0 {
            let mut running = replica(db, "poisoned").start();
            eventually("it dies, or buries the task", || {
                thread::sleep(ms(10));
                running.has_ended() || counts(&queue) == [0, 0, 1]
            });
            crashes += usize::from(running.has_ended());
        }
        assert!((3..20).contains(&crashes), "{crashes}");
        let _survivor = replica(db, "poisoned").start();
        await_counts(&queue, [0, 0, 1]);

        let letter = queue.dead_letters(0, 1).unwrap().remove(0);
        assert!(letter.payload == POISON.to_string().as_bytes() && letter.error.contains("died"));
        let expected = (0..1000).filter(|&it| it != POISON).map(|it| format!("{it} 1"));
        assert_eq!(BTreeSet::from_iter(journal(db).lines().map(String::from)), expected.collect());
    }

    fn five_hundred_tasks_that_were_killed_twice_run_side_by_side_again(db: &Db) {
        let queue = db.queue::<u32>();
        queue.push_all(0..500).unwrap();
        for _ in 0..2 {
            let mut doomed = replica(db, "deaf").env("THREADS", "500").start();
            (0..500).for_each(|_| drop(doomed.line_after("> started")));
            doomed.signal(SIGKILL);
        }
        // No task ends until all have started, and the wait for that fails after 20 s.
        let blocker = Blocker::new();
        let gate = blocker.clone();
        queue.serve(&db.pool("jobs", 500), move |_| { gate.wait(); OK }).unwrap();
        blocker.wait_for_arrivals(500);
        assert_eq!(db.app().number("SELECT sum(crashes) FROM pool_factory_tasks"), 1000);
        drop(blocker);
        await_counts(&queue, [0, 0, 0]);
    }

    fn a_crash_has_all_the_claims_of_its_owner_in_whichever_queue(db: &Db) {
        let store = Store::open(&db.address).unwrap();
        // The owner 7 died with two tasks that have crashed equally often, and the owner 8 with one.
        db.app().run(
            "INSERT INTO pool_factory_tasks (queue, priority, state, owner, due, crashes, payload)
             VALUES ('a', 0, 1, 7, 0, 1, '1'), ('b', 0, 1, 7, 0, 1, '2'), ('b', 0, 1, 8, 0, 1, '3')",
        );
        for (name, sound, dead) in [("a", 1, 0), ("b", 2, 1)] {
            let queue = store.queue::<u32>(name).unwrap().retry_after_crash([Duration::ZERO]);
            assert_eq!(db.receive(&queue, 1).next(), sound);
            await_counts(&queue, [0, 0, dead]);
        }
    }

    fn a_task_that_waits_after_a_crash_keeps_its_key_and_holds_up_nothing_else(db: &Db) {
        let queue = db.queue::<u32>().retry_after_crash([100_000 * HOUR]);
        db.app().run(
            "INSERT INTO pool_factory_tasks (queue, key, priority, state, owner, due, payload)
             VALUES ('jobs', 'a', 0, 1, 7, 0, '1')",
        );
        queue.task(&2).key("a").push().unwrap();
        queue.push(&3).unwrap();
        let ran = db.receive(&queue, 1);
        assert_eq!(ran.next(), 3);
        ran.assert_quiet();
        let stats = queue.stats().unwrap();
        assert_eq!((stats.waiting, stats.retrying, stats.waiting_after_crash), (2, 1, 1));
    }
}

#[cfg(feature = "postgres")]
#[test]
fn no_task_or_key_runs_beside_itself_after_the_server_has_crashed() {
    use crate::server::{Server, url};

    let server = Server::start();
    // So that nothing syncs a claim unless the store does.
    server.reload("wal_writer_delay", "10s");
    let db = Db::at(Kind::Postgres, |_| url(server.port, "postgres"));
    let (queue, blocker, (sender, events)) = (db.queue(), Blocker::new(), inbox());
    let gate = blocker.clone();
    let handler = move |(key, number): (u32, u32)| {
        sender.send((key, number, "started")).unwrap();
        if number == 1 {
            gate.wait();
        }
        sender.send((key, number, "ended"))
    };
    // The rival joins first, since that is synced, and would take the claims to the disk with it.
    let rival = db.pool("rival", 16);
    rival.pause();
    db.queue().serve(&rival, handler.clone()).unwrap();
    eventually("the rival has joined", || queue.stats().unwrap().replicas == 1);
    for (number, key) in (0..3).flat_map(|number| (0..16).map(move |key| (number, key))) {
        queue.task(&(key, number)).key(key).push().unwrap();
    }
    queue.serve(&db.pool("owner", 16), handler).unwrap();
    blocker.wait_for_arrivals(16);
    let mut seen = events.take(16 * 3);

    server.run("pg_ctl -D data -l log restart -m immediate");
    rival.resume();
    (0..4).for_each(|_| events.assert_quiet());
    drop(blocker);
    seen.extend(events.take(16 * 3));
    await_counts(&db.queue::<u32>(), [0, 0, 0]);
    seen.extend(events.so_far());
    for key in 0..16 {
        let expected = (0..3).flat_map(|number| ["started", "ended"].map(|it| (key, number, it)));
        assert!(seen.iter().copied().filter(|it| it.0 == key).eq(expected), "{seen:?}");
    }
}
