//! Keys and priorities.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;

use pool_factory::{Priority, task};

use crate::fixture::*;

on! { [sqlite, postgres, pgbouncer]
    fn a_key_runs_one_at_a_time_and_in_order_across_replicas(db: &Db) {
        // For each key, twice the number that have ended, and one more while one runs.
        let progress = Arc::new(Mutex::new(HashMap::<u32, u32>::new()));
        let replicas = ["one", "two", "three"].map(|name| {
            let (queue, progress) = (db.queue(), Arc::clone(&progress));
            let handler = move |(key, number): (u32, u32)| {
                for expected in [2 * number, 2 * number + 1] {
                    let seen = std::mem::replace(progress.lock().unwrap().entry(key).or_default(), expected + 1);
                    assert_eq!(seen, expected);
                    thread::sleep(ms(1) / 10);
                }
                OK
            };
            queue.serve(&db.pool(name, 3), handler).unwrap();
            queue
        });
        thread::scope(|scope| {
            for key in 0..8 {
                let replicas = &replicas;
                scope.spawn(move || {
                    for number in 0..60 {
                        let priority = [Priority::Low, Priority::High][fastrand::usize(..2)];
                        let queue = &replicas[fastrand::usize(..3)];
                        queue.task(&(key, number)).key(key).priority(priority).push().unwrap();
                    }
                });
            }
        });
        await_counts(&replicas[0], [0, 0, 0]);
        assert_eq!(*progress.lock().unwrap(), (0..8).map(|key| (key, 120)).collect());
    }
}

