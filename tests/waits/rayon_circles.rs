//! The same rules where tasks wait inside rayon, and their pieces run on other threads.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use pool_factory::{Pool, PoolConfig, Registry, ShutdownReport, task};
use rayon::prelude::*;

use crate::support::*;

#[track_caller]
fn with_cpu(capacity: usize, test: impl FnOnce(&Registry, Pool) + Send + 'static) {
    watchdog(move || {
        let registry = Registry::new();
        let config = PoolConfig::compute().threads(2).queue_capacity(capacity);
        test(&registry, pool_with(&registry, "cpu", config));
    });
}

/// Has another thread steal `piece`, while this one waits for it inside rayon.
fn stolen<T: Send>(piece: impl FnOnce() -> T + Send) -> T {
    let started = Counter::new();
    rayon::join(|| started.wait_for(1), || (started.bump(), piece()).1).1
}

#[test]
fn a_later_task_can_join_one_that_waits_for_its_pieces() {
    with_cpu(100, |_, cpu| {
        let gate = Blocker::new();
        let wait = gate.task();
        let first = cpu.submit(|| stolen(wait)).unwrap();
        gate.wait_for_arrivals(1);
        let other = occupy(&cpu, 1);
        let later = cpu.submit(|| first.join()).unwrap();
        assert!(!later.wait_timeout(MOMENT));
        assert_eq!(cpu.stats().queued, 1, "it started on top of another task");
        gate.open();
        drop(other);
        assert_is!(later.join(), Ok(Ok(())));
    });
}

#[test]
fn tasks_can_hold_one_lock_around_par_iter() {
    with_cpu(100, |_, cpu| {
        let total = Arc::new(Mutex::new(0));
        let add = move |_| {
            let mut total = total.lock().unwrap();
            *total += (0..500_u64).into_par_iter().sum::<u64>();
        };
        assert!(cpu.map(0..100, add).all(|result| result.is_ok()));
    });
}

#[test]
fn tasks_of_a_full_pool_can_install_a_closure_that_submits_to_it() {
    with_cpu(100, |registry, cpu| {
        let io = pool_with(registry, "io", PoolConfig::new().threads(2).queue_capacity(1));
        let ran = Counter::new();
        for _ in 0..10 {
            let (cpu, own, ran) = (cpu.clone(), io.clone(), ran.clone());
            let submit = move || (0..8).into_par_iter().try_for_each(|_| own.execute(ran.task()));
            io.execute(move || cpu.install(submit).unwrap().unwrap()).unwrap();
        }
        ran.wait_for(80);
    });
}

#[test]
fn a_stolen_piece_can_go_to_another_pool_and_back_while_all_workers_wait() {
    with_cpu(100, |registry, cpu| {
        for call in Call::BLOCKING {
            let (io, arrived) = (registry.get("io"), Counter::new());
            let there_and_back = move |own: Pool| call.on(&io, move || call.on(&own, || 7));
            let (go, own, theirs) = (there_and_back.clone(), cpu.clone(), meet(&arrived, 2));
            let plain = cpu.submit(move || (theirs(), go(own)).1).unwrap();
            let ours = meet(&arrived, 2);
            let value = inside(&cpu, move |own| stolen(|| (ours(), there_and_back(own.clone())).1));
            assert_eq!((value, plain.join().unwrap()), (7, 7), "{call:?}");
        }
    });
}

#[test]
fn a_worker_that_has_stolen_a_piece_can_submit_to_its_own_full_pool() {
    with_cpu(0, |_, cpu| {
        let (steps, ran) = (Counter::new(), Counter::new());
        let (theirs, submitted) = (steps.clone(), ran.clone());
        // The only thread that steals is kept in this task's piece, so its worker steals the next.
        let thief = cpu.submit(move || stolen(|| (theirs.bump(), theirs.wait_for(2)))).unwrap();
        steps.wait_for(1);
        inside(&cpu, move |own| stolen(|| (steps.bump(), own.execute(submitted.task()).unwrap())));
        thief.join().unwrap();
        ran.wait_for(1);
    });
}

