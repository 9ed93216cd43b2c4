//! Processes that die or freeze, and one that does neither.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGKILL, SIGSTOP};
use pool_factory::durable::Store;
use pool_factory::task;

use crate::fixture::*;
use crate::programs::End;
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
    fn a_poison_task_is_buried_alone(db: &Db) {
        let queue = db.queue::<u32>();
        queue.push_all(0..1000).unwrap();
        // Two crashes make it a suspect, and two more convict it.
        for _ in 0..4 {
            assert_eq!(replica(db, "poisoned").run().end, End::Signal(SIGKILL));
            assert_eq!(queue.stats().unwrap().dead, 0);
        }
        let _survivor = replica(db, "poisoned").start();
        await_counts(&queue, [0, 0, 1]);

        let letter = queue.dead_letters(0, 1).unwrap().remove(0);
        assert!(letter.payload == POISON.to_string().as_bytes() && letter.error.contains("alone"));
        let expected = (0..1000).filter(|&it| it != POISON).map(|it| format!("{it} 1"));
        assert_eq!(BTreeSet::from_iter(journal(db).lines().map(String::from)), expected.collect());
    }

    fn a_suspect_is_not_blamed_for_the_poison_in_another_store_of_its_process(db: &Db) {
        let store = Store::open(&db.address).unwrap();
        let [poisoned, sound] = ["jobs", "sound"].map(|name| store.queue::<u32>(name).unwrap());
        db.app().run(
            "INSERT INTO pool_factory_tasks (queue, priority, state, due, crashes, crashes_alone, payload)
             VALUES ('jobs', 0, 3, 0, 3, 1, '1'), ('sound', 0, 3, 0, 3, 1, '2')",
        );
        assert_eq!(replica(db, "two stores").run().end, End::Signal(SIGKILL));
        for queue in [&poisoned, &sound] {
            queue.serve(&db.registry.get("jobs"), |_| OK).unwrap();
        }
        await_counts(&poisoned, [0, 0, 1]);
        await_counts(&sound, [0, 0, 0]);
    }

    fn a_suspect_runs_beside_a_long_task_rather_than_never_and_is_not_blamed_then(db: &Db) {
        let (queue, app) = (db.queue::<u32>(), db.app());
        queue.push(&1).unwrap();
        let mut owner = replica(db, "wait").start();
        owner.hear("started 1");
        let began = Instant::now();
        app.run(
            "INSERT INTO pool_factory_tasks (queue, priority, state, due, crashes, crashes_alone, payload)
             VALUES ('jobs', 0, 3, 0, 3, 1, '2')",
        );
        owner.hear("started 2");
        assert!(began.elapsed() >= ms(1000));
        drop(owner);
        assert_eq!(sorted(db.receive(&queue, 2).take(2)), [1, 2]);
        await_counts(&queue, [0, 0, 0]);
    }

    fn a_suspect_whose_pool_is_busy_does_not_hold_up_other_queues(db: &Db) {
        let (store, blocker) = (Store::open(&db.address).unwrap(), Blocker::new());
        let (busy, other, gate) = (store.queue("busy").unwrap(), store.queue("other").unwrap(), blocker.clone());
        busy.serve(&db.pool("busy", 1), move |_: u32| { gate.wait(); OK }).unwrap();
        busy.push(&1).unwrap();
        blocker.wait_for_arrivals(1);
        db.app().run(
            "INSERT INTO pool_factory_tasks (queue, priority, state, due, crashes, payload)
             VALUES ('busy', 0, 3, 0, 2, '2')",
        );
        let ran = db.receive(&other, 1);
        (0..3).for_each(|_| ran.assert_quiet());
        other.push(&3).unwrap();
        assert_eq!(ran.next(), 3);
        assert_eq!(counts(&busy), [1, 1, 0]);
    }

    fn a_long_suspect_does_not_stop_its_queue_for_good(db: &Db) {
        let queue = db.queue::<u32>();
        db.app().run(
            "INSERT INTO pool_factory_tasks (queue, priority, state, due, crashes, crashes_alone, payload)
             VALUES ('jobs', 0, 3, 0, 2, 1, '1')",
        );
        let (mut owner, took) = timed(|| {
            let mut owner = replica(db, "wait").start();
            owner.hear("started 1");
            owner
        });
        assert!(took >= ms(1000), "a process that has just started must not run a suspect");
        queue.push(&2).unwrap();
        let ((), took) = timed(|| owner.hear("started 2"));
        assert!(took > LEASE - SLACK && took < LEASE + SLACK, "{took:?}");
        // It had company when the process died, so it is not buried.
        drop(owner);
        assert_eq!(sorted(db.receive(&queue, 2).take(2)), [1, 2]);
    }
}
