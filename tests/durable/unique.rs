//! Unique keys: which tasks a push replaces, and what the new task takes from them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;

use pool_factory::Priority;
use pool_factory::durable::{Attempt, Filter, Queue, State};

use crate::fixture::*;
use crate::stored::*;

/// A queue that is served but paused, so that its tasks are merged and stay to be seen.
fn paused(db: &Db) -> (Queue<u32>, Inbox<u32>) {
    let queue = db.queue();
    queue.pause().unwrap();
    let ran = db.receive(&queue, 2);
    (queue, ran)
}

fn push(queue: &Queue<u32>, number: u32) {
    queue.task(&number).unique_key("k").push().unwrap();
}

on! { [sqlite, postgres, pgbouncer]
    fn with_two_replicas_the_last_payload_of_each_key_is_the_last_to_run(db: &Db) {
        let (replicas, events) = ([db.queue::<(u32, u32)>(), db.queue()], Arc::new(Mutex::new(Vec::new())));
        for (queue, name) in replicas.iter().zip(["one", "two"]) {
            let events = Arc::clone(&events);
            let handler = move |task| {
                events.lock().unwrap().push(task);
                thread::sleep(ms(3));
                events.lock().unwrap().push(task);
                OK
            };
            queue.serve(&db.pool(name, 4), handler).unwrap();
        }
        thread::scope(|scope| {
            for key in 0..5 {
                let push = |key, number: u32| replicas[number as usize % 2].task(&(key, number)).unique_key(key).push();
                scope.spawn(move || (0..200).for_each(|number| push(key, number).unwrap()));
            }
        });
        await_counts(&replicas[0], [0, 0, 0]);

        let mut by_key = HashMap::<u32, Vec<u32>>::new();
        for &(key, number) in events.lock().unwrap().iter() {
            by_key.entry(key).or_default().push(number);
        }
        assert_eq!(by_key.len(), 5);
        for numbers in by_key.values() {
            // Each run notes its start and its end, so runs that overlap would be out of order.
            assert!(numbers.is_sorted() && numbers.ends_with(&[199, 199]), "{numbers:?}");
            assert!(numbers.chunk_by(u32::eq).all(|run| run.len() == 2), "{numbers:?}");
        }
    }
}

