//! Recurring tasks. Most tests move a sandbox's clock, and each store in them stands for a process.

use std::time::{Duration, Instant, UNIX_EPOCH};

use pool_factory::durable::{Error, Filter, Queue, Schedule, Store};
use pool_factory::task;
use pool_factory::testing::Sandbox;

use crate::fixture::*;
use crate::stored::*;

fn hourly() -> Schedule {
    Schedule::every(HOUR)
}

/// A sandbox whose time is ten minutes after a tick, so that the real time of a test reaches no other.
fn sandbox_after_tick(schedule: &Schedule) -> Sandbox {
    let sandbox = Sandbox::new();
    let now = sandbox.now();
    sandbox.advance(schedule.next_after(now).unwrap().duration_since(now).unwrap() + 10 * MINUTE);
    sandbox
}

/// Serves the queue in a store that declares nothing.
fn serve(db: &Db, sandbox: &Sandbox) -> Inbox<u32> {
    let (sender, ran) = inbox();
    db.queue().serve(&sandbox.registry().get("jobs"), move |it| sender.send(it)).unwrap();
    ran
}

fn declare(db: &Db, name: &str, schedule: Schedule, payload: u32) -> Queue<u32> {
    let queue = db.queue();
    queue.recur(name, schedule, &payload).unwrap();
    queue
}

on! { [sqlite, postgres, pgbouncer]
    fn replicas_that_race_for_each_tick_store_it_once(db: &Db) {
        let (period, (sender, ran), began) = (ms(100), inbox(), Instant::now());
        let replicas = ["one", "two", "three"].map(|name| {
            let (queue, sender) = (declare(db, "often", Schedule::every(period), 1), sender.clone());
            queue.serve_with(&db.pool(name, 1), move |_, it| sender.send(it.idempotency_key())).unwrap();
            queue
        });
        let mut keys = sorted(ran.take(8));
        assert!(began.elapsed() >= period * 7, "{:?}", began.elapsed());
        keys.dedup();
        assert_eq!(keys.len(), 8);
        replicas.iter().for_each(Queue::stop);
    }
}

