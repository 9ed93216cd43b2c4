//! A task gets a clean thread.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::support::*;

#[test]
fn a_task_is_not_run_on_its_waiters_stack_while_a_thread_is_free() {
    thread_local!(static BUFFER: RefCell<u64> = const { RefCell::new(7) });
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 4);
        for call in Call::ALL.repeat(20) {
            let borrow = || BUFFER.with_borrow_mut(|it| *it);
            let value = inside(&pool, move |own| BUFFER.with_borrow_mut(|_| call.on(own, borrow)));
            assert_eq!(value, 7);
        }
    });
}

#[test]
fn a_thread_whose_start_hook_panicked_takes_no_task_and_is_tried_again() {
    thread_local!(static IS_CONNECTED: Cell<bool> = const { Cell::new(false) });
    each_backend(|registry, backend| {
        if !backend.starts_its_threads() {
            return;
        }
        let tries = AtomicU32::new(0);
        let connect = move || match tries.fetch_add(1, Relaxed) {
            0 | 2 => panic_quietly("no connection"),
            _ => IS_CONNECTED.set(true),
        };
        let pool = backend.named(registry, "db", backend.config(4).on_thread_start(connect));
        assert!(pool.map(0..1_000, |_| IS_CONNECTED.get()).all(Result::unwrap));
        let arrived = Counter::new();
        let all_four = (0..4).map(|_| meet(&arrived, 4));
        assert!(pool.map(all_four, |meet| (meet(), IS_CONNECTED.get()).1).all(Result::unwrap));
    });
}

#[test]
fn a_closure_too_large_for_the_queue_runs_or_is_handed_back_whole() {
    each_backend(|registry, backend| {
        let (pool, ran) = (backend.pool(registry, 1), Counter::new());
        let large = || {
            let (bytes, run) = ([7_u8; 20_000], ran.task());
            move || (assert!(bytes.iter().all(|&byte| byte == 7)), run()).1
        };
        pool.execute(large()).unwrap();
        futures_lite::future::block_on(pool.execute_async(large())).unwrap();
        registry.shutdown_all();
        pool.execute(large()).unwrap_err().into_task()();
        assert_eq!(ran.get(), 3);
    });
}

#[cfg(feature = "tracing")]
#[test]
fn a_tasks_events_reach_the_scoped_subscriber_of_its_sender() {
    each_backend(|registry, backend| {
        let (pool, lines) = (backend.pool(registry, 1), Counter::new());
        let counter = lines.clone();
        let writer = move || (counter.bump(), std::io::sink()).1;
        let subscriber = tracing_subscriber::fmt().with_writer(writer).finish();
        tracing::subscriber::with_default(subscriber, || {
            let _span = tracing::info_span!("request").entered();
            Call::ALL.map(|call| call.on(&pool, || (tracing::info!("from a task"), 0).1))
        });
        inside(&pool, |_| tracing::info!("from the task of another sender"));
        assert_eq!(lines.get(), Call::ALL.len() as u64);
    });
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod linux {
    use std::io::{Read, Write};
    use std::{mem, thread};

    use pool_factory::{Pool, Registry};

    use super::*;

    fn cores_and_nice() -> (usize, i32) {
        // SAFETY: it touches no memory.
        let nice = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
        (thread::available_parallelism().unwrap().get(), nice)
    }

    fn pin_this_thread() {
        // SAFETY: all zeros is an empty set, which is as large as the call is told.
        unsafe {
            let mut one: libc::cpu_set_t = mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&one), &raw const one), 0);
        }
    }

    /// What each of two threads of `pool` has.
    fn on_two_threads(pool: &Pool) -> Vec<(usize, i32)> {
        let arrived = Counter::new();
        let both = [(); 2].map(|()| meet(&arrived, 2));
        pool.map(both, |meet| (meet(), cores_and_nice()).1).map(Result::unwrap).collect()
    }

    #[test]
    fn a_pinned_thread_that_comes_first_pins_no_pool() {
        in_own_process(|| {
            let (registry, usual) = (Registry::new(), cores_and_nice());
            let first_use = || {
                pin_this_thread();
                assert_eq!(inside(&registry.get("cpu"), |_| cores_and_nice()), usual);
                assert_eq!(on_two_threads(&registry.get("io")), [usual; 2]);
            };
            thread::scope(|scope| scope.spawn(first_use).join().unwrap());
            assert_eq!(registry.snapshot().pools[0].max_threads, usual.0 as u64);
        });
    }

    #[test]
    fn the_childs_half_of_a_task_that_forks_does_not_go_on_with_the_queue() {
        in_own_process(|| {
            // Whether the child's half panics, and whether the task is run by one that joins it.
            let ways = [(true, true), (true, false), (false, true), (false, false)];
            for (&backend, (panics, is_joined)) in
                Backend::ALL.iter().flat_map(|it| ways.map(|way| (it, way)))
            {
                let (registry, (mut reader, mut writer)) =
                    (Registry::new(), std::io::pipe().unwrap());
                let (pool, gate) = (backend.pool(&registry, 1), Gate::new());
                let wait = gate.task();
                let fork = move || {
                    wait();
                    // SAFETY: the child only returns or unwinds, and the status outlives the wait.
                    match unsafe { libc::fork() } {
                        0 if panics => panic_quietly("in the child"),
                        0 => 0,
                        child => {
                            let mut status = 0;
                            // SAFETY: as above.
                            unsafe { libc::waitpid(child, &raw mut status, 0) };
                            libc::WEXITSTATUS(status)
                        }
                    }
                };
                let own = pool.clone();
                let task = move || {
                    if is_joined { own.submit(fork).unwrap().join().unwrap() } else { fork() }
                };
                let forked = pool.submit(task).unwrap();
                pool.execute(move || writer.write_all(b"x").unwrap()).unwrap();
                gate.open();
                let mut written = String::new();
                reader.read_to_string(&mut written).unwrap();
                assert_eq!(
                    (&*written, forked.join().unwrap()),
                    ("x", if panics { 101 } else { 0 })
                );
            }
        });
    }
}
