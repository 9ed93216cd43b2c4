//! The program `pool-factory`, run as an operator or a script would run it.

use std::io::{self, Read, Write};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, SystemTime};

use pool_factory::Priority;
use pool_factory::durable::{Filter, Queue, Schedule, State, Store, StoredTask};
use serde_json::{Value, json};

use crate::fixture::*;
use crate::programs::os;
use crate::server::{self, PASSWORD, SHARED};

/// Clears the screen, in both the 7-bit and the 8-bit form, and reverses the line.
const HOSTILE: &str = "\u{1b}[2J\u{9b}2J\r\u{7f}\u{202e}";

/// The words are separated by spaces.
fn program(address: &str, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pool-factory"));
    command.env("POOL_FACTORY_STORE", address).args(words.split(' ')).stdin(Stdio::null());
    command
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

/// Gives the standard output of a command that must succeed.
#[track_caller]
fn run(db: &Db, words: &str) -> String {
    let output = program(&db.address, words).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    text(output.stdout)
}

#[track_caller]
fn run_json(db: &Db, words: &str) -> Value {
    serde_json::from_str(&run(db, words)).unwrap()
}

/// Gives the standard error of a command that must fail.
#[track_caller]
fn refusal(output: Output) -> String {
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{output:?}");
    text(output.stderr)
}

#[track_caller]
fn assert_refused(address: &str, words: &str, cause: &str) {
    assert_has(&refusal(program(address, words).output().unwrap()), &[cause]);
}

/// Runs of white space count as one space.
#[track_caller]
fn assert_has(output: &str, parts: &[&str]) {
    let words = Vec::from_iter(output.split_whitespace()).join(" ");
    for part in parts {
        assert!(words.contains(part), "{part:?} is not in:\n{output}");
    }
}

fn with_input(mut command: Command, input: &[u8]) -> Output {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    // The program stops reading an input that is too long.
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

/// Types the answer on a terminal. Gives whether the program succeeded, and what it showed.
fn on_terminal(db: &Db, words: &str, answer: &str) -> (bool, String) {
    let (mut terminal, theirs) = os::open_terminal();
    let end = || theirs.try_clone().unwrap();
    let mut command = program(&db.address, words);
    let mut child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
    terminal.write_all(answer.as_bytes()).unwrap();
    let (mut shown, mut byte) = (Vec::new(), [0]);
    std::thread::scope(|scope| {
        // Another test's child may inherit the terminal and keep it open, so a NUL marks the end.
        let waiter = scope.spawn(|| {
            let status = child.wait().unwrap();
            std::fs::File::from(end()).write_all(&[0]).unwrap();
            status.success()
        });
        while terminal.read_exact(&mut byte).is_ok() && byte != [0] {
            shown.extend(byte);
        }
        (waiter.join().unwrap(), text(shown))
    })
}

fn stored<T>(queue: &Queue<T>) -> Vec<StoredTask> {
    queue.tasks(&Filter::all(), 0, 100).unwrap()
}

/// A queue with the dead letters 1 and 2, the retrying task 3, the delayed 4 and the waiting 5. The
/// first three were pushed 3 hours ago.
fn troubled(db: &Db) -> Queue<u32> {
    let (queue, now) = (db.queue(), SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis());
    let (then, soon) = (now - 3 * 3_600_000, now + 630_000);
    db.app().run(&format!(
        "INSERT INTO pool_factory_tasks (queue, key, priority, state, created, due, failures, error, payload)
         VALUES ('jobs', NULL, 0, 5, {then}, {then}, 9, 'timed out', '1'),
                ('jobs', 'cart 7', 0, 5, {then}, {then}, 1, 'no such user', '2'),
                ('jobs', NULL, 0, 0, {then}, {soon}, 4, 'timed out again', '3')"
    ));
    queue.task(&4).delay(73 * HOUR).push().unwrap();
    queue.task(&5).key("a").push().unwrap();
    queue
}

fn payloads(db: &Db, options: &str) -> Vec<u64> {
    let tasks = run_json(db, &format!("tasks jobs {options}--json"));
    tasks.as_array().unwrap().iter().map(|task| task["payload"].as_u64().unwrap()).collect()
}

on! { [sqlite, postgres]
    fn queues_shows_counts_ages_pauses_replicas_schedules_and_what_is_wrong(db: &Db) {
        let (_jobs, store, blocker) = (troubled(db), Store::open(&db.address).unwrap(), Blocker::new());
        let (slow, rates) = (store.queue::<u32>("slow").unwrap(), store.queue::<u32>("rates").unwrap());
        let gate = blocker.clone();
        slow.push(&1).unwrap();
        slow.serve(&db.pool("slow", 1), move |_| { gate.wait(); OK }).unwrap();
        blocker.wait_for_arrivals(1);
        rates.pause().unwrap();
        rates.recur("refresh", Schedule::every(ms(50)), &1).unwrap();
        await_counts(&rates, [1, 0, 0]);
        rates.stop();
        db.app().run(
            "UPDATE pool_factory_tasks SET claimed = claimed - 1200000 WHERE queue = 'slow';
             UPDATE pool_factory_inbox SET created = created - 420000, not_before = NULL WHERE key = 'a';
             UPDATE pool_factory_schedules SET last_tick = last_tick - 18000000",
        );

        assert_has(&run(db, "queues"), &[
            "jobs 3 1 0 2 7 minutes - 0",
            "rates (paused) 1 0 0 0",
            "slow 0 0 1 0 - 20 minutes 1",
            "rates refresh 20",
            "(5 hours ago)",
            "jobs has due tasks, and no replica serves it.",
            "jobs has 1 retrying task. Task 3: timed out again",
            "jobs has 2 dead letters. Task 1: timed out",
            "rates is paused.",
            "slow has a task that has run for 20 minutes.",
        ]);
        let queues = run_json(db, "queues --json");
        let fields = ["name", "waiting", "retrying", "running", "dead", "is_paused", "replicas"];
        let rows = [0, 1, 2].map(|row| fields.map(|field| &queues[row][field]));
        assert_eq!(json!(rows), json!([
            ["jobs", 3, 1, 0, 2, false, 0],
            ["rates", 1, 0, 0, 0, true, 0],
            ["slow", 0, 0, 1, 0, false, 1],
        ]));
        assert!(queues[2]["oldest_running_seconds"].as_f64() >= Some(1200.0));
        let tick = humantime::parse_rfc3339(queues[1]["schedules"][0]["last_tick"].as_str().unwrap());
        assert_eq!(tick.ok(), rates.schedules().unwrap()[0].last_tick);
    }

    fn tasks_lists_ages_in_words_and_each_option_narrows_the_list(db: &Db) {
        let _queue = troubled(db);
        assert_has(&run(db, "tasks jobs"), &[
            "1 dead 3 hours 3 hours ago 9 timed out 1",
            "2 dead 3 hours 3 hours ago 1 cart 7 no such user 2",
            "3 retrying 3 hours in 10 minutes 4 timed out again 3",
            "in 3 days",
        ]);
        let cases: [(&str, &[u64]); 8] = [
            ("", &[1, 2, 3, 4, 5]),
            ("--state dead ", &[1, 2]),
            ("--state delayed ", &[4]),
            ("--key a ", &[5]),
            ("--id 3 ", &[3]),
            ("--error timed --state dead ", &[1]),
            ("--after 1 --limit 2 ", &[2, 3]),
            ("--state running ", &[]),
        ];
        for (options, expected) in cases {
            assert_eq!(payloads(db, options), expected, "{options}");
        }
        assert_refused(&db.address, "tasks jobs --id 99", "no task matches");
    }

    fn retry_and_cancel_change_what_matches_and_without_a_terminal_need_yes(db: &Db) {
        let queue = troubled(db);
        let before = stored(&queue);
        for (words, count) in [("retry jobs", "3 tasks"), ("cancel jobs", "5 tasks")] {
            let error = refusal(with_input(program(&db.address, words), b"y\n"));
            assert_has(&error, &[count, "1 retrying, 2 dead", "add --yes"]);
        }
        assert_refused(&db.address, "retry jobs --state running --yes", "only dead, retrying and delayed");
        assert_refused(&db.address, "cancel jobs --error= --yes", "a value is required");
        assert_eq!(stored(&queue), before);

        assert_eq!(run(db, "retry jobs --error timed --yes"), "Retried 2 tasks.\n");
        assert_eq!(run(db, "cancel jobs --key a --yes"), "Cancelled 1 task.\n");
        assert_eq!(run(db, "cancel jobs --key a --yes"), "Cancelled 0 tasks.\n");
        let ran = db.receive(&queue, 1);
        assert_eq!(sorted(ran.take(2)), [1, 3]);
        await_counts(&queue, [1, 0, 1]);
    }

    fn a_pause_holds_after_the_program_has_ended_until_resume(db: &Db) {
        let queue = db.queue::<u32>();
        run(db, "pause jobs");
        run(db, "push jobs 7");
        let ran = db.receive(&queue, 1);
        ran.assert_quiet();
        run(db, "resume jobs");
        assert_eq!(ran.next(), 7);
    }

    fn push_stores_the_json_as_typed_with_its_options(db: &Db) {
        let queue = db.queue::<u32>();
        let typed = "{\"z\": 123456789012345678901234567890,\n \"a\": [1.10, 1e2, \"\\u00e9é\"]}";
        assert!(program(&db.address, "push jobs --key k").arg(typed).output().unwrap().status.success());
        let words = "push jobs --unique-key u --delay 2h --priority high";
        assert!(with_input(program(&db.address, words), format!("\u{feff}{typed}\r\n").as_bytes()).status.success());
        run(db, "push jobs -5");

        let tasks = stored(&queue);
        assert_eq!(Vec::from_iter(tasks.iter().map(|it| text(it.payload.clone()))), [typed, typed, "-5"]);
        let options = [0, 1].map(|it| (tasks[it].key.as_deref(), tasks[it].is_unique, tasks[it].priority, tasks[it].state));
        assert_eq!(options, [
            (Some("k"), false, Priority::Normal, State::Waiting),
            (Some("u"), true, Priority::High, State::Delayed),
        ]);
        let delay = tasks[1].due_at.duration_since(tasks[1].created_at).unwrap();
        assert!(delay.abs_diff(2 * HOUR) < Duration::from_secs(1), "{delay:?}");
        assert_has(&run(db, "tasks jobs --json"), &["123456789012345678901234567890, \"a\": [1.10, 1e2"]);
    }

    fn only_migrate_creates_a_store_and_only_push_and_pause_take_a_new_queue(db: &Db) {
        let on_a_queue = ["tasks jobs", "retry jobs --yes", "cancel jobs --yes", "resume jobs"];
        let cause = if db.kind == Kind::Sqlite { "there is no file" } else { "no task tables" };
        for words in on_a_queue.into_iter().chain(["queues", "pause jobs", "push jobs 1"]) {
            assert_refused(&db.address, words, cause);
        }
        assert_eq!(db.folder.path().read_dir().unwrap().count(), 0);

        run(db, "migrate");
        assert_eq!(run_json(db, "queues --json"), json!([]));
        run(db, "push mail 1");
        run(db, "pause index");
        for words in on_a_queue {
            assert_refused(&db.address, words, "no such queue, or it has no tasks and no replica; the store has: index, mail");
        }
    }

    fn an_older_store_is_left_as_it_is_until_migrate(db: &Db) {
        let scripts = if db.kind == Kind::Sqlite { Store::sqlite_migrations() } else { Store::postgres_migrations() };
        db.app().run(scripts[0]);
        assert_refused(&db.address, "queues", "run `pool-factory migrate`");
        assert_eq!(db.app().number("SELECT max(format) FROM pool_factory_version"), 1);
        run(db, "migrate");
        run(db, "queues");
    }
}

on! { [sqlite]
    fn on_a_terminal_it_says_how_many_match_and_goes_ahead_only_after_a_yes(db: &Db) {
        let queue = troubled(db);
        // The last is Ctrl-D.
        for answer in ["n\n", "\n", "yesterday\n", "\u{4}"] {
            let (has_succeeded, shown) = on_terminal(db, "cancel jobs --state dead", answer);
            assert_has(&shown, &["2 tasks of jobs match: 2 dead.", "[y/N]", "nothing was changed"]);
            assert!(!has_succeeded && counts(&queue) == [3, 0, 2]);
        }
        let (has_succeeded, shown) = on_terminal(db, "cancel jobs --state dead", "y\n");
        assert_has(&shown, &["Cancelled 2 tasks."]);
        assert!(has_succeeded && counts(&queue) == [3, 0, 0]);
    }

    fn on_a_terminal_the_commonest_errors_follow_the_table(db: &Db) {
        let _queue = troubled(db);
        db.app().run("UPDATE pool_factory_tasks SET error = 'timed out' WHERE failures > 1");
        let (_, shown) = on_terminal(db, "tasks jobs", "");
        assert_has(&shown, &["2 tasks: timed out 1 task: no such user"]);
        assert_eq!(run(db, "tasks jobs").lines().count(), 1 + 5);
    }

    fn queues_does_not_take_the_claims_of_a_dead_replica_for_health(db: &Db) {
        db.queue().task(&1).delay(HOUR).push().unwrap();
        assert_has(&run(db, "queues"), &["No queue is paused, late or failing."]);
        db.app().run("UPDATE pool_factory_tasks SET state = 1, owner = 7");
        assert_has(&run(db, "queues"), &["jobs has claimed tasks, but its replicas have died"]);
    }

    fn a_cancelled_task_whose_handler_goes_on_is_marked(db: &Db) {
        let (queue, blocker) = (db.queue::<u32>(), Blocker::new());
        let gate = blocker.clone();
        queue.push(&1).unwrap();
        queue.serve(&db.pool("jobs", 1), move |_| { gate.wait(); OK }).unwrap();
        blocker.wait_for_arrivals(1);
        assert_eq!(run_json(db, "tasks jobs --json")[0]["is_cancelled"], false);
        assert_eq!(run(db, "cancel jobs --state running --yes"), "Cancelled 1 task.\n");
        assert_eq!(run_json(db, "tasks jobs --json")[0]["is_cancelled"], true);
        for words in ["tasks jobs", "tasks jobs --id 1"] {
            assert_has(&run(db, words), &["running (cancelled)"]);
        }
    }

    fn long_work_shows_its_progress(db: &Db) {
        db.queue::<u32>().push_all(0..10_500).unwrap();
        let output = program(&db.address, "cancel jobs --yes").output().unwrap();
        assert_has(&text(output.stderr), &["Cancelling: 10000 of 10500"]);
        assert_eq!(text(output.stdout), "Cancelled 10500 tasks.\n");
    }

    fn a_table_says_where_it_stops_and_json_has_every_task(db: &Db) {
        db.queue::<u32>().push_all(1..=400).unwrap();
        let output = program(&db.address, "tasks jobs").output().unwrap();
        assert_eq!(text(output.stdout).lines().count(), 1 + 50);
        assert_has(&text(output.stderr), &["--after 50"]);
        assert_eq!(program(&db.address, "tasks jobs --after 350").output().unwrap().stderr, b"");
        assert_eq!(payloads(db, ""), Vec::from_iter(1..=400));
    }

    fn a_table_cuts_long_text_and_id_shows_all_of_it(db: &Db) {
        let (_queue, error, payload) = (db.queue::<u32>(), "語".repeat(2000), "9".repeat(5000));
        db.app().run(&format!(
            "INSERT INTO pool_factory_tasks (queue, priority, state, due, error, payload)
             VALUES ('jobs', 0, 0, {}, '{error}\nsecond line', '{payload}')",
            1_i64 << 60
        ));
        let table = run(db, "tasks jobs");
        assert!(table.lines().all(|line| console::measure_text_width(line) <= 200), "{table}");
        assert_has(&run(db, "tasks jobs --id 1"), &[&error, "second line", &payload, "Due 9999-12-31"]);
    }

    fn stored_text_does_not_reach_the_terminal_as_commands(db: &Db) {
        let _queue = db.queue::<u32>();
        let json = "[\r\n\"\u{9b}2J\u{202e}\"]";
        db.app().run(&format!(
            "INSERT INTO pool_factory_tasks (queue, key, priority, state, due, error, payload)
             VALUES ('jobs', '{HOSTILE}', 0, 5, 0, '{HOSTILE}', '{HOSTILE}'), ('jobs', NULL, 0, 5, 0, '', '{json}');
             INSERT INTO pool_factory_schedules (queue, name, declared) VALUES ('jobs', '{HOSTILE}', 0)"
        ));
        for words in ["queues", "queues --json", "tasks jobs", "tasks jobs --id 1", "tasks jobs --json"] {
            let output = run(db, words);
            assert!(output.contains("[2J"), "{output:?}");
            assert!(output.chars().all(|it| it == '\n' || (' '..='~').contains(&it)), "{output:?}");
        }
        let tasks = run_json(db, "tasks jobs --json");
        assert_eq!([&tasks[0]["key"], &tasks[0]["error"], &tasks[0]["payload_text"]], [HOSTILE; 3]);
        assert_eq!(tasks[1]["payload"], serde_json::from_str::<Value>(json).unwrap());
    }

    fn a_closed_pipe_ends_the_program_quietly_and_after_its_work(db: &Db) {
        let queue = db.queue::<u32>();
        queue.push_all(0..300).unwrap();
        let closed_pipe = || io::pipe().unwrap().1;
        for words in ["--help", "queues", "tasks jobs --limit 300", "tasks jobs --json"] {
            let output = program(&db.address, words).stdout(closed_pipe()).output().unwrap();
            assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        }
        let mut cancel = program(&db.address, "cancel jobs --yes");
        assert!(cancel.stdout(closed_pipe()).stderr(closed_pipe()).status().unwrap().success());
        assert_eq!(counts(&queue), [0, 0, 0]);
    }

    fn push_refuses_what_a_handler_could_not_read(db: &Db) {
        let queue = db.queue::<u32>();
        let too_long = |bytes| format!("\"{}\"", "x".repeat(bytes)).into_bytes();
        let cases = [
            (b"".to_vec(), "not valid JSON"),
            (b"hello".to_vec(), "not valid JSON"),
            (b"1\n2".to_vec(), "line 2"),
            (b"\"\xff\"".to_vec(), "not valid UTF-8"),
            (b"1e999".to_vec(), "out of range"),
            (too_long(1 << 20), "1048576"),
            (too_long(4 << 20), "1048576"),
        ];
        for (input, cause) in cases {
            assert_has(&refusal(with_input(program(&db.address, "push jobs -"), &input)), &[cause]);
        }
        assert_refused(&db.address, "push jobs 1 --delay 5", "with a unit");
        assert_refused(&db.address, "push jobs 1 --key a --unique-key a", "cannot be used with");
        assert_eq!(counts(&queue), [0, 0, 0]);
    }
}

on! { [postgres]
    fn neither_help_nor_an_error_shows_the_password(db: &Db) {
        db.queue::<u32>().push(&1).unwrap();
        let url = &db.address;
        assert!(url.contains(PASSWORD));
        for words in ["--help", "-h", "tasks --help", "help push"] {
            let help = run(db, words);
            assert!(help.contains("POOL_FACTORY_STORE") && !help.contains(PASSWORD), "{help}");
        }
        let mistakes = [
            (format!("{url} queues"), "unrecognized subcommand"),
            (format!("queues {url}"), "unexpected argument"),
            (format!("queues --stor={url}"), "'--store'"),
            (format!("tasks jobs --store{url}"), "unexpected argument"),
            (format!("queues --json={url}"), "unexpected value"),
            (format!("help {url}"), "unrecognized subcommand"),
            (format!("--store host=db password={PASSWORD} queues"), "unrecognized subcommand"),
            (format!("tasks {url}"), "no such queue"),
            (format!("tasks jobs --state {url}"), "possible values"),
            (format!("tasks jobs --id {url}"), "invalid digit"),
            (format!("push jobs 1 --delay 1{PASSWORD}"), "with a unit"),
            (format!("push jobs {url}"), "not valid JSON"),
            (format!("queues --store {url} --store {url}"), "multiple times"),
            (format!("queues --store app:{PASSWORD}@db/shop"), "invalid address"),
            (format!("queues --store {}", url.replace("postgres", "mysql")), "invalid address"),
            (format!("queues --store {}", url.replace(PASSWORD, &PASSWORD.repeat(2))), "authentication failed"),
            (format!("queues --store {}", server::url(SHARED.port, "missing")), "does not exist"),
        ];
        for (words, cause) in mistakes {
            let error = refusal(program(url, &words).output().unwrap());
            assert!(error.contains(cause) && !error.contains(&PASSWORD[..6]), "{words}: {error}");
        }
    }
}

#[test]
fn without_an_address_it_names_both_ways_to_give_one() {
    let output = program("", "queues").env_remove("POOL_FACTORY_STORE").output().unwrap();
    assert_has(&refusal(output), &["--store ADDRESS, or in POOL_FACTORY_STORE"]);
}
