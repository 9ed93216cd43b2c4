//! What the log and the pool's counts say of stored tasks. Each test has its own process and logger.

use std::fmt;
use std::sync::Mutex;

use log::{Level, LevelFilter};
use pool_factory::durable::{Attempt, Filter, Queue};
use pool_factory::{Cancelled, task};

use crate::fixture::*;

static LINES: Mutex<Vec<(Level, String)>> = Mutex::new(Vec::new());

/// Runs `test` on each database, with an empty log that takes every level.
fn with_log(test: fn(&Db)) {
    install_logger(|record| {
        let line = (record.level(), record.args().to_string());
        LINES.lock().unwrap().push(line);
    });
    log::set_max_level(LevelFilter::Trace);
    let databases = [
        #[cfg(feature = "sqlite")]
        Db::sqlite,
        #[cfg(feature = "postgres")]
        Db::postgres,
    ];
    for database in databases {
        let db = database();
        println!("on {:?}", db.kind);
        LINES.lock().unwrap().clear();
        test(&db);
    }
}

/// The lines at this level, and the more severe ones.
fn lines(level: Level) -> Vec<String> {
    LINES.lock().unwrap().iter().filter(|line| line.0 <= level).map(|it| it.1.clone()).collect()
}

#[track_caller]
fn await_line(part: &str) -> String {
    let find = || lines(Level::Info).into_iter().find(|line| line.contains(part));
    eventually(&format!("a line has {part:?}"), || find().is_some());
    find().unwrap()
}

/// Closes the store, which then logs what it has held back.
fn close<T>(db: &Db, queue: Queue<T>) {
    queue.stop();
    db.registry.shutdown_all_with(patient());
}

/// Runs SQL as the application, and clears the log, where the application's own driver has quoted it.
fn run_unlogged(db: &Db, script: &str) {
    db.app().run(script);
    LINES.lock().unwrap().clear();
}

#[track_caller]
fn assert_not_logged(secret: &str) {
    let in_bytes = format!("{:?}", secret.as_bytes());
    for form in [secret, in_bytes.trim_matches(['[', ']'])] {
        assert_eq!(lines(Level::Trace).iter().find(|line| line.contains(form)), None);
    }
}

#[test]
fn thousands_of_payloads_that_do_not_decode_give_a_few_lines_that_quote_none() {
    in_own_process(|| {
        with_log(|db| {
            let queue = db.queue::<u32>().keep_undecodable(ms(600));
            run_unlogged(
                db,
                "INSERT INTO pool_factory_inbox (queue, payload) VALUES ('jobs', '{zebra')",
            );
            db.queue::<String>().push_all(vec!["zebra ".repeat(100); 2000]).unwrap();
            let _ran = db.receive(&queue, 2);
            await_counts(&queue, [0, 0, 2001]);
            close(db, queue);
            await_line("more tasks of queue \"jobs\" are now dead letters");

            assert_not_logged("zebra");
            let lines = lines(Level::Info);
            assert!(lines.len() < 50 && lines.iter().all(|line| line.len() < 200), "{lines:#?}");
            await_line("does not decode");
        });
    });
}

#[test]
fn no_fate_of_a_task_brings_its_payload_or_its_key_into_the_log() {
    in_own_process(|| {
        with_log(|db| {
            let queue = db.queue::<(u32, String)>().retry([ms(0)]).timeout(ms(200));
            run_unlogged(
                db,
                r#"INSERT INTO pool_factory_tasks (queue, key, priority, state, owner, due, payload)
                   VALUES ('jobs', 'zebra', 0, 1, 7, 0, '[0, "zebra"]')"#,
            );
            let handler = |(fate, _), attempt: Attempt| match fate {
                0 => Ok(()),
                1 => Err("refused"),
                2 => panic_quietly("a bug"),
                3 => task::sleep(HOUR).map_err(|_| "stopped"),
                _ => {
                    attempt.retry_after(HOUR);
                    Err("too early")
                }
            };
            queue.serve_with(&db.pool("jobs", 2), handler).unwrap();
            for fate in 0..5 {
                queue
                    .task(&(fate, "zebra".into()))
                    .unique_key(format!("zebra {fate}"))
                    .push()
                    .unwrap();
            }
            for part in ["process died", "refused", "a bug", "timed out", "too early"] {
                await_line(part);
            }
            await_counts(&queue, [1, 0, 3]);
            assert_eq!(queue.cancel(&Filter::all().key("zebra 4")), Ok(1));
            close(db, queue);
            assert_not_logged("zebra");
        });
    });
}

