//! Living in the application's database, beside other programs and other versions.

use std::fs;

use pool_factory::durable::{Attempt, Error, MAX_PAYLOAD, Store};

use crate::fixture::*;
use crate::programs::End;
use crate::replica::replica;

on! { [sqlite, postgres, pgbouncer]
    fn a_row_in_the_applications_transaction_runs_after_a_commit_and_never_after_a_rollback(db: &Db) {
        let (queue, app) = (db.queue::<u32>(), db.app());
        let ran = db.receive(&queue, 1);
        app.run("BEGIN; INSERT INTO pool_factory_inbox (queue, payload) VALUES ('jobs', '1'); ROLLBACK");
        app.run("BEGIN; INSERT INTO pool_factory_inbox (queue, payload) VALUES ('jobs', '2')");
        ran.assert_quiet();
        app.run("COMMIT");
        assert_eq!(ran.next(), 2);
        await_counts(&queue, [0, 0, 0]);
    }

    fn eight_processes_can_open_a_new_database_at_once(db: &Db) {
        let mut all = [(); 8].map(|()| replica(db, "open").start());
        all.iter_mut().for_each(|it| it.hear("ready"));
        all.iter_mut().for_each(|it| it.go());
        for finished in all.map(|it| it.finish()) {
            assert_eq!(finished.end, End::Code(0), "{finished:#?}");
        }
        assert_eq!(counts(&db.queue::<u32>()), [8, 0, 0]);
    }
}

on! { [sqlite, postgres]
    fn the_inbox_refuses_bad_rows_by_the_name_of_the_rule(db: &Db) {
        let (_queue, app) = (db.queue::<u32>(), db.app());
        for (values, rule) in [
            ("'', NULL, 0, '1'".into(), "queue_has_1_to_255_bytes"),
            (format!("'jobs', '{}', 0, '1'", "é".repeat(513)), "key_has_at_most_1024_bytes"),
            ("'jobs', NULL, 2, '1'".into(), "priority_is_1_0_or_minus_1"),
            (format!("'jobs', NULL, 0, '{}'", "1".repeat(MAX_PAYLOAD + 1)), "payload_has_at_most_1_mib"),
        ] {
            let insert = format!("INSERT INTO pool_factory_inbox (queue, key, priority, payload) VALUES ({values})");
            assert!(app.try_run(&insert).unwrap_err().contains(rule), "{rule}");
        }
    }

    fn names_keys_and_payloads_stay_data(db: &Db) {
        let store = Store::open(&db.address).unwrap();
        let texts = ["'; DROP TABLE pool_factory_tasks; --", "\"{a,b}\\", "NULL", "%_$1?1", "né 日本 🦀"];
        for text in texts {
            let (queue, payload) = (store.queue(text).unwrap().retry([]), format!("{text}\0\n"));
            queue.task(&payload).key(text).push().unwrap();
            queue.serve(&db.pool("jobs", 1), |payload: String| Err(payload.replace('\0', ""))).unwrap();
            await_counts(&queue, [0, 0, 1]);
            let letter = queue.dead_letters(0, 9).unwrap().remove(0);
            assert_eq!((letter.key.unwrap(), letter.error), (text.into(), format!("{text}\n")));
        }
        for name in ["", "a\nb", &"x".repeat(256)] {
            assert_is!(store.queue::<u32>(name), Err(Error::Invalid { what: "queue name", .. }));
        }
        let queue = store.queue("jobs").unwrap();
        for key in ["a\0b", &"x".repeat(1025)] {
            assert_is!(queue.task(&1).key(key).push(), Err(Error::Invalid { what: "key", .. }));
        }
        // JSON has no keys but text. The first payload is fine, and is not stored either.
        let maps = [[].into(), std::collections::BTreeMap::from([((1, 2), 3)])];
        let result = store.queue::<std::collections::BTreeMap<_, _>>("jobs").unwrap().push_all(maps);
        assert_is!(result, Err(Error::Invalid { what: "payload", .. }));
        assert_eq!(counts(&queue), [0, 0, 0]);
    }

    fn a_process_leaves_alone_the_queues_that_it_does_not_serve(db: &Db) {
        let (queue, app) = (db.queue(), db.app());
        app.run(
            "INSERT INTO pool_factory_inbox (queue, payload) VALUES ('future', '1');
             INSERT INTO pool_factory_tasks (queue, priority, state, due, owner, payload)
             VALUES ('future', 0, 0, 0, -1, '2'), ('future', 0, 1, 0, 99, '3')",
        );
        queue.push(&4).unwrap();
        let ran = db.receive(&queue, 1);
        assert_eq!(ran.next(), 4);
        ran.assert_quiet();
        assert_eq!(app.number("SELECT count(*) FROM pool_factory_inbox"), 1);
        assert_eq!(counts(&Store::open(&db.address).unwrap().queue::<u32>("future").unwrap()), [2, 1, 0]);
    }

    fn a_newer_format_is_a_clear_error(db: &Db) {
        drop(db.queue::<u32>());
        db.app().run("UPDATE pool_factory_version SET format = 3");
        let error = Store::open(&db.address).unwrap_err();
        assert_is!(error, Error::NewerFormat { found: 3, supported: 2, .. });
        assert!(error.to_string().contains("format 3, which is newer"), "{error}");
    }

    fn the_printed_migrations_make_tables_that_work(db: &Db) {
        let scripts = match db.kind {
            #[cfg(feature = "sqlite")]
            Kind::Sqlite => Store::sqlite_migrations(),
            #[cfg(feature = "postgres")]
            Kind::Postgres => Store::postgres_migrations(),
            _ => unreachable!(),
        };
        db.app().run(&scripts.concat());
        db.app().run("INSERT INTO pool_factory_inbox (queue, payload) VALUES ('jobs', '1')");
        assert_eq!(db.receive(&db.queue::<u32>(), 1).next(), 1);
    }

    // The files in format-1/ are dumps of real databases, with their times moved into the past.
    // They must never be changed.
    fn a_database_of_format_1_keeps_its_tasks(db: &Db) {
        db.app().run(match db.kind {
            Kind::Sqlite => include_str!("format-1/sqlite.sql"),
            _ => include_str!("format-1/postgres.sql"),
        });
        let (queue, (sender, ran)) = (db.queue::<String>(), inbox());
        assert_eq!(counts(&queue), [7, 1, 1]);
        let handler = move |name, it: Attempt| sender.send((name, it.task_id(), it.number()));
        queue.serve_with(&db.pool("jobs", 1), handler).unwrap();
        await_counts(&queue, [2, 0, 1]);

        let ran = ran.so_far();
        let of_key: Vec<_> = ran.iter().map(|it| &*it.0).filter(|it| it.starts_with("key")).collect();
        assert_eq!(of_key, ["key claimed", "key blocked", "key in inbox"]);
        assert_eq!(ran.len(), 6);
        assert!(ran.contains(&("retry".into(), 2, 2)) && ran.contains(&("key claimed".into(), 3, 1)), "{ran:?}");
        let letter = queue.dead_letters(0, 9).unwrap().remove(0);
        assert_eq!((letter.id, &*letter.error, &*letter.payload), (1, "refused", &b"\"dead\""[..]));
    }
}

