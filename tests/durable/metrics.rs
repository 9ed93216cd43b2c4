//! The metrics behind the alerts, and those that `docs/runbook.md` names, against a real scrape.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use pool_factory::durable::{Attempt, Queue, Schedule, Store};
use pool_factory::testing::Sandbox;
use pool_factory::{PoolFactory, task};

use crate::fixture::*;
use crate::support::observers::{Metrics, exporter};

const RUNBOOK: &str = include_str!("../../docs/runbook.md");
const RULES: &str = include_str!("../../docs/alerts.yml");
const RULE_TESTS: &str = include_str!("../../docs/alerts.test.yml");

/// The series of one queue. All tests share the recorder, so each has a name of its own.
struct Series {
    queue: String,
}

impl Series {
    fn new(db: &Db, test: &str) -> Self {
        exporter();
        Self { queue: format!("{test}-{:?}", db.kind) }
    }

    /// The queue in a new store, which first counts it a second later.
    fn open(&self, db: &Db) -> Queue<u32> {
        Store::open(&db.address).unwrap().queue(&self.queue).unwrap()
    }

    /// `metric` is a name without the common prefix, and may be followed by a space and one more label.
    fn get(&self, metric: &str) -> Option<f64> {
        let (name, label) = metric.split_once(' ').unwrap_or((metric, ""));
        let start = format!("pool_factory_durable_{name}{{queue=\"{}\"", self.queue);
        let scrape = exporter().render();
        let line = scrape.lines().find(|line| line.starts_with(&start) && line.contains(label))?;
        line.rsplit(' ').next()?.parse().ok()
    }

    #[track_caller]
    fn wait_until(&self, metric: &str, holds: impl Fn(f64) -> bool) {
        eventually(&format!("{metric} has the right value"), || {
            thread::sleep(ms(20));
            self.get(metric).is_some_and(&holds)
        });
    }

    #[track_caller]
    fn expect(&self, values: &[(&str, u32)]) {
        for &(metric, expected) in values {
            self.wait_until(metric, |value| value == f64::from(expected));
        }
    }
}

fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("pool_factory_durable_")).collect()
}

#[test]
fn the_runbook_has_a_section_for_each_durable_alert_and_no_other() {
    let rules = RULES.split_once("name: pool-factory-durable").unwrap().1;
    let alerts =
        BTreeSet::from_iter(rules.lines().filter_map(|it| it.trim().strip_prefix("- alert: ")));
    let sections = RUNBOOK.lines().filter_map(|line| line.strip_prefix("### `")?.strip_suffix('`'));
    assert!(!alerts.is_empty());
    assert_eq!(BTreeSet::from_iter(sections), alerts);
}

