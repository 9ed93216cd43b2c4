//! Pushing at a given time, and in the application's own transaction.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pool_factory::Priority;
use pool_factory::durable::{Error, Filter, State, Statement};

use crate::fixture::*;
use crate::stored::*;

/// A connection of the application's own driver, on which a transaction has begun.
#[allow(clippy::large_enum_variant)]
enum Transaction {
    #[cfg(feature = "sqlite")]
    Rusqlite(rusqlite::Connection),
    #[cfg(feature = "postgres")]
    TokioPostgres(tokio_postgres::Client, tokio::runtime::Runtime),
}

impl Transaction {
    fn begin(db: &Db) -> Self {
        let transaction = match db.kind {
            #[cfg(feature = "sqlite")]
            Kind::Sqlite => Self::Rusqlite(rusqlite::Connection::open(&db.address).unwrap()),
            #[cfg(feature = "postgres")]
            Kind::Postgres | Kind::Pooled => {
                let runtime =
                    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
                let connecting = tokio_postgres::connect(&db.address, tokio_postgres::NoTls);
                let (client, io) = runtime.block_on(connecting).unwrap();
                runtime.spawn(io);
                Self::TokioPostgres(client, runtime)
            }
            #[allow(unreachable_patterns)]
            _ => unreachable!(),
        };
        transaction.run("BEGIN");
        transaction
    }

    fn run(&self, sql: &str) {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Rusqlite(it) => it.execute_batch(sql).unwrap(),
            #[cfg(feature = "postgres")]
            Self::TokioPostgres(it, runtime) => runtime.block_on(it.batch_execute(sql)).unwrap(),
        }
    }

    fn insert(&self, statement: Result<Statement, Error>) {
        let statement = statement.unwrap();
        let (sql, parameter) = (statement.sql(), statement.parameter());
        let rows = match self {
            #[cfg(feature = "sqlite")]
            Self::Rusqlite(it) => it.execute(sql, [parameter]).unwrap() as u64,
            #[cfg(feature = "postgres")]
            Self::TokioPostgres(it, runtime) => {
                runtime.block_on(it.execute(sql, &[&parameter])).unwrap()
            }
        };
        assert_eq!(rows, 1);
    }
}

on! { [sqlite, postgres, pgbouncer]
    fn a_task_runs_after_the_commit_and_never_after_a_rollback(db: &Db) {
        let queue = db.queue::<u32>();
        let ran = db.receive(&queue, 1);
        eventually("it serves", || queue.stats().unwrap().replicas == 1);
        let undone = Transaction::begin(db);
        undone.insert(queue.task(&1).statement());
        undone.run("ROLLBACK");

        let kept = Transaction::begin(db);
        kept.insert(queue.task(&2).statement());
        ran.assert_quiet();
        kept.run("COMMIT");
        await_counts(&queue, [0, 0, 0]);
        assert_eq!(ran.so_far(), [2]);
    }
}

