//! What tasks, keys, retries and pools take from the allocator: `cargo bench --bench memory`.
//!
//! It is apart from the other benchmark because counting would slow the pools that allocate.

#[path = "../tests/memory/counting.rs"]
mod counting;

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use counting::{ALLOCATIONS, LIVE_BYTES};
use pool_factory::{Pool, PoolConfig, Registry, task};

const WAITING: usize = 1_000_000;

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

    println!("\n{WAITING} that wait, beyond their 8 bytes of data");
    waiting("keys with one task each", add_keys);
    waiting("retries", add_retries);

    println!();
    for pools in [100, 1_000] {
        let registry = Registry::new();
        report(&format!("{pools} pools that have run a task"), pools, || {
            (0..pools)
                .for_each(|pool| registry.get(&format!("bench-{pool}")).execute(|| ()).unwrap());
            thread::sleep(Duration::from_secs(1));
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

/// `fill` leaves the pool paused, with `WAITING` tasks that each hold a `u64`.
fn waiting(what: &str, fill: fn(&Pool)) {
    let registry = Registry::new();
    registry.configure("bench", PoolConfig::new().threads(1)).unwrap();
    let pool = registry.get("bench");
    pool.submit(|| ()).unwrap().join().unwrap();

    let before = LIVE_BYTES.load(Relaxed) as f64;
    let taken = || LIVE_BYTES.load(Relaxed) as f64 - before;
    fill(&pool);
    let each = taken() / WAITING as f64 - size_of::<u64>() as f64;
    pool.resume();
    pool.wait_idle();
    // A pool may give its spare room back only once it has been idle for a moment.
    thread::sleep(Duration::from_secs(1));
    println!("  {what:<45}{each:>8.1} bytes each; {:.0} bytes in all are kept afterwards", taken());
}

fn add_keys(pool: &Pool) {
    pool.pause();
    for key in 0..WAITING as u64 {
        pool.task(move || _ = black_box(key)).key(key).execute().unwrap();
    }
}

fn add_retries(pool: &Pool) {
    /// Long enough for every task to fail before the first retry is due.
    const DELAY: Duration = Duration::from_secs(10);
    static FAILURES: AtomicUsize = AtomicUsize::new(0);
    static RETRIES: AtomicUsize = AtomicUsize::new(0);
    let fail_once = |_: &mut u64| {
        if task::attempt() > 1 {
            RETRIES.fetch_add(1, Relaxed);
            return Ok(());
        }
        FAILURES.fetch_add(1, Relaxed);
        Err("the first attempt fails")
    };
    for data in 0..WAITING as u64 {
        pool.task_with(data, fail_once).retry([DELAY]).execute().unwrap();
    }
    while FAILURES.load(Relaxed) < WAITING {
        thread::sleep(Duration::from_millis(10));
    }
    pool.pause();
    assert_eq!(RETRIES.load(Relaxed), 0, "some retries ran before they could be measured");
}

fn report(what: &str, count: usize, work: impl FnOnce()) {
    let now = || [&LIVE_BYTES, &ALLOCATIONS].map(|counter| counter.load(Relaxed) as f64);
    let before = now();
    work();
    let [bytes, allocations] = [0, 1].map(|index| (now()[index] - before[index]) / count as f64);
    println!("  {what:<45}{bytes:>8.1} bytes and {allocations:.3} allocations each");
}
