use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use futures_lite::future::block_on;

use super::*;
use crate::testing::{Sandbox, SandboxClock, Supplier, Supply};
use crate::{PoolConfig, PoolFactory, Registry, ShutdownOptions, task};

const HOUR: Duration = Duration::from_secs(3600);

fn stored(id: u64) -> Stored {
    Stored { queue: "mail".into(), id, priority: Priority::Normal, site: Location::caller() }
}

fn pool_of_one(registry: &Registry) -> Pool {
    registry.configure("stored", PoolConfig::new().threads(1).queue_capacity(8)).unwrap();
    registry.get("stored")
}

/// Stands for a claim, whose destructor waits for a commit.
struct Claim(Arc<AtomicBool>);

impl Drop for Claim {
    fn drop(&mut self) {
        thread::sleep(Duration::from_millis(20));
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
fn each_end_is_counted_under_its_own_name() {
    let sandbox = Sandbox::new();
    let pool = pool_of_one(sandbox.registry());
    let ends = [
        StoredEnd::Succeeded,
        StoredEnd::Failed,
        StoredEnd::Retried,
        StoredEnd::Panicked { is_retried: true },
        StoredEnd::Panicked { is_retried: false },
        StoredEnd::Returned,
    ];
    for end in ends {
        pool.submit_stored(stored(1), move || end).unwrap();
        block_on(pool.track_stored(stored(2), |_| async move { end }).unwrap().1);
    }
    drop(pool.track_stored(stored(3), |_| pending()).unwrap());
    sandbox.settle();
    let it = pool.stats();
    assert_eq!(
        [it.completed, it.failed, it.retried, it.panicked, it.withdrawn, it.dropped],
        [6, 2, 4, 4, 3, 0]
    );
}

#[test]
fn a_shutdown_waits_for_the_claims_and_reports_no_loss() {
    let registry = Registry::new();
    let pool = pool_of_one(&registry);
    let (started, has_started) = mpsc::channel();
    let (_release, is_released) = mpsc::channel::<()>();
    let stuck = move || {
        started.send(()).unwrap();
        _ = is_released.recv();
        StoredEnd::Succeeded
    };
    pool.submit_stored(stored(1), stuck).unwrap();
    has_started.recv().unwrap();

    let are_back = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    let [queued, tracked] = are_back.clone().map(Claim);
    let never_runs = move || {
        let _claim = queued;
        StoredEnd::Succeeded
    };
    pool.submit_stored(stored(2), never_runs).unwrap();
    let ends_when_told = |token: CancelToken| async move {
        let _claim = tracked;
        _ = token.sleep(HOUR);
        StoredEnd::Returned
    };
    let (_, future) = pool.track_stored(stored(3), ends_when_told).unwrap();
    thread::spawn(|| block_on(future));

    let snapshot = registry.snapshot();
    let mut running: Vec<_> = snapshot.pools[0].running.iter().map(|it| it.stored_task()).collect();
    running.sort();
    assert_eq!(running, [Some(("mail", 1)), Some(("mail", 3))]);
    assert!(snapshot.to_string().contains("task 3 of queue \"mail\""), "{snapshot}");

    let options = ShutdownOptions::new().grace(Duration::ZERO).cancel_wait(Duration::from_secs(1));
    let report = registry.shutdown_all_with(options);
    assert!(are_back.iter().all(|it| it.load(Ordering::SeqCst)));
    assert_eq!((report.handed_over(), report.abandoned()), (2, 1), "{report}");
    assert!(report.is_clean() && !report.pools()[0].lost_work_to_deadline(), "{report}");
    assert!(pool.submit_stored(stored(4), || StoredEnd::Succeeded).is_err());
}

#[test]
fn a_stop_withdraws_a_queued_task_and_tells_only_its_own_running_one() {
    let sandbox = Sandbox::new();
    let pool = pool_of_one(sandbox.registry());
    let sleeps = || task::sleep(HOUR).map_or(StoredEnd::Returned, |()| StoredEnd::Succeeded);
    let [running, queued] = [1, 2].map(|id| pool.submit_stored(stored(id), sleeps).unwrap());
    let mut tokens = Vec::new();
    let tracked = [3, 4].map(|id| {
        let make = |token| {
            tokens.push(token);
            pending()
        };
        pool.track_stored(stored(id), make).unwrap()
    });
    sandbox.settle();
    [&queued, &running, &tracked[0].0].into_iter().for_each(Stopper::stop);
    sandbox.settle();
    assert_eq!(pool.stats().withdrawn, 2);
    assert!(tokens[0].is_cancelled() && !tokens[1].is_cancelled());
}

#[test]
fn a_future_that_its_runtime_drops_is_dropped_inside_its_task() {
    struct TellsIfDraining(mpsc::Sender<bool>);

    impl Drop for TellsIfDraining {
        fn drop(&mut self) {
            self.0.send(task::is_draining()).unwrap();
        }
    }

    let (registry, (sender, was_draining)) = (Registry::new(), mpsc::channel());
    let (pool, tells) = (pool_of_one(&registry), TellsIfDraining(sender));
    let never_ends = |_| async move {
        let _tells = tells;
        pending().await
    };
    let (_, future) = pool.track_stored(stored(1), never_ends).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| registry.shutdown_all());
        block_on(pool.closed());
        drop(future);
    });
    assert!(was_draining.recv().unwrap());
}

/// Has one async task each hour, and notes when each has run.
struct Hourly {
    clock: SandboxClock,
    runtime: tokio::runtime::Handle,
    begun: Mutex<u32>,
    ran_at: Arc<Mutex<Vec<Duration>>>,
}

impl Supplier for Hourly {
    fn catch_up(&self) -> Supply {
        let (mut begun, now) = (self.begun.lock().unwrap(), self.clock.elapsed());
        if now >= HOUR * (*begun + 1) {
            *begun += 1;
            let (clock, ran_at) = (self.clock.clone(), Arc::clone(&self.ran_at));
            self.runtime.spawn(async move {
                tokio::time::sleep(Duration::from_millis(1)).await;
                ran_at.lock().unwrap().push(clock.elapsed());
            });
        }
        let is_busy = self.ran_at.lock().unwrap().len() < *begun as usize;
        Supply { is_busy, next_due: Some(HOUR * (*begun + 1) - now) }
    }
}

#[tokio::test]
async fn an_async_advance_stops_for_a_supplier_and_lets_its_handlers_run() {
    let sandbox = Sandbox::new();
    let clock = PoolFactory::get("io").sandbox_clock().unwrap();
    let hourly = Arc::new(Hourly {
        clock: SandboxClock::current().unwrap(),
        runtime: tokio::runtime::Handle::current(),
        begun: Mutex::new(0),
        ran_at: Arc::default(),
    });
    clock.add_supplier(hourly.clone());
    sandbox.advance_async(40 * HOUR).await;
    assert_eq!(*hourly.ran_at.lock().unwrap(), Vec::from_iter((1..=40).map(|it| it * HOUR)));
    drop(sandbox);
    assert!(clock.is_over());
    assert_eq!(Arc::strong_count(&hourly), 1);
}
