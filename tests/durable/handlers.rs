//! What a handler learns from its `Attempt`, what decides a run that fails, and the limits on runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use pool_factory::durable::{Attempt, Error, Filter, State};
use pool_factory::task;

use crate::fixture::*;
use crate::stored::*;

on! { [sqlite, postgres, pgbouncer]
    fn every_attempt_has_the_same_id_and_key_and_a_higher_number_and_age(db: &Db) {
        let (queue, (sender, runs)) = (db.queue().retry([ms(50), ms(50)]), inbox());
        let before_push = Instant::now();
        queue.push(&1).unwrap();
        let id = await_one(&queue, State::Waiting).id;
        thread::sleep(ms(100));
        let handler = move |_: u32, it: Attempt| {
            sender.send((it.task_id(), it.idempotency_key(), it.number(), it.age())).unwrap();
            Err("down")
        };
        queue.serve_with(&db.pool("jobs", 2), handler).unwrap();

        let runs = runs.take(3);
        for (number, run) in (1..).zip(&runs) {
            assert_eq!((run.0, &run.1, run.2), (id, &runs[0].1, number));
            // The database's clock counts whole milliseconds.
            assert!(run.3 >= ms(48) + ms(50) * number && run.3 <= before_push.elapsed() + ms(2), "{runs:?}");
        }
    }

    fn retry_after_sets_the_next_run_and_counts_no_failure(db: &Db) {
        let (queue, (sender, runs), count) = (db.queue().retry([]), inbox(), Counter::new());
        let handler = move |_: u32, attempt: Attempt| {
            count.bump();
            attempt.retry_after(if count.get() < 3 { ms(80) } else { HOUR });
            sender.send((attempt.number(), Instant::now())).unwrap();
            Err(format!("too many requests {}", count.get()))
        };
        queue.serve_with(&db.pool("jobs", 2), handler).unwrap();
        queue.push(&1).unwrap();
        let [(1, first), (1, second), (1, _)] = runs.take(3)[..] else { panic!("a failure was counted") };
        assert_on_time(second - first, ms(80));

        let task = await_one(&queue, State::Retrying);
        assert_eq!((task.attempts, task.error.as_deref()), (0, Some("too many requests 3")));
        assert_eq!((minutes_until_due(&task), queue.stats().unwrap().retrying), (60, 1));
    }
}

