//! Shutting down inside a sandbox, and dropping it.

use std::env;
use std::process::Command;
use std::sync::mpsc;

use pool_factory::testing::Sandbox;
use pool_factory::{Cancelled, JoinError, PoolFactory, RejectReason, ShutdownOptions, task};

use crate::support::*;
use crate::{Events, single};

#[test]
fn a_drain_waits_for_no_timer_and_no_sleep() {
    watchdog(|| {
        let (sandbox, events) = (Sandbox::new(), Events::default());
        let (pool, rescued) = (PoolFactory::get("io"), events.task("rescued"));
        let timer = pool.schedule(ms(1), || ()).unwrap();
        let sleeper = pool.submit(|| task::sleep(ms(1))).unwrap();
        let consumer = pool.submit(|| task::wait_draining(HOUR)).unwrap();
        let retried = pool.task_with((), |()| Err::<(), _>("down")).retry([ms(1)]);
        let rescue = move |(), _| {
            task::sleep(HOUR).unwrap();
            rescued();
        };
        retried.rescue(rescue).execute().unwrap();
        sandbox.settle();

        let report = PoolFactory::shutdown_all_with(ShutdownOptions::new().grace(HOUR));
        assert_eq!(
            (report.dropped(), report.interrupted(), report.rescued()),
            (2, 1, 1),
            "{report}"
        );
        assert_is!(timer.join(), Err(JoinError::Dropped));
        assert_eq!((sleeper.join().unwrap(), consumer.join().unwrap()), (Err(Cancelled), true));
        assert_eq!(events.take(), ["rescued"]);
    });
}

#[test]
fn a_drain_still_waits_for_tasks_that_are_busy() {
    let (_sandbox, done, pool) = (Sandbox::new(), Counter::new(), single("io"));
    pool.execute(|| std::thread::sleep(MOMENT)).unwrap();
    pool.execute(done.task()).unwrap();
    assert!(PoolFactory::shutdown_all().is_clean() && done.get() == 1);
}

#[test]
fn the_drop_waits_out_no_grace() {
    let (sandbox, pool) = (Sandbox::new(), PoolFactory::get("io"));
    let busy = pool.submit(|| eventually("it is cancelled", task::is_cancelled)).unwrap();
    let sleeper = pool.submit(|| task::sleep(HOUR)).unwrap();
    eventually("both run", || pool.stats().running == 2);
    let ((), took) = timed(|| drop(sandbox));
    assert!(took < SLACK, "{took:?}");
    assert!(busy.is_finished() && sleeper.is_finished() && pool.is_closed());
}

#[test]
fn a_task_that_outlives_its_sandbox_does_not_reach_the_global_pools() {
    let (sandbox, gate, (sender, answer)) = (Sandbox::new(), Gate::new(), mpsc::channel());
    let wait = gate.task();
    let late = move || {
        wait();
        sender.send(PoolFactory::get("late").execute(|| ()).map_err(|it| it.reason())).unwrap();
    };
    PoolFactory::get("io").execute(late).unwrap();
    gate.wait_for_arrivals(1);
    drop(sandbox);
    gate.open();
    assert_eq!(answer.recv_timeout(PATIENCE).unwrap(), Err(RejectReason::ShuttingDown));
}

/// `in_own_process` fails unless the child ends with status 0.
#[test]
fn lost_work_changes_neither_the_exit_status_nor_stderr() {
    let stderr = in_own_process(|| {
        // This arranges the drain at exit.
        PoolFactory::get("global").execute(|| ()).unwrap();
        for is_leaked in [false, true] {
            let (sandbox, gate, pool) = (Sandbox::new(), Gate::new(), single("io"));
            pool.execute(gate.task()).unwrap();
            pool.execute(|| ()).unwrap();
            pool.task(|| ()).delay(HOUR).execute().unwrap();
            gate.wait_for_arrivals(1);
            if is_leaked { std::mem::forget(sandbox) } else { drop(sandbox) }
        }
    });
    assert_eq!(stderr.unwrap_or_default(), "");
}

#[test]
fn the_warning_of_an_explicit_shutdown_is_in_the_output_of_its_test() {
    let mut test = Command::new(env::current_exe().unwrap());
    test.args(["--exact", "ending::a_drain_waits_for_no_timer_and_no_sleep", "--show-output"]);
    let output = test.env_remove("RUST_TEST_NOCAPTURE").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(String::from_utf8_lossy(&output.stdout).contains("lost work"), "{output:?}");
}
