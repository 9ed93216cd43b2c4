//! Metrics, as Prometheus would scrape them. A process has one recorder, so each test has its own
//! process.

#[path = "../support/mod.rs"]
mod support;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle, PrometheusRecorder};
use pool_factory::metrics::{self, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use pool_factory::{OnShutdown, Overflow, PoolConfig, Registry};
use support::*;

/// How old a metric may be.
const FRESH: std::time::Duration = ms(1_000);

struct Prometheus(PrometheusHandle);

impl Prometheus {
    fn install() -> Self {
        Self::install_with(|| ())
    }

    /// `before_counting` runs whenever the crate looks a counter up.
    fn install_with(before_counting: impl Fn() + Send + Sync + 'static) -> Self {
        let recorder = PrometheusBuilder::new().build_recorder();
        let handle = recorder.handle();
        assert!(metrics::set_global_recorder(Hooked(recorder, before_counting)).is_ok());
        Self(handle)
    }

    /// The value of `pool_factory_<metric>`, which may be followed by a space and a reason.
    fn get(&self, pool: &str, metric: &str) -> Option<f64> {
        let series = match metric.split_once(' ') {
            Some((name, reason)) => format!("{name}{{pool=\"{pool}\",reason=\"{reason}\"}} "),
            None => format!("{metric}{{pool=\"{pool}\"}} "),
        };
        let text = self.0.render();
        let mut lines = text.lines().filter_map(|line| line.strip_prefix("pool_factory_"));
        lines.find_map(|line| line.strip_prefix(&series)).map(|value| value.parse().unwrap())
    }

    fn shows(&self, pool: &str, expected: &[(&str, u32)]) -> bool {
        expected.iter().all(|&(metric, value)| self.get(pool, metric) == Some(value.into()))
    }

    #[track_caller]
    fn assert_now(&self, pool: &str, expected: &[(&str, u32)]) {
        assert!(self.shows(pool, expected), "{expected:?} is not in\n{}", self.0.render());
    }

    #[track_caller]
    fn assert_soon(&self, pool: &str, expected: &[(&str, u32)]) {
        let began = std::time::Instant::now();
        while !self.shows(pool, expected) && began.elapsed() < FRESH + SLACK {
            thread::sleep(ms(10));
        }
        self.assert_now(pool, expected);
    }
}

struct Hooked<F>(PrometheusRecorder, F);

impl<F: Fn()> Recorder for Hooked<F> {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, about: SharedString) {
        self.0.describe_counter(name, unit, about);
    }
    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, about: SharedString) {
        self.0.describe_gauge(name, unit, about);
    }
    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, about: SharedString) {
        self.0.describe_histogram(name, unit, about);
    }
    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> metrics::Counter {
        (self.1)();
        self.0.register_counter(key, metadata)
    }
    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> metrics::Gauge {
        self.0.register_gauge(key, metadata)
    }
    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> metrics::Histogram {
        self.0.register_histogram(key, metadata)
    }
}

fn run(registry: &Registry, name: &str, tasks: u32) {
    let pool = registry.get(name);
    (0..tasks).for_each(|_| pool.execute(|| ()).unwrap());
    pool.wait_idle();
}

#[test]
fn counts_are_final_when_the_shutdown_returns() {
    in_own_process(|| {
        let (prometheus, registry) = (Prometheus::install(), Registry::new());
        let config = PoolConfig::new().threads(1).queue_capacity(6).overflow(Overflow::Reject);
        let pool = pool_with(&registry, "io", config);
        (0..3).for_each(|_| drop(pool.submit(|| panic_quietly("no")).unwrap().join()));
        let _drained = when_draining(&pool, || ());
        pool.execute(|| _ = pool_factory::task::sleep(HOUR)).unwrap();
        (0..4).for_each(|_| assert!(pool.submit(|| ()).unwrap().cancel()));
        (0..11).for_each(|_| drop(pool.execute(|| ())));
        during_drain(&registry, patient().grace(ms(400)), || drop(pool.execute(|| ())));

        let expected = [
            ("tasks_accepted_total", 14),
            ("tasks_completed_total", 2),
            ("tasks_panicked_total", 3),
            ("tasks_withdrawn_total", 4),
            ("tasks_dropped_total deadline", 5),
            ("tasks_rejected_total full", 6),
            ("tasks_rejected_total shutting_down", 1),
            ("tasks_drained_total", 1),
            ("tasks_interrupted_total", 1),
            ("tasks_abandoned_total", 0),
            ("tasks_queued", 0),
            ("tasks_running", 0),
            ("threads", 0),
            ("drain_seconds_count", 1),
        ];
        prometheus.assert_now("io", &expected);
        assert!(prometheus.get("io", "drain_seconds_sum").unwrap() >= 0.4);
    });
}