#[test]
fn a_retry_counts_as_retried_and_only_a_dead_letter_is_an_error() {
    in_own_process(|| {
        with_log(|db| {
            let (queue, pool) = (db.queue::<u32>().retry([ms(0); 2]), db.pool("jobs", 1));
            let handler = |good_run, attempt: Attempt| {
                if attempt.number() == good_run { Ok(()) } else { Err("refused") }
            };
            queue.serve_with(&pool, handler).unwrap();
            let books = |counts| {
                await_counts(&queue, counts);
                eventually("the pool is idle", || pool.stats().running == 0);
                let stats = assert_balanced(&pool);
                (stats.retried, stats.failed)
            };
            queue.push(&3).unwrap();
            assert_eq!(books([0, 0, 0]), (2, 0));
            queue.push(&4).unwrap();
            assert_eq!(books([0, 0, 1]), (4, 1));

            let letter = await_line("dead letter");
            close(db, queue);
            assert_eq!(lines(Level::Error), [letter]);
            assert_eq!(lines(Level::Warn).len(), 5, "{:#?}", lines(Level::Warn));
        });
    });
}

#[test]
fn a_deploy_logs_no_lost_work_and_counts_as_completed_only_what_was() {
    in_own_process(|| {
        with_log(|db| {
            let (queue, blocker, started) = (db.queue::<u32>(), Blocker::new(), Counter::new());
            let (gate, count, pool) = (blocker.clone(), started.clone(), db.pool("jobs", 3));
            let handler = move |number| {
                count.bump();
                if number == 1 {
                    gate.wait();
                }
                task::sleep(HOUR).and(Err(Cancelled))
            };
            // At the deadline one task is deaf, one stops, and one has not started.
            let plain = occupy_until_cancelled(&pool);
            queue.push_all([1, 2, 3]).unwrap();
            queue.serve(&pool, handler).unwrap();
            started.wait_for(2);
            eventually("the third is claimed", || pool.stats().queued == 1);
            pool.pause();
            plain.cancel();
            eventually("the plain task has ended", || pool.stats().completed == 1);

            let report = db.registry.shutdown_all_with(options(50, 1000));
            assert!(report.is_clean() && report.abandoned() == 1, "{report}");
            assert_eq!((report.drained(), report.failed()), (0, 0), "{report}");
            drop(blocker);
            await_counts(&queue, [3, 0, 0]);
            eventually("the pool is idle", || pool.stats().running == 0);
            let stats = assert_balanced(&pool);
            assert_eq!((stats.completed, stats.failed), (1, 0), "{stats:?}");
            assert_not_logged("lost");
            assert_eq!(lines(Level::Error), [""; 0]);
        });
    });
}

/// It shows its cause only in the alternate form, as `anyhow` does.
struct Chain(String);

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("charging the card")?;
        if f.alternate() {
            write!(f, ": {}", self.0)?;
        }
        Ok(())
    }
}

#[test]
fn a_dead_letter_has_the_errors_causes_cut_to_4096_characters_and_its_line_is_short() {
    in_own_process(|| {
        with_log(|db| {
            let queue = db.queue::<String>().retry([]);
            queue.push_all(["connection refused".into(), "é\n\u{1b}".repeat(50_000)]).unwrap();
            queue.serve(&db.pool("jobs", 1), |cause| Err(Chain(cause))).unwrap();
            await_counts(&queue, [0, 0, 2]);

            let letters = queue.dead_letters(0, 2).unwrap();
            assert_eq!(letters[0].error, "charging the card: connection refused");
            assert_eq!(letters[1].error.chars().count(), 4096);
            await_line("charging the card: connection refused");
            let line = await_line("charging the card: é");
            assert!(line.len() < 2000 && !line.contains(char::is_control), "{line}");
        });
    });
}