on! { [sqlite, postgres]
    fn a_clone_of_the_attempt_speaks_for_its_own_task_on_any_thread(db: &Db) {
        let (queue, (sender, ids), pieces) = (db.queue().retry([HOUR]), inbox(), db.pool("pieces", 2));
        queue.push_all(0..40).unwrap();
        let expected: Vec<_> = listed(&queue, &Filter::all()).iter().map(|it| (number_in(it), it.id)).collect();
        let handler = move |number: u32, attempt: Attempt| {
            let (shared, sender) = (Arc::new(attempt.clone()), sender.clone());
            let piece = pieces.submit(move || {
                sender.send((number, shared.task_id())).unwrap();
                if number < 10 {
                    shared.give_up();
                }
            });
            piece.unwrap().join().unwrap();
            Err("down")
        };
        queue.serve_with(&db.pool("jobs", 4), handler).unwrap();
        assert_eq!(sorted(ids.take(40)), expected);
        await_counts(&queue, [30, 0, 10]);
        assert_eq!(numbers(&queue, &in_state(State::Dead)), Vec::from_iter(0..10));
    }

    fn ok_completes_the_task_whatever_else_has_happened(db: &Db) {
        let (queue, (sender, ran)) = (db.queue().timeout(ms(50)), inbox());
        let handler = move |number: u32, attempt: Attempt| {
            match number {
                1 => attempt.give_up(),
                2 => attempt.retry_after(ms(1)),
                _ => _ = attempt.token().sleep(HOUR),
            }
            sender.send(number)
        };
        queue.push_all([1, 2, 3]).unwrap();
        queue.serve_with(&db.pool("jobs", 3), handler).unwrap();
        await_counts(&queue, [0, 0, 0]);
        assert_eq!(sorted(ran.so_far()), [1, 2, 3]);
    }

    fn ok_completes_a_task_that_the_deadline_has_stopped(db: &Db) {
        let (queue, (sender, started)) = (db.queue(), inbox());
        let handler = move |number: u32| {
            sender.send(number).unwrap();
            task::sleep(HOUR).unwrap_err();
            OK
        };
        queue.serve(&db.pool("jobs", 1), handler).unwrap();
        queue.push(&1).unwrap();
        started.next();
        db.registry.shutdown_all_with(hasty());
        assert_eq!(counts(&queue), [0, 0, 0]);
    }

    fn a_cancel_outranks_giving_up(db: &Db) {
        let (queue, (sender, started)) = (db.queue(), inbox());
        let handler = move |number: u32, attempt: Attempt| {
            attempt.give_up();
            sender.send(number).unwrap();
            attempt.token().sleep(HOUR)
        };
        queue.serve_with(&db.pool("jobs", 1), handler).unwrap();
        queue.push(&1).unwrap();
        started.next();
        assert_eq!(queue.cancel(&Filter::all()), Ok(1));
        await_counts(&queue, [0, 0, 0]);
    }

    fn the_deadline_outranks_giving_up_and_the_timeout(db: &Db) {
        let (queue, (sender, timed_out)) = (db.queue().retry([]).timeout(ms(20)), inbox());
        let (pool, blocker) = (db.pool("jobs", 2), Blocker::new());
        let gate = blocker.clone();
        let handler = move |number: u32, attempt: Attempt| {
            attempt.give_up();
            let stopped = attempt.token().sleep(HOUR);
            sender.send(number).unwrap();
            gate.wait();
            stopped
        };
        queue.serve_with(&pool, handler).unwrap();
        queue.push(&1).unwrap();
        timed_out.next();
        let witness = occupy_until_cancelled(&pool);
        let report = during_drain(&db.registry, hasty(), || {
            let _ = witness.join();
            blocker.open();
        });
        assert_eq!(report.handed_over(), 1, "{report}");
        assert_is!(&listed(&queue, &Filter::all())[..], [task] if task.state == State::Waiting && task.attempts == 0);
    }

    fn a_lost_lease_outranks_giving_up_and_counts_no_failure(db: &Db) {
        let (queue, (sender, runs), count) = (db.queue().retry([]), inbox(), Counter::new());
        let handler = move |_: u32, attempt: Attempt| {
            count.bump();
            attempt.give_up();
            sender.send(attempt.number()).unwrap();
            if count.get() == 1 { attempt.token().sleep(HOUR) } else { Ok(()) }
        };
        queue.serve_with(&db.pool("jobs", 1), handler).unwrap();
        queue.push(&1).unwrap();
        assert_eq!(runs.next(), 1);
        // This is what the other replicas do to one that they take for dead.
        db.app().run("DELETE FROM pool_factory_owners");
        assert_eq!(runs.next(), 1);
        await_counts(&queue, [0, 0, 0]);
    }

    fn giving_up_outranks_the_timeout_which_outranks_retry_after(db: &Db) {
        let queue = db.queue().retry([HOUR]).timeout(ms(50));
        let handler = |number: u32, attempt: Attempt| {
            attempt.retry_after(DAY);
            if number != 3 {
                attempt.give_up();
            }
            if number != 1 {
                attempt.token().sleep(HOUR).unwrap_err();
            }
            Err("down")
        };
        queue.push_all([1, 2, 3]).unwrap();
        queue.serve_with(&db.pool("jobs", 3), handler).unwrap();
        await_numbers(&queue, &in_state(State::Dead), &[1, 2]);
        let task = await_one(&queue, State::Retrying);
        assert_eq!((number_in(&task), task.attempts, minutes_until_due(&task)), (3, 1, 60));
    }

    fn a_timeout_tells_the_handler_to_stop_and_counts_as_a_failure(db: &Db) {
        let (queue, (sender, runs)) = (db.queue().retry([ms(1)]).timeout(ms(150)), inbox());
        let handler = move |_: u32, attempt: Attempt| {
            let stopped = task::sleep(HOUR);
            sender.send((attempt.number(), attempt.token().is_cancelled())).unwrap();
            stopped
        };
        queue.serve_with(&db.pool("jobs", 1), handler).unwrap();
        let (runs, took) = timed(|| {
            queue.push(&1).unwrap();
            runs.take(2)
        });
        assert_eq!(runs, [(1, true), (2, true)]);
        assert_on_time(took, ms(300));
        let letter = await_one(&queue, State::Dead);
        assert!(letter.attempts == 2 && letter.error.as_ref().unwrap().contains("timed out"), "{letter:?}");
    }

    fn a_timeout_starts_with_the_handler_and_not_with_the_claim(db: &Db) {
        let (queue, pool, (sender, ran)) = (db.queue().timeout(ms(200)), db.pool("jobs", 1), inbox());
        let blocker = occupy(&pool, 1);
        let handler = move |_: u32| {
            task::sleep(HOUR).unwrap_err();
            sender.send(Instant::now())
        };
        queue.push(&1).unwrap();
        queue.serve(&pool, handler).unwrap();
        eventually("it is claimed", || pool.stats().queued == 1);
        thread::sleep(ms(150));
        let freed = Instant::now();
        drop(blocker);
        assert_on_time(ran.next() - freed, ms(200));
    }

    fn a_task_that_has_timed_out_stays_claimed_until_its_handler_ends(db: &Db) {
        let (queue, blocker) = (db.queue().retry([ms(1)]).timeout(ms(20)), Blocker::new());
        let gate = blocker.clone();
        let handler = move |_: u32| {
            let stopped = task::sleep(HOUR);
            gate.wait();
            stopped
        };
        queue.serve(&db.pool("jobs", 2), handler).unwrap();
        queue.push(&1).unwrap();
        blocker.wait_for_arrivals(1);
        let rival = db.receive(&db.queue::<u32>(), 1);
        rival.assert_quiet();
        assert_eq!(counts(&queue), [0, 1, 0]);
        queue.stop();
        drop(blocker);
        assert_eq!(rival.next(), 1);
    }

    fn a_panic_is_retried_like_an_error_and_obeys_the_same_wishes(db: &Db) {
        let queue = db.queue().retry([HOUR]);
        let handler = |number: u32, attempt: Attempt| -> Result<(), &str> {
            match number {
                2 => attempt.retry_after(DAY),
                3 => attempt.give_up(),
                _ => {}
            }
            panic_quietly("connection reset")
        };
        queue.push_all([1, 2, 3]).unwrap();
        queue.serve_with(&db.pool("jobs", 1), handler).unwrap();
        await_numbers(&queue, &Filter::all().error_contains("connection reset"), &[1, 2, 3]);
        let tasks = listed(&queue, &Filter::all());
        let ends: Vec<_> = tasks.iter().map(|it| (it.state, it.attempts, minutes_until_due(it))).collect();
        assert_eq!(ends, [(State::Retrying, 1, 60), (State::Retrying, 0, 1440), (State::Dead, 1, 0)]);
    }

    fn concurrency_limits_one_serve_however_quick_its_tasks_are(db: &Db) {
        let (queue, blocker) = (db.queue().concurrency(2), Blocker::new());
        let (running, (sender, peaks), gate) = (AtomicUsize::new(0), inbox(), blocker.clone());
        let handler = move |_: u32| {
            sender.send(running.fetch_add(1, SeqCst) + 1).unwrap();
            gate.wait();
            thread::sleep(ms(1));
            running.fetch_sub(1, SeqCst);
            OK
        };
        queue.push_all(0..300).unwrap();
        queue.serve(&db.pool("jobs", 8), handler).unwrap();
        blocker.wait_for_arrivals(2);
        drop(blocker);
        assert_eq!(peaks.take(300).into_iter().max(), Some(2));
    }

    fn a_serve_holds_at_most_its_concurrency_and_2000_tasks(db: &Db) {
        let (queue, other, blocker) = (db.queue().concurrency(2), db.queue::<u32>(), Blocker::new());
        let gate = blocker.clone();
        // After many quick tasks it claims as far ahead as it ever will.
        let handler = move |number: u32| {
            if number >= 5000 {
                gate.wait();
            }
            OK
        };
        queue.push_all(0..10_000).unwrap();
        queue.serve(&db.pool("jobs", 4), handler).unwrap();
        eventually("only the two that run are claimed", || {
            let counts = counts(&other);
            assert!(counts[1] <= 2002, "{counts:?}");
            counts == [4998, 2, 0]
        });
        queue.stop();
    }

    fn a_timeout_or_a_concurrency_of_zero_is_refused(db: &Db) {
        let (queue, pool) = (db.queue::<u32>(), db.pool("jobs", 1));
        assert_is!(queue.clone().timeout(ms(0)).serve(&pool, |_| OK), Err(Error::Invalid { what: "timeout", .. }));
        assert_is!(queue.concurrency(0).serve(&pool, |_| OK), Err(Error::Invalid { what: "concurrency", .. }));
    }

    fn the_largest_settings_mean_no_limit(db: &Db) {
        let queue = db.queue().timeout(std::time::Duration::MAX).concurrency(usize::MAX);
        let handler = |number: u32, attempt: Attempt| {
            attempt.retry_after(std::time::Duration::MAX);
            if number == 0 { Err("never again") } else { attempt.token().sleep(ms(1)).or(Err("stopped")) }
        };
        queue.push_all(0..20).unwrap();
        queue.serve_with(&db.pool("jobs", 2), handler).unwrap();
        await_counts(&queue, [1, 0, 0]);
        assert!(minutes_until_due(&await_one(&queue, State::Retrying)) > 1_000_000_000);
    }

    fn a_snapshot_names_the_queue_and_the_id_of_a_running_task(db: &Db) {
        let (queue, blocker) = (db.queue(), Blocker::new());
        let gate = blocker.clone();
        queue.serve(&db.pool("workers", 1), move |_: u32| { gate.wait(); OK }).unwrap();
        queue.task(&0).delay(HOUR).push().unwrap();
        queue.task(&1).key("k").push().unwrap();
        blocker.wait_for_arrivals(1);
        assert_in_snapshot(db, await_one(&queue, State::Running).id);
    }
}

/// Checks that the snapshot shows this task of the queue "jobs".
#[track_caller]
pub fn assert_in_snapshot(db: &Db, id: u64) {
    let snapshot = db.registry.snapshot().to_string();
    assert!(snapshot.contains(&format!(r#"task {id} of queue "jobs""#)), "{snapshot}");
}
