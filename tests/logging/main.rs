//! What the crate logs, and how it lives with a bad logger. A process has one logger, so each test
//! has its own process.

#[path = "../support/mod.rs"]
mod support;

use std::sync::{Arc, Mutex};

use log::Level;
use pool_factory::{JoinError, OnShutdown, Overflow, Pool, PoolConfig, Registry, task};
use support::*;

/// What has been logged at `Info` and above.
#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<(Level, String)>>>);

impl Lines {
    fn record() -> Self {
        let lines = Self::default();
        let shared = lines.clone();
        install_logger(move |it| {
            shared.0.lock().unwrap().push((it.level(), it.args().to_string()))
        });
        lines
    }

    fn at(&self, level: Level) -> Vec<String> {
        let lines = self.0.lock().unwrap();
        lines.iter().filter(|(at, _)| *at == level).map(|(_, line)| line.clone()).collect()
    }
}

fn one_thread(registry: &Registry, name: &str) -> Pool {
    pool_with(registry, name, PoolConfig::new().threads(1))
}

/// Sets the pool up to have one task interrupted and `queued` dropped, and says how a warning would
/// put that.
fn doom(pool: &Pool, queued: u32) -> [String; 2] {
    let line = line!() + 1;
    pool.execute(|| _ = task::sleep(HOUR)).unwrap();
    (0..queued).for_each(|_| pool.execute(|| ()).unwrap());
    eventually("the first task runs", || pool.stats().running == 1);
    let file = file!();
    [
        format!("1 interrupted from {file}:{line}"),
        format!("{queued} dropped from {file}:{}", line + 1),
    ]
}

#[track_caller]
fn assert_mentions<P: AsRef<str>>(line: &str, parts: impl IntoIterator<Item = P>) {
    for part in parts {
        assert!(line.contains(part.as_ref()), "{:?} is not in {line:?}", part.as_ref());
    }
}

#[test]
fn a_clean_run_logs_a_line_or_two_at_info() {
    in_own_process(|| {
        let (lines, registry) = (Lines::record(), Registry::new());
        for name in ["io", "cpu", "mail"] {
            (0..100).for_each(|_| registry.get(name).execute(|| ()).unwrap());
        }
        assert!(registry.shutdown_all().is_clean());
        registry.shutdown_all();
        drop(registry);
        assert_is!(
            lines.0.lock().unwrap()[..],
            [(Level::Info, _)] | [(Level::Info, _), (Level::Info, _)]
        );
    });
}

#[test]
fn a_long_drain_says_once_a_second_what_is_left() {
    in_own_process(|| {
        let (lines, registry) = (Lines::record(), Registry::new());
        let [io, mail, _] = ["io", "mail", "idle"].map(|name| one_thread(&registry, name));
        let [io_blocker, mail_blocker] = [occupy(&io, 1), occupy(&mail, 1)];
        (0..7).for_each(|_| mail.execute(|| ()).unwrap());
        let report = during_drain(&registry, patient(), || {
            eventually("progress is logged", || lines.at(Level::Info).len() == 1);
            drop(io_blocker);
            eventually("progress is logged again", || lines.at(Level::Info).len() == 2);
            drop(mail_blocker);
        });

        assert_on_time(report.elapsed(), ms(2_000));
        let progress = lines.at(Level::Info);
        assert_mentions(&progress[0], ["\"io\"", "\"mail\"", "7 queued", "1 running"]);
        assert_mentions(&progress[1], ["\"mail\"", "7 queued"]);
        assert!(!progress[0].contains("idle") && !progress[1].contains("\"io\""), "{progress:?}");
    });
}

#[test]
fn a_drain_that_waits_for_rescues_leaves_a_trace_too() {
    in_own_process(|| {
        let (lines, registry, stuck) = (Lines::record(), Registry::new(), Blocker::new());
        let config = PoolConfig::new().threads(1).on_shutdown(OnShutdown::Discard);
        let pool = pool_with(&registry, "mail", config);
        let _first = when_draining(&pool, || ());
        pool.execute_or(stuck.clone(), drop, |gate| gate.wait()).unwrap();
        let names_the_pool = || lines.0.lock().unwrap().iter().any(|it| it.1.contains("\"mail\""));
        let report =
            during_drain(&registry, patient().grace(ms(1_000) + SLACK).cancel_wait(ms(0)), || {
                eventually("something is logged", names_the_pool);
                drop(stuck);
            });
        assert!(!report.is_cleaning_up(), "nothing was logged until the end");
    });
}

