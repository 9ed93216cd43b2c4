//! A store that is opened in a sandbox follows its clock.

use pool_factory::durable::{Attempt, Filter, State};
use pool_factory::testing::Sandbox;
use pool_factory::{PoolFactory, task};

use crate::fixture::*;
use crate::stored::*;

on! { [sqlite, postgres, pgbouncer]
    fn delays_and_times_follow_the_clock(db: &Db) {
        let (sandbox, (sender, ran)) = (Sandbox::new(), inbox());
        let queue = db.queue::<u32>();
        queue.serve(&PoolFactory::get("jobs"), move |number| sender.send(number)).unwrap();
        sandbox.advance(30 * DAY);
        queue.task(&1).delay(HOUR).push().unwrap();
        queue.task(&2).delay(2 * HOUR).key("k").push().unwrap();
        queue.task(&3).at(sandbox.now() + 3 * HOUR).push().unwrap();
        queue.task(&4).at(sandbox.now() + 4 * HOUR).unique_key("k").push().unwrap();
        let statement = queue.task(&5).delay(5 * HOUR).statement().unwrap();
        let literal = format!("'{}'", statement.parameter());
        db.app().run(&statement.sql().replace(if db.kind == Kind::Sqlite { "?" } else { "$1" }, &literal));
        for number in 1..=5 {
            sandbox.advance(55 * MINUTE);
            assert_eq!(ran.so_far(), [0; 0]);
            sandbox.advance(5 * MINUTE);
            assert_eq!(ran.so_far(), [number]);
        }
    }
}

on! { [sqlite, postgres]
    fn retries_and_the_age_follow_the_clock(db: &Db) {
        let (sandbox, (sender, runs)) = (Sandbox::new(), inbox());
        let queue = db.queue::<u32>().retry([HOUR, 2 * HOUR]);
        let handler = move |_, attempt: Attempt| {
            let hours = (attempt.age() + MINUTE).as_secs() / 3600;
            if hours == 1 {
                attempt.retry_after(10 * HOUR);
            }
            sender.send((attempt.number(), hours)).unwrap();
            Err("down")
        };
        queue.serve_with(&PoolFactory::get("jobs"), handler).unwrap();
        queue.push(&1).unwrap();
        sandbox.advance(std::time::Duration::MAX);
        assert_eq!(runs.so_far(), [(1, 0), (2, 1), (2, 11), (3, 13)]);
        assert_eq!(counts(&queue), [0, 0, 1]);
    }

    fn a_timeout_follows_the_clock_and_a_lease_does_not(db: &Db) {
        let (sandbox, (sender, started)) = (Sandbox::new(), inbox());
        let replicas = [db.queue::<u32>(), db.queue()].map(|queue| queue.retry([]).timeout(DAY));
        for queue in &replicas {
            let sender = sender.clone();
            let handler = move |number| {
                sender.send(number).unwrap();
                task::sleep(7 * DAY)
            };
            queue.serve(&PoolFactory::get("jobs"), handler).unwrap();
        }
        replicas[0].push(&1).unwrap();
        sandbox.advance(23 * HOUR);
        let stats = replicas[0].stats().unwrap();
        assert_eq!((stats.running, stats.replicas, (stats.oldest_running + MINUTE).as_secs() / 3600), (1, 2, 23));
        sandbox.advance(HOUR);
        assert_eq!(numbers(&replicas[0], &in_state(State::Dead).error_contains("timed out")), [1]);
        assert_eq!(started.so_far(), [1]);
    }

    fn a_handlers_panic_fails_the_test_even_if_its_retry_succeeds(db: &Db) {
        let (sandbox, queue) = (Sandbox::new(), db.queue::<u32>());
        let handler = |_, attempt: Attempt| match attempt.number() {
            1 => panic_quietly("wrong address"),
            _ => OK,
        };
        queue.serve_with(&PoolFactory::get("jobs"), handler).unwrap();
        queue.push(&1).unwrap();
        sandbox.advance(HOUR);
        assert_eq!(counts(&queue), [0, 0, 0]);
        let failure = std::panic::catch_unwind(|| drop(sandbox)).unwrap_err();
        let text = failure.downcast_ref::<String>().unwrap();
        assert!(text.contains("of queue \"jobs\": wrong address"), "{text}");
    }

    fn a_store_that_was_opened_outside_keeps_the_real_time(db: &Db) {
        let queue = db.queue::<u32>();
        let sandbox = Sandbox::new();
        queue.serve(&PoolFactory::get("jobs"), |_| OK).unwrap();
        queue.task(&1).delay(HOUR).push().unwrap();
        sandbox.advance(DAY);
        assert_eq!(numbers(&queue, &Filter::all()), [1]);
    }
}

/// Runs a test as `#[tokio::test]` does.
#[cfg(feature = "tokio")]
fn on_one_thread(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
}

