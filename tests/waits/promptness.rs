//! Waits and iterators answer as soon as they can.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::thread;

use crate::support::*;

#[test]
fn one_idle_moment_releases_every_waiter() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        // On a busy machine a waiter may begin too late, which spoils only that round.
        assert_best_within(ms(500), || {
            let (first, later) = (occupy(&pool, 1), Blocker::new());
            let wait = || {
                let took = timed(|| pool.wait_idle_timeout(ms(600))).1;
                pool.execute(later.task()).unwrap();
                took
            };
            thread::scope(|scope| {
                let waiters = [(); 4].map(|()| scope.spawn(wait));
                thread::sleep(MOMENT);
                drop(first);
                waiters.map(|waiter| waiter.join().unwrap()).into_iter().max().unwrap()
            })
        });
    });
}

#[test]
fn a_map_hands_over_a_finished_result_before_it_reads_more() {
    each_backend(|registry, backend| {
        let (pool, read) = (backend.pool(registry, 2), Counter::new());
        let slow_input = (0..).inspect(|_| (pool.wait_idle(), read.bump()).1);
        assert_eq!(pool.map(slow_input, |item| item + 7).next().unwrap().unwrap(), 7);
        assert!(read.get() <= 2, "it read {} items", read.get());
    });
}

#[test]
fn a_map_hands_over_a_finished_result_while_the_pool_is_full() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(1));
        let (first, other, read) = (Gate::new(), Blocker::new(), Counter::new());
        // Once the first item is in, the pool becomes so full that its end leaves no room.
        let items = (0..3).inspect(|&item| {
            if item == 1 {
                pool.execute(other.task()).unwrap();
                let smaller = backend.config(1).queue_capacity(0);
                registry.configure("work", smaller).unwrap();
                read.bump();
            }
        });
        let wait = first.clone();
        let mut results = pool.map(items, move |item| (wait.wait(), item + 7).1);
        thread::scope(|scope| {
            scope.spawn(|| (read.wait_for(1), thread::sleep(MOMENT), first.open()));
            let (result, took) = timed(|| results.next().unwrap().unwrap());
            assert!(result == 7 && took < MOMENT + SLACK, "{result} came after {took:?}");
        });
        other.open();
        assert_eq!(Vec::from_iter(results.map(Result::unwrap)), [8, 9]);
        assert_eq!(pool.stats().rejected, 0);
    });
}

#[test]
fn dropping_a_map_withdraws_what_has_not_started() {
    each_backend(|registry, backend| {
        let (pool, gate, ran) = (backend.pool(registry, 1), Blocker::new(), Counter::new());
        let (all_read, held, counter) = (Gate::new(), gate.clone(), ran.clone());
        let opener = all_read.clone();
        let items = (0..10).inspect(move |&item| _ = (item == 9).then(|| opener.open()));
        let mut results = pool.map(items, move |item| match item {
            0 => all_read.wait(),
            _ => (counter.bump(), held.wait()).1,
        });
        results.next().unwrap().unwrap();
        drop((results, gate));
        pool.wait_idle();
        assert!(ran.get() <= 1 && pool.stats().withdrawn >= 8, "{:?}", pool.stats());
    });
}

#[test]
fn a_batch_does_not_read_ahead_in_an_iterator_that_takes_permits() {
    each_backend(|registry, backend| {
        let (give_back, permits) = mpsc::channel();
        give_back.send(()).unwrap();
        let tasks = permits.iter().take(200).map(|()| {
            let give_back = give_back.clone();
            move || _ = give_back.send(())
        });
        assert_eq!(backend.pool(registry, 2).execute_batch(tasks).unwrap(), 200);
    });
}

#[test]
fn thousands_of_tracked_futures_can_begin_to_wait_for_room_at_once() {
    each_backend(|registry, backend| {
        let full = backend.named(registry, "full", backend.config(1).queue_capacity(0));
        let (_blocker, web) = (occupy(&full, 1), registry.get("web"));
        let track = |_| Box::pin(web.track(full.execute_async(|| ())).unwrap());
        let mut futures: Vec<_> = (0..20_000).map(track).collect();
        let cx = &mut Context::from_waker(Waker::noop());
        let (are_pending, took) =
            timed(|| futures.iter_mut().all(|future| future.as_mut().poll(cx).is_pending()));
        assert!(are_pending && took < SLACK, "{took:?}");
    });
}

#[test]
fn a_future_that_waits_for_room_is_polled_about_twice() {
    const FUTURES: u64 = 500;
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(2).queue_capacity(2));
        let (blocker, polls) = (occupy(&pool, 2), Arc::new(AtomicU64::new(0)));
        let mut futures = tokio::task::JoinSet::new();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for _ in 0..FUTURES {
            let (submit, polls) = (pool.execute_async(|| ()), Arc::clone(&polls));
            let counted = async move {
                let mut submit = pin!(submit);
                poll_fn(|cx| (polls.fetch_add(1, Relaxed), submit.as_mut().poll(cx)).1).await
            };
            futures.spawn_on(counted, runtime.handle());
        }
        futures.spawn_on(async move { (drop(blocker), Ok(())).1 }, runtime.handle());
        assert!(runtime.block_on(futures.join_all()).iter().all(Result::is_ok));
        assert!(polls.load(Relaxed) <= FUTURES * 5 / 2, "{polls:?} polls");
    });
}
