//! Futures that the application spawns, and a pool drains.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver};
use std::task::Poll;
use std::thread;

use futures_lite::future::{block_on, poll_once, yield_now};
use pool_factory::{Cancelled, Loss, Overflow, PoolConfig, Registry, RejectReason, task};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

use crate::support::*;

type Spawned = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Polls futures on threads other than the test's, which is free to block in a shutdown.
struct Executor(Box<dyn Fn(Spawned)>);

impl Executor {
    fn tokio(runtime: Runtime) -> Self {
        let (handle, (alive, dropped)) = (runtime.handle().clone(), oneshot::channel::<()>());
        thread::spawn(move || runtime.block_on(dropped));
        Self(Box::new(move |future| {
            let _alive = &alive;
            handle.spawn(future);
        }))
    }

    fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Receiver<T> {
        let (done, output) = mpsc::channel();
        self.0(Box::pin(async move { _ = done.send(future.await) }));
        output
    }
}

fn each_executor(test: fn(&Registry, &Executor)) {
    type Start = fn() -> Executor;
    let executors: [(&str, Start); 3] = [
        ("tokio, multi-thread", || {
            Executor::tokio(Builder::new_multi_thread().worker_threads(2).build().unwrap())
        }),
        ("tokio, current-thread", || {
            Executor::tokio(Builder::new_current_thread().build().unwrap())
        }),
        ("futures-lite", || Executor(Box::new(|future| _ = thread::spawn(|| block_on(future))))),
    ];
    for (name, executor) in executors {
        println!("on {name}");
        with_registry(move |registry| test(registry, &executor()));
    }
}

#[test]
fn it_counts_as_running_from_the_call_and_uses_no_thread() {
    each_executor(|registry, executor| {
        let pool = registry.get("io");
        let tracked = pool
            .track(async {
                yield_now().await;
                7
            })
            .unwrap();
        assert_eq!(assert_balanced(&pool).running, 1);
        assert_eq!(executor.spawn(tracked).recv().unwrap(), Ok(7));
        let stats = assert_balanced(&pool);
        assert_eq!((stats.completed, stats.threads), (1, 0));
    });
}

#[test]
fn a_shutdown_waits_for_it_and_takes_its_follow_ups() {
    each_executor(|registry, executor| {
        let (io, cpu, (go, wait)) = (registry.get("io"), registry.get("cpu"), oneshot::channel());
        let own = io.clone();
        let work = async move {
            wait.await.unwrap();
            let from_task = cpu.submit_async(|| 3).await.unwrap().await.unwrap();
            let from_future = own.track(async { 4 }).unwrap().await.unwrap();
            (task::is_draining(), from_task + from_future)
        };
        let output = executor.spawn(io.track(work).unwrap());
        let report = during_drain(registry, patient(), || {
            assert_eq!(io.track(async {}).err(), Some(RejectReason::ShuttingDown));
            go.send(()).unwrap();
        });
        assert_eq!(output.recv().unwrap(), Ok((true, 7)));
        assert_eq!((report.drained(), report.is_clean()), (3, true));
    });
}

#[test]
fn its_neighbours_on_the_executor_stay_outsiders() {
    each_executor(|registry, executor| {
        let (pool, (go, wait)) = (registry.get("io"), oneshot::channel::<()>());
        executor.spawn(pool.track(wait).unwrap());
        during_drain(registry, patient(), || {
            let neighbour = async move { (task::is_draining(), pool.execute(|| ()).is_ok()) };
            assert_eq!(executor.spawn(neighbour).recv().unwrap(), (false, false));
            drop(go);
        });
    });
}

#[test]
fn the_deadline_wakes_it_and_ends_it_without_another_poll() {
    each_executor(|registry, executor| {
        let (polls, released) = (Counter::new(), Counter::new());
        let outputs = [(); 20].map(|()| {
            let (polls, capture) = (polls.clone(), released.on_drop());
            let never = poll_fn(move |_| {
                let _held = &capture;
                polls.bump();
                Poll::<()>::Pending
            });
            executor.spawn(registry.get("io").track(never).unwrap())
        });
        polls.wait_for(20);

        let report = registry.shutdown_all_with(cancelling());
        assert_eq!((report.interrupted(), released.get(), polls.get()), (20, 20, 20));
        assert!(outputs.iter().all(|output| output.recv() == Ok(Err(Cancelled))));
        let lost = &report.pools()[0].lost()[0];
        assert_eq!((lost.loss, lost.site.unwrap().file()), (Loss::Interrupted, file!()));
    });
}

