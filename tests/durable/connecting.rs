//! PostgreSQL's URLs, TLS and privileges.

use std::fs;

use pool_factory::durable::{Error, Store};

use crate::fixture::*;
use crate::server::{self, Connection, PASSWORD, SHARED, Server};

#[track_caller]
fn refusal(url: &str) -> String {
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
        ("sslcert=client.pem", "sslcert is not supported"),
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
fn sslmode_and_sslrootcert_mean_what_they_mean_to_libpq() {
    let server = Server::start();
    let url = |host: &str, query: &str| {
        let query = query.replace("root=", &format!("sslrootcert={}/", server.folder.display()));
        server::url(server.port, "postgres").replace("127.0.0.1", host) + "?" + &query
    };
    assert!(refusal(&url("127.0.0.1", "sslmode=require")).contains("TLS"));

    for name in ["server", "stranger"] {
        server.run(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        ));
    }
    server.configure("ssl = on\nssl_cert_file = '../server.crt'\nssl_key_file = '../server.key'");
    server.run("pg_ctl -D data -l log restart");
    let watcher = Connection::open(&server::url(server.port, "postgres"));
    fs::write(server.folder.join("empty.crt"), "").unwrap();

    // The certificate names 127.0.0.1, and not localhost. `None` is a refusal.
    for (number, (host, query, is_encrypted)) in [
        ("127.0.0.1", "sslmode=disable", Some(false)),
        ("127.0.0.1", "", Some(true)),
        ("127.0.0.1", "sslmode=prefer&root=stranger.crt", Some(false)),
        ("localhost", "sslmode=require", Some(true)),
        ("localhost", "sslmode=require&root=server.crt", Some(true)),
        ("localhost", "sslmode=require&root=stranger.crt", None),
        ("localhost", "sslmode=verify-ca&root=server.crt", Some(true)),
        ("127.0.0.1", "sslmode=verify-ca&root=stranger.crt", None),
        ("127.0.0.1", "sslmode=verify-full&root=server.crt", Some(true)),
        ("localhost", "sslmode=verify-full&root=server.crt", None),
        ("127.0.0.1", "sslmode=verify-full&root=stranger.crt", None),
        ("127.0.0.1", "sslmode=verify-full&root=empty.crt", None),
    ]
    .into_iter()
    .enumerate()
    {
        let url = url(host, format!("application_name=case{number}&{query}").trim_end_matches('&'));
        // psql is libpq, so it checks the table itself.
        let psql = format!(
            "psql -Atc 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()' '{url}&application_name=psql'"
        );
        let answer = is_encrypted.map_or("", |it| if it { "t" } else { "f" });
        server.run(&format!("test \"$(HOME=. {psql})\" = '{answer}'"));
        if is_encrypted.is_none() {
            refusal(&url);
            continue;
        }
        let _store = Store::open(&url).unwrap();
        let ours = format!(
            "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'case{number}'"
        );
        assert_eq!(watcher.run(&ours).unwrap(), [answer], "{query}");
    }

    // libpq knows this value only from version 16 on.
    assert!(refusal(&url("127.0.0.1", "sslrootcert=system")).contains("certificate"));

    let db = Db::at(Kind::Postgres, |_| url("127.0.0.1", "sslmode=verify-full&root=server.crt"));
    let queue = db.queue();
    queue.push(&1).unwrap();
    assert_eq!(db.receive(&queue, 1).next(), 1);
    assert_eq!(watcher.run("SELECT count(backend) FROM pool_factory_owners").unwrap(), ["1"]);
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