#[test]
fn metrics_stay_fresh_while_every_worker_is_stuck_and_after_it_is_abandoned() {
    in_own_process(|| {
        let (prometheus, registry) = (Prometheus::install(), Registry::new());
        let pool = pool_with(&registry, "io", PoolConfig::new().max_threads(2).queue_capacity(9));
        let stuck = occupy(&pool, 2);
        let sizes = [("threads", 2), ("max_threads", 2), ("queue_capacity", 9)];
        prometheus.assert_soon("io", &sizes);
        (0..5).for_each(|_| pool.execute(|| ()).unwrap());
        let load = [("tasks_running", 2), ("tasks_queued", 5), ("tasks_accepted_total", 7)];
        prometheus.assert_soon("io", &load);

        registry.shutdown_all_with(options(0, 0));
        prometheus.assert_soon("io", &[("tasks_abandoned_total", 2), ("tasks_running", 2)]);
        drop(stuck);
        let end = [("tasks_abandoned_total", 2), ("tasks_completed_total", 2), ("threads", 0)];
        prometheus.assert_soon("io", &end);
    });
}

#[test]
fn drops_carry_their_reason() {
    in_own_process(|| {
        let (prometheus, registry) = (Prometheus::install(), Registry::new());
        let config = PoolConfig::new().threads(1).queue_capacity(2).overflow(Overflow::DropOldest);
        let pool = pool_with(&registry, "io", config.on_shutdown(OnShutdown::Discard));
        let blocker = occupy(&pool, 1);
        (0..5).for_each(|_| pool.execute(|| ()).unwrap());
        during_drain(&registry, patient(), || drop(blocker));
        let expected = [("tasks_dropped_total overflow", 3), ("tasks_dropped_total discard", 2)];
        prometheus.assert_now("io", &expected);
    });
}

#[test]
fn a_recorder_installed_late_sees_every_count() {
    in_own_process(|| {
        let (registry, over) = (Registry::new(), Registry::new());
        run(&registry, "io", 10);
        // This shutdown publishes what both pools have done so far, to nobody.
        run(&over, "io", 3);
        over.shutdown_all();

        let prometheus = Prometheus::install();
        prometheus.assert_soon("io", &[("tasks_completed_total", 13)]);
        run(&registry, "io", 20);
        registry.shutdown_all();
        prometheus.assert_now("io", &[("tasks_accepted_total", 33), ("drain_seconds_count", 2)]);
    });
}

#[test]
fn pools_of_one_name_add_up_side_by_side_and_one_after_another() {
    in_own_process(|| {
        let (prometheus, registries) = (Prometheus::install(), [Registry::new(), Registry::new()]);
        let blockers = [(0, 2), (1, 3)].map(|(at, threads)| {
            occupy(&pool_with(&registries[at], "io", PoolConfig::new().threads(threads)), 2)
        });
        let both = [("tasks_running", 4), ("max_threads", 5), ("tasks_accepted_total", 4)];
        prometheus.assert_soon("io", &both);

        drop(blockers);
        for _ in 0..3 {
            registries[0].shutdown("io");
            run(&registries[0], "io", 10);
        }
        registries[1].get("io").wait_idle();
        registries[0].shutdown_all();
        prometheus.assert_now("io", &[("tasks_completed_total", 34), ("max_threads", 3)]);
    });
}

#[test]
fn histograms_time_the_wait_and_the_run_and_say_that_they_sample() {
    in_own_process(|| {
        let (prometheus, registry) = (Prometheus::install(), Registry::new());
        let pool = pool_with(&registry, "slow", PoolConfig::new().threads(1));
        let blocker = occupy(&pool, 1);
        (0..2).for_each(|_| pool.execute(|| thread::sleep(ms(50))).unwrap());
        thread::sleep(ms(10));
        drop(blocker);
        run(&registry, "busy", 20_000);
        registry.shutdown_all();

        let counts = [("task_wait_seconds_count", 3), ("task_run_seconds_count", 3)];
        prometheus.assert_now("slow", &counts);
        assert!(prometheus.get("slow", "task_run_seconds_sum").unwrap() >= 0.11);
        assert!(prometheus.get("slow", "task_wait_seconds_sum").unwrap() >= 0.07);
        let sampled = prometheus.get("busy", "task_run_seconds_count").unwrap();
        assert!((1.0..10_000.0).contains(&sampled), "{sampled}");
        let text = prometheus.0.render();
        let help = text.lines().filter(|line| line.starts_with("# HELP pool_factory_task_"));
        assert_eq!(help.filter(|line| line.contains("sampled")).count(), 2, "{text}");
    });
}

