//! Looking at stored tasks, cancelling and retrying them, and pausing their queue.

use std::pin::pin;
use std::thread;
use std::time::{Instant, SystemTime};

use futures_lite::future::{block_on, poll_once};
use pool_factory::durable::{Attempt, Error, Filter, Queue, Schedule, State, Store};
use pool_factory::{Priority, task};

use crate::fixture::*;
use crate::stored::*;

/// The stated time in which a cancel or a pause reaches every replica.
const SECOND: std::time::Duration = ms(1000);

/// Leaves tasks in every state, and nobody serving. Task 3 runs until the blocker is dropped.
///
/// | Task | Key | State |
/// |---|---|---|
/// | 1, 2 | "dead", "retrying" | Dead, retrying |
/// | 3, 4 | "running" | Running, waiting behind it |
/// | 5, 6 | None, "late" | Delayed; 6 is in the inbox |
/// | 7, 8 | None, "new" | Waiting; 8 is in the inbox |
fn in_every_state(db: &Db) -> (Queue<u32>, Blocker) {
    let (queue, blocker) = (db.queue().retry([HOUR]), Blocker::new());
    for (number, key) in [(1, "dead"), (2, "retrying"), (3, "running"), (4, "running")] {
        queue.task(&number).key(key).push().unwrap();
    }
    let gate = blocker.clone();
    let handler = move |number, attempt: Attempt| {
        match number {
            1 => attempt.give_up(),
            2 => return Err("timed out at 100%"),
            _ => gate.wait(),
        }
        Err("No such user")
    };
    queue.serve_with(&db.pool("setup", 3), handler).unwrap();
    blocker.wait_for_arrivals(1);
    await_numbers(&queue, &Filter::all().error_contains(" "), &[1, 2]);
    queue.stop();
    queue.task(&5).delay(DAY).push().unwrap();
    queue.task(&6).delay(DAY).key("late").priority(Priority::Low).push().unwrap();
    queue.task(&7).priority(Priority::High).push().unwrap();
    queue.task(&8).key("new").push().unwrap();
    (queue, blocker)
}

/// Makes dead letters of `0..count`, and leaves nobody serving.
fn bury(db: &Db, count: u32) -> Queue<u32> {
    let queue = db.queue().retry([]);
    queue.push_all(0..count).unwrap();
    queue.serve(&db.pool("burying", 2), |_| Err("down")).unwrap();
    await_counts(&queue, [0, 0, count.into()]);
    queue.stop();
    queue
}

