//! What a running task hears of its handle and of a shutdown.

use std::io::Read;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use pool_factory::{Cancelled, Pool, TaskHandle, task};

use crate::support::*;

/// Returns once `f` is about to run.
fn start<T: Send + 'static>(pool: &Pool, f: impl FnOnce() -> T + Send + 'static) -> TaskHandle<T> {
    let started = Counter::new();
    let start = started.task();
    let handle = pool.submit(|| (start(), f()).1).unwrap();
    started.wait_for(1);
    handle
}

#[test]
fn outside_a_task_nothing_is_draining_or_cancelled() {
    each_sizing(|registry, sizing| {
        let fired = Counter::new();
        let (_guard, token) = (task::on_cancel(fired.task()), task::token());
        let _busy = occupy_until_cancelled(&pool_with(registry, "io", sizing.threads(1)));
        assert_eq!(registry.shutdown_all_with(hasty()).interrupted(), 1);

        assert!(!task::is_draining() && !task::is_cancelled() && !token.is_cancelled());
        assert_eq!((task::check(), fired.get()), (Ok(()), 0));
        let (answers, took) = timed(|| (task::sleep(MOMENT), task::wait_draining(MOMENT)));
        assert_eq!(answers, (Ok(()), false));
        assert_on_time(took, 2 * MOMENT);
    });
}

#[test]
fn an_undisturbed_task_waits_its_full_time() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let waits = || timed(|| (task::sleep(MOMENT), task::wait_draining(MOMENT), task::check()));
        let (answers, took) = pool.submit(waits).unwrap().join().unwrap();
        assert_eq!(answers, (Ok(()), false, Ok(())));
        assert_on_time(took, 2 * MOMENT);
    });
}

#[test]
fn the_close_of_intake_is_not_a_cancellation() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let heard = when_draining(&pool, || (task::is_draining(), task::is_cancelled()));
        assert_eq!(registry.shutdown_all_with(patient()).drained(), 1);
        assert_eq!(heard.join().unwrap(), (true, false));
    });
}

#[test]
fn a_handle_tells_its_running_task_which_still_gives_its_value() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let handle = start(&pool, || {
            (task::sleep(HOUR), task::check(), task::is_cancelled(), task::is_draining())
        });
        assert!(!handle.cancel());
        assert_eq!(handle.join().unwrap(), (Err(Cancelled), Err(Cancelled), true, false));
        let stats = assert_balanced(&pool);
        assert_eq!((stats.completed, stats.withdrawn), (1, 0));
    });
}

#[test]
fn the_deadline_tells_every_running_task() {
    each_sizing(|registry, sizing| {
        let (pool, told) = (pool_with(registry, "io", sizing.threads(4)), Counter::new());
        let sleeper = occupy_until_cancelled(&pool);
        let poller = start(&pool, || eventually("it is told", task::is_cancelled));
        let (asleep, tell) = (Counter::new(), told.task());
        let fall_asleep = asleep.task();
        let without_handle = move || {
            fall_asleep();
            task::sleep(HOUR).unwrap_err();
            tell();
        };
        pool.execute(without_handle).unwrap();
        asleep.wait_for(1);

        assert_eq!(registry.shutdown_all_with(hasty()).interrupted(), 3);
        assert_is!((sleeper.join(), poller.join(), told.get()), (Ok(()), Ok(()), 1));
    });
}

#[test]
fn a_cancellation_reaches_neither_a_neighbour_nor_the_next_task() {
    each_sizing(|registry, sizing| {
        let (pool, gate) = (pool_with(registry, "io", sizing.threads(2)), Blocker::new());
        let wait = gate.task();
        let neighbour = start(&pool, || (wait(), task::is_cancelled()).1);
        let target = occupy_until_cancelled(&pool);
        let next = pool.submit(task::is_cancelled).unwrap();
        target.cancel();
        assert!(!next.join().unwrap());
        gate.open();
        assert!(!neighbour.join().unwrap());
    });
}

#[test]
fn a_finished_tasks_handle_cannot_cancel_its_successor() {
    each_sizing(|registry, sizing| {
        let (pool, gate) = (pool_with(registry, "io", sizing.threads(1)), Blocker::new());
        let (finished, wait) = (pool.submit(|| ()).unwrap(), gate.task());
        let successor = start(&pool, || (wait(), task::is_cancelled()).1);
        assert!(!finished.cancel());
        gate.open();
        assert!(!successor.join().unwrap());
    });
}

#[test]
fn a_token_carries_the_cancellation_to_another_thread() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(2));
        let delegate = || {
            let token = task::token();
            thread::spawn(move || (token.sleep(HOUR), token.is_cancelled())).join().unwrap()
        };
        let (by_handle, by_deadline) = (start(&pool, delegate), start(&pool, delegate));
        by_handle.cancel();
        assert_eq!(by_handle.join().unwrap(), (Err(Cancelled), true));
        assert!(!by_deadline.is_finished());
        registry.shutdown_all_with(hasty());
        assert_eq!(by_deadline.join().unwrap(), (Err(Cancelled), true));
    });
}

#[test]
fn a_callback_can_end_a_blocking_read_at_the_deadline() {
    each_sizing(|registry, sizing| {
        let silent_server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let mut socket = TcpStream::connect(silent_server.local_addr().unwrap()).unwrap();
        let read = start(&pool_with(registry, "io", sizing.threads(1)), move || {
            let clone = socket.try_clone().unwrap();
            let _guard = task::on_cancel(move || clone.shutdown(Shutdown::Both).unwrap());
            socket.read(&mut [0]).unwrap_or(0)
        });
        let report = registry.shutdown_all_with(hasty());
        assert_eq!((report.interrupted(), report.abandoned(), read.join().unwrap()), (1, 0, 0));
    });
}

#[test]
fn a_callback_runs_once_unless_its_guard_was_dropped() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let (gate, (sender, fired)) = (Blocker::new(), mpsc::channel());
        let wait = gate.task();
        let handle = pool.submit(move || {
            let register = |name| {
                let sender = sender.clone();
                task::on_cancel(move || sender.send(name).unwrap())
            };
            drop(register("taken back"));
            let _kept = register("kept");
            wait();
            let _late = register("late");
        });
        let handle = handle.unwrap();
        gate.wait_for_arrivals(1);
        handle.cancel();
        handle.cancel();
        assert_eq!(fired.recv(), Ok("kept"));
        gate.open();
        registry.shutdown_all_with(hasty());
        assert_eq!(fired.iter().collect::<Vec<_>>(), ["late"]);
    });
}

#[test]
fn a_callback_may_use_the_pool() {
    each_sizing(|registry, sizing| {
        let (pool, ran) = (pool_with(registry, "io", sizing.threads(2)), Gate::new());
        let (own, opener, wait) = (pool.clone(), ran.clone(), ran.task());
        let handle = pool.submit(|| {
            let _guard = task::on_cancel(move || own.execute(move || opener.open()).unwrap());
            wait();
        });
        let handle = handle.unwrap();
        ran.wait_for_arrivals(1);
        handle.cancel();
        assert_is!(handle.join(), Ok(()));
    });
}
