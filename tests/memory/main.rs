//! What tasks cost in memory, and that it comes back. The allocator counts for the whole process,
//! so each test has its own.

#[path = "../support/mod.rs"]
mod support;

mod counting;
mod task_options;

use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use counting::{ALLOCATIONS, LIVE_BYTES};
use pool_factory::{Lifecycle, Overflow, Phase, Pool, PoolConfig, Priority, Registry, task};
use support::*;

const TASKS: usize = 100_000;

/// What may stay behind whatever the number of tasks: less than a byte for each.
const OVERHEAD: usize = 64 << 10;

/// How soon memory must come back.
const GIVE_BACK: Duration = Duration::from_secs(2);

/// A pool whose one thread is busy, so that what it is given stays queued.
fn blocked_pool(registry: &Registry, name: &str) -> (Pool, Blocker) {
    let pool = pool_with(registry, name, PoolConfig::new().threads(1));
    let blocker = occupy(&pool, 1);
    (pool, blocker)
}

/// The bytes and the allocations that each queued task takes, if its closure holds `capture`.
fn cost_of<C: Copy + Send + 'static>(capture: C) -> (f64, f64) {
    let registry = Registry::new();
    let (pool, _blocker) = blocked_pool(&registry, "io");
    let task = move || _ = black_box(capture);
    assert_eq!(size_of_val(&task), size_of::<C>());

    let (bytes, allocations) = (LIVE_BYTES.load(Relaxed), ALLOCATIONS.load(Relaxed));
    (0..TASKS).for_each(|_| pool.execute(task).unwrap());
    let each = |now: &AtomicUsize, before| (now.load(Relaxed) - before) as f64 / TASKS as f64;
    (each(&LIVE_BYTES, bytes), each(&ALLOCATIONS, allocations))
}

#[track_caller]
fn assert_gives_back(work: impl FnOnce()) {
    let before = LIVE_BYTES.load(Relaxed);
    work();
    let (kept, began) = (|| LIVE_BYTES.load(Relaxed).saturating_sub(before), Instant::now());
    while kept() >= OVERHEAD {
        assert!(began.elapsed() < GIVE_BACK, "{} bytes did not come back", kept());
        thread::sleep(ms(10));
    }
}

#[test]
fn a_small_task_takes_at_most_80_bytes_and_no_allocation_of_its_own() {
    in_own_process(|| {
        for (bytes, allocations) in [cost_of(()), cost_of([7_u8; 32]), cost_of([7_u64; 4])] {
            assert!(bytes <= 80.0 && allocations < 0.05, "{bytes} bytes in {allocations}");
        }
    });
}

#[test]
fn a_large_task_takes_one_allocation() {
    in_own_process(|| {
        let (bytes, allocations) = cost_of([7_u8; 200]);
        assert!((200.0..300.0).contains(&bytes) && allocations < 1.05, "{bytes} in {allocations}");
    });
}

/// A caller holds the pool's lock from the moment that it has room, so the box must be made before.
#[test]
fn a_closure_too_large_for_the_queue_is_boxed_before_it_has_room() {
    const SIZE: usize = 30_000;
    fn large() -> impl FnOnce() + Send {
        let bytes = [7_u8; SIZE];
        move || _ = black_box(&bytes)
    }
    in_own_process(|| {
        let registry = Registry::new();
        let pool = pool_with(&registry, "full", PoolConfig::new().threads(1).queue_capacity(0));
        let blocker = occupy(&pool, 1);

        let mut future = Box::pin(pool.execute_async(large()));
        let before = LIVE_BYTES.load(Relaxed);
        assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert!(LIVE_BYTES.load(Relaxed) > before + SIZE * 3 / 4);
        drop(future);

        let before = LIVE_BYTES.load(Relaxed);
        let caller = thread::spawn(move || pool.execute(large()).is_ok());
        eventually("the closure is boxed", || LIVE_BYTES.load(Relaxed) > before + SIZE * 3 / 4);
        drop(blocker);
        assert!(caller.join().unwrap());
    });
}

#[test]
fn a_queue_takes_memory_only_as_it_fills() {
    in_own_process(|| {
        let registry = Registry::new();
        assert_gives_back(|| {
            pool_with(&registry, "huge", PoolConfig::new().queue_capacity(usize::MAX));
            registry.get("io").submit(|| ()).unwrap().join().unwrap();
        });
    });
}

#[test]
fn a_bursts_memory_comes_back_when_the_pool_is_idle() {
    in_own_process(|| {
        let registry = Registry::new();
        let (pool, blocker) = blocked_pool(&registry, "io");
        assert_gives_back(|| {
            (0..TASKS).for_each(|_| pool.execute(|| ()).unwrap());
            drop(blocker);
        });
    });
}

#[test]
fn tasks_that_leave_a_stuck_queue_leave_nothing_in_it() {
    in_own_process(|| {
        keep_warnings_off_stderr();
        let registry = Registry::new();
        let (pool, _blocker) = blocked_pool(&registry, "io");
        pool.execute(|| ()).unwrap();
        assert_gives_back(|| (0..TASKS).for_each(|_| _ = pool.submit(|| ()).unwrap().cancel()));

        let config = PoolConfig::new().threads(1).queue_capacity(10).overflow(Overflow::DropOldest);
        registry.configure("io", config).unwrap();
        assert_gives_back(|| (0..TASKS).for_each(|_| pool.execute(|| ()).unwrap()));
    });
}

