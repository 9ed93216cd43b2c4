//! What is acknowledged arrives as it was, and all else is refused with the reason.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use pool_factory::durable::{Error, Filter, Schedule, State, Store};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::fixture::*;

#[track_caller]
fn assert_refused(result: Result<(), Error>, reason: &str) {
    let error = result.unwrap_err();
    assert_is!(error, Error::Invalid { what: "payload", .. });
    assert!(error.to_string().contains(reason), "{error}");
}

on! { [sqlite, postgres]
    fn a_float_that_is_not_finite_is_refused_on_every_way_in_and_holds_no_key(db: &Db) {
        let queue = db.queue::<Option<f64>>();
        for float in [f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(Some) {
            for result in [
                queue.push(&float),
                queue.push_all([Some(1.0), float]),
                futures_lite::future::block_on(queue.push_async(&float)),
                queue.task(&float).key("k").push(),
                queue.task(&float).statement().map(drop),
                queue.recur("tick", Schedule::every(ms(10)), &float),
            ] {
                assert_refused(result, "finite");
            }
        }
        let nested = BTreeMap::from([("rates", vec![(1, f32::NAN)])]);
        assert_refused(db.queue().push(&nested), "finite");

        let sound = [Some(f64::MAX), None, Some(f64::MIN_POSITIVE)];
        sound.iter().for_each(|it| queue.task(it).key("k").push().unwrap());
        assert_eq!(counts(&queue), [3, 0, 0]);
        assert_eq!(db.receive(&queue, 1).take(3), sound);
    }

    fn a_payload_is_accepted_only_if_it_can_be_read_back(db: &Db) {
        let queue = db.queue::<Value>();
        let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
        assert_refused(queue.push(&nested(128)), "nest");
        for text in ["1e999", r#""\ud800""#, &nested(128).to_string()] {
            let raw = RawValue::from_string(text.into()).unwrap();
            assert_is!(db.queue().push(&raw), Err(Error::Invalid { what: "payload", .. }));
        }
        let sound = [nested(127), json!("\0 \u{10ffff}"), json!(u64::MAX), json!(i64::MIN)];
        queue.push_all(&sound).unwrap();
        assert_eq!(db.receive(&queue, 1).take(4), sound);
        await_counts(&queue, [0, 0, 0]);
    }

    fn a_not_before_in_seconds_or_microseconds_is_refused(db: &Db) {
        let (queue, app) = (db.queue::<u64>(), db.app());
        let insert = |time: u64| {
            let values = format!("('jobs', {time}, '{time}')");
            app.try_run(&format!("INSERT INTO pool_factory_inbox (queue, not_before, payload) VALUES {values}"))
        };
        let (now, power) = (UNIX_EPOCH.elapsed().unwrap(), |it| 10_u64.pow(it));
        for time in [now.as_secs(), now.as_micros() as u64, power(9), power(11), power(15), power(16)] {
            assert!(insert(time).unwrap_err().contains("not_before_is_in_milliseconds"), "{time}");
        }
        let past = [0, power(9) - 1, power(11) + 1, now.as_millis() as u64];
        for time in past.into_iter().chain([power(15) - 1, power(16) + 1]) {
            insert(time).unwrap();
        }
        assert_eq!(sorted(db.receive(&queue, 1).take(4)), past);
        await_counts(&queue, [2, 0, 0]);
    }

    fn a_due_time_from_rust_is_never_taken_for_another_unit(db: &Db) {
        let (queue, seconds) = (db.queue::<&str>(), Duration::from_secs);
        for key in [None, Some("k")] {
            for task in [
                queue.task(&"past").at(UNIX_EPOCH + seconds(10_000_000)),
                queue.task(&"far").at(UNIX_EPOCH + seconds(5_000_000_000_000)),
                queue.task(&"far").delay(seconds(5_000_000_000_000)),
                queue.task(&"far").delay(Duration::MAX),
            ] {
                let task = if let Some(key) = key { task.key(key) } else { task };
                task.push().unwrap();
            }
        }
        assert_eq!(db.receive(&db.queue::<String>(), 1).take(2), ["past", "past"]);
        assert_eq!(queue.count(&Filter::all().state(State::Delayed)), Ok(6));
    }
}

/// Checks that a new store opens, and runs tasks from both ways in.
#[track_caller]
fn assert_works(db: &Db) {
    let queue = db.queue();
    queue.task(&1).key("k").push().unwrap();
    db.app().run("INSERT INTO pool_factory_inbox (queue, key, payload) VALUES ('jobs', 'k', '2')");
    queue.task(&3).key("k").push().unwrap();
    assert_eq!(db.receive(&queue, 1).take(3), [1, 2, 3]);
    await_counts(&queue, [0, 0, 0]);
    queue.stop();
}

/// Makes the tables of one format, by the scripts that the store prints.
fn create_tables(db: &Db, format: usize) {
    db.app().run(&db.migrations()[..format].concat());
}

/// What a test suite does between its tests.
fn delete_all_rows(db: &Db) {
    let app = db.app();
    for table in app.texts(match db.kind {
        Kind::Sqlite => "SELECT name FROM sqlite_master WHERE type = 'table'",
        _ => "SELECT tablename FROM pg_tables WHERE schemaname = 'public'",
    }) {
        app.run(&format!("DELETE FROM {table}"));
    }
}

/// A new database with the same tables, and no rows.
fn copy_schema(db: &Db) -> Db {
    match db.kind {
        #[cfg(feature = "sqlite")]
        Kind::Sqlite => {
            let copy = Db::sqlite();
            let schema =
                db.app().texts("SELECT sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'");
            copy.app().run(&schema.join(";"));
            copy
        }
        #[cfg(feature = "postgres")]
        Kind::Postgres => {
            let copy = Db::postgres();
            let (from, to) = (&db.address, &copy.address);
            let script = format!("pg_dump --schema-only {from} | psql -v ON_ERROR_STOP=1 {to}");
            crate::server::SHARED.run(&script);
            copy
        }
        _ => unreachable!(),
    }
}

on! { [sqlite, postgres]
    fn a_copy_of_the_schema_opens_in_either_format(db: &Db) {
        create_tables(db, 1);
        for _before_and_after_the_migration in 0..2 {
            let copy = copy_schema(db);
            assert_eq!(copy.app().number("SELECT count(*) FROM pool_factory_version"), 0);
            assert_works(&copy);
            drop(Store::open(&db.address).unwrap());
        }
    }

    fn a_store_opens_in_either_format_after_all_its_rows_were_deleted(db: &Db) {
        create_tables(db, 1);
        for _before_and_after_the_migration in 0..2 {
            delete_all_rows(db);
            assert_works(db);
        }
    }

    fn a_store_that_is_serving_goes_on_after_all_its_rows_were_deleted(db: &Db) {
        let queue = db.queue();
        let ran = db.receive(&queue, 1);
        for number in 0..3 {
            eventually("it has a row as an owner", || queue.stats().unwrap().replicas == 1);
            queue.task(&number).key("k").push().unwrap();
            assert_eq!(ran.next(), number);
            await_counts(&queue, [0, 0, 0]);
            delete_all_rows(db);
        }
        ran.assert_quiet();
    }
}
