//! Pushing, running, retrying and burying, while nothing else goes wrong.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use pool_factory::durable::{Attempt, Error, MAX_PAYLOAD, Queue, Store};
use pool_factory::testing::Sandbox;
use pool_factory::{Overflow, PoolConfig, task};

use crate::fixture::*;

on! { [sqlite, postgres, pgbouncer]
    fn each_task_runs_once_and_is_deleted(db: &Db) {
        let queue = db.queue();
        queue.push_all(0..3000).unwrap();
        assert_eq!(counts(&queue), [3000, 0, 0]);
        let ran = db.receive(&queue, 4);
        thread::scope(|scope| {
            for first in (3000..3200).step_by(25) {
                let queue = &queue;
                scope.spawn(move || (first..first + 25).for_each(|it| queue.push(&it).unwrap()));
            }
        });
        await_counts(&queue, [0, 0, 0]);
        assert_eq!(sorted(ran.so_far()), Vec::from_iter(0..3200));
    }

    fn a_retry_keeps_the_id_and_counts_attempts_until_the_task_is_buried(db: &Db) {
        let queue = db.queue().retry([ms(30), ms(60)]);
        let (sender, runs) = inbox();
        let handler = move |_: String, attempt: Attempt| {
            sender.send((attempt.task_id(), attempt.number(), Instant::now())).unwrap();
            Err(format!("refused\0 {}", task::attempt()))
        };
        queue.serve_with(&db.pool("jobs", 2), handler).unwrap();
        queue.task(&"hello".into()).key("k").push().unwrap();
        await_counts(&queue, [0, 0, 1]);

        let [(id, 1, first), (same, 2, second), (still, 3, third)] = runs.so_far()[..] else { panic!() };
        assert!(id == same && id == still);
        assert!(second - first >= ms(30) && third - second >= ms(60));
        let [letter] = &queue.dead_letters(0, 10).unwrap()[..] else { panic!() };
        assert_eq!((letter.id, letter.attempts, &*letter.error), (id, 3, "refused\u{fffd} 3"));
        assert_eq!((letter.key.as_deref(), &*letter.payload), (Some("k"), &b"\"hello\""[..]));
        assert!(letter.buried_at > SystemTime::now() - PATIENCE);

        assert!(queue.retry_dead_letter(id).unwrap());
        assert_is!(runs.next(), (again, 1, _) if again == id);
        await_counts(&queue, [0, 0, 1]);
        assert!(queue.delete_dead_letter(id).unwrap());
        assert_eq!([queue.delete_dead_letter(id), queue.retry_dead_letter(id)], [Ok(false), Ok(false)]);
        // Not even the id of the last task of all is used again.
        runs.so_far();
        queue.push(&"next".into()).unwrap();
        assert!(runs.next().0 > id);
    }
}