on! { [sqlite, postgres]
    fn a_statement_stores_every_option_as_a_push_does(db: &Db) {
        let (queue, noon) = (db.queue::<u32>(), UNIX_EPOCH + Duration::from_secs(4_000_000_000));
        let tasks = || [
            queue.task(&1),
            queue.task(&2).key("a").priority(Priority::High),
            queue.task(&3).unique_key("b").priority(Priority::Low),
            queue.task(&4).delay(HOUR),
            queue.task(&5).at(noon).key(7),
            queue.task(&6).at(UNIX_EPOCH + HOUR * 1000).key(""),
        ];
        let transaction = Transaction::begin(db);
        tasks().into_iter().for_each(|task| transaction.insert(task.statement()));
        transaction.run("COMMIT");
        tasks().into_iter().for_each(|task| task.push().unwrap());

        let stored = listed(&queue, &Filter::all());
        let options: Vec<_> = stored.iter().map(|it| (number_in(it), it.state, &it.key, it.is_unique, it.priority)).collect();
        assert_eq!(options[..6], options[6..]);
        for half in stored.chunks(6) {
            assert_eq!((minutes_until_due(&half[3]), half[4].due_at, half[5].state), (60, noon, State::Waiting));
        }
    }

    fn making_a_statement_touches_no_database(db: &Db) {
        let queue = db.queue::<u32>();
        db.app().run("ALTER TABLE pool_factory_inbox RENAME TO elsewhere");
        let [plain, keyed] = [queue.task(&1), queue.task(&2).key("a").delay(HOUR)].map(|it| it.statement().unwrap());
        let sql: &'static str = plain.sql();
        assert_eq!(sql, keyed.sql());
        db.app().run("ALTER TABLE elsewhere RENAME TO pool_factory_inbox");
        assert_eq!(counts(&queue), [0, 0, 0]);
    }

    fn keys_and_payloads_arrive_as_they_were_given(db: &Db) {
        let queue = db.queue::<(String, f64, u64)>();
        let texts = ["'); DROP TABLE pool_factory_tasks; --", "\"\\u0000\\ $1 ?1", "größe 🦀\n\u{1b}[0m", "007", "null", "1e3"];
        let payloads = texts.map(|text| (format!("{text}\0"), 0.1 + 0.2, u64::MAX));
        let transaction = Transaction::begin(db);
        for (key, payload) in texts.iter().zip(&payloads) {
            transaction.insert(queue.task(payload).key(key).statement());
        }
        transaction.run("COMMIT");
        let keys: Vec<_> = listed(&queue, &Filter::all()).into_iter().map(|it| it.key.unwrap()).collect();
        assert_eq!(keys, texts);
        assert_eq!(db.receive(&queue, 1).take(payloads.len()), payloads);
    }

    fn a_bad_key_or_payload_gives_no_statement(db: &Db) {
        let queue = db.queue::<f64>();
        assert_is!(queue.task(&f64::NAN).statement(), Err(Error::Invalid { .. }));
        assert_is!(queue.task(&1.0).unique_key("a\0").statement(), Err(Error::Invalid { what: "key", .. }));
        assert_is!(queue.task(&1.0).key("k".repeat(1025)).statement(), Err(Error::Invalid { what: "key", .. }));
    }

    fn statements_and_pushes_share_a_keys_order_and_its_twins(db: &Db) {
        let queue = db.queue::<u32>();
        queue.task(&1).key("k").push().unwrap();
        queue.task(&2).unique_key("k").push().unwrap();
        let transaction = Transaction::begin(db);
        transaction.insert(queue.task(&3).key("k").statement());
        transaction.insert(queue.task(&4).unique_key("k").statement());
        transaction.run("COMMIT");
        queue.task(&5).key("k").push().unwrap();
        assert_eq!(db.receive(&queue, 4).take(4), [1, 3, 4, 5]);
    }

    fn a_task_starts_at_its_time_and_a_time_in_the_past_means_now(db: &Db) {
        let (queue, (sender, ran)) = (db.queue::<SystemTime>(), inbox());
        queue.serve(&db.pool("jobs", 1), move |time| sender.send((time, SystemTime::now()))).unwrap();
        let (soon, far) = (SystemTime::now() + ms(400), UNIX_EPOCH + DAY * 365 * 100_000);
        for time in [far, soon, UNIX_EPOCH, UNIX_EPOCH + DAY * 20, SystemTime::now() - HOUR] {
            queue.task(&time).at(time).push().unwrap();
            queue.task(&time).at(time).key(format_args!("{time:?}")).push().unwrap();
        }
        for (time, started) in ran.take(8) {
            let late = started.duration_since(time).expect("it started early");
            assert!(time != soon || late < SLACK, "{late:?}");
        }
        await_counts(&queue, [2, 0, 0]);
    }

    fn a_time_in_the_past_does_not_jump_the_queue(db: &Db) {
        let queue = db.queue::<u32>();
        queue.push(&1).unwrap();
        queue.task(&2).at(UNIX_EPOCH).push().unwrap();
        queue.task(&3).at(UNIX_EPOCH - DAY).key("k").push().unwrap();
        assert!(queue.stats().unwrap().oldest_due < HOUR);
        assert_eq!(db.receive(&queue, 1).take(3), [1, 2, 3]);
    }
}

// SQLite has one writer at a time, so there an open transaction holds up every push.
on! { [postgres, pgbouncer]
    fn a_key_never_waits_for_an_open_transaction(db: &Db) {
        let queue = db.queue::<u32>();
        let (ran, open) = (db.receive(&queue, 1), Transaction::begin(db));
        open.insert(queue.task(&1).unique_key("k").statement());
        for number in [2, 3] {
            queue.task(&number).unique_key("k").push().unwrap();
            assert_eq!(ran.next(), number);
        }
        let second = Transaction::begin(db);
        second.insert(queue.task(&4).unique_key("k").statement());
        second.run("COMMIT");
        assert_eq!(ran.next(), 4);
        await_counts(&queue, [0, 0, 0]);
        assert_eq!(queue.cancel(&Filter::all().key("k")), Ok(0));
        // The earlier runs could not see what this transaction has changed.
        open.run("COMMIT");
        assert_eq!(ran.next(), 1);
    }

    fn the_newest_twin_is_the_last_inserted_and_not_the_last_committed(db: &Db) {
        let queue = db.queue::<u32>();
        queue.pause().unwrap();
        let (_ran, open) = (db.receive(&queue, 1), Transaction::begin(db));
        open.insert(queue.task(&1).unique_key("k").priority(Priority::High).statement());
        queue.task(&2).unique_key("k").push().unwrap();
        eventually("it has left the inbox", || db.app().number("SELECT count(*) FROM pool_factory_tasks") == 1);
        open.run("COMMIT");
        await_numbers(&queue, &Filter::all(), &[2]);
        assert_eq!(await_one(&queue, State::Waiting).priority, Priority::High);
    }
}