on! { [sqlite, postgres]
    fn the_runbook_names_every_metric_and_the_rules_use_only_those(db: &Db) {
        let series = Series::new(db, "names");
        let queue = series.open(db);
        queue.recur("hourly", Schedule::every(HOUR), &1).unwrap();
        series.expect(&[("schedule_overdue_seconds", 0), ("attempts_total", 0)]);
        eventually("the errors are published", || exporter().render().contains("durable_errors_total"));
        queue.stop();

        let scrape = exporter().render();
        assert_eq!(names(RUNBOOK), names(&scrape));
        for rules in [RULES, RULE_TESTS] {
            assert!(!names(rules).is_empty() && names(rules).is_subset(&names(&scrape)));
        }
    }

    fn a_paused_backlog_and_its_age_are_published_though_nobody_serves(db: &Db) {
        let series = Series::new(db, "unserved");
        let (store, name) = (Store::open(&db.address).unwrap(), &series.queue);
        db.app().run(&format!(
            "INSERT INTO pool_factory_inbox (queue, created, payload) VALUES ('{name}', 0, '1');
             INSERT INTO pool_factory_tasks (queue, priority, state, due, payload)
             VALUES ('{name}', 0, 5, 0, '2'), ('{name}', 0, 0, 9000000000000, '3')"
        ));
        store.queue::<u32>(name).unwrap().pause().unwrap();
        let since_1970 = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        series.wait_until("oldest_due_seconds", |age| (age - since_1970).abs() < 60.0);
        series.expect(&[("waiting", 2), ("running", 0), ("dead", 1), ("paused", 1), ("replicas", 0)]);
    }

    fn an_outage_shows_in_the_attempts_and_the_retrying_tasks(db: &Db) {
        let series = Series::new(db, "outage");
        let queue = series.open(db).retry([HOUR]);
        queue.push_all(0..9).unwrap();
        let handler = |number: u32, attempt: Attempt| {
            if number >= 5 {
                attempt.retry_after(HOUR);
            }
            if number < 2 { OK } else { Err("503") }
        };
        queue.serve_with(&db.pool("jobs", 2), handler).unwrap();
        series.expect(&[
            (r#"attempts_total outcome="succeeded""#, 2),
            (r#"attempts_total outcome="failed""#, 3),
            (r#"attempts_total outcome="put_off""#, 4),
            ("retrying", 7),
            ("waiting_after_crash", 0),
            ("oldest_due_seconds", 0),
            ("replicas", 1),
            ("paused", 0),
        ]);
    }

    fn a_hung_handler_shows_in_the_age_of_the_oldest_running_task(db: &Db) {
        let (series, sandbox) = (Series::new(db, "hung"), Sandbox::new());
        let queue = series.open(db);
        queue.push(&1).unwrap();
        queue.serve(&PoolFactory::get("jobs"), |_| task::sleep(HOUR)).unwrap();
        sandbox.settle();
        sandbox.advance(Duration::from_secs(660));
        series.wait_until("oldest_running_seconds", |age| (660.0..720.0).contains(&age));
        series.expect(&[("running", 1)]);
    }

    fn tasks_that_wait_after_a_crash_are_published(db: &Db) {
        let series = Series::new(db, "crashed");
        let queue = series.open(db).retry_after_crash([100_000 * HOUR]);
        // The owner 7 has died with two claims.
        db.app().run(&format!(
            "INSERT INTO pool_factory_tasks (queue, priority, state, owner, due, payload)
             VALUES ('{0}', 0, 1, 7, 0, '1'), ('{0}', 0, 1, 7, 0, '2')",
            series.queue
        ));
        let _ran = db.receive(&queue, 1);
        series.expect(&[("waiting_after_crash", 2), ("running", 0)]);
    }

    fn a_schedule_that_cannot_tick_is_overdue_until_it_ticks_or_is_no_longer_declared(db: &Db) {
        const OVERDUE: &str = r#"schedule_overdue_seconds schedule="often""#;
        let (series, app) = (Series::new(db, "overdue"), db.app());
        let queue = series.open(db);
        let hide_table = || app.run("ALTER TABLE pool_factory_schedules RENAME TO hidden");

        hide_table();
        queue.recur("often", Schedule::every(ms(200)), &1).unwrap();
        series.wait_until(OVERDUE, |late| late > 0.5);
        app.run("ALTER TABLE hidden RENAME TO pool_factory_schedules");
        series.wait_until(OVERDUE, |late| late < 0.5);

        hide_table();
        series.wait_until(OVERDUE, |late| late > 0.5);
        queue.stop();
        series.expect(&[(OVERDUE, 0)]);
    }

    fn stored_tasks_that_a_shutdown_stops_or_abandons_do_not_count_as_lost(db: &Db) {
        let name = format!("stored-{:?}", db.kind);
        let (metrics, pool) = (Metrics::of(&name), db.pool(&name, 3));
        let (queue, blocker, started) = (db.queue(), Blocker::new(), Counter::new());
        // Only this one is lost.
        pool.execute(blocker.task()).unwrap();
        queue.push_all(1..=5).unwrap();
        let (gate, count) = (blocker.clone(), started.clone());
        let handler = move |number: u32| {
            count.bump();
            if number == 1 {
                gate.wait();
            }
            task::sleep(HOUR)
        };
        queue.serve(&pool, handler).unwrap();
        blocker.wait_for_arrivals(2);
        started.wait_for(2);

        keep_warnings_off_stderr();
        db.registry.shutdown_all_with(options(0, 300));
        eventually("the shutdown is published", || metrics.get("drain_seconds_count").is_some());
        eventually("the loss is published", || metrics.get("tasks_lost_total") >= Some(1.0));
        assert_eq!(metrics.get("tasks_lost_total"), Some(1.0));
    }
}