#[cfg(feature = "tokio")]
on! { [sqlite, postgres]
    fn a_day_of_retries_of_an_async_handler_passes_without_sleeping(db: &Db) {
        on_one_thread(async {
            let (sandbox, (sender, runs)) = (Sandbox::new(), inbox());
            let queue = db.queue::<u32>();
            let handler = move |_, attempt: Attempt| {
                sender.send(attempt.number()).unwrap();
                async {
                    tokio::task::yield_now().await;
                    Err("down")
                }
            };
            queue.serve_async(&PoolFactory::get("jobs"), handler).unwrap();
            let began = std::time::Instant::now();
            queue.push_async(&1).await.unwrap();
            sandbox.advance_async(2 * DAY).await;
            println!("{:?}: the default retries took {:?}", db.kind, began.elapsed());
            assert_eq!(runs.so_far(), Vec::from_iter(1..=39));
            assert!(minutes_until_due(&await_one(&queue, State::Dead)) > 12 * 60);
        });
    }

    fn settling_waits_for_async_handlers_their_real_timers_and_what_they_push(db: &Db) {
        on_one_thread(async {
            let (sandbox, (sender, ran)) = (Sandbox::new(), inbox());
            let queue = db.queue::<u32>();
            let own = queue.clone();
            let handler = move |number, _| {
                let (own, sender) = (own.clone(), sender.clone());
                async move {
                    tokio::time::sleep(ms(30)).await;
                    sender.send(number).unwrap();
                    if number < 5 { own.task(&(number + 1)).key("k").push_async().await } else { Ok(()) }
                }
            };
            queue.serve_async(&PoolFactory::get("jobs"), handler).unwrap();
            queue.push_async(&1).await.unwrap();
            sandbox.settle_async().await;
            assert_eq!((ran.so_far(), counts(&queue)), (vec![1, 2, 3, 4, 5], [0, 0, 0]));
            assert!(sandbox.elapsed().is_zero());
        });
    }

    fn a_slow_async_handler_is_not_taken_for_hung_while_it_makes_progress(db: &Db) {
        on_one_thread(async {
            let (sandbox, queue) = (Sandbox::new(), db.queue::<u32>().retry([]).timeout(MINUTE));
            let handler = |_, _| async {
                // Each of the two steps takes longer than a handler may be idle.
                std::thread::sleep(ms(900));
                for _ in 0..90 {
                    tokio::time::sleep(ms(10)).await;
                }
                OK
            };
            queue.serve_async(&PoolFactory::get("jobs"), handler).unwrap();
            queue.push_async(&1).await.unwrap();
            sandbox.advance_async(HOUR).await;
            assert_eq!(counts(&queue), [0, 0, 0]);
        });
    }

    fn an_async_handler_that_hangs_times_out_by_the_clock(db: &Db) {
        on_one_thread(async {
            let sandbox = Sandbox::new();
            let queue = db.queue::<u32>().retry([]).timeout(HOUR);
            let handler = |_, _| async {
                // This is tokio's timer, so the sandbox does not end it.
                tokio::time::sleep(10 * MINUTE).await;
                OK
            };
            queue.serve_async(&PoolFactory::get("jobs"), handler).unwrap();
            queue.push_async(&1).await.unwrap();
            sandbox.advance_async(55 * MINUTE).await;
            assert_eq!(counts(&queue), [0, 1, 0]);
            sandbox.advance_async(5 * MINUTE).await;
            assert_eq!(numbers(&queue, &in_state(State::Dead).error_contains("timed out")), [1]);
        });
    }

    fn a_test_can_expect_the_panic_of_an_async_handler(db: &Db) {
        on_one_thread(async {
            let (sandbox, queue) = (Sandbox::new(), db.queue::<u32>());
            let handler = |number, _| async move { if number == 1 { panic_quietly("wrong address") } else { Err("down") } };
            queue.serve_async(&PoolFactory::get("jobs"), handler).unwrap();
            queue.push_all([1, 2]).unwrap();
            sandbox.settle_async().await;
            assert_eq!(sandbox.take_panics(), ["wrong address"]);
        });
    }

    fn a_schedule_feeds_an_async_handler(db: &Db) {
        on_one_thread(async {
            let (sandbox, (sender, ran)) = (Sandbox::new(), inbox());
            let queue = db.queue::<u32>();
            let handler = move |number, _| std::future::ready(sender.send(number));
            queue.serve_async(&PoolFactory::get("jobs"), handler).unwrap();
            let daily = pool_factory::durable::Schedule::every(DAY);
            let now = sandbox.now();
            sandbox.advance_async(daily.next_after(now).unwrap().duration_since(now).unwrap() + HOUR).await;
            queue.recur("nightly", daily, &1).unwrap();
            sandbox.advance_async(7 * DAY).await;
            assert_eq!(ran.so_far(), [1; 7]);
        });
    }
}
