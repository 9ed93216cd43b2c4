//! Handlers that are futures: where they run, and what drops them.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use pool_factory::PoolConfig;
use pool_factory::durable::{Attempt, Error, Filter, Queue, State};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use crate::fixture::*;
use crate::handlers::assert_in_snapshot;
use crate::stored::*;

pub fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).thread_name("app").enable_all().build().unwrap()
}

/// Handlers that never end by themselves.
struct Hanging {
    /// The number of each attempt that starts.
    started: Inbox<u32>,
    dropped: Counter,
}

fn serve_hanging(db: &Db, queue: &Queue<u32>, runtime: &Runtime) -> Hanging {
    let ((sender, started), dropped, _inside) = (inbox(), Counter::new(), runtime.enter());
    let drops = dropped.clone();
    let handler = move |_, attempt: Attempt| {
        let (sender, held) = (sender.clone(), drops.on_drop());
        async move {
            let _held = held;
            sender.send(attempt.number())?;
            pending::<()>().await;
            sender.send(0)
        }
    };
    queue.serve_async(&db.pool("workers", 3), handler).unwrap();
    Hanging { started, dropped }
}

#[track_caller]
fn assert_back_uncounted(queue: &Queue<u32>, tasks: u64) {
    await_counts(queue, [tasks, 0, 0]);
    for task in listed(queue, &Filter::all()) {
        assert_eq!(
            (task.state, task.attempts, task.crashes, task.error),
            (State::Waiting, 0, 0, None)
        );
    }
}

on! { [sqlite, postgres, pgbouncer]
    fn handlers_run_on_the_callers_runtime_and_leave_the_pools_thread_free(db: &Db) {
        let (queue, pool, runtime) = (db.queue().concurrency(200), db.pool("jobs", 1), runtime());
        let ((sender, threads), permits, _inside) = (inbox(), Arc::new(Semaphore::new(0)), runtime.enter());
        let gate = Arc::clone(&permits);
        let handler = move |_: u32, _| {
            let (sender, gate) = (sender.clone(), Arc::clone(&gate));
            async move {
                sender.send(thread::current().name().map(String::from)).unwrap();
                gate.acquire().await.map(drop)
            }
        };
        queue.push_all(0..500).unwrap();
        queue.serve_async(&pool, handler).unwrap();
        assert_eq!(threads.take(200), vec![Some("app".into()); 200]);
        assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
        assert_eq!(counts(&queue), [300, 200, 0]);
        permits.add_permits(1);
        await_counts(&queue, [0, 0, 0]);
        assert_eq!(threads.so_far().len(), 300);
    }
}