#[test]
fn tokens_callbacks_and_timed_waits_leave_nothing_behind() {
    in_own_process(|| {
        let registry = Registry::new();
        let (stuck, _blocker) = blocked_pool(&registry, "stuck");
        let pool = pool_with(&registry, "io", PoolConfig::new().threads(1).queue_capacity(100));
        let listen = || drop(task::on_cancel(|| ()));
        assert_gives_back(|| {
            for _ in 0..10_000 {
                drop((pool.execute(listen).unwrap(), pool.submit(listen).unwrap()));
                assert!(!stuck.wait_idle_timeout(ms(0)));
            }
        });
    });
}

#[test]
fn one_survivor_does_not_pin_the_peak_of_timers_keys_or_rescues() {
    in_own_process(|| {
        let registry = Registry::new();
        let pool = pool_with(&registry, "io", PoolConfig::new().threads(2));
        let survivor = Blocker::new();
        pool.schedule_at_fixed_rate(HOUR, HOUR, || ()).unwrap();
        for _ in 0..2 {
            pool.task(survivor.task()).key("survivor").expire_after(HOUR).execute().unwrap();
        }
        survivor.wait_for_arrivals(1);
        let with_rescue = || pool.task_with((), |()| Ok::<_, String>(())).rescue(|(), _| ());
        let bursts: [&dyn Fn(usize); 5] = [
            &|_| pool.task(|| ()).delay(ms(1)).execute().unwrap(),
            &|key| pool.task(|| ()).key(key / 2).expire_after(HOUR).execute().unwrap(),
            &|_| pool.task(|| ()).key("one key").priority(Priority::Low).execute().unwrap(),
            &|_| with_rescue().expire_after(ms(1)).execute().unwrap(),
            &|_| pool.task(task::token).priority(Priority::High).submit().map(drop).unwrap(),
        ];
        for burst in bursts {
            assert_gives_back(|| {
                pool.pause();
                (0..TASKS / 4).for_each(burst);
                pool.resume();
                eventually("the burst is over", || pool.stats().queued == 1);
            });
        }
    });
}

#[test]
fn one_survivor_does_not_pin_the_peak_of_futures_or_of_a_group() {
    in_own_process(|| {
        let registry = Registry::new();
        let (full, _blocker) = blocked_pool(&registry, "full");
        registry.configure("full", PoolConfig::new().threads(1).queue_capacity(0)).unwrap();
        let pool = pool_with(&registry, "io", PoolConfig::new().threads(1));
        let futures = |_| {
            let (tracked, waiting) =
                (pool.track(full.closed()).unwrap(), full.execute_async(|| ()));
            let mut both = Box::pin(futures_lite::future::zip(tracked, waiting));
            assert!(both.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            both
        };
        let _survivor = futures(0);
        assert_gives_back(|| drop((0..TASKS / 4).map(futures).collect::<Vec<_>>()));

        let mut group = pool.group();
        assert_gives_back(|| {
            (0..TASKS / 4).for_each(|_| group.submit(|| ()).unwrap());
            assert!(group.wait_timeout(PATIENCE));
            assert_eq!(group.by_ref().take(TASKS / 4 - 1).count(), TASKS / 4 - 1);
        });
    });
}

#[test]
fn pools_and_registries_that_are_over_are_freed() {
    in_own_process(|| {
        let lasting = Registry::new();
        assert_gives_back(|| {
            for round in 0..300 {
                let (name, passing) = (format!("job {round}"), Registry::new());
                for registry in [&lasting, &passing] {
                    registry.get(&name).execute(|| ()).unwrap();
                }
                lasting.shutdown(&name).unwrap();
            }
        });
    });
}

#[test]
fn one_survivor_does_not_pin_the_peak_of_a_map_or_of_waits_for_a_phase() {
    in_own_process(|| {
        let waiting = |_| {
            let mut started = Box::pin(Lifecycle::started(Phase::StopIntake));
            assert!(started.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            started
        };
        let mut survivors = vec![waiting(0)];
        assert_gives_back(|| {
            survivors.extend((0..TASKS / 4).map(waiting).collect::<Vec<_>>().pop())
        });

        let registry = Registry::new();
        let pool = pool_with(&registry, "io", PoolConfig::new().threads(1));
        pool.pause();
        let items = (1..=TASKS / 4).inspect(|&item| _ = (item == TASKS / 4).then(|| pool.resume()));
        let mut results = pool.map(items, drop).window(TASKS);
        assert_gives_back(|| results.by_ref().take(TASKS / 4 - 1).for_each(Result::unwrap));
    });
}

#[test]
fn one_survivor_does_not_pin_the_peak_of_pools_or_registries() {
    /// A thread keeps the last few pools that it has asked for, so this one ends before the count.
    fn assert_thread_gives_back(work: impl FnOnce() + Send) {
        assert_gives_back(|| thread::scope(|scope| scope.spawn(work).join().unwrap()));
    }
    in_own_process(|| {
        let (lasting, names) = (Registry::new(), || (0..4_000).map(|it| it.to_string()));
        lasting.get("io");
        assert_thread_gives_back(|| {
            names().for_each(|name| drop(lasting.get(&name)));
            names().for_each(|name| drop(lasting.shutdown(&name)));
        });
        assert_thread_gives_back(|| {
            let tenants: Vec<_> = names().map(|_| Registry::new()).collect();
            tenants.iter().for_each(|tenant| drop(tenant.get("io")));
        });
    });
}