#[test]
fn each_pool_that_lost_work_gets_one_warning_with_its_call_sites() {
    in_own_process(|| {
        let (lines, registry) = (Lines::record(), Registry::new());
        let names = ["a \"quoted\" {name}", "почта"];
        let losses = [(0, 300), (1, 2)].map(|(at, n)| doom(&one_thread(&registry, names[at]), n));
        one_thread(&registry, "clean").submit(|| ()).unwrap().join().unwrap();
        registry.shutdown_all_with(hasty());

        let mut warnings = lines.at(Level::Warn);
        warnings.sort();
        assert_eq!(warnings.len(), 2, "{warnings:?}");
        for ((warning, name), losses) in warnings.iter().zip(names).zip(losses) {
            assert_mentions(warning, losses.iter().map(String::as_str).chain([name]));
        }
        registry.shutdown_all();
        drop(registry);
        assert_eq!(lines.at(Level::Warn).len(), 2);
    });
}

#[test]
fn abandoned_tasks_are_warned_of_and_those_that_the_settings_discard_are_not() {
    in_own_process(|| {
        let (lines, registry) = (Lines::record(), Registry::new());
        let config = PoolConfig::new().threads(1).on_shutdown(OnShutdown::Discard);
        let pool = pool_with(&registry, "cache", config);
        let (_stuck, line) = (occupy(&pool, 1), line!());
        pool.execute(|| ()).unwrap();
        registry.shutdown_with("cache", options(300, 0));

        eventually("the loss is logged", || !lines.at(Level::Warn).is_empty());
        let from = |what, line| format!("1 {what} from {}:{line}", file!());
        let warning = &lines.at(Level::Warn)[0];
        assert_mentions(warning, [from("abandoned", line)]);
        assert!(!warning.contains("dropped"), "{warning}");
    });
}

#[test]
fn tasks_evicted_by_overflow_are_warned_of_without_a_line_each() {
    in_own_process(|| {
        let (lines, registry) = (Lines::record(), Registry::new());
        let config = PoolConfig::new().threads(1).queue_capacity(1).overflow(Overflow::DropOldest);
        let pool = pool_with(&registry, "io", config);
        let blocker = occupy(&pool, 1);
        let (site, evict) = (format!("{}:{}", file!(), line!()), |_| pool.execute(|| ()).unwrap());
        (0..=500).for_each(evict);
        eventually("the loss is logged", || !lines.at(Level::Warn).is_empty());
        (0..500).for_each(evict);
        drop(blocker);
        registry.shutdown_all();

        let warnings = lines.at(Level::Warn);
        let count = |line: &String| -> u32 {
            let (before, _) = line.split_once(&format!(" dropped from {site}")).unwrap();
            before.rsplit(' ').next().unwrap().parse().unwrap()
        };
        assert!(warnings.len() <= 3, "{warnings:?}");
        assert_eq!(warnings.iter().map(count).sum::<u32>(), 1_000);
    });
}

#[test]
fn with_logging_off_only_the_warning_goes_to_stderr() {
    let stderr = in_own_process(|| {
        let registry = Registry::new();
        doom(&one_thread(&registry, "mail"), 3);
        one_thread(&registry, "clean").submit(|| ()).unwrap().join().unwrap();
        registry.shutdown_all_with(hasty());
    });
    stderr.inspect(|stderr| {
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
        assert_mentions(stderr, ["\"mail\"", "3 dropped from", "1 interrupted from", file!()]);
    });
}

#[test]
fn with_a_logger_nothing_goes_to_stderr() {
    let stderr = in_own_process(|| {
        let (lines, registry) = (Lines::record(), Registry::new());
        doom(&one_thread(&registry, "mail"), 3);
        registry.shutdown_all_with(hasty());
        assert_eq!(lines.at(Level::Warn).len(), 1);
    });
    stderr.inspect(|stderr| assert_eq!(stderr, ""));
}