on! { [sqlite, postgres, pgbouncer]
    fn a_filter_finds_tasks_by_state_key_id_and_error(db: &Db) {
        let (queue, _blocker) = in_every_state(db);
        Store::open(&db.address).unwrap().queue("other").unwrap().task(&9).key("new").push().unwrap();
        let ids: Vec<_> = listed(&queue, &Filter::all()).iter().map(|task| task.id).collect();
        let cases: [(Filter, &[u32]); 19] = [
            (Filter::all(), &[1, 2, 3, 4, 5, 6, 7, 8]),
            (in_state(State::Waiting), &[4, 7, 8]),
            (in_state(State::Delayed), &[5, 6]),
            (in_state(State::Retrying), &[2]),
            (in_state(State::Running), &[3]),
            (in_state(State::Dead), &[1]),
            (Filter::all().key("running"), &[3, 4]),
            (Filter::all().key("new"), &[8]),
            (Filter::all().key("ne\0w"), &[]),
            (in_state(State::Waiting).key("running"), &[4]),
            (Filter::all().id(ids[5]), &[6]),
            (Filter::all().id(ids[5]).key("new"), &[]),
            (Filter::all().id(ids[7] + 1), &[]),
            (Filter::all().id(u64::MAX), &[]),
            (Filter::all().error_contains("timed out"), &[2]),
            (Filter::all().error_contains("%"), &[2]),
            (Filter::all().error_contains("no such"), &[]),
            (in_state(State::Dead).error_contains("timed out"), &[]),
            (in_state(State::Dead).error_contains("such"), &[1]),
        ];
        for (filter, expected) in cases {
            assert_eq!(numbers(&queue, &filter), expected, "{filter:?}");
            assert_eq!(queue.count(&filter), Ok(expected.len() as u64), "{filter:?}");
        }
    }

    fn a_running_task_is_told_to_stop_within_a_second_and_does_not_run_again(db: &Db) {
        let (queue, operator, (sender, events)) = (db.queue().retry([ms(1)]), db.queue::<u32>(), inbox());
        let handler = move |number: u32| {
            sender.send(number).unwrap();
            task::sleep(HOUR).inspect_err(|_| sender.send(0).unwrap())
        };
        queue.serve(&db.pool("jobs", 2), handler).unwrap();
        let mut number = 0;
        assert_best_within(SECOND, || {
            number += 1;
            queue.task(&number).key("k").push().unwrap();
            assert_eq!(events.next(), number);
            assert_eq!(operator.cancel(&Filter::all().key("k")), Ok(1));
            timed(|| assert_eq!(events.next(), 0)).1
        });
        await_counts(&queue, [0, 0, 0]);
        assert_eq!(events.so_far(), [0; 0]);
    }

    fn a_pause_reaches_every_replica_within_a_second_and_so_does_a_resume(db: &Db) {
        let (operator, (sender, starts)) = (db.queue::<u32>(), inbox());
        operator.push_all(0..5000).unwrap();
        let replicas = ["one", "two"].map(|name| {
            let (queue, sender) = (db.queue::<u32>(), sender.clone());
            let handler = move |_| sender.send((name, Instant::now())).map(|()| thread::sleep(ms(10)));
            queue.serve(&db.pool(name, 1), handler).unwrap();
            queue
        });
        let await_both = || ["one", "two"].map(|name| while starts.next().0 != name {});
        await_both();
        assert_best_within(SECOND, || {
            operator.pause().unwrap();
            let paused = Instant::now();
            eventually("nothing is claimed", || counts(&operator)[1] == 0);
            let last_start = starts.so_far().iter().map(|it| it.1).max().unwrap_or(paused);
            replicas[0].push(&0).unwrap();
            starts.assert_quiet();
            operator.resume().unwrap();
            timed(await_both).1.max(last_start - paused)
        });
        replicas.iter().for_each(Queue::stop);
    }
}