on! { [sqlite, postgres]
    fn serving_outside_a_runtime_is_an_error(db: &Db) {
        let served = db.queue().serve_async(&db.pool("jobs", 1), |_: u32, _| async { OK });
        assert_eq!(served, Err(Error::NoRuntime));
    }

    fn the_default_concurrency_is_the_pools_max_threads(db: &Db) {
        let (queue, runtime) = (db.queue(), runtime());
        queue.push_all(0..10).unwrap();
        let hanging = serve_hanging(db, &queue, &runtime);
        hanging.started.take(3);
        hanging.started.assert_quiet();
        assert_eq!(counts(&queue), [7, 3, 0]);
    }

    fn concurrency_holds_however_quick_the_tasks_are_and_however_small_the_pool_is(db: &Db) {
        let pool = pool_with(&db.registry, "small", PoolConfig::new().threads(1).queue_capacity(100));
        let (queue, runtime, (sender, peaks)) = (db.queue().concurrency(20), runtime(), inbox());
        let (running, _inside) = (Arc::new(AtomicUsize::new(0)), runtime.enter());
        let handler = move |_: u32, _| {
            let running = Arc::clone(&running);
            sender.send(running.fetch_add(1, SeqCst) + 1).unwrap();
            async move {
                tokio::time::sleep(ms(5)).await;
                running.fetch_sub(1, SeqCst);
                OK
            }
        };
        queue.push_all(0..1000).unwrap();
        queue.serve_async(&pool, handler).unwrap();
        assert_eq!(peaks.take(1000).into_iter().max(), Some(20));
    }

    fn errors_panics_and_wishes_count_as_for_a_blocking_handler(db: &Db) {
        let (queue, runtime) = (db.queue().retry([HOUR]), runtime());
        let _inside = runtime.enter();
        let handler = |number: u32, attempt: Attempt| {
            if number == 1 {
                panic_quietly("down before the future");
            }
            async move {
                let piece = attempt.clone();
                match number {
                    2 => panic_quietly("down in the future"),
                    4 | 6 => tokio::spawn(async move { piece.give_up() }).await.unwrap(),
                    5 => attempt.retry_after(DAY),
                    _ => {}
                }
                if number == 6 { OK } else { Err("down") }
            }
        };
        queue.push_all(1..=6).unwrap();
        queue.serve_async(&db.pool("jobs", 6), handler).unwrap();
        await_numbers(&queue, &Filter::all().error_contains("down"), &[1, 2, 3, 4, 5]);
        await_counts(&queue, [4, 0, 1]);
        let ends: Vec<_> = listed(&queue, &Filter::all()).iter().map(|it| (it.attempts, minutes_until_due(it))).collect();
        assert_eq!(ends, [(1, 60), (1, 60), (1, 60), (1, 0), (0, 1440)]);
    }

    fn the_drain_waits_for_a_handler(db: &Db) {
        let (queue, runtime, (sender, started)) = (db.queue(), runtime(), inbox());
        let (permits, _inside) = (Arc::new(Semaphore::new(0)), runtime.enter());
        let gate = Arc::clone(&permits);
        let handler = move |number: u32, _| {
            let gate = Arc::clone(&gate);
            sender.send(number).unwrap();
            async move { gate.acquire().await.map(drop) }
        };
        queue.push_all(0..5).unwrap();
        queue.serve_async(&db.pool("jobs", 2), handler).unwrap();
        started.take(2);
        let report = during_drain(&db.registry, patient(), || {
            thread::sleep(MOMENT);
            permits.add_permits(1);
        });
        assert!(report.is_clean() && (report.drained(), report.handed_over()) == (2, 0), "{report}");
        assert_eq!(counts(&queue), [3, 0, 0]);
    }

    fn the_deadline_drops_a_handler_and_hands_its_task_over(db: &Db) {
        let (queue, runtime) = (db.queue().retry([]).concurrency(50), runtime());
        queue.push_all(0..50).unwrap();
        let hanging = serve_hanging(db, &queue, &runtime);
        hanging.started.take(50);
        let report = db.registry.shutdown_all_with(hasty());
        assert!(report.is_clean() && report.handed_over() == 50, "{report}");
        assert_eq!((hanging.dropped.get(), counts(&queue)), (50, [50, 0, 0]));
        assert_back_uncounted(&queue, 50);
    }

    fn the_reports_text_counts_a_task_that_is_handed_over_only_as_that(db: &Db) {
        let (queue, runtime) = (db.queue(), runtime());
        queue.push_all(0..3).unwrap();
        serve_hanging(db, &queue, &runtime).started.take(3);
        let _timer = db.pool("plain", 1).schedule(HOUR, || ()).unwrap();
        let text = db.registry.shutdown_all_with(hasty()).to_string();
        assert!(text.contains(": 0 drained, 1 dropped, 0 abandoned, 3 handed over\n"), "{text}");
    }

    fn the_runtime_goes_on_while_the_deadline_waits_for_a_locked_database(db: &Db) {
        let runtime = Builder::new_multi_thread().worker_threads(1).build().unwrap();
        let (queue, app) = (db.queue(), db.app());
        let hanging = serve_hanging(db, &queue, &runtime);
        queue.push(&1).unwrap();
        hanging.started.next();
        app.lock_store();
        let report = thread::scope(|scope| {
            let drain = scope.spawn(|| db.registry.shutdown_all_with(options(0, 20_000)));
            hanging.dropped.wait_for(1);
            // If the only thread waited for the commit, this would run after the store had given up.
            runtime.block_on(runtime.spawn(async {})).unwrap();
            assert_eq!(db.registry.get("workers").stats().running, 1);
            app.run("COMMIT");
            drain.join().unwrap()
        });
        assert_eq!((report.handed_over(), counts(&queue)), (1, [1, 0, 0]));
    }

    fn a_timeout_drops_a_handler_and_counts_as_a_failure(db: &Db) {
        let (queue, runtime) = (db.queue().retry([ms(1)]).timeout(ms(100)), runtime());
        let hanging = serve_hanging(db, &queue, &runtime);
        let ((), took) = timed(|| {
            queue.push(&1).unwrap();
            hanging.dropped.wait_for(2);
        });
        assert_on_time(took, ms(200));
        let letter = await_one(&queue, State::Dead);
        assert!(letter.attempts == 2 && letter.error.as_ref().unwrap().contains("timed out"), "{letter:?}");
        assert_eq!(hanging.started.so_far(), [1, 2]);
    }

    fn a_cancel_on_another_replica_drops_only_that_handler(db: &Db) {
        let (queue, other, runtime) = (db.queue(), db.queue::<u32>(), runtime());
        let hanging = serve_hanging(db, &queue, &runtime);
        (1..=2).for_each(|number| queue.task(&number).key(number).push().unwrap());
        hanging.started.take(2);
        let cancelling = runtime.spawn(other.cancel_async(&Filter::all().key(1)));
        assert_eq!(runtime.block_on(cancelling).unwrap(), Ok(1));
        await_numbers(&other, &Filter::all(), &[2]);
        assert_eq!((hanging.dropped.get(), hanging.started.so_far()), (1, vec![]));
    }

    fn a_lost_lease_drops_a_handler_and_counts_no_failure(db: &Db) {
        let (queue, runtime) = (db.queue().retry([]), runtime());
        let hanging = serve_hanging(db, &queue, &runtime);
        queue.push(&1).unwrap();
        assert_eq!(hanging.started.next(), 1);
        db.app().run("DELETE FROM pool_factory_owners");
        hanging.dropped.wait_for(1);
        assert_eq!(hanging.started.next(), 1);
    }

    fn a_runtime_that_ends_first_gives_its_tasks_back_and_ends_the_serve(db: &Db) {
        let (queue, runtime) = (db.queue().retry([]).concurrency(200), runtime());
        queue.push_all(0..300).unwrap();
        let hanging = serve_hanging(db, &queue, &runtime);
        hanging.started.take(200);
        drop(runtime);
        assert_back_uncounted(&queue, 300);
        eventually("nobody serves", || queue.stats().unwrap().replicas == 0);
        assert_eq!(sorted(db.receive(&queue, 2).take(300)), Vec::from_iter(0..300));
        let report = db.registry.shutdown_all_with(patient());
        assert!(report.is_clean(), "{report}");
    }

    fn a_runtime_that_ends_while_nothing_runs_ends_the_serve_too(db: &Db) {
        let (queue, runtime) = (db.queue(), runtime());
        let _hanging = serve_hanging(db, &queue, &runtime);
        eventually("it serves", || queue.stats().unwrap().replicas == 1);
        drop(runtime);
        queue.push(&1).unwrap();
        eventually("nobody serves", || queue.stats().unwrap().replicas == 0);
        assert_back_uncounted(&queue, 1);
    }

    fn an_error_that_the_end_of_the_runtime_causes_is_no_failure(db: &Db) {
        let (queue, runtime, blocker) = (db.queue().retry([]), runtime(), Blocker::new());
        let (gate, inside) = (blocker.clone(), runtime.enter());
        let handler = move |_: u32, _| {
            let gate = gate.clone();
            async move {
                // It is in the middle of a poll when `main` returns. An HTTP client spawns like this.
                gate.wait();
                tokio::spawn(async {}).await
            }
        };
        queue.serve_async(&db.pool("jobs", 1), handler).unwrap();
        drop(inside);
        let ended = Counter::new();
        let held = ended.on_drop();
        runtime.spawn(async move {
            let _held = held;
            pending::<()>().await;
        });
        queue.push(&1).unwrap();
        blocker.wait_for_arrivals(1);
        runtime.shutdown_background();
        ended.wait_for(1);
        drop(blocker);
        eventually("the run has ended", || counts(&queue)[1] == 0);
        assert_eq!(counts(&queue), [1, 0, 0]);
        assert_back_uncounted(&queue, 1);
    }

    fn stop_lets_a_running_handler_go_on(db: &Db) {
        let (queue, runtime) = (db.queue(), runtime());
        let hanging = serve_hanging(db, &queue, &runtime);
        queue.push(&1).unwrap();
        hanging.started.next();
        queue.stop();
        queue.push(&2).unwrap();
        hanging.started.assert_quiet();
        assert_eq!((hanging.dropped.get(), counts(&queue)), (0, [1, 1, 0]));
    }

    fn a_snapshot_names_the_queue_and_the_id_of_a_running_handler(db: &Db) {
        let (queue, runtime) = (db.queue(), runtime());
        let hanging = serve_hanging(db, &queue, &runtime);
        queue.push(&1).unwrap();
        hanging.started.next();
        assert_in_snapshot(db, await_one(&queue, State::Running).id);
    }
}