#[test]
fn none_is_missed_when_the_deadline_races_their_polls() {
    each_executor(|_, executor| {
        for round in 0..10 {
            let registry = Registry::new();
            for yields in 0..8 {
                let work = async move {
                    for _ in 0..yields * round {
                        yield_now().await;
                    }
                    pending::<()>().await;
                };
                executor.spawn(registry.get("io").track(work).unwrap());
            }
            assert_eq!(registry.shutdown_all_with(cancelling()).interrupted(), 8);
        }
    });
}

#[test]
fn the_deadline_wakes_whoever_polled_it_last() {
    each_executor(|registry, executor| {
        let polls = Counter::new();
        let counted = polls.clone();
        let never = poll_fn(move |_| {
            counted.bump();
            Poll::<()>::Pending
        });
        let mut tracked = Box::pin(registry.get("io").track(never).unwrap());
        assert_eq!(block_on(poll_once(&mut tracked)), None);
        executor.spawn(tracked);
        polls.wait_for(2);
        assert_eq!(registry.shutdown_all_with(cancelling()).interrupted(), 1);
    });
}

#[test]
fn it_takes_room_and_is_refused_at_once_whatever_the_overflow_rule() {
    with_registry(|registry| {
        use Overflow::{Block, CallerRuns, DropOldest, Reject};
        for overflow in [Block, Reject, CallerRuns, DropOldest] {
            let config = PoolConfig::new().threads(1).queue_capacity(1).overflow(overflow);
            let pool = pool_with(registry, "io", config);
            let held = [(); 2].map(|()| pool.track(async {}).unwrap());
            assert_eq!(pool.track(async {}).err(), Some(RejectReason::Full));
            assert_eq!(pool.try_execute(|| ()).unwrap_err().reason(), RejectReason::Full);
            assert_eq!(held.map(block_on), [Ok(()), Ok(())]);
        }
    });
}

#[test]
fn its_end_makes_room_for_a_producer_that_waits() {
    with_registry(|registry| {
        let pool = pool_with(registry, "io", PoolConfig::new().threads(1).queue_capacity(0));
        let tracked = pool.track(async {}).unwrap();
        let producer = thread::spawn(move || pool.submit(|| 7).unwrap().join().unwrap());
        thread::sleep(MOMENT);
        block_on(tracked).unwrap();
        assert_eq!(producer.join().unwrap(), 7);
    });
}

#[test]
fn it_counts_as_dropped_if_its_runtime_drops_it() {
    with_registry(|registry| {
        let (pool, runtime) = (registry.get("io"), Builder::new_current_thread().build().unwrap());
        runtime.spawn(pool.track(pending::<()>()).unwrap());
        runtime.block_on(tokio::task::yield_now());
        drop(pool.track(async {}).unwrap());
        assert_eq!(pool.stats().dropped, 1);

        let report = during_drain(registry, patient(), || drop(runtime));
        assert_eq!((report.dropped(), report.is_clean()), (1, false));
        assert!(report.elapsed() < SLACK, "{report}");
    });
}

#[test]
fn one_that_nobody_polls_is_abandoned_and_never_starts() {
    with_registry(|registry| {
        let runs = Counter::new();
        let tracked = registry.get("io").track(async { runs.bump() }).unwrap();
        assert_eq!(registry.shutdown_all_with(options(0, 10)).abandoned(), 1);
        assert_eq!((block_on(tracked), runs.get()), (Err(Cancelled), 0));
    });
}

#[test]
fn its_panic_is_counted_and_passed_to_the_runtime() {
    with_registry(|registry| {
        let (pool, runtime) = (registry.get("io"), Builder::new_current_thread().build().unwrap());
        let spawned = runtime.spawn(pool.track(async { panic_quietly("no mail") }).unwrap());
        let payload = runtime.block_on(spawned).unwrap_err().into_panic();
        assert_eq!(payload.downcast_ref(), Some(&"no mail"));
        assert_eq!(assert_balanced(&pool).panicked, 1);
    });
}

#[test]
fn it_may_borrow_and_need_not_be_send() {
    with_registry(|registry| {
        let local = Rc::new(7);
        let tracked = pin!(registry.get("io").track(async { *local }).unwrap());
        assert_eq!(block_on(tracked), Ok(7));
    });
}

#[test]
fn it_can_shut_its_own_pool_down() {
    with_registry(|registry| {
        let tracked = registry.get("io").track(async { registry.shutdown_all_with(patient()) });
        let report = block_on(tracked.unwrap()).unwrap();
        assert!(report.is_clean() && report.elapsed() < SLACK, "{report}");
    });
}

#[test]
fn its_destructor_can_drop_the_registry_when_its_runtime_drops_it() {
    keep_warnings_off_stderr();
    let registry = pool_factory::Registry::new();
    let tracked = registry.get("io").track(async move { drop(registry) }).unwrap();
    let ((), took) = timed(|| drop(tracked));
    assert!(took < SLACK, "{took:?}");
}
