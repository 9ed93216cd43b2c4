//! `map`: results in order, from a bounded window.

use std::cell::Cell;

use pool_factory::{JoinError, MapError, Overflow, PoolConfig, RejectReason};

use crate::support::*;

#[test]
fn results_come_in_the_items_order_though_they_finish_in_reverse() {
    each_backend(|registry, backend| {
        let finished = Counter::new();
        let results = backend.pool(registry, 4).map(0..4, move |item| {
            finished.wait_for(3 - item);
            finished.bump();
            item * 10
        });
        assert!(results.map(Result::unwrap).eq([0, 10, 20, 30]));
    });
}

#[test]
fn an_endless_input_is_read_lazily_and_only_a_window_ahead() {
    with_registry(|registry| {
        let (pool, read) = (registry.get("io"), Cell::new(0));
        let items = (0..).inspect(|_| read.set(read.get() + 1));
        let results = pool.map(items, |item: u32| item).window(5);
        assert_eq!(read.get(), 0);
        for (item, result) in (0..200).zip(results) {
            assert_eq!(result.unwrap(), item);
            assert!(read.get() <= item + 5, "{} items were read for result {item}", read.get());
        }
        pool.wait_idle();
        let stats = assert_balanced(&pool);
        assert_eq!(stats.completed + stats.withdrawn, u64::from(read.get()));
    });
}

#[test]
fn the_window_is_bounded_by_default_and_never_empty() {
    with_registry(|registry| {
        let pool = registry.get("io");
        assert_eq!(pool.map(0u64.., |item| item).next().unwrap().unwrap(), 0);
        assert!(pool.stats().accepted <= 4096);
        assert!(pool.map(0..3, |item| item).window(0).map(Result::unwrap).eq(0..3));
    });
}

#[test]
fn a_panic_takes_only_its_own_items_place() {
    with_registry(|registry| {
        let odd_panics = |item| if item == 1 { panic_quietly("odd") } else { item };
        let results: Vec<_> = registry.get("io").map(0..3, odd_panics).collect();
        assert!(matches!(results[..], [Ok(0), Err(MapError::Join(JoinError::Panicked(_))), Ok(2)]));
    });
}

#[test]
fn a_map_does_not_overflow_a_small_pool_by_itself() {
    with_registry(|registry| {
        use Overflow::{Block, CallerRuns, DropOldest, Reject};
        for overflow in [Block, Reject, CallerRuns, DropOldest] {
            let config = PoolConfig::new().threads(1).queue_capacity(2).overflow(overflow);
            let pool = pool_with(registry, "io", config);
            let results = pool.map(0..20, |item| {
                std::thread::sleep(ms(1));
                item
            });
            assert!(results.map(Result::ok).eq((0..20).map(Some)), "{overflow:?} lost an item");
            assert_eq!(pool.stats().rejected, 0, "{overflow:?}");
        }
    });
}

#[test]
fn items_that_a_shutdown_refuses_are_handed_back_in_their_places() {
    with_registry(|registry| {
        // The first item ends only once the second has been read.
        let read = Counter::new();
        let (items, seen) = ((0..5).inspect(|_| read.bump()), read.clone());
        let wait = move |item| (seen.wait_for(2), item).1;
        let mut results = registry.get("io").map(items, wait).window(2);
        assert_eq!(results.next().unwrap().unwrap(), 0);
        registry.shutdown_all();
        assert_eq!((results.next().unwrap().unwrap(), results.size_hint()), (1, (3, Some(3))));
        let by_hand = results.map(|result| match result {
            Err(MapError::Rejected(it)) if it.reason() == RejectReason::ShuttingDown => {
                it.into_task()()
            }
            other => panic!("{other:?}"),
        });
        assert!(by_hand.eq(2..5));
    });
}

#[test]
fn a_task_can_map_over_its_own_one_thread_pool() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        let own = pool.clone();
        let sum = pool.submit(move || own.map(1..=100, |n| n).sum::<Result<u32, _>>().unwrap());
        assert_eq!(sum.unwrap().join().unwrap(), 5050);
    });
}
