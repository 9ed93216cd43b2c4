//! Replicas that share a queue's tasks, and queues that share a pool's threads.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use pool_factory::durable::{Queue, Store};
use pool_factory::{Pool, Priority};

use crate::fixture::*;

/// Ten queues of one new store.
fn ten_queues(db: &Db) -> Vec<Queue<String>> {
    let store = Store::open(&db.address).unwrap();
    (0..10).map(|number| store.queue(&format!("queue {number}")).unwrap()).collect()
}

fn push_four_each(queues: &[Queue<String>]) {
    for queue in queues {
        queue.push_all(vec![String::from("normal"); 4]).unwrap();
    }
}

/// Serves the queues, and tells of each start. Each message to the sender lets one task end, and
/// dropping the sender lets all.
fn serve_slowly(queues: &[Queue<String>], pool: &Pool) -> (mpsc::Sender<()>, Inbox<String>) {
    let ((permit, permits), (sender, started)) = (mpsc::channel(), inbox());
    let permits = Arc::new(Mutex::new(permits));
    for queue in queues {
        let (permits, sender) = (Arc::clone(&permits), sender.clone());
        let handler = move |name| {
            let _ = sender.send(name);
            let _ = permits.lock().unwrap().recv();
            OK
        };
        queue.serve(pool, handler).unwrap();
    }
    (permit, started)
}

on! { [sqlite, postgres]
    fn ten_queues_on_one_pool_leave_to_another_replica_what_they_cannot_start(db: &Db) {
        let queues = ten_queues(db);
        push_four_each(&queues);
        let claimed = || db.app().number("SELECT count(*) FROM pool_factory_tasks WHERE state = 1");
        let (_first, started) = serve_slowly(&queues, &db.pool("first", 4));
        started.take(4);
        assert_eq!(claimed(), 4);
        let (_second, started) = serve_slowly(&ten_queues(db), &db.pool("second", 4));
        started.take(4);
        started.assert_quiet();
        assert_eq!(claimed(), 8);
    }

    fn a_high_task_gets_the_next_free_thread_of_a_pool_that_ten_queues_share(db: &Db) {
        let queues = ten_queues(db);
        push_four_each(&queues);
        let (permit, started) = serve_slowly(&queues, &db.pool("jobs", 4));
        started.take(4);
        // They come from this replica, and from another.
        for queue in [&queues[7], &ten_queues(db)[0]] {
            queue.task(&"high".into()).priority(Priority::High).push().unwrap();
            started.assert_quiet();
            permit.send(()).unwrap();
            assert_eq!(started.next(), "high");
        }
    }

    fn a_queue_of_low_tasks_gets_one_start_in_64_beside_a_queue_of_high_ones(db: &Db) {
        let store = Store::open(&db.address).unwrap();
        let (pool, (sender, ran)) = (db.pool("jobs", 1), inbox());
        pool.pause();
        for (name, priority, count) in [("low", -1, 1000), ("high", 1, 10_000)] {
            let rows = format!("'{name}', {priority}, '0'");
            db.app().fill_inbox("queue, priority, payload", &rows, count);
            let sender = sender.clone();
            store.queue(name).unwrap().serve(&pool, move |_: u32| sender.send(name)).unwrap();
        }
        eventually("all have left the inbox", || db.app().number("SELECT count(*) FROM pool_factory_inbox") == 0);
        ran.assert_quiet();
        pool.resume();
        let low = ran.take(10_000).iter().filter(|name| **name == "low").count();
        // The pool may run the high tasks of a batch before the store has launched its low ones.
        let least = (10_000 - 2000) / 64;
        assert!((least..500).contains(&low), "{low} of the first 10,000 were low");
        ran.take(1000);
    }

    fn a_claim_that_has_not_started_after_500_ms_goes_to_another_replica(db: &Db) {
        let (queue, rival) = (db.queue::<u32>(), db.queue::<u32>());
        let (busy, idle, (sender, ran)) = (db.pool("busy", 1), db.pool("idle", 1), inbox());
        let _blocker = occupy(&busy, 1);
        queue.serve(&busy, |_| Err("it must not start")).unwrap();
        idle.pause();
        rival.serve(&idle, move |number| sender.send(number)).unwrap();
        assert_best_within(ms(750), || {
            idle.pause();
            queue.push(&1).unwrap();
            eventually("it waits in the busy pool", || busy.stats().queued == 1);
            idle.resume();
            timed(|| ran.next()).1
        });
        assert_eq!(busy.stats().completed, 0);
    }

    fn slow_tasks_that_follow_quick_ones_do_not_wait_in_the_replica_that_pushed_them(db: &Db) {
        let (queue, blocker, quick) = (db.queue(), Blocker::new(), Counter::new());
        let (gate, count) = (blocker.clone(), quick.clone());
        let handler = move |is_slow: bool| {
            if is_slow { gate.wait() } else { count.bump() }
            OK
        };
        queue.serve(&db.pool("pusher", 4), handler.clone()).unwrap();
        (0..50).for_each(|_| queue.push(&false).unwrap());
        quick.wait_for(50);
        db.queue().serve(&db.pool("idle", 128), handler).unwrap();

        for _ in 0..60 {
            queue.push(&true).unwrap();
            thread::sleep(ms(20));
        }
        let ((), took) = timed(|| blocker.wait_for_arrivals(60));
        assert!(took < ms(500) + SLACK, "{took:?}");
    }

    fn a_high_task_passes_the_low_rows_in_the_inbox_unless_they_have_its_key(db: &Db) {
        let (queue, app) = (db.queue::<i32>(), db.app());
        app.fill_inbox("queue, key, priority, payload", "'jobs', 'key ' || n, -1, n", 10_000);
        queue.task(&-1).key("key 10000").priority(Priority::High).push().unwrap();
        queue.task(&-2).key("unused").priority(Priority::High).push().unwrap();
        app.run(
            "INSERT INTO pool_factory_inbox (queue, key, priority, payload)
             VALUES ('jobs', 'also unused', 1, '-3'), ('jobs', NULL, 1, '-4')",
        );
        let ran = db.receive(&queue, 1).take(10_004);
        assert_eq!(sorted(ran[..3].to_vec()), [-4, -3, -2]);
        let place = |number| ran.iter().position(|it| *it == number);
        assert!(place(10_000) < place(-1));
    }
}