on! { [sqlite, postgres]
    fn a_row_that_was_committed_first_starts_before_a_later_push(db: &Db) {
        let (queue, app) = (db.queue(), db.app());
        let ran = db.receive(&queue, 4);
        for number in (0..60).step_by(3) {
            app.run(&format!(
                "INSERT INTO pool_factory_inbox (queue, key, payload) VALUES ('jobs', '7', '{number}');
                 INSERT INTO pool_factory_inbox (queue, key, not_before, payload)
                 VALUES ('jobs', '7', 1000, '{}')", number + 1
            ));
            queue.task(&(number + 2)).key(7).push().unwrap();
        }
        assert_eq!(ran.take(60), Vec::from_iter(0..60));
    }

    fn a_retry_holds_its_key_back_and_a_dead_letter_does_not(db: &Db) {
        let (queue, (sender, ran)) = (db.queue().retry([ms(100)]), inbox());
        (1..=3).for_each(|number| queue.task(&number).key("a").push().unwrap());
        let handler = move |number: u32| {
            sender.send(number).unwrap();
            if number == 2 || number == 1 && task::attempt() == 1 { Err("no") } else { OK }
        };
        queue.serve(&db.pool("jobs", 4), handler).unwrap();
        assert_eq!(ran.take(5), [1, 1, 2, 2, 3]);
        await_counts(&queue, [0, 0, 1]);
    }

    fn a_retried_dead_letter_waits_for_its_keys_running_task(db: &Db) {
        let (queue, (sender, ran), blocker) = (db.queue().retry([]), inbox(), Blocker::new());
        (1..=3).for_each(|number| queue.task(&number).key("a").push().unwrap());
        let gate = blocker.clone();
        let handler = move |number: u32| {
            sender.send(number).unwrap();
            if number == 2 {
                gate.wait();
            }
            if gate.is_open() { OK } else { Err("no") }
        };
        queue.serve(&db.pool("jobs", 4), handler).unwrap();
        assert_eq!(ran.take(2), [1, 2]);
        assert!(queue.retry_dead_letter(queue.dead_letters(0, 1).unwrap()[0].id).unwrap());
        ran.assert_quiet();
        drop(blocker);
        assert_eq!(ran.take(2), [1, 3]);
    }

    fn a_delayed_task_takes_its_place_in_its_key_when_it_is_due(db: &Db) {
        let queue = db.queue();
        queue.task(&0).key("a").delay(HOUR).push().unwrap();
        // The test sets the times itself, so that it does not depend on how fast it runs.
        db.app().run(
            "INSERT INTO pool_factory_inbox (queue, key, created, not_before, payload) VALUES
             ('jobs', 'a', 1000, 9000, '5'), ('jobs', 'a', 1000, 5000, '2'), ('jobs', 'a', 2000, NULL, '1'),
             ('jobs', 'a', 7000, NULL, '3'), ('jobs', 'a', 500, NULL, '4')",
        );
        queue.task(&6).key("a").push().unwrap();
        queue.task(&7).key("a").delay(ms(200)).push().unwrap();
        assert_eq!(db.receive(&queue, 4).take(7), [1, 2, 3, 4, 5, 6, 7]);
    }

    fn the_next_task_of_a_key_waits_for_older_tasks_that_are_ready(db: &Db) {
        let queue = db.queue::<u32>();
        db.app().run(
            "INSERT INTO pool_factory_inbox (queue, key, payload) VALUES
             ('jobs', 'a', '1'), ('jobs', 'b', '2'), ('jobs', NULL, '3'), ('jobs', 'a', '4'), ('jobs', 'b', '5')",
        );
        assert_eq!(db.receive(&queue, 1).take(5), [1, 2, 3, 4, 5]);
    }

    fn the_next_task_of_a_key_is_not_claimed_once_the_queue_is_paused(db: &Db) {
        let (queue, (sender, ran), blocker) = (db.queue(), inbox(), Blocker::new());
        (1..=2).for_each(|number| queue.task(&number).key("a").push().unwrap());
        let gate = blocker.clone();
        let handler = move |number: u32| sender.send(number).map(|()| gate.wait());
        queue.serve(&db.pool("jobs", 4), handler).unwrap();
        assert_eq!(ran.next(), 1);
        // The store is not told, and will hardly have looked when the first task ends.
        db.app().run("INSERT INTO pool_factory_queues (queue, is_paused) VALUES ('jobs', TRUE)");
        drop(blocker);
        ran.assert_quiet();
        await_counts(&queue, [1, 0, 0]);
        queue.resume().unwrap();
        assert_eq!(ran.next(), 2);
    }

    fn a_line_that_is_longer_than_one_admission_keeps_its_order(db: &Db) {
        let queue = db.queue::<u32>();
        db.app().fill_inbox("queue, key, payload", "'jobs', CAST(n % 50 AS text), CAST(n AS text)", 2500);
        let mut last = HashMap::new();
        for number in db.receive(&queue, 4).take(2500) {
            assert_eq!(last.insert(number % 50, number), number.checked_sub(50).filter(|it| *it > 0));
        }
    }

    fn a_push_mends_a_line_whose_first_task_was_deleted_by_hand(db: &Db) {
        let (queue, (sender, ran)) = (db.queue().retry([HOUR]), inbox());
        (1..=2).for_each(|number| queue.task(&number).key("a").push().unwrap());
        let handler = move |number: u32| {
            sender.send(number).unwrap();
            if number == 1 { Err("no") } else { OK }
        };
        queue.serve(&db.pool("jobs", 4), handler).unwrap();
        eventually("the first has failed", || queue.stats().unwrap().retrying == 1);
        db.app().run("DELETE FROM pool_factory_tasks WHERE payload = '1'");
        queue.task(&3).key("a").push().unwrap();
        assert_eq!(ran.take(3), [1, 2, 3]);
    }

    fn a_higher_priority_starts_first(db: &Db) {
        let queue = db.queue();
        for (number, priority) in [(5, Priority::Low), (3, Priority::Normal), (1, Priority::High)] {
            queue.task(&number).priority(priority).push().unwrap();
        }
        db.app().run(
            "INSERT INTO pool_factory_inbox (queue, priority, payload)
             VALUES ('jobs', -1, '6'), ('jobs', NULL, '4'), ('jobs', 1, '2')",
        );
        assert_eq!(db.receive(&queue, 1).take(6), [1, 2, 3, 4, 5, 6]);
    }

    fn a_lower_priority_gets_one_start_in_64(db: &Db) {
        let queue = db.queue::<i32>();
        for (level, count) in [(-1, 500), (0, 500), (1, 10_000)] {
            db.app().fill_inbox("queue, priority, payload", &format!("'jobs', {level}, '{level}'"), count);
        }
        let starts = db.receive(&queue, 1).take(10_000);
        // The pool may run the high tasks of a batch before the store has launched its lower ones.
        let least = (10_000 - 2000) / 64;
        for level in [0, -1] {
            let count = starts.iter().filter(|&&it| it == level).count();
            assert!((least..500).contains(&count), "{count} of the first 10,000 had priority {level}");
        }
    }
}