#[test]
fn what_is_neither_a_file_nor_a_postgres_url_is_refused_without_being_repeated() {
    for address in [
        "",
        ":memory:",
        "sqlite:tasks.db",
        "u:hunter2@h/d",
        "mysql://u:hunter2@h/d",
        "user=u password=hunter2",
    ] {
        let error = Store::open(address).unwrap_err();
        assert_is!(error, Error::Invalid { what: "address", .. });
        assert!(!format!("{error} {error:?}").contains("hunter2") && !fs::exists(address).unwrap());
    }
}

#[cfg(feature = "sqlite")]
mod sqlite {
    use super::*;

    #[test]
    fn a_file_that_is_no_database_is_left_as_it_is() {
        let db = Db::sqlite();
        let text = "not a database\n".repeat(100);
        fs::write(&db.address, &text).unwrap();
        assert_is!(Store::open(&db.address), Err(Error::Refused(_)));
        assert_eq!(fs::read_to_string(&db.address).unwrap(), text);
        let error = Store::open(db.folder.path().join("missing/tasks.db")).unwrap_err();
        assert!(error.to_string().contains("missing/tasks.db"), "{error}");
    }

    #[test]
    fn keys_and_payloads_that_are_not_text_hold_nothing_up() {
        let db = Db::sqlite();
        let queue = db.queue::<u32>().keep_undecodable(ms(0));
        db.app().run(
            "INSERT INTO pool_factory_inbox (queue, key, payload) VALUES
             ('jobs', CAST(x'ff' AS TEXT), x'00ff'), ('jobs', CAST(x'ff' AS TEXT), 1), ('jobs', 7, x'32')",
        );
        assert_eq!(sorted(db.receive(&queue, 1).take(2)), [1, 2]);
        assert_eq!(queue.dead_letters(0, 9).unwrap()[0].payload, [0, 255]);
    }

    #[test]
    fn a_forked_child_can_open_a_file_only_if_its_parent_had_closed_it() {
        use crate::programs::{End, os, say, split};
        let child = || {
            let [open, closed] = ["OPEN", "CLOSED"].map(|name| std::env::var(name).unwrap());
            let _kept = Store::open(&open).unwrap();
            drop(Store::open(&closed).unwrap());
            os::go_on_in_a_forked_child();
            assert_is!(Store::open(open), Err(Error::Forked));
            Store::open(closed).unwrap().queue("jobs").unwrap().push(&1).unwrap();
            say("pushed");
            std::process::exit(0);
        };
        split(child, |program| {
            let (open, closed) = (Db::sqlite(), Db::sqlite());
            let program = program.env("OPEN", &open.address).env("CLOSED", &closed.address);
            program.run().expect(End::Code(0), &["pushed"]);
            assert_eq!(counts(&closed.queue::<u32>()), [1, 0, 0]);
        });
    }

    #[test]
    fn an_owner_is_seen_through_a_link_and_its_lock_file_goes_after_it() {
        let db = Db::sqlite();
        db.queue().push(&1).unwrap();
        let mut owner = replica(&db, "wait").start();
        owner.hear("started 1");
        let linked = Db::sqlite();
        std::os::unix::fs::symlink(&db.address, &linked.address).unwrap();
        let queue = linked.queue::<u32>();
        let ran = linked.receive(&queue, 1);
        ran.assert_quiet();
        drop(owner);
        assert_eq!(ran.next(), 1);
        queue.stop();
        eventually("the lock files are gone", || {
            let mut files =
                fs::read_dir(db.folder.path()).unwrap().map(|it| it.unwrap().file_name());
            !files.any(|name| name.to_string_lossy().contains("owner"))
        });
    }
}