#[test]
fn each_piece_of_a_par_iter_can_go_to_another_pool_and_back() {
    with_cpu(100, |registry, cpu| {
        let io = registry.get("io");
        let there_and_back = |item| {
            let cpu = cpu.clone();
            Call::Join.on(&io, move || Call::Join.on(&cpu, move || item))
        };
        let sum = || cpu.install(|| (0..16).into_par_iter().map(there_and_back).sum::<u64>());
        thread::scope(|scope| {
            let sums = [(); 2].map(|()| scope.spawn(sum));
            assert_eq!(sums.map(|sum| sum.join().unwrap()), [Ok(120); 2]);
        });
    });
}

#[test]
fn a_stolen_piece_waits_for_room_while_the_pools_tasks_keep_ending() {
    with_cpu(3, |_, cpu| {
        let most = inside(&cpu, |own| {
            let unfinished = |_| {
                own.execute(|| thread::sleep(ms(1) / 4)).unwrap();
                let stats = own.stats();
                stats.queued + stats.running
            };
            stolen(|| (0..100).map(unfinished).max())
        });
        assert!(most <= Some(5), "{most:?}");
    });
}

#[test]
fn a_broadcast_reaches_idle_workers() {
    with_cpu(100, |_, cpu| {
        let (answers, threads) =
            inside(&cpu, |_| (rayon::broadcast(|_| ()).len(), rayon::current_num_threads()));
        assert_eq!(answers, threads);
    });
}

#[test]
fn a_bare_spawn_can_join_a_task_and_drop_the_registry() {
    for threads in [1, 2] {
        watchdog(move || {
            let registry = Registry::new();
            let cpu = pool_with(&registry, "cpu", PoolConfig::compute().threads(threads));
            let (own, (sender, took)) = (cpu.clone(), mpsc::channel());
            let job = move || {
                assert_eq!(Call::Join.on(&own, || 7), 7);
                sender.send(timed(|| drop(registry)).1).unwrap();
            };
            cpu.execute(|| rayon::spawn(job)).unwrap();
            assert!(took.recv().unwrap() < SLACK);
        });
    }
}

#[test]
fn a_piece_of_a_task_that_runs_past_the_limit_can_wait_for_its_own_pool() {
    with_cpu(100, |_, cpu| {
        for call in Call::ALL {
            let arrived = Counter::new();
            let on_each_worker = [(); 2].map(|()| {
                let (own, both) = (cpu.clone(), meet(&arrived, 2));
                // An awaited task gets a new thread, if all workers wait.
                let task = move || {
                    both();
                    Call::Await.on(&own.clone(), move || stolen(|| call.on(&own, || 7)))
                };
                cpu.submit(task).unwrap()
            });
            assert_eq!(on_each_worker.map(|handle| handle.join().unwrap()), [7, 7], "{call:?}");
        }
    });
}

#[test]
fn the_pieces_of_a_stand_in_belong_to_its_pool() {
    watchdog(|| {
        let registry = Arc::new(Registry::new());
        let cpu = pool_with(&registry, "cpu", PoolConfig::compute().threads(1));
        let report = inside(&cpu, move |own| {
            let follow_up = own.clone();
            let piece = move || task::wait_draining(HOUR) && Call::Join.on(&follow_up, || 7) == 7;
            own.execute(|| assert!(stolen(piece))).unwrap();
            registry.shutdown_all()
        });
        assert!(report.drained() == 2 && report.elapsed() < SLACK, "{report}");
    });
}

#[test]
fn a_task_that_a_stolen_piece_runs_itself_can_wait_for_room() {
    with_cpu(1, |_, cpu| {
        let (arrived, own) = (Counter::new(), cpu.clone());
        let (ours, theirs) = (meet(&arrived, 2), meet(&arrived, 2));
        let piece = move || (theirs(), inside(&own, |own| own.execute(|| ()).unwrap())).1;
        let first = cpu.submit(|| stolen(piece)).unwrap();
        inside(&cpu, |_| (ours(), first.join().unwrap()).1);
    });
}

#[test]
fn a_task_that_a_stolen_piece_runs_itself_can_wait_for_its_pool() {
    with_cpu(1, |_, cpu| {
        let (blocker, own) = (occupy(&cpu, 1), cpu.clone());
        let began = Counter::new();
        let begin = began.task();
        let piece = move || inside(&own, |own| (begin(), own.wait_idle()).1);
        let first = cpu.submit(|| stolen(piece)).unwrap();
        began.wait_for(1);
        drop(blocker);
        first.join().unwrap();
    });
}