on! { [sqlite, postgres]
    fn each_tick_gives_one_run_however_many_replicas_declare_it(db: &Db) {
        let sandbox = sandbox_after_tick(&hourly());
        let ran = serve(db, &sandbox);
        let _replicas = [(); 3].map(|()| declare(db, "refresh", hourly(), 1));
        sandbox.advance(12 * HOUR);
        assert_eq!(ran.so_far(), [1; 12]);
    }

    fn the_first_declaration_waits_for_the_next_tick_which_counts_from_1970(db: &Db) {
        let sandbox = sandbox_after_tick(&hourly());
        let (ran, queue) = (serve(db, &sandbox), declare(db, "refresh", hourly(), 1));
        sandbox.advance(45 * MINUTE);
        assert_eq!((ran.so_far(), queue.schedules().unwrap()[0].last_tick), (vec![], None));
        sandbox.advance(10 * MINUTE);
        assert_eq!(ran.so_far(), [1]);
        let tick = queue.schedules().unwrap()[0].last_tick.unwrap();
        assert!(tick.duration_since(UNIX_EPOCH).unwrap().as_secs() % 3600 < 60, "{tick:?}");
    }

    fn a_tick_that_falls_into_a_deploy_is_not_lost(db: &Db) {
        let sandbox = sandbox_after_tick(&hourly());
        let (ran, old) = (serve(db, &sandbox), declare(db, "refresh", hourly(), 1));
        sandbox.advance(45 * MINUTE);
        old.stop();
        sandbox.advance(10 * MINUTE);
        assert_eq!(ran.so_far(), [0; 0]);
        let _new = declare(db, "refresh", hourly(), 2);
        sandbox.settle();
        assert_eq!(ran.so_far(), [2]);
    }

    fn a_weekly_task_runs_though_the_service_restarts_daily(db: &Db) {
        let weekly = Schedule::every(7 * DAY);
        let sandbox = sandbox_after_tick(&weekly);
        let ran = serve(db, &sandbox);
        for day in 1..=15 {
            let process = declare(db, "report", weekly.clone(), day);
            sandbox.advance(DAY);
            process.stop();
        }
        assert_eq!(ran.so_far(), [7, 14]);
    }

    fn the_ticks_that_an_outage_has_missed_give_one_run(db: &Db) {
        let sandbox = sandbox_after_tick(&hourly());
        let (ran, before) = (serve(db, &sandbox), declare(db, "refresh", hourly(), 1));
        sandbox.advance(HOUR);
        before.stop();
        sandbox.advance(3 * DAY);
        let _after = [(); 2].map(|()| declare(db, "refresh", hourly(), 2));
        sandbox.advance(45 * MINUTE);
        assert_eq!(ran.so_far(), [1, 2]);
        sandbox.advance(10 * MINUTE);
        assert_eq!(ran.so_far(), [2]);
    }

    fn declaring_a_schedule_during_its_run_adds_no_run_and_loses_none(db: &Db) {
        let sandbox = sandbox_after_tick(&hourly());
        let (queue, (sender, events)) = (declare(db, "refresh", hourly(), 1), inbox());
        let handler = move |_| {
            sender.send("started").unwrap();
            task::sleep(20 * MINUTE).map(|()| sender.send("ended").unwrap())
        };
        queue.serve(&sandbox.registry().get("jobs"), handler).unwrap();
        sandbox.advance(HOUR);
        assert_eq!(events.so_far(), ["started"]);
        let _starting = declare(db, "refresh", hourly(), 1);
        queue.recur("refresh", hourly(), &1).unwrap();
        sandbox.advance(HOUR);
        assert_eq!(events.so_far(), ["ended", "started"]);
    }

    fn a_schedule_that_is_removed_from_the_code_ticks_no_more(db: &Db) {
        let sandbox = sandbox_after_tick(&hourly());
        let (ran, old) = (serve(db, &sandbox), declare(db, "removed", hourly(), 1));
        old.recur("kept", hourly(), &2).unwrap();
        sandbox.advance(HOUR);
        assert_eq!(sorted(ran.so_far()), [1, 2]);
        old.stop();
        let _new = declare(db, "kept", hourly(), 2);
        sandbox.advance(3 * HOUR);
        assert_eq!(ran.so_far(), [2; 3]);
    }

    fn a_schedule_outlives_its_queue_value_and_the_replica_that_declared_it_first(db: &Db) {
        let sandbox = sandbox_after_tick(&hourly());
        let (ran, first) = (serve(db, &sandbox), declare(db, "refresh", hourly(), 1));
        sandbox.advance(HOUR);
        drop(declare(db, "refresh", hourly(), 1));
        first.stop();
        sandbox.advance(2 * HOUR);
        assert_eq!(ran.so_far(), [1; 3]);
    }

    fn two_versions_share_the_last_tick_by_the_name(db: &Db) {
        let sandbox = sandbox_after_tick(&hourly());
        let ran = serve(db, &sandbox);
        let _old = declare(db, "refresh", hourly(), 1);
        let _new = declare(db, "refresh", Schedule::every(30 * MINUTE), 2);
        sandbox.advance(4 * HOUR);
        assert_eq!(ran.so_far().len(), 8);
    }

    fn runs_that_outlast_the_period_neither_overlap_nor_pile_up(db: &Db) {
        let sandbox = sandbox_after_tick(&hourly());
        let (queue, (sender, started)) = (declare(db, "slow", hourly(), 1), inbox());
        let handler = move |number| {
            sender.send(number).unwrap();
            task::sleep(5 * HOUR + 30 * MINUTE)
        };
        queue.serve(&pool_with(sandbox.registry(), "jobs", pool_factory::PoolConfig::new().threads(4)), handler).unwrap();
        sandbox.advance(6 * HOUR);
        assert_eq!((started.so_far().len(), counts(&queue)), (1, [1, 1, 0]));
        sandbox.advance(30 * MINUTE);
        assert_eq!((started.so_far().len(), counts(&queue)), (1, [0, 1, 0]));
    }

    fn ticks_do_not_pile_up_while_the_queue_is_unserved_or_paused(db: &Db) {
        let sandbox = sandbox_after_tick(&hourly());
        let queue = declare(db, "refresh", hourly(), 1);
        sandbox.advance(5 * HOUR);
        assert_eq!(counts(&queue), [1, 0, 0]);
        queue.pause().unwrap();
        let ran = serve(db, &sandbox);
        sandbox.advance(5 * HOUR);
        assert_eq!(counts(&queue), [1, 0, 0]);
        queue.resume().unwrap();
        sandbox.settle();
        assert_eq!(ran.so_far(), [1]);
    }

    fn no_users_key_equals_a_schedules(db: &Db) {
        let sandbox = sandbox_after_tick(&hourly());
        let queue = declare(db, "refresh", hourly(), 1);
        sandbox.advance(HOUR);
        let [tick] = &listed(&queue, &Filter::all())[..] else { panic!() };
        assert_eq!((tick.schedule.as_deref(), &tick.key), (Some("refresh"), &None));
        assert_is!(queue.task(&2).unique_key("\u{1}schedule\u{1}refresh").push(), Err(Error::Invalid { .. }));
        queue.task(&2).unique_key("refresh").push().unwrap();
        let ran = serve(db, &sandbox);
        sandbox.settle();
        assert_eq!(sorted(ran.so_far()), [1, 2]);
    }

    fn a_clock_that_was_once_far_ahead_does_not_stop_a_schedule(db: &Db) {
        {
            let sandbox = sandbox_after_tick(&hourly());
            sandbox.advance(365 * DAY);
            let _ahead = declare(db, "refresh", hourly(), 1);
            sandbox.settle();
        }
        let sandbox = sandbox_after_tick(&hourly());
        let (ran, _corrected) = (serve(db, &sandbox), declare(db, "refresh", hourly(), 2));
        sandbox.advance(2 * HOUR);
        assert_eq!(ran.so_far(), [2, 2]);
    }

    fn a_schedule_that_is_always_due_holds_nothing_up(db: &Db) {
        let store = Store::open(&db.address).unwrap();
        let [busy, other] = ["busy", "other"].map(|name| store.queue::<u32>(name).unwrap());
        (0..20).for_each(|name| busy.recur(&name.to_string(), Schedule::every(ms(1)), &1).unwrap());
        let _stops = OnDrop::new(move || busy.stop());
        watchdog(move || other.pause().unwrap());
    }

    fn recur_returns_at_once_though_the_database_is_locked(db: &Db) {
        let (queue, app) = (db.queue::<u32>(), db.app());
        app.run(if db.kind == Kind::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN; LOCK pool_factory_schedules" });
        let (declared, took) = timed(|| queue.recur("often", Schedule::every(ms(50)), &1));
        assert!(declared.is_ok() && took < SLACK, "{declared:?} after {took:?}");
        app.run("COMMIT");
        assert_eq!(db.receive(&queue, 1).next(), 1);
        queue.stop();
    }

    fn a_bad_name_or_period_is_refused(db: &Db) {
        let queue = db.queue::<u32>();
        assert_is!(queue.recur("", hourly(), &1), Err(Error::Invalid { .. }));
        assert_is!(queue.recur("never", Schedule::every(Duration::ZERO), &1), Err(Error::Invalid { .. }));
    }
}

#[cfg(feature = "cron")]
fn in_berlin(pattern: &str) -> Schedule {
    Schedule::cron(pattern, "Europe/Berlin").unwrap()
}

#[cfg(feature = "cron")]
on! { [sqlite, postgres]
    fn a_time_that_daylight_saving_skips_runs_once_after_the_gap_and_stops_nothing(db: &Db) {
        // It is 00:10 on the last Sunday of March, and 02:00 will be 03:00.
        let sandbox = sandbox_after_tick(&in_berlin("0 0 25-31 3 */7"));
        let (ran, queue) = (serve(db, &sandbox), declare(db, "skipped", in_berlin("30 2 * * *"), 1));
        queue.recur("other", in_berlin("0 4 * * *"), &2).unwrap();
        sandbox.advance(100 * MINUTE);
        assert_eq!(ran.so_far(), [0; 0]);
        sandbox.advance(20 * MINUTE);
        assert_eq!(ran.so_far(), [1]);
        sandbox.advance(DAY + HOUR);
        assert_eq!(ran.so_far(), [2, 1, 2]);
    }

    fn in_the_repeated_hour_a_daily_task_runs_once_and_an_hourly_one_goes_on(db: &Db) {
        // It is 00:10 on the last Sunday of October, and 03:00 will be 02:00.
        let sandbox = sandbox_after_tick(&in_berlin("0 0 25-31 10 */7"));
        let (ran, queue) = (serve(db, &sandbox), declare(db, "daily", in_berlin("30 2 * * *"), 1));
        queue.recur("hourly", in_berlin("0 * * * *"), &2).unwrap();
        sandbox.advance(3 * HOUR);
        let _restarted = declare(db, "daily", in_berlin("30 2 * * *"), 1);
        sandbox.advance(2 * HOUR);
        assert_eq!(ran.so_far(), [2, 2, 1, 2, 2, 2]);
    }
}
