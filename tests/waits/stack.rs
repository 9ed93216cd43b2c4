//! Our use of the stack does not grow with the work. A failure here aborts the whole binary.

use pool_factory::{Overflow, Pool, RejectReason, Scope, TaskHandle};

use crate::support::*;

#[test]
fn a_task_that_is_handed_back_again_and_again_still_runs() {
    watchdog(|| {
        let (registry, ran) = (pool_factory::Registry::new(), Counter::new());
        let config = Backend::Fixed.config(1).queue_capacity(0).overflow(Overflow::Reject);
        let pool = pool_with(&registry, "work", config);
        let _blocker = occupy(&pool, 1);
        let mut task: Box<dyn FnOnce() + Send> = Box::new(ran.task());
        for _ in 0..30_000 {
            task = pool.try_execute(task).unwrap_err().into_task();
            task = pool.submit(task).unwrap_err().into_task();
            task = pool.schedule(HOUR, task).unwrap_err().into_task();
            let refused = pool.execute_batch([task]).unwrap_err();
            assert_eq!(refused.reason(), RejectReason::Full);
            task = refused.into_tasks().next().unwrap();
        }
        task();
        assert_eq!(ran.get(), 1);
    });
}

fn nest(pools: [Pool; 2], call: Call, depth: u64) -> u64 {
    let [first, second] = pools;
    match depth {
        0 => 0,
        _ => 1 + call.on(&first.clone(), move || nest([second, first], call, depth - 1)),
    }
}

#[test]
fn tasks_can_wait_for_each_other_thousands_deep() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 2);
        for (call, depth) in [(Call::Join, 5_000), (Call::Group, 1_000), (Call::Scope, 1_000)] {
            assert_eq!(nest([pool.clone(), pool.clone()], call, depth), depth);
        }
    });
}

#[test]
fn a_chain_of_joins_can_go_back_and_forth_between_two_pools() {
    each_backend(|registry, backend| {
        let pools = ["a", "b"].map(|name| backend.named(registry, name, backend.config(1)));
        assert_eq!(nest(pools, Call::Join, 200), 200);
    });
}

#[test]
fn a_chain_of_tasks_that_their_callers_run_ends() {
    fn hand_on(pool: Pool, left: u32, done: Counter) {
        match left {
            0 => done.bump(),
            _ => pool.clone().execute(move || hand_on(pool, left - 1, done)).unwrap(),
        }
    }
    each_backend(|registry, backend| {
        let config = backend.config(1).queue_capacity(0).overflow(Overflow::CallerRuns);
        let done = Counter::new();
        hand_on(backend.named(registry, "work", config), 10_000, done.clone());
        done.wait_for(1);
    });
}

#[cfg(feature = "rayon")]
#[test]
fn installs_can_nest_thousands_deep() {
    fn install(pool: &Pool, depth: u64) -> u64 {
        if depth == 0 { 0 } else { 1 + pool.install(|| install(pool, depth - 1)).unwrap() }
    }
    watchdog(|| {
        for (threads, stack_size) in [(1, 2 << 20), (2, 256 << 10)] {
            let registry = pool_factory::Registry::new();
            let config = Backend::Compute.config(threads).stack_size(stack_size);
            assert_eq!(install(&pool_with(&registry, "cpu", config), 5_000), 5_000);
        }
    });
}

#[test]
fn the_destructor_of_a_withdrawn_task_can_withdraw_the_next() {
    each_backend(|registry, backend| {
        let (pool, mut last) = (backend.pool(registry, 1), None::<TaskHandle<()>>);
        pool.pause();
        for _ in 0..20_000 {
            let earlier = last.take();
            let guard = OnDrop::new(move || assert!(earlier.is_none_or(|it| it.cancel())));
            last = Some(pool.submit(guard.into_task()).unwrap());
        }
        assert!(last.unwrap().cancel());
        assert_eq!(pool.stats().withdrawn, 20_000);
    });
}

#[test]
fn the_destructor_of_an_evicted_task_can_evict_the_next() {
    fn submit(pool: Pool, left: u32) {
        let own = pool.clone();
        let guard =
            OnDrop::new(move || (0..left.min(1)).for_each(|_| submit(own.clone(), left - 1)));
        pool.execute(guard.into_task()).unwrap();
    }

    each_backend(|registry, backend| {
        let config = backend.config(1).queue_capacity(0).overflow(Overflow::DropOldest);
        let pool = backend.named(registry, "work", config);
        pool.pause();
        (0..2).for_each(|_| submit(pool.clone(), 10_000));
        assert_eq!(pool.stats().dropped, 20_001);
    });
}

#[test]
fn the_values_of_a_scope_can_each_add_a_task_when_they_are_dropped() {
    struct AddsTask<'scope, 'env>(&'scope Scope<'scope, 'env>, &'scope Counter);

    impl Drop for AddsTask<'_, '_> {
        fn drop(&mut self) {
            self.0.execute(self.1.task()).unwrap();
        }
    }

    watchdog(|| {
        let registry = pool_factory::Registry::new();
        let (pool, ran) = (registry.get("work"), &Counter::new());
        pool.pause();
        let ended = pool.scope(|scope| {
            (0..30_000).for_each(|_| drop(scope.submit(move || AddsTask(scope, ran)).unwrap()));
            pool.resume();
            pool.wait_idle();
            scope.execute(|| ()).unwrap();
        });
        assert!(ended.is_ok() && ran.get() == 30_000);
    });
}
