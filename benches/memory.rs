//! What queued tasks and pools take from the allocator: `cargo bench --bench memory`.
//!
//! It is apart from the other benchmark because counting would slow the pools that allocate.

#[path = "../tests/memory/counting.rs"]
mod counting;

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;

use counting::{ALLOCATIONS, LIVE_BYTES};
use pool_factory::{Pool, PoolConfig, Registry};

fn main() {
    for tasks in [1_000_000, 10_000_000] {
        let (small, large) = (black_box(1_u64), black_box([1_u64; 4]));
        println!("\n{tasks} queued tasks");
        queued("8 bytes from one call site", tasks, |pool, _| {
            pool.execute(move || _ = black_box(small)).unwrap();
        });
        queued("32 bytes from one call site", tasks, |pool, _| {
            pool.execute(move || _ = black_box(large)).unwrap();
        });
        for streak in [1, 66] {
            queued(
                &format!("32 bytes from two call sites, {streak} in turn"),
                tasks,
                |pool, task| match task / streak % 2 {
                    0 => pool.execute(move || _ = black_box(large)).unwrap(),
                    _ => pool.execute(move || _ = black_box(&large)).unwrap(),
                },
            );
        }
        queued("8 bytes with a handle", tasks, |pool, _| drop(pool.submit(move || small).unwrap()));
    }

    println!();
    for pools in [100, 1_000] {
        let registry = Registry::new();
        report(&format!("{pools} pools that have run a task"), pools, || {
            (0..pools)
                .for_each(|pool| registry.get(&format!("bench-{pool}")).execute(|| ()).unwrap());
            std::thread::sleep(Duration::from_secs(1));
        });
    }
}

fn queued(what: &str, tasks: usize, submit: impl Fn(&Pool, usize)) {
    let registry = Registry::new();
    registry.configure("bench", PoolConfig::new().threads(1).queue_capacity(tasks)).unwrap();
    let (pool, (_release, released)) = (registry.get("bench"), mpsc::channel::<()>());
    pool.execute(move || _ = released.recv()).unwrap();
    report(what, tasks, || (0..tasks).for_each(|task| submit(&pool, task)));
}

fn report(what: &str, count: usize, work: impl FnOnce()) {
    let now = || [&LIVE_BYTES, &ALLOCATIONS].map(|counter| counter.load(Relaxed) as f64);
    let before = now();
    work();
    let [bytes, allocations] = [0, 1].map(|index| (now()[index] - before[index]) / count as f64);
    println!("  {what:<45}{bytes:>8.1} bytes and {allocations:.3} allocations each");
}
