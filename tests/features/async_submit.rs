//! Waiting for room without blocking an executor's thread.

use std::pin::{Pin, pin};
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};

use futures_lite::future::{block_on, poll_once};
use pool_factory::{Overflow, Pool, PoolConfig, Registry, RejectReason, task};
use tokio::runtime::Builder;

use crate::support::*;

fn full(registry: &Registry, overflow: Overflow) -> (Pool, Blocker) {
    let config = PoolConfig::new().threads(1).queue_capacity(0).overflow(overflow);
    let pool = pool_with(registry, "io", config);
    let blocker = occupy(&pool, 1);
    (pool, blocker)
}

/// Polls `future` once, which must leave it in the line for room.
#[track_caller]
fn waiting<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(block_on(poll_once(&mut future)).is_none());
    future
}

#[test]
fn the_executors_only_thread_goes_on_while_a_submit_waits() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(0));
        let (blocker, runtime) = (occupy(&pool, 1), Builder::new_current_thread().build().unwrap());
        let value = runtime.block_on(async {
            let submit = waiting(pool.submit_async(|| 7));
            tokio::spawn(async move { blocker.open() });
            submit.await.unwrap().await
        });
        assert_eq!(value.unwrap(), 7);
    });
}

#[test]
fn many_futures_get_through_a_small_queue() {
    with_registry(|registry| {
        let pool = pool_with(registry, "io", PoolConfig::new().threads(2).queue_capacity(2));
        let (runtime, runs) = (Builder::new_multi_thread().build().unwrap(), Counter::new());
        let submits = [(); 500].map(|()| runtime.spawn(pool.execute_async(runs.task())));
        submits.into_iter().for_each(|submit| block_on(submit).unwrap().unwrap());
        pool.wait_idle();
        assert_eq!((runs.get(), assert_balanced(&pool).rejected), (500, 0));
    });
}

#[test]
fn nothing_is_submitted_by_a_future_that_is_dropped_unpolled_or_waiting() {
    with_registry(|registry| {
        let ((pool, blocker), released) = (full(registry, Overflow::Block), Counter::new());
        drop(waiting(pool.execute_async(released.on_drop().into_task())));
        blocker.open();
        pool.wait_idle();
        drop(pool.submit_async(released.on_drop().into_task()));
        assert_eq!((released.get(), assert_balanced(&pool).accepted), (2, 1));
    });
}

#[test]
fn a_future_that_is_dropped_after_its_wake_up_passes_the_room_on() {
    with_registry(|registry| {
        let (pool, blocker) = full(registry, Overflow::Block);
        let first = waiting(pool.execute_async(|| ()));
        let second = waiting(pool.submit_async(|| 7));
        let second = std::thread::spawn(|| block_on(second).unwrap().join().unwrap());
        std::thread::sleep(MOMENT);
        blocker.open();
        eventually("there was room", || pool.stats().completed > 0);
        drop(first);
        assert_eq!(second.join().unwrap(), 7);
    });
}

/// The future is not polled when its executor's thread is the very one that blocks behind it.
#[test]
fn a_future_that_is_woken_but_not_polled_does_not_hold_up_the_line() {
    with_registry(|registry| {
        let ((pool, blocker), runs) = (full(registry, Overflow::Block), Counter::new());
        let _first = waiting(pool.execute_async(|| ()));
        let run = runs.task();
        std::thread::spawn(move || pool.execute(run));
        std::thread::sleep(MOMENT);
        blocker.open();
        runs.wait_for(1);
    });
}

#[test]
fn a_waiting_future_gets_its_task_back_when_intake_closes() {
    with_registry(|registry| {
        let (pool, blocker) = full(registry, Overflow::Block);
        let submit = waiting(pool.submit_async(|| 7));
        let submit = std::thread::spawn(|| block_on(submit).unwrap_err());
        std::thread::sleep(MOMENT);
        during_drain(registry, patient(), || {
            let rejected = submit.join().unwrap();
            assert_eq!(
                (rejected.reason(), rejected.into_task()()),
                (RejectReason::ShuttingDown, 7)
            );
            blocker.open();
        });
    });
}

#[test]
fn a_pool_that_rejects_does_so_without_a_wait() {
    with_registry(|registry| {
        let (pool, _blocker) = full(registry, Overflow::Reject);
        let answer = block_on(poll_once(pin!(pool.execute_async(|| ()))));
        assert_eq!(answer.unwrap().unwrap_err().reason(), RejectReason::Full);
    });
}

#[test]
fn caller_runs_never_puts_the_task_on_the_executors_thread() {
    with_registry(|registry| {
        let (pool, blocker) = full(registry, Overflow::CallerRuns);
        let submit = waiting(pool.submit_async(thread_name));
        blocker.open();
        assert_eq!(block_on(submit).unwrap().join().unwrap(), "io-0");
    });
}

#[test]
fn a_tracked_future_does_not_wait_for_the_room_that_it_takes_itself() {
    with_registry(|registry| {
        let pool = pool_with(registry, "io", PoolConfig::new().threads(1).queue_capacity(0));
        let tracked = pool.track(async { pool.submit_async(|| 7).await.unwrap().await.unwrap() });
        assert_eq!(block_on(tracked.unwrap()), Ok(7));
    });
}

/// Leaves `future` waiting, with a waker that calls `on_wake`.
fn leave_waiting(future: Pin<&mut impl Future>, on_wake: impl Fn() + Send + Sync + 'static) {
    struct Callback<F>(F);
    impl<F: Fn()> Wake for Callback<F> {
        fn wake(self: Arc<Self>) {
            (self.0)();
        }
    }
    let waker = Waker::from(Arc::new(Callback(on_wake)));
    assert!(future.poll(&mut Context::from_waker(&waker)).is_pending());
}

#[test]
fn a_waker_that_is_told_of_room_is_in_no_task() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(0));
        let (blocker, (tell, told)) = (occupy(&pool, 1), mpsc::channel());
        let waiting = pin!(pool.execute_async(|| ()));
        leave_waiting(waiting, move || tell.send(task::is_cancelled()).unwrap());
        drop(blocker);
        assert_eq!(told.recv_timeout(PATIENCE), Ok(false));
    });
}

#[test]
fn a_worker_that_is_held_up_by_telling_of_room_is_not_taken_for_an_idle_one() {
    with_registry(|registry| {
        let pool = pool_with(registry, "io", PoolConfig::new().threads(2).queue_capacity(0));
        let (tracked, in_task) = (pool.track(async {}).unwrap(), occupy(&pool, 1));
        let in_waker = Blocker::new();
        let (waiting, gate) = (pin!(pool.execute_async(|| ())), in_waker.clone());
        leave_waiting(waiting, move || gate.wait());
        drop(in_task);
        in_waker.wait_for_arrivals(1);
        assert!(pool.submit(|| ()).unwrap().wait_timeout(SLACK));
        block_on(tracked).unwrap();
    });
}