on! { [sqlite, postgres]
    fn giving_up_buries_at_once_but_an_error_or_a_panic_is_retried(db: &Db) {
        let queue = db.queue().retry([ms(1)]);
        let handler = |number| match number {
            1 => panic_quietly("broken"),
            2 => {
                task::give_up();
                Err("no such user")
            }
            _ if task::attempt() == 1 => Err("busy"),
            _ => OK,
        };
        queue.push_all([1, 2, 3]).unwrap();
        queue.serve(&db.pool("jobs", 1), handler).unwrap();
        await_counts(&queue, [0, 0, 2]);
        let first = queue.dead_letters(0, 1).unwrap();
        let rest = queue.dead_letters(first[0].id, usize::MAX).unwrap();
        let errors: Vec<_> = first.iter().chain(&rest).map(|it| (&*it.error, it.attempts)).collect();
        assert_eq!(errors, [("panicked: broken", 2), ("no such user", 1)]);
    }

    fn a_delayed_task_starts_when_it_is_due_and_not_before(db: &Db) {
        let queue = db.queue();
        let ran = db.receive(&queue, 1);
        queue.task(&0).delay(Duration::MAX).push().unwrap();
        queue.task(&0).delay(Duration::MAX).key("far").push().unwrap();
        let ((), took) = timed(|| {
            queue.task(&1).delay(ms(300)).push().unwrap();
            assert_eq!(ran.next(), 1);
        });
        assert_on_time(took, ms(300));
        await_counts(&queue, [2, 0, 0]);
        assert_eq!(queue.stats().unwrap().oldest_due, Duration::ZERO);
    }

    fn a_full_pool_only_slows_the_claiming(db: &Db) {
        for overflow in [Overflow::Block, Overflow::Reject, Overflow::CallerRuns, Overflow::DropOldest] {
            let config = PoolConfig::new().threads(1).queue_capacity(1).overflow(overflow);
            let pool = pool_with(&db.registry, &format!("{overflow:?}"), config);
            let (queue, (sender, ran), blocker) = (db.queue(), inbox(), occupy(&pool, 1));
            pool.execute(|| ()).unwrap();
            queue.serve(&pool, move |it: u32| sender.send((it, task::attempt()))).unwrap();
            queue.push_all(0..50).unwrap();
            assert_eq!(counts(&queue), [50, 0, 0]);
            drop(blocker);
            assert_eq!(ran.take(50), Vec::from_iter((0..50).map(|it| (it, 1))));
            queue.stop();
            await_counts(&queue, [0, 0, 0]);
            assert_eq!((pool.stats().dropped, pool.stats().rejected), (0, 0));
        }
    }

    fn queues_that_share_a_pool_never_push_out_its_other_tasks(db: &Db) {
        let config = PoolConfig::new().threads(1).queue_capacity(2).overflow(Overflow::DropOldest);
        let (pool, store) = (pool_with(&db.registry, "shared", config), Store::open(&db.address).unwrap());
        let (queues, own) = (["a", "b"].map(|name| store.queue::<u32>(name).unwrap()), Counter::new());
        let blocker = occupy(&pool, 1);
        pool.execute(own.task()).unwrap();
        for queue in &queues {
            queue.serve(&pool, |_| OK).unwrap();
        }
        // One poll finds both, and both see the one free place.
        db.app().run("INSERT INTO pool_factory_inbox (queue, payload) VALUES ('a', '1'), ('b', '2')");
        eventually("one is claimed", || queues.iter().any(|queue| counts(queue)[1] == 1));
        drop(blocker);
        queues.iter().for_each(|queue| await_counts(queue, [0, 0, 0]));
        assert_eq!((own.get(), pool.stats().dropped), (1, 0));
    }

    fn queues_that_share_a_small_pool_take_turns(db: &Db) {
        let pool = pool_with(&db.registry, "small", PoolConfig::new().threads(1).queue_capacity(0));
        let (store, (sender, ran), blocker) = (Store::open(&db.address).unwrap(), inbox(), occupy(&pool, 1));
        for name in ["a", "b"] {
            let (queue, sender) = (store.queue::<u32>(name).unwrap(), sender.clone());
            queue.push_all(0..100).unwrap();
            queue.serve(&pool, move |_| sender.send(name)).unwrap();
        }
        ran.assert_quiet();
        drop(blocker);
        let first = ran.take(40);
        assert!((10..=30).contains(&first.iter().filter(|&&name| name == "a").count()), "{first:?}");
    }

    fn a_paused_pool_leaves_its_tasks_to_other_replicas(db: &Db) {
        let (queue, other, pool) = (db.queue::<u32>(), db.queue::<u32>(), db.pool("paused", 2));
        let (blocker, (sender, resumed)) = (occupy(&pool, 2), inbox());
        queue.push_all(0..10).unwrap();
        queue.serve(&pool, move |number| sender.send(number)).unwrap();
        eventually("two are queued", || pool.stats().queued == 2);
        pool.pause();
        drop(blocker);
        assert_eq!(sorted(db.receive(&other, 1).take(10)), Vec::from_iter(0..10));

        other.stop();
        queue.push(&10).unwrap();
        assert_eq!(counts(&queue)[0], 1);
        pool.resume();
        assert_eq!(resumed.next(), 10);
    }

    fn a_sandbox_has_settled_only_once_the_due_tasks_have_run(db: &Db) {
        let (sandbox, queue, (sender, ran)) = (Sandbox::new(), db.queue::<u32>(), inbox());
        queue.serve(&sandbox.registry().get("jobs"), move |number| sender.send(number)).unwrap();
        queue.task(&0).delay(HOUR).push().unwrap();
        for _ in 0..5 {
            queue.push_all(1..20).unwrap();
            (20..25).for_each(|number| queue.task(&number).key("k").push().unwrap());
            db.app().run("INSERT INTO pool_factory_inbox (queue, payload) VALUES ('jobs', '25')");
            sandbox.settle();
            assert_eq!(sorted(ran.so_far()), Vec::from_iter(1..=25));
            assert_eq!(counts(&queue), [1, 0, 0]);
        }
    }

    fn a_float_arrives_as_it_was_pushed(db: &Db) {
        let (queue, floats) = (db.queue(), Vec::from_iter((1..200).map(|it| 1.0 / f64::from(it))));
        queue.push_all(&floats).unwrap();
        assert_eq!(db.receive::<f64>(&queue, 1).take(floats.len()), floats);
    }

    fn replicas_share_slow_tasks(db: &Db) {
        let gate = Blocker::new();
        db.queue().push_all(0..100).unwrap();
        for name in ["one", "two"] {
            let gate = gate.clone();
            db.queue().serve(&db.pool(name, 3), move |_: u32| { gate.wait(); OK }).unwrap();
        }
        gate.wait_for_arrivals(6);
        assert_eq!(counts(&db.queue::<u32>()), [94, 6, 0]);
    }

    fn tasks_that_turn_out_slow_are_not_hoarded(db: &Db) {
        let (queue, blocker) = (db.queue(), Blocker::new());
        queue.push_all(0..1500).unwrap();
        let gate = blocker.clone();
        let handler = move |number: u32| {
            if number == 500 {
                gate.wait();
            }
            OK
        };
        queue.serve(&db.pool("jobs", 1), handler).unwrap();
        await_counts(&queue, [999, 1, 0]);
    }

    fn large_payloads_are_claimed_only_as_memory_allows(db: &Db) {
        let (queue, blocker) = (db.queue(), Blocker::new());
        let large = "x".repeat(MAX_PAYLOAD - 2);
        assert_is!(queue.push(&(large.clone() + "x")), Err(Error::TooLarge { bytes, .. }) if bytes == MAX_PAYLOAD + 1);
        queue.push_all([&large; 70]).unwrap();
        let gate = blocker.clone();
        let handler = move |payload: String| {
            gate.wait();
            assert_eq!(payload.len(), MAX_PAYLOAD - 2);
            OK
        };
        queue.serve(&db.pool("jobs", 100), handler).unwrap();
        await_counts(&queue, [6, 64, 0]);
        drop(blocker);
        await_counts(&queue, [0, 0, 0]);
    }

    fn a_queue_is_served_though_it_is_dropped_and_until_it_is_stopped(db: &Db) {
        let store = Store::open(&db.address).unwrap();
        let ran = db.receive(&store.queue::<u32>("jobs").unwrap(), 1);
        let queue: Queue<u32> = store.queue("jobs").unwrap();
        queue.push(&1).unwrap();
        assert_eq!(ran.next(), 1);
        queue.stop();
        queue.push(&2).unwrap();
        ran.assert_quiet();

        let ran = db.receive(&queue, 1);
        drop((store, queue));
        db.queue().push(&3).unwrap();
        assert_eq!(ran.take(2), [2, 3]);
        db.registry.shutdown_all();
        assert_eq!(db.queue().serve(&db.registry.get("receiver"), |(): ()| OK), Err(Error::PoolClosed));
    }

    fn an_idle_pool_means_that_its_tasks_are_deleted(db: &Db) {
        let (queue, other) = (db.queue(), db.queue::<u32>());
        let ran = db.receive(&queue, 2);
        for number in 0..20 {
            queue.push(&number).unwrap();
            ran.next();
            db.registry.get("receiver").wait_idle();
            assert_eq!(counts(&other), [0, 0, 0]);
        }
    }

    fn it_needs_no_runtime_and_is_safe_inside_one(db: &Db) {
        futures_lite::future::block_on(db.queue().push_async(&1)).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(async {
            let queue = db.queue();
            queue.push(&2).unwrap();
            tokio::spawn(queue.task(&3).key(7).push_async()).await.unwrap().unwrap();
            assert_eq!(sorted(db.receive(&queue, 1).take(3)), [1, 2, 3]);
        });
    }

    fn a_payload_that_does_not_decode_waits_for_a_newer_program(db: &Db) {
        let (old, new) = (db.queue::<u32>().retry([]), db.queue::<String>());
        new.task(&"new kind".into()).key("a").push().unwrap();
        old.task(&1).key("a").push().unwrap();
        old.task(&2).key("b").push().unwrap();
        let ran = db.receive(&old, 1);
        assert_eq!(ran.next(), 2);
        ran.assert_quiet();
        old.stop();
        await_counts(&old, [2, 0, 0]);

        let (sender, ran) = inbox();
        let handler = move |it: serde_json::Value| sender.send((it.to_string(), task::attempt()));
        db.queue().serve(&db.pool("new", 1), handler).unwrap();
        assert_eq!(ran.take(2), [("\"new kind\"".into(), 1), ("1".into(), 1)]);
    }

    fn a_payload_that_never_decodes_is_buried_with_its_bytes(db: &Db) {
        let queue = db.queue::<u32>().keep_undecodable(ms(300));
        db.app().run("INSERT INTO pool_factory_inbox (queue, key, payload) VALUES ('jobs', 'a', '{ not JSON')");
        queue.task(&1).key("a").push().unwrap();
        let (number, took) = timed(|| db.receive(&queue, 1).next());
        assert!(number == 1 && took >= ms(300), "{took:?}");
        let [letter] = &queue.dead_letters(0, 10).unwrap()[..] else { panic!() };
        assert_eq!((&*letter.payload, letter.attempts), (&b"{ not JSON"[..], 0));
        assert!(letter.error.contains("does not decode"), "{letter:?}");
    }
}
