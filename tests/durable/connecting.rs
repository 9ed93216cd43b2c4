//! PostgreSQL's URLs, privileges and settings, and what the connection logs.

use std::sync::{Arc, Mutex};

use pool_factory::durable::{Error, Queue, Store};

use crate::fixture::*;
use crate::server::{self, Connection, PASSWORD, SHARED, Server};

#[track_caller]
pub fn refusal(url: &str) -> String {
    let error = Store::open(url).unwrap_err();
    assert_is!(error, Error::Invalid { .. } | Error::Refused(_));
    let text = format!("{error} {error:?}");
    assert!(!text.contains("horse"), "{text}");
    text
}

#[test]
fn bad_parameters_are_refused_by_name_and_the_password_is_never_shown() {
    let base = server::url(SHARED.port, "postgres");
    for (query, cause) in [
        ("sslcrl=revoked.pem", "sslcrl is not supported"),
        ("sslcert=client.pem", "must be given together"),
        ("sslcert=/no/such/file&sslkey=/no/such/file", "sslcert: No such file"),
        ("channel_binding=yes", "channel_binding must be"),
        ("port=1,2", "one for each host"),
        ("schema=public", "schema is not supported"),
        ("sslmode=allow", "sslmode must be"),
        ("sslmode=verify-full&sslrootcert=/no/such/file", "needs root certificates"),
        ("sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("port=x", "port is not"),
        ("connect_timeout=soon", "connect_timeout must be"),
        ("password=wrong&horse=1", "after the password"),
        ("password=wrong-horse", "password authentication failed"),
        ("dbname=absent", "does not exist"),
    ] {
        let text = refusal(&format!("{base}?{query}"));
        assert!(text.contains(cause), "{query}: {text}");
    }
    refusal("postgres://app:a/b?horse=1@127.0.0.1:1/postgres");
    assert!(refusal("postgres://app:horse@/postgres").contains("no host"));
    assert!(!format!("{:?}", Store::open(&base).unwrap()).contains(PASSWORD));
}

#[test]
fn parameters_replace_the_parts_before_them() {
    let db = Db::postgres();
    let (name, port, app) = (db.address.rsplit('/').next().unwrap(), SHARED.port, db.app());
    app.run("CREATE SCHEMA tasks");
    let url = format!(
        "postgresql://x:y?z@127.0.0.1:1/other?host={}&port={port}&user=app&password={PASSWORD}\
         &dbname={name}&sslmode=verify-full&options=-c%20search_path%3Dtasks&application_name=a+b@c",
        SHARED.folder.display()
    );
    let queue = Store::open(url).unwrap().queue("jobs").unwrap();
    queue.push(&1).unwrap();
    assert_eq!(app.number("SELECT count(*) FROM tasks.pool_factory_tasks"), 1);
    assert_eq!(
        app.number("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'a+b@c'"),
        1
    );

    let dead = server::free_port();
    let hosts = db.address.replace("@127.0.0.1", &format!("@127.0.0.1:{dead},127.0.0.1"));
    Store::open(hosts + "?target_session_attrs=read-write&connect_timeout=2").unwrap();
}

#[test]
fn a_role_that_cannot_create_tables_can_use_them() {
    let db = Db::postgres();
    let app = db.app();
    app.run("CREATE ROLE clerk LOGIN PASSWORD 'horse'; REVOKE CREATE ON SCHEMA public FROM public");
    let url = format!("{}?user=clerk&password=horse", db.address);
    assert!(refusal(&url).contains("permission denied"));

    app.run(&Store::postgres_migrations().concat());
    app.run("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO clerk");
    let queue = Store::open(url).unwrap().queue("jobs").unwrap();
    queue.task(&1).key("a").push().unwrap();
    assert_eq!(db.receive(&queue, 1).next(), 1);
}

on! { [postgres, pgbouncer]
    fn a_push_is_synced_and_keys_work_whatever_the_databases_defaults_are(db: &Db) {
        let name = db.address.rsplit('/').next().unwrap();
        // Not through the pooler, which would keep a connection with the old defaults.
        let app = Connection::open(&server::url(SHARED.port, name));
        app.run(&Store::postgres_migrations().concat()).unwrap();
        app.run(&format!(
            "ALTER DATABASE {name} SET synchronous_commit = off;
             ALTER DATABASE {name} SET default_transaction_isolation = serializable;
             ALTER TABLE pool_factory_tasks ADD CHECK (state <> 0 OR key IS NOT NULL
                 OR current_setting('synchronous_commit') = 'on');
             ALTER TABLE pool_factory_tasks
                 ADD CHECK (current_setting('transaction_isolation') = 'read committed')"
        )).unwrap();
        let queue = db.queue();
        queue.push(&1).unwrap();
        queue.task(&2).key("a").push().unwrap();
        assert_eq!(db.receive(&queue, 1).take(2), [1, 2]);
    }
}

#[test]
fn nothing_is_left_on_a_poolers_connections() {
    let db = Db::pgbouncer();
    let (queue, app) = (db.queue(), db.app());
    queue.task(&1).key("a").push().unwrap();
    assert_eq!(db.receive(&queue, 1).next(), 1);
    // The pooler hands out its connections in turn.
    for _ in 0..8 {
        let leftovers = "SELECT (SELECT count(*) FROM pg_prepared_statements)
            + (SELECT count(*) FROM pg_listening_channels())
            + (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name <> 'application_name')";
        assert_eq!(app.number(leftovers), 0);
    }
}

/// Has each statement that adds tasks, in either table, run this PL/pgSQL for each row.
fn on_insert(app: &Connection, body: &str) {
    app.run(&format!(
        "CREATE OR REPLACE FUNCTION on_insert() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN {body}; RETURN NEW; END $$;
         DROP TRIGGER IF EXISTS on_insert ON pool_factory_tasks;
         DROP TRIGGER IF EXISTS on_insert ON pool_factory_inbox;
         CREATE TRIGGER on_insert BEFORE INSERT ON pool_factory_tasks
             FOR EACH ROW EXECUTE FUNCTION on_insert();
         CREATE TRIGGER on_insert BEFORE INSERT ON pool_factory_inbox
             FOR EACH ROW EXECUTE FUNCTION on_insert()"
    ))
    .unwrap();
}

#[test]
fn after_a_reload_a_push_is_still_synced_and_follows_a_stronger_default() {
    let server = Server::start();
    let (pooler, app) = (server.start_pooler(), server.connect());
    let open = |port| Store::open(server::url(port, "postgres")).unwrap().queue("jobs").unwrap();
    let queues = [open(server.port), open(pooler.0)];
    app.run("CREATE TABLE seen (setting text)").unwrap();
    on_insert(&app, "INSERT INTO seen VALUES (current_setting('synchronous_commit'))");
    let setting_of_push = |queue: &Queue<u32>| {
        queue.push(&1).unwrap();
        app.run("DELETE FROM seen RETURNING setting").unwrap().concat()
    };

    server.reload("synchronous_commit", "off");
    for _ in 0..8 {
        assert_eq!(queues.each_ref().map(setting_of_push), ["on", "on"]);
    }
    server.reload("synchronous_commit", "remote_apply");
    for queue in &queues {
        eventually("the push is as strong", || setting_of_push(queue) == "remote_apply");
    }
    server.reload("synchronous_commit", "off");
    for queue in &queues {
        eventually("the push is only synced", || {
            let setting = setting_of_push(queue);
            assert_ne!(setting, "off");
            setting == "on"
        });
    }
}

on! { [postgres, pgbouncer]
    fn a_migration_waits_briefly_for_locks_and_has_no_other_limit(db: &Db) {
        let app = db.app();
        app.run(
            "CREATE TABLE seen (settings text);
             CREATE FUNCTION see() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
                 INSERT INTO seen SELECT concat_ws(' ', current_setting('lock_timeout'),
                     current_setting('statement_timeout'), current_setting('enable_seqscan'));
                 IF (SELECT count(*) FROM seen) = 1 THEN PERFORM pg_sleep(3.2); END IF;
             END $$;
             CREATE EVENT TRIGGER see ON ddl_command_start EXECUTE FUNCTION see()",
        );
        db.queue().push(&1).unwrap();
        assert_eq!(app.number("SELECT bool_and(settings = '500ms 0 on')::integer FROM seen"), 1);
    }
}

#[test]
fn no_payload_or_key_reaches_a_log_or_an_error_at_any_level() {
    in_own_process(|| {
        let lines = Arc::new(Mutex::new(String::new()));
        let log = Arc::clone(&lines);
        install_logger(move |record| *log.lock().unwrap() += &format!("{}\n", record.args()));
        log::set_max_level(log::LevelFilter::Trace);

        let secret = String::from("zebra");
        for db in [Db::postgres(), Db::pgbouncer()] {
            let (queue, app) = (db.queue(), Connection::open(&db.address));
            on_insert(&app, "RAISE WARNING '%', NEW");
            queue.push(&secret).unwrap();
            queue.task(&secret).key(&secret).push().unwrap();
            assert_eq!(db.receive(&queue, 1).take(2), ["zebra", "zebra"]);
            await_counts(&queue, [0, 0, 0]);

            for (body, state) in [
                ("RAISE '%', NEW", "P0001"),
                ("RAISE check_violation USING MESSAGE = NEW", "23514"),
                ("PERFORM NEW.payload::integer", "22P02"),
            ] {
                on_insert(&app, body);
                let error = format!("{:?}", queue.task(&secret).key(&secret).push().unwrap_err());
                assert!(error.contains(state) && !error.contains("zebra"), "{error}");
            }
        }
        let lines = lines.lock().unwrap();
        assert!(lines.contains("with parameters"), "tokio-postgres has logged no statement");
        let in_bytes = format!("{:?}", secret.as_bytes());
        for form in ["zebra", in_bytes.trim_matches(['[', ']'])] {
            assert_eq!(lines.lines().find(|line| line.contains(form)), None);
        }
    });
}