#[test]
fn a_tasks_panic_is_logged_on_one_line_with_its_pool_and_call_site() {
    in_own_process(|| {
        let (lines, registry) = (Lines::record(), Registry::new());
        let (pool, line) = (one_thread(&registry, "io"), line!());
        pool.execute(|| panic_quietly("no disk\nforged line")).unwrap();
        pool.submit(|| panic_quietly("no route")).unwrap().join().unwrap_err();

        let (errors, site) = (lines.at(Level::Error), |line| format!("{}:{line}", file!()));
        assert_eq!(errors.len(), 2, "{errors:?}");
        assert_mentions(&errors[0], ["\"io\"", "no disk\\nforged line", &site(line + 1)]);
        assert_mentions(&errors[1], ["\"io\"", "no route", &site(line + 2)]);
    });
}

#[test]
fn the_panics_of_callbacks_destructors_rescues_and_hooks_are_logged() {
    in_own_process(|| {
        let (lines, registry) = (Lines::record(), Registry::new());
        let config = PoolConfig::new().threads(1).on_thread_start(panics_at_first("first"));
        let (pool, fired) = (pool_with(&registry, "io", config), Gate::new());
        let (open, wait) = (fired.clone(), fired.task());
        let callback = move || {
            open.open();
            panic_quietly("second")
        };
        pool.execute(|| (task::on_cancel(callback), wait()).1).unwrap();
        pool.execute(OnDrop::new(|| panic_quietly("third")).into_task()).unwrap();
        pool.execute_or((), drop, |()| panic_quietly("fourth")).unwrap();
        fired.wait_for_arrivals(1);
        registry.shutdown_all_with(hasty());

        let errors = lines.at(Level::Error);
        assert_eq!(errors.len(), 4, "{errors:?}");
        assert_mentions(&errors.concat(), ["first", "second", "third", "fourth"]);
    });
}

#[test]
fn a_panicking_logger_costs_neither_capacity_nor_the_warning() {
    let stderr = in_own_process(|| {
        install_logger(|_| panic_quietly("the logger"));
        let registry = Registry::new();
        let pool = one_thread(&registry, "mail");
        let result = pool.submit(|| panic_quietly("the task")).unwrap().join();
        assert_is!(result, Err(JoinError::Panicked(ref it)) if it.message() == "the task");
        doom(&pool, 3);
        assert_eq!(registry.shutdown_all_with(hasty()).dropped(), 3);
    });
    stderr.inspect(|stderr| assert_mentions(stderr, ["3 dropped from"]));
}

#[test]
fn a_stuck_logger_does_not_hold_a_shutdown_past_its_end() {
    in_own_process(|| {
        let (stuck, registry) = (Blocker::new(), Registry::new());
        let gate = stuck.clone();
        install_logger(move |_| gate.wait());
        let pool = one_thread(&registry, "io");
        pool.execute(|| panic_quietly("logged for ever")).unwrap();
        pool.execute(|| ()).unwrap();
        stuck.wait_for_arrivals(1);

        // Long enough for a line of progress to get stuck as well.
        let (report, took) = timed(|| registry.shutdown_all_with(options(1_050, 20)));
        assert_on_time(took, ms(1_070));
        assert_eq!((report.abandoned(), report.dropped()), (1, 1));
    });
}

#[test]
fn a_stuck_logger_does_not_make_a_finished_drain_wait_out_its_grace() {
    in_own_process(|| {
        let (stuck, registry) = (Blocker::new(), Registry::new());
        let gate = stuck.clone();
        install_logger(move |_| gate.wait());
        let _last = when_draining(&registry.get("io"), || ());
        let (report, took) = timed(|| registry.shutdown_all_with(patient()));
        assert!(report.is_clean() && took < PATIENCE / 4, "{report}");
        stuck.wait_for_arrivals(1);
    });
}

#[test]
fn a_logger_may_use_the_pools() {
    in_own_process(|| {
        let (registry, answered) = (Arc::new(Registry::new()), Counter::new());
        let (shared, count) = (Arc::clone(&registry), answered.clone());
        install_logger(move |_| {
            shared.pools().iter().for_each(|pool| _ = assert_balanced(pool));
            drop(shared.get("log").try_execute(|| ()));
            count.bump();
        });
        let pool = one_thread(&registry, "io");
        pool.submit(|| panic_quietly("an error")).unwrap().join().unwrap_err();
        doom(&pool, 1);
        registry.shutdown_all_with(hasty());
        answered.wait_for(3);
    });
}