on! { [sqlite, postgres]
    fn a_listed_task_has_its_state_key_priority_attempts_times_error_and_payload(db: &Db) {
        let began = SystemTime::now() - ms(2);
        let (queue, _blocker) = in_every_state(db);
        let (tasks, now) = (listed(&queue, &Filter::all()), SystemTime::now() + ms(2));
        let seen: Vec<_> = (tasks.iter())
            .map(|it| (it.state, it.key.as_deref(), it.priority, it.attempts, it.error.as_deref(), minutes_until_due(it)))
            .collect();
        let expected = [
            (State::Dead, Some("dead"), Priority::Normal, 1, Some("No such user"), 0),
            (State::Retrying, Some("retrying"), Priority::Normal, 1, Some("timed out at 100%"), 60),
            (State::Running, Some("running"), Priority::Normal, 0, None, 0),
            (State::Waiting, Some("running"), Priority::Normal, 0, None, 0),
            (State::Delayed, None, Priority::Normal, 0, None, 1440),
            (State::Delayed, Some("late"), Priority::Low, 0, None, 1440),
            (State::Waiting, None, Priority::High, 0, None, 0),
            (State::Waiting, Some("new"), Priority::Normal, 0, None, 0),
        ];
        assert_eq!(seen, expected);
        for (number, task) in (1..).zip(&tasks) {
            assert!(number_in(task) == number && !task.is_cancelled && (began..now).contains(&task.created_at), "{task:?}");
            assert_eq!(task.claimed_at.map(|at| (task.created_at..now).contains(&at)), (number == 3).then_some(true));
        }
    }

    fn the_stats_show_retries_a_pause_and_the_oldest_running_task(db: &Db) {
        let began = Instant::now();
        let (queue, _blocker) = in_every_state(db);
        thread::sleep(ms(50));
        let stats = queue.stats().unwrap();
        assert_eq!((stats.waiting, stats.retrying, stats.running, stats.dead, stats.is_paused), (6, 1, 1, 1, false));
        assert!((ms(48)..began.elapsed()).contains(&stats.oldest_running), "{stats:?}");
        db.queue::<u32>().pause().unwrap();
        assert!(queue.stats().unwrap().is_paused);
    }

    fn queues_names_those_that_have_a_task_a_schedule_a_pause_or_a_replica(db: &Db) {
        let (store, operator) = (Store::open(&db.address).unwrap(), Store::open(&db.address).unwrap());
        let queue = |name| store.queue::<u32>(name).unwrap();
        queue("only named").stats().unwrap();
        assert_eq!(operator.queues().unwrap(), [""; 0]);
        bury(db, 1);
        queue("plain").push(&1).unwrap();
        queue("inbox").task(&1).key("k").delay(DAY).push().unwrap();
        queue("paused").pause().unwrap();
        queue("served").serve(&db.pool("served", 1), |_| OK).unwrap();
        queue("yearly").recur("report", Schedule::every(365 * DAY), &1).unwrap();
        let expected = ["inbox", "jobs", "paused", "plain", "served", "yearly"];
        eventually("all are named", || operator.queues().unwrap() == expected);
        queue("yearly").stop();
    }

    fn pages_give_each_task_once_in_the_order_of_the_ids(db: &Db) {
        let (queue, app) = (db.queue::<u32>(), db.app());
        let other = Store::open(&db.address).unwrap().queue::<u32>("other").unwrap();
        for first in (0..2400).step_by(800) {
            queue.push_all(first..first + 400).unwrap();
            other.push_all(0..50).unwrap();
            let rows: Vec<_> = (first + 400..first + 800).map(|it| format!("('jobs', 'k{}', '{it}')", it % 2)).collect();
            app.run(&format!("INSERT INTO pool_factory_inbox (queue, key, payload) VALUES {}", rows.join(", ")));
        }
        let paged = |filter: &Filter, limit| {
            let (mut all, mut after) = (Vec::new(), 0);
            loop {
                let page = queue.tasks(filter, after, limit).unwrap();
                all.extend(page.iter().map(number_in));
                if page.len() != limit {
                    return all;
                }
                after = page[limit - 1].id;
            }
        };
        let odd: Vec<_> = (0..2400).filter(|it| it % 800 >= 400 && it % 2 == 1).collect();
        assert_eq!(paged(&Filter::all().key("k1"), 70), odd);
        assert!([1000, 1001, 2400].iter().all(|&limit| paged(&Filter::all(), limit).into_iter().eq(0..2400)));
        assert_eq!((queue.tasks(&Filter::all(), 0, 0), queue.tasks(&Filter::all(), u64::MAX, 9)), (Ok(vec![]), Ok(vec![])));

        // The same while the rows leave the inbox.
        queue.pause().unwrap();
        db.queue().serve(&db.pool("jobs", 1), |_: u32| OK).unwrap();
        assert!(paged(&in_state(State::Waiting), 450).into_iter().eq(0..2400));
    }

    fn a_few_matches_are_found_far_behind_the_tasks_of_another_queue(db: &Db) {
        let other = Store::open(&db.address).unwrap().queue::<u32>("other").unwrap();
        other.push_all(0..21_000).unwrap();
        let (queue, _blocker) = in_every_state(db);
        let states = [State::Dead, State::Retrying, State::Running, State::Delayed, State::Waiting];
        assert_eq!(states.map(|it| numbers(&queue, &in_state(it))).concat(), [1, 2, 3, 5, 6, 4, 7, 8]);
        assert_eq!(numbers(&queue, &Filter::all().key("running")), [3, 4]);
        assert_eq!(queue.cancel(&Filter::all()), Ok(8));
        assert_eq!(counts(&other), [21_000, 0, 0]);
    }

    fn cancel_deletes_what_waits_or_is_dead_and_counts_what_runs(db: &Db) {
        let (queue, blocker) = in_every_state(db);
        assert_eq!(queue.cancel(&in_state(State::Delayed)), Ok(2));
        assert_eq!(futures_lite::future::block_on(queue.cancel_async(&Filter::all().key("new"))), Ok(1));
        assert_eq!(numbers(&queue, &Filter::all()), [1, 2, 3, 4, 7]);
        assert_eq!(queue.cancel(&Filter::all()), Ok(5));
        assert_is!(&listed(&queue, &Filter::all())[..], [task] if number_in(task) == 3 && task.is_cancelled);
        drop(blocker);
        await_counts(&queue, [0, 0, 0]);
    }

    fn cancel_frees_the_key(db: &Db) {
        let (queue, (sender, ran)) = (db.queue().retry([HOUR]), inbox());
        let handler = move |number: u32| {
            sender.send(number).unwrap();
            if number == 2 { task::sleep(HOUR).or(Err("stopped")) } else { Err("down") }
        };
        (1..=3).for_each(|number| queue.task(&number).key("k").push().unwrap());
        queue.serve(&db.pool("jobs", 3), handler).unwrap();
        await_one(&queue, State::Retrying);
        let operator = db.queue::<u32>();
        assert_eq!(operator.cancel(&in_state(State::Retrying)), Ok(1));
        assert_eq!(ran.take(2), [1, 2]);
        assert_eq!(operator.cancel(&in_state(State::Running)), Ok(1));
        assert_eq!(ran.next(), 3);
    }

    fn a_cancelled_task_keeps_its_key_until_its_handler_has_ended(db: &Db) {
        let (queue, blocker) = in_every_state(db);
        assert_eq!(queue.cancel(&in_state(State::Running)), Ok(1));
        let ran = db.receive(&db.queue::<u32>(), 1);
        assert_eq!(ran.take(2), [7, 8]);
        ran.assert_quiet();
        drop(blocker);
        assert_eq!(ran.next(), 4);
    }

    fn a_cancelled_task_does_not_run_again_after_its_replica_is_taken_for_dead(db: &Db) {
        let (queue, _blocker) = in_every_state(db);
        assert_eq!(queue.cancel(&in_state(State::Running)), Ok(1));
        db.app().run("DELETE FROM pool_factory_owners");
        let ran = db.receive(&db.queue::<u32>(), 1);
        await_numbers(&queue, &Filter::all(), &[1, 2, 5, 6]);
        assert_eq!(sorted(ran.so_far()), [4, 7, 8]);
    }

    fn a_cancel_that_races_with_failures_is_not_undone_by_the_retries(db: &Db) {
        let (operator, runs) = (db.queue::<u32>(), Counter::new());
        // A store that has been in use for a while has high ids, and is searched in another way.
        db.app().run(match db.kind {
            Kind::Sqlite => "INSERT INTO pool_factory_tasks (id, queue, priority, state, due, payload) VALUES (1000000, 'old', 0, 5, 0, '0')",
            _ => "SELECT setval('pool_factory_tasks_id_seq', 1000000)",
        });
        for name in ["one", "two"] {
            let (queue, runs) = (db.queue().retry(std::iter::repeat(ms(0))), runs.clone());
            queue.serve(&db.pool(name, 2), move |_: u32| { runs.bump(); Err("down") }).unwrap();
        }
        for _ in 0..10 {
            operator.push_all(0..30).unwrap();
            (0..6).for_each(|number| operator.task(&number).key(number % 3).push().unwrap());
            runs.wait_for(runs.get() + 60);
            assert_eq!(operator.cancel(&Filter::all()), Ok(36));
            await_counts(&operator, [0, 0, 0]);
        }
    }

    fn cancel_goes_through_many_tasks_in_pieces_while_pushes_go_on(db: &Db) {
        let queue = db.queue::<u32>();
        queue.push_all(0..2500).unwrap();
        let push_between = |piece: Result<u64, _>| {
            queue.push(&7).unwrap();
            piece.unwrap()
        };
        assert_eq!(Vec::from_iter(queue.cancel_in_pieces(&Filter::all()).map(push_between)), [1000, 1000, 500]);
        assert_eq!(numbers(&queue, &Filter::all()), [7; 3]);
    }

    fn retry_now_takes_dead_letters_and_retries_but_delayed_tasks_only_if_they_are_named(db: &Db) {
        let (queue, _blocker) = in_every_state(db);
        queue.task(&9).delay(DAY).push().unwrap();
        queue.task(&10).delay(DAY).unique_key("later").push().unwrap();
        let ran = db.receive(&db.queue::<u32>(), 1);
        assert_eq!(ran.take(2), [7, 8]);
        for nothing in [Filter::all().key("late"), in_state(State::Running), in_state(State::Waiting)] {
            assert_eq!(queue.retry_now(&nothing), Ok(0), "{nothing:?}");
        }
        assert_eq!(queue.retry_now(&Filter::all()), Ok(2));
        assert_eq!(sorted(ran.take(2)), [1, 2]);
        for task in &listed(&queue, &in_state(State::Delayed))[..2] {
            assert_eq!(queue.retry_now(&Filter::all().id(task.id)), Ok(1));
            assert_eq!(ran.next(), number_in(task));
        }
        assert_eq!(queue.retry_now(&in_state(State::Delayed)), Ok(2));
        assert_eq!(sorted(ran.take(2)), [9, 10]);
    }

    fn retry_now_keeps_the_failures_of_a_retry_and_gives_a_dead_letter_all_its_retries(db: &Db) {
        let (queue, (sender, runs)) = (db.queue().retry([HOUR]), inbox());
        let handler = move |_: u32, attempt: Attempt| {
            sender.send(attempt.number()).unwrap();
            Err("down")
        };
        queue.serve_with(&db.pool("jobs", 1), handler).unwrap();
        queue.push(&1).unwrap();
        for state in [State::Retrying, State::Dead, State::Retrying] {
            await_one(&queue, state);
            assert_eq!(queue.retry_now(&Filter::all().error_contains("up")), Ok(0));
            assert_eq!(queue.retry_now(&Filter::all().error_contains("down")), Ok(1));
        }
        assert_eq!(runs.take(4), [1, 2, 1, 2]);
    }

    fn retry_now_takes_each_letter_once_though_they_die_again_meanwhile(db: &Db) {
        let (queue, (sender, ran)) = (bury(db, 2500), inbox());
        let handler = move |number| {
            sender.send(number).unwrap();
            Err("still down")
        };
        queue.serve(&db.pool("jobs", 2), handler).unwrap();
        let let_them_die = |piece: Result<u64, _>| {
            await_counts(&queue, [0, 0, 2500]);
            piece.unwrap()
        };
        assert_eq!(queue.retry_now_in_pieces(&Filter::all()).take(9).map(let_them_die).sum::<u64>(), 2500);
        assert_eq!(sorted(ran.so_far()), Vec::from_iter(0..2500));
        assert_eq!(queue.retry_now(&in_state(State::Dead)), Ok(2500));
    }

    fn dead_letters_of_one_key_run_again_one_at_a_time_and_in_order(db: &Db) {
        let queue = db.queue::<u32>().retry([]);
        (0..20).for_each(|number| queue.task(&number).key("k").push().unwrap());
        queue.serve(&db.pool("jobs", 2), |_| Err("down")).unwrap();
        await_counts(&queue, [0, 0, 20]);
        queue.stop();
        assert_eq!(queue.retry_now(&Filter::all()), Ok(20));
        assert_eq!(db.receive(&queue, 4).take(20), Vec::from_iter(0..20));
    }

    fn a_pause_lasts_across_restarts_and_holds_for_one_queue_only(db: &Db) {
        db.queue::<u32>().pause().unwrap();
        let store = Store::open(&db.address).unwrap();
        let (sender, ran) = inbox();
        let [paused, other] = ["jobs", "other"].map(|name| {
            let (queue, sender) = (store.queue::<u32>(name).unwrap(), sender.clone());
            queue.serve(&db.registry.get("jobs"), move |number| sender.send(number)).unwrap();
            queue
        });
        paused.push(&1).unwrap();
        paused.task(&2).key("k").push().unwrap();
        other.push(&3).unwrap();
        assert_eq!(ran.next(), 3);
        ran.assert_quiet();
        db.queue::<u32>().resume().unwrap();
        assert_eq!(sorted(ran.take(2)), [1, 2]);
    }

    fn the_async_calls_leave_their_thread_free_while_the_store_is_locked(db: &Db) {
        let (queue, app) = (db.queue::<u32>(), db.app());
        app.lock_store();
        let mut pushing = pin!(queue.push_all_async([1, 2]));
        assert_eq!(block_on(poll_once(&mut pushing)), None);
        app.run("COMMIT");
        assert_eq!(block_on(pushing), Ok(()));

        queue.task(&3).delay(HOUR).push().unwrap();
        app.lock_store();
        let mut retrying = pin!(queue.retry_now_async(&in_state(State::Delayed)));
        let mut pausing = pin!(queue.pause_async());
        assert_eq!((block_on(poll_once(&mut pausing)), block_on(poll_once(&mut retrying))), (None, None));
        app.run("COMMIT");
        assert_eq!((block_on(pausing), block_on(retrying)), (Ok(()), Ok(1)));

        // A router or `tokio::spawn` needs them all to be `Send`.
        let address = db.address.clone();
        let admin_page = async move {
            let store = Store::open_async(address).await?;
            let queue = store.queue::<u32>(&store.queues_async().await?[0])?;
            let was_paused = queue.stats_async().await?.is_paused;
            queue.resume_async().await?;
            let due = in_state(State::Waiting);
            let sizes = (queue.count_async(&due).await?, queue.tasks_async(&due, 0, 2).await?.len());
            Ok::<_, Error>((was_paused, sizes, queue.schedules_async().await?.len()))
        };
        assert_eq!(thread::spawn(|| block_on(admin_page)).join().unwrap(), Ok((true, (3, 2), 0)));
        assert!(!queue.stats().unwrap().is_paused);
    }

    fn a_call_that_is_dropped_before_its_turn_is_not_made(db: &Db) {
        let (queue, app) = (db.queue::<u32>(), db.app());
        app.lock_store();
        let mut pausing = pin!(queue.pause_async());
        assert_eq!(block_on(poll_once(&mut pausing)), None);
        assert_eq!(block_on(poll_once(queue.resume_async())), None);
        app.run("COMMIT");
        block_on(pausing).unwrap();
        assert!(queue.stats().unwrap().is_paused);
    }

    fn a_pause_lets_a_running_task_end(db: &Db) {
        let (queue, blocker, (sender, was_cancelled)) = (db.queue(), Blocker::new(), inbox());
        let gate = blocker.clone();
        let handler = move |_: u32| {
            gate.wait();
            sender.send(task::is_cancelled())
        };
        queue.push_all([1, 2]).unwrap();
        queue.serve(&db.pool("jobs", 1), handler).unwrap();
        blocker.wait_for_arrivals(1);
        queue.pause().unwrap();
        drop(blocker);
        assert!(!was_cancelled.next());
        await_counts(&queue, [1, 0, 0]);
    }
}

on! { [sqlite, postgres]
    fn a_large_backlog_with_late_ids_is_paged_from_its_first_task(db: &Db) {
        // The task with the lowest id is the last one in the index, which is in the order of due times.
        db.queue::<u32>();
        let own_ids = if db.kind == Kind::Sqlite { "" } else { "OVERRIDING SYSTEM VALUE" };
        db.app().run(&format!(
            "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 222000)
             INSERT INTO pool_factory_tasks (id, queue, priority, state, due, payload) {own_ids}
             SELECT CASE WHEN n <= 21000 THEN n ELSE n + 1000000 END,
                 CASE WHEN n <= 21000 THEN 'other' ELSE 'jobs' END, 0, 0,
                 CASE WHEN n = 21001 THEN 1 ELSE 0 END, '0' FROM numbers"
        ));
        let page = db.queue::<u32>().tasks(&Filter::all(), 0, 3).unwrap();
        assert_eq!(Vec::from_iter(page.iter().map(|task| task.id)), [1_021_001, 1_021_002, 1_021_003]);
    }
}