#[test]
fn a_join_ends_while_the_other_worker_is_held_in_a_broadcast() {
    with_cpu(100, |_, cpu| {
        inside(&cpu, |own| {
            let steps = Counter::new();
            let theirs = steps.clone();
            rayon::spawn_broadcast(move |_| (theirs.bump(), theirs.wait_for(3)).1);
            steps.wait_for(2);
            inside(own, move |_| steps.bump());
        });
    });
}

/// Runs `test` with a pool of two threads, and with a function that shuts its registry down.
#[track_caller]
fn with_shutdown(test: impl FnOnce(Pool, Pool, ShutDown) + Send + 'static) {
    watchdog(move || {
        let registry = Registry::new();
        let cpu = pool_with(&registry, "cpu", PoolConfig::compute().threads(2));
        test(cpu, registry.get("io"), Box::new(move || registry.shutdown_all_with(patient())));
    });
}

type ShutDown = Box<dyn FnOnce() -> ShutdownReport + Send>;

#[test]
fn the_task_of_a_stolen_piece_that_shuts_down_is_reported_as_abandoned() {
    watchdog(|| {
        keep_warnings_off_stderr();
        let registry = Registry::new();
        let cpu = pool_with(&registry, "cpu", PoolConfig::compute().threads(2));
        let report = cpu.install(|| stolen(|| registry.shutdown_all_with(options(50, 50))));
        assert_eq!(report.unwrap().abandoned(), 1);
    });
}

#[test]
fn a_bare_spawn_that_shuts_down_waits_for_a_task_whose_piece_is_at_work() {
    watchdog(|| {
        let (registry, (sender, report)) = (Registry::new(), mpsc::channel());
        let cpu = pool_with(&registry, "cpu", PoolConfig::compute().threads(3));
        let (steps, gate) = (Counter::new(), Blocker::new());
        let (theirs, ours, wait) = (steps.clone(), steps.clone(), gate.task());
        let job = move || {
            theirs.bump();
            theirs.wait_for(2);
            sender.send(registry.shutdown_all_with(patient())).unwrap();
        };
        // The task waits, so that the job goes to a thread that only steals.
        inside(&cpu, move |_| (rayon::spawn(job), ours.wait_for(1)).1);
        cpu.execute(|| stolen(wait)).unwrap();
        gate.wait_for_arrivals(1);
        steps.bump();
        assert!(report.recv_timeout(ms(600)).is_err(), "the task was not waited for");
        gate.open();
        assert_eq!(report.recv().unwrap().drained(), 1);
    });
}

#[test]
fn a_task_that_shuts_down_waits_for_one_that_is_in_another_rayon_pool() {
    with_shutdown(|cpu, _, shut_down| {
        let (gate, theirs) = (Blocker::new(), rayon::ThreadPoolBuilder::new().build().unwrap());
        let wait = gate.task();
        cpu.execute(move || theirs.install(wait)).unwrap();
        gate.wait_for_arrivals(1);
        let report = cpu.submit(shut_down).unwrap();
        assert!(!report.wait_timeout(ms(600)), "the task was not waited for");
        gate.open();
        assert_eq!(report.join().unwrap().drained(), 1);
    });
}

#[test]
fn a_thread_whose_start_hook_keeps_panicking_hides_no_circle_and_holds_up_no_exit() {
    watchdog(|| {
        let hook = || {
            if thread::current().name() == Some("cpu-3") {
                panic_quietly("no connection");
            }
        };
        let config = PoolConfig::compute().threads(3).queue_capacity(0).on_thread_start(hook);
        let (registry, arrived) = (Registry::new(), Counter::new());
        let cpu = pool_with(&registry, "cpu", config);
        let tasks = [true, false, false].map(|is_stolen| {
            let (own, all) = (cpu.clone(), meet(&arrived, 3));
            let submit = move || (all(), own.execute(|| ()).unwrap()).1;
            cpu.submit(move || if is_stolen { stolen(submit) } else { submit() }).unwrap()
        });
        tasks.into_iter().for_each(|task| task.join().unwrap());
        let report = registry.shutdown_all();
        assert!(!report.is_cleaning_up() && report.elapsed() < SLACK, "{report}");
    });
}