on! { [sqlite, postgres]
    fn pushes_that_nobody_has_served_yet_give_one_run_with_the_newest_payload(db: &Db) {
        let queue = db.queue::<u32>();
        // More than a store moves at once.
        let pushes = (0..2500).map(|number| queue.task(&number).unique_key(number % 2).push_async());
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for push in pushes.map(|push| runtime.spawn(push)).collect::<Vec<_>>() {
            runtime.block_on(push).unwrap().unwrap();
        }
        let newest = numbers(&queue, &Filter::all()).split_off(2498);
        let ran = db.receive(&queue, 2);
        await_counts(&queue, [0, 0, 0]);
        assert_eq!(sorted(ran.so_far()), sorted(newest));
    }

    fn the_newest_payload_the_earliest_time_and_the_highest_priority_win(db: &Db) {
        let (queue, _ran) = paused(db);
        let task = |number| queue.task(&number).unique_key("k");
        task(1).delay(3 * HOUR).priority(Priority::High).push().unwrap();
        task(2).delay(HOUR).priority(Priority::Low).push().unwrap();
        task(3).delay(2 * HOUR).push().unwrap();
        await_numbers(&queue, &Filter::all(), &[3]);
        let merged = await_one(&queue, State::Delayed);
        assert_eq!((merged.priority, minutes_until_due(&merged)), (Priority::High, 60));
        assert_eq!((merged.key.as_deref(), merged.is_unique), (Some("k"), true));
    }

    fn a_push_that_is_due_replaces_a_twin_that_is_not(db: &Db) {
        let queue = db.queue();
        let ran = db.receive(&queue, 1);
        queue.task(&1).unique_key("k").delay(HOUR).push().unwrap();
        push(&queue, 2);
        await_counts(&queue, [0, 0, 0]);
        assert_eq!(ran.so_far(), [2]);
    }

    fn a_delayed_push_does_not_postpone_a_twin_that_is_due(db: &Db) {
        let (queue, ran) = paused(db);
        queue.task(&1).unique_key("k").priority(Priority::High).push().unwrap();
        queue.task(&2).unique_key("k").delay(HOUR).push().unwrap();
        await_numbers(&queue, &Filter::all(), &[2]);
        assert_eq!(await_one(&queue, State::Waiting).priority, Priority::High);
        queue.resume().unwrap();
        assert_eq!(ran.next(), 2);
    }

    fn a_task_that_replaces_another_takes_its_place_in_the_queue(db: &Db) {
        let queue = db.queue();
        queue.pause().unwrap();
        let ran = db.receive(&queue, 1);
        push(&queue, 1);
        thread::sleep(ms(3));
        queue.push_all([2, 3]).unwrap();
        push(&queue, 4);
        await_numbers(&queue, &Filter::all(), &[2, 3, 4]);
        queue.resume().unwrap();
        assert_eq!(ran.take(3), [4, 2, 3]);
    }

    fn a_cancel_and_a_new_push_postpone_a_task(db: &Db) {
        let (queue, _ran) = paused(db);
        queue.task(&1).unique_key("k").delay(HOUR).push().unwrap();
        assert_eq!(queue.cancel(&Filter::all().key("k")), Ok(1));
        queue.task(&2).unique_key("k").delay(DAY).push().unwrap();
        let task = await_one(&queue, State::Delayed);
        assert_eq!((number_in(&task), minutes_until_due(&task)), (2, 1440));
    }

    fn tasks_with_a_plain_key_are_no_twins_but_share_the_line(db: &Db) {
        let (queue, ran) = paused(db);
        queue.task(&1).key("k").push().unwrap();
        push(&queue, 2);
        queue.task(&3).key("k").push().unwrap();
        push(&queue, 4);
        queue.task(&5).key("k").push().unwrap();
        await_numbers(&queue, &Filter::all(), &[1, 3, 4, 5]);
        queue.resume().unwrap();
        assert_eq!(ran.take(4), [1, 3, 4, 5]);
    }

    fn replacing_the_first_of_a_line_lets_the_next_start(db: &Db) {
        let (queue, ran) = paused(db);
        push(&queue, 1);
        queue.task(&2).key("k").push().unwrap();
        queue.task(&3).unique_key("k").delay(HOUR).push().unwrap();
        await_numbers(&queue, &Filter::all(), &[2, 3]);
        queue.resume().unwrap();
        assert_eq!(ran.take(2), [2, 3]);
    }

    fn other_keys_and_other_queues_have_no_twins(db: &Db) {
        let (queue, _ran) = paused(db);
        let other = pool_factory::durable::Store::open(&db.address).unwrap().queue("other").unwrap();
        push(&other, 1);
        for (number, key) in [(2, "k"), (3, "K"), (4, "k "), (5, ""), (6, "k")] {
            queue.task(&number).unique_key(key).push().unwrap();
        }
        await_numbers(&queue, &Filter::all(), &[3, 4, 5, 6]);
        assert_eq!(numbers(&other, &Filter::all()), [1]);
    }

    fn a_push_during_a_run_runs_afterwards(db: &Db) {
        let (queue, blocker, (sender, ran)) = (db.queue(), Blocker::new(), inbox());
        let gate = blocker.clone();
        let handler = move |number: u32| {
            sender.send(number).unwrap();
            gate.wait();
            OK
        };
        queue.serve(&db.pool("jobs", 2), handler).unwrap();
        push(&queue, 1);
        assert_eq!(ran.next(), 1);
        (2..=4).for_each(|number| push(&queue, number));
        await_numbers(&queue, &Filter::all(), &[1, 4]);
        assert_eq!(counts(&queue), [1, 1, 0]);
        drop(blocker);
        await_counts(&queue, [0, 0, 0]);
        assert_eq!(ran.so_far(), [4]);
    }

    fn a_push_during_a_retry_runs_afterwards(db: &Db) {
        for is_put_off in [false, true] {
            let (queue, (sender, ran), runs) = (db.queue().retry([HOUR]), inbox(), Counter::new());
            let handler = move |number: u32, attempt: Attempt| {
                runs.bump();
                sender.send(number).unwrap();
                if is_put_off {
                    attempt.retry_after(HOUR);
                }
                if runs.get() == 1 { Err("down") } else { OK }
            };
            queue.serve_with(&db.registry.get("jobs"), handler).unwrap();
            push(&queue, 1);
            await_one(&queue, State::Retrying);
            (2..=3).for_each(|number| push(&queue, number));
            await_numbers(&queue, &Filter::all(), &[1, 3]);
            assert_eq!(queue.retry_now(&Filter::all()), Ok(1));
            assert_eq!(ran.take(3), [1, 1, 3]);
            await_counts(&queue, [0, 0, 0]);
            queue.stop();
        }
    }

    fn a_dead_letter_is_not_replaced_and_holds_nothing_up(db: &Db) {
        let queue = db.queue().retry([]);
        queue.serve(&db.pool("jobs", 1), |_| Err("down")).unwrap();
        push(&queue, 1);
        await_one(&queue, State::Dead);
        push(&queue, 2);
        await_numbers(&queue, &in_state(State::Dead), &[1, 2]);
    }
}
