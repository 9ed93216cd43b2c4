//! The report, the warning and the exit status match what was really lost.

use std::sync::mpsc;
use std::thread;

use pool_factory::{
    Lifecycle, OnShutdown, Overflow, Phase, Pool, PoolConfig, PoolFactory, ShutdownOptions, task,
};

use crate::support::End::Code;
use crate::support::*;

fn one_thread(config: PoolConfig) -> Pool {
    PoolFactory::configure("mail", config.threads(1)).unwrap();
    PoolFactory::get("mail")
}

/// Keeps the pool's thread until the deadline, with a task that is then rescued.
fn occupy_until_the_deadline(pool: &Pool) {
    let (started, has_started) = mpsc::channel();
    let work = move |(): &mut ()| (started.send(()), task::sleep(AGES)).1;
    pool.task_with((), work).rescue(|(), _| ()).execute().unwrap();
    has_started.recv().unwrap();
}

fn soon_then_patient() -> ShutdownOptions {
    ShutdownOptions::new().grace(ms(700)).cancel_wait(ms(5_000))
}

/// For a hook that follows the drain.
fn say_counts() {
    let report = Lifecycle::report().unwrap();
    let (dropped, rescued, refused) = (report.dropped(), report.rescued(), report.refused());
    let clean = if report.is_clean() { "clean" } else { "not clean" };
    say(format_args!("{clean}: {dropped} dropped, {rescued} rescued, {refused} refused"));
}

#[test]
fn each_fate_has_its_report_its_warning_and_its_status() {
    split(
        || {
            let _lifecycle = Lifecycle::builder().shutdown(soon_then_patient()).install().unwrap();
            let case = case();
            let (fate, has_rescue) = (case.trim_end_matches(", rescued"), case.contains(','));
            let rule = match fate {
                "discarded" => OnShutdown::Discard,
                "discarded timer" => OnShutdown::DiscardDelayed,
                _ => OnShutdown::Drain,
            };
            let pool = one_thread(PoolConfig::new().on_shutdown(rule));
            let mut task = pool.task_with((), |()| Ok::<_, String>(()));
            occupy_until_the_deadline(&pool);
            match fate {
                "not due" | "discarded timer" => task = task.delay(AGES),
                "expired" => task = task.expire_after(ms(250)),
                _ => {}
            }
            match has_rescue {
                true => task.rescue(|(), _| ()).execute().unwrap(),
                false => task.execute().unwrap(),
            }
            Lifecycle::hook(Phase::Flush, "counts", say_counts).unwrap();
        },
        |program| {
            let fates = [
                ("overdue", true, 1),
                ("not due", true, 0),
                ("discarded", false, 0),
                ("discarded timer", false, 0),
                ("expired", false, 0),
            ];
            let start = |fate: &str| program.case(fate).start();
            let children = fates.map(|it| (start(it.0), start(&format!("{}, rescued", it.0))));
            for ((_, warns, status), (lost, rescued)) in fates.into_iter().zip(children) {
                let (lost, rescued) = (lost.finish(), rescued.finish());
                lost.expect(Code(status), &["not clean: 1 dropped, 1 rescued, 0 refused"]);
                assert_eq!(lost.stderr.contains("lost work"), warns, "{lost:#?}");
                rescued.expect(Code(0), &["clean: 1 dropped, 2 rescued, 0 refused"]);
                assert!(!rescued.stderr.contains("lost work"), "{rescued:#?}");
            }
        },
    );
}

#[test]
fn rescues_that_outlast_the_drain_still_make_a_clean_end() {
    split(
        || {
            let options = ShutdownOptions::new().grace(ms(0)).cancel_wait(ms(0));
            let _lifecycle = Lifecycle::builder().shutdown(options).install().unwrap();
            let pool = one_thread(PoolConfig::new());
            let slow = |(), _| thread::sleep(ms(3));
            let rescued = || pool.task_with((), |()| Ok::<_, String>(())).rescue(slow);
            (0..100).for_each(|_| rescued().delay(AGES).execute().unwrap());
            Lifecycle::hook(Phase::Flush, "counts", say_counts).unwrap();
        },
        |program| {
            let child = program.run();
            assert_eq!(child.end, Code(0), "{child:#?}");
            assert!(
                child.said()[0].starts_with("clean") && child.said()[0].contains("100 rescued")
            );
            assert!(!child.stderr.contains("lost work"), "{child:#?}");
        },
    );
}