#[test]
fn every_metric_is_described() {
    in_own_process(|| {
        let prometheus = Prometheus::install();
        run(&Registry::new(), "io", 1);
        let text = prometheus.0.render();
        let [described, typed] = ["# HELP ", "# TYPE "].map(|mark| text.matches(mark).count());
        assert!(described == typed && typed >= 17, "{text}");
    });
}

#[test]
fn unusual_names_stay_text_in_labels() {
    in_own_process(|| {
        let (prometheus, registry) = (Prometheus::install(), Registry::new());
        let names = [("a b", "a b"), ("почта", "почта"), (r#"x",y="z"#, r#"x\",y=\"z"#)];
        names.iter().for_each(|(name, _)| run(&registry, name, 2));
        registry.shutdown_all();
        for (_, label) in names {
            prometheus.assert_now(label, &[("tasks_completed_total", 2)]);
        }
    });
}

#[test]
fn a_recorder_that_panics_once_ends_up_with_the_right_counts() {
    in_own_process(|| {
        static ARMED: AtomicBool = AtomicBool::new(false);
        let fail_once = || assert!(!ARMED.swap(false, Ordering::SeqCst), "the recorder");
        let (prometheus, registry) = (Prometheus::install_with(fail_once), Registry::new());
        registry.get("io");
        prometheus.assert_soon("io", &[("tasks_accepted_total", 0), ("threads", 0)]);
        ARMED.store(true, Ordering::SeqCst);
        run(&registry, "io", 5);
        eventually("the recorder panicked", || !ARMED.load(Ordering::SeqCst));
        prometheus.assert_soon("io", &[("tasks_accepted_total", 5), ("tasks_completed_total", 5)]);
    });
}

#[test]
fn a_stuck_recorder_holds_up_neither_tasks_nor_the_shutdown() {
    in_own_process(|| {
        let (stuck, registry) = (Blocker::new(), Registry::new());
        let gate = stuck.clone();
        Prometheus::install_with(move || gate.wait());
        run(&registry, "io", 1);
        stuck.wait_for_arrivals(1);
        let (report, took) = timed(|| {
            ["io", "new"].into_iter().for_each(|name| run(&registry, name, 100));
            registry.shutdown_all_with(options(50, 50))
        });
        assert!(report.is_clean() && took < SLACK, "{took:?}: {report}");
    });
}

#[test]
fn metrics_stay_fresh_while_the_logger_is_stuck() {
    in_own_process(|| {
        let (prometheus, registry, stuck) =
            (Prometheus::install(), Registry::new(), Blocker::new());
        let gate = stuck.clone();
        install_logger(move |_| gate.wait());
        let config = PoolConfig::new().threads(1).queue_capacity(1).overflow(Overflow::DropOldest);
        let lossy = pool_with(&registry, "lossy", config);
        let blocker = occupy(&lossy, 1);
        (0..2).for_each(|_| lossy.execute(|| ()).unwrap());
        stuck.wait_for_arrivals(1);

        run(&registry, "io", 5);
        prometheus.assert_soon("io", &[("tasks_completed_total", 5)]);
        drop((stuck, blocker));
    });
}

#[test]
fn rescued_tasks_and_refused_follow_ups_are_counted() {
    in_own_process(|| {
        let (prometheus, registry) = (Prometheus::install(), Registry::new());
        let config = PoolConfig::new().threads(1).on_shutdown(OnShutdown::Discard);
        let pool = pool_with(&registry, "io", config);
        let (own, started) = (pool.clone(), Counter::new());
        let start = started.task();
        let follow_ups = move || {
            start();
            assert!(pool_factory::task::wait_draining(PATIENCE));
            (0..2).for_each(|_| drop(own.schedule(HOUR, || ()).unwrap_err()));
            own.schedule(HOUR, || ()).unwrap_err().into_task()();
        };
        pool.execute(follow_ups).unwrap();
        started.wait_for(1);
        (0..3).for_each(|_| pool.execute_or((), drop, drop).unwrap());
        registry.shutdown_all_with(patient());
        prometheus.assert_now("io", &[("tasks_rescued_total", 3), ("tasks_refused_total", 2)]);
    });
}
