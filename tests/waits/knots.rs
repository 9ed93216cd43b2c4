//! Waits that the pools do not untie. The deadline ends the drain, and the report is true.

use std::sync::mpsc;

use futures_lite::future::block_on;
use pool_factory::{JoinError, Loss, Registry, ShutdownReport};

use crate::support::*;

fn shut_down(registry: Registry) -> ShutdownReport {
    let report = registry.shutdown_all_with(options(50, 50));
    assert!(report.elapsed() >= ms(50) && !report.met_deadline(), "{report}");
    report
}

#[test]
fn a_task_that_waits_for_one_that_shuts_down_is_abandoned() {
    each_backend(|_, backend| {
        for is_awaited in [false, true] {
            let (registry, (sender, report)) = (Registry::new(), mpsc::channel());
            let (pool, other) = (backend.pool(&registry, 1), registry.get("other"));
            let waiter = pool.submit(move || {
                let handle = other.submit(move || sender.send(shut_down(registry))).unwrap();
                if is_awaited { block_on(handle) } else { handle.join() }
            });
            let report = report.recv().unwrap();
            assert_eq!(report.pool("work").unwrap().lost()[0].loss, Loss::Abandoned);
            assert_eq!(report.abandoned(), 1);
            assert_is!(waiter.unwrap().join(), Err(JoinError::Abandoned));
        }
    });
}

#[test]
fn the_tasks_behind_the_key_of_one_that_shuts_down_are_dropped_and_rescued() {
    each_backend(|_, backend| {
        let (registry, gate, rescued) = (Registry::new(), Gate::new(), Counter::new());
        let (pool, wait) = (backend.pool(&registry, 2), gate.task());
        let first = pool.task(move || (wait(), shut_down(registry)).1).key("a").submit().unwrap();
        let plain = pool.task(|| ()).key("a").submit().unwrap();
        let with_rescue = pool.task_with(rescued.clone(), |_| Ok::<_, String>(()));
        with_rescue.rescue(|it, _| it.bump()).key("a").execute().unwrap();
        gate.open();

        let report = first.join().unwrap();
        assert_eq!((report.dropped(), report.abandoned()), (2, 0));
        assert_is!(plain.join(), Err(JoinError::Dropped));
        rescued.wait_for(1);
    });
}

#[test]
fn a_rescue_that_shuts_down_is_reported_as_pending() {
    each_backend(|_, backend| {
        let (registry, (sender, report)) = (Registry::new(), mpsc::channel());
        let pool = backend.pool(&registry, 1);
        let rescue = move |(), _| _ = sender.send(registry.shutdown_all_with(options(50, 50)));
        let task = pool.task_with((), |()| Ok::<_, String>(())).delay(HOUR).rescue(rescue);
        assert!(task.submit().unwrap().cancel());
        assert_eq!(report.recv().unwrap().pending_rescues(), 1);
    });
}

#[test]
fn tasks_that_wait_for_each_others_pools_to_be_idle_are_abandoned() {
    each_backend(|_, backend| {
        let (registry, arrived) = (Registry::new(), Counter::new());
        let pools = ["a", "b"].map(|name| backend.named(&registry, name, backend.config(1)));
        for (pool, other) in pools.iter().zip(pools.clone().into_iter().rev()) {
            let both = meet(&arrived, 2);
            pool.execute(move || (both(), other.wait_idle()).1).unwrap();
        }
        arrived.wait_for(2);
        assert_eq!(shut_down(registry).abandoned(), 2);
    });
}