#[test]
fn rescues_that_are_cut_off_are_counted_and_named() {
    split(
        || {
            let options = ShutdownOptions::new().grace(ms(30)).cancel_wait(ms(300));
            let _lifecycle =
                Lifecycle::builder().budget(ms(1_500)).shutdown(options).install().unwrap();
            let pool = one_thread(PoolConfig::new());
            occupy_until_the_deadline(&pool);
            say(line!() + 2);
            for _ in 0..10_000 {
                pool.execute_or((), drop, |()| thread::sleep(ms(2))).unwrap();
            }
            let say_pending = || {
                let report = Lifecycle::report().unwrap();
                assert_eq!(report.rescued() + report.pending_rescues(), 10_001);
                say(report.pending_rescues());
            };
            Lifecycle::hook(Phase::Flush, "counts", say_pending).unwrap();
        },
        |program| {
            let child = program.run();
            let [line, pending] = child.said()[..] else { panic!("{child:#?}") };
            assert_eq!(child.end, Code(1), "{child:#?}");
            child.expect_stderr(&[
                &format!("lost work: {pending} dropped"),
                &format!("losses.rs:{line}"),
                &format!("{pending} rescues have not returned"),
            ]);
        },
    );
}

#[test]
fn a_refused_follow_up_warns_and_keeps_the_status() {
    split(
        || {
            let _lifecycle = Lifecycle::install().unwrap();
            let retry_later = || {
                assert!(task::wait_draining(AGES));
                assert!(PoolFactory::get("mail").schedule(AGES, || ()).is_err());
            };
            PoolFactory::get("mail").execute(retry_later).unwrap();
            Lifecycle::hook(Phase::Flush, "counts", say_counts).unwrap();
        },
        |program| {
            let child = program.run();
            child.expect(Code(0), &["not clean: 0 dropped, 0 rescued, 1 refused"]);
            child.expect_stderr(&["lost work: 1 refused", "losses.rs"]);
        },
    );
}

#[test]
fn the_process_does_not_end_in_the_rescue_of_an_evicted_task() {
    split(
        || {
            let pool =
                one_thread(PoolConfig::new().queue_capacity(0).overflow(Overflow::DropOldest));
            pool.pause();
            pool.execute_or((), drop, |()| (thread::sleep(ms(200)), say("rescued")).1).unwrap();
            pool.try_execute(|| ()).unwrap();
        },
        |program| _ = program.run().expect(Code(0), &["rescued"]),
    );
}

#[test]
fn a_backlog_of_tasks_that_all_exit_gets_a_bounded_number_of_threads_and_is_reported() {
    split(
        || {
            let options = soon_then_patient().grace(ms(3_000));
            let _lifecycle = patient().shutdown(options).install().unwrap();
            let config =
                if case() == "compute" { PoolConfig::compute() } else { PoolConfig::new() };
            PoolFactory::configure("work", config.threads(4)).unwrap();
            let pool = PoolFactory::get("work");
            pool.pause();
            (0..5_000).for_each(|_| pool.execute(|| Lifecycle::exit(3)).unwrap());
            Lifecycle::hook(Phase::Flush, "counts", say_counts).unwrap();
            pool.resume();
            hang();
        },
        |program| {
            for kind in ["elastic", "compute"] {
                let child = program.case(kind).run();
                // The 4 workers and 128 stand-ins have taken a task each.
                child.expect(Code(3), &["not clean: 4868 dropped, 0 rescued, 0 refused"]);
                child.expect_stderr(&["lost work: 4868 dropped", "losses.rs"]);
            }
        },
    );
}

#[test]
fn a_task_that_joins_one_that_exits_is_reported_as_abandoned() {
    split(
        || {
            let _lifecycle = impatient().install().unwrap();
            let request = || PoolFactory::get("db").submit(|| Lifecycle::exit(3)).unwrap().join();
            drop(PoolFactory::get("io").submit(request).unwrap().join());
        },
        |program| _ = program.run().expect(Code(3), &[]).expect_stderr(&["lost work: 1 abandoned"]),
    );
}
