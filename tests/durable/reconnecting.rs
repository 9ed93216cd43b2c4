//! A connection to PostgreSQL that cannot work is replaced, but not more often than is useful.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use pool_factory::durable::{Error, Queue, Store};

use crate::connecting::refusal;
use crate::fixture::*;
use crate::server::{self, Connection, POOLER, SHARED, Server};

/// A port of our own, which counts its connections.
struct Door {
    port: u16,
    visits: Arc<AtomicUsize>,
}

impl Door {
    /// `answer` gets each connection, and how many came before it.
    fn open(mut answer: impl FnMut(TcpStream, usize) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let door = Self { port: listener.local_addr().unwrap().port(), visits: Arc::default() };
        let visits = Arc::clone(&door.visits);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                answer(client, visits.fetch_add(1, Ordering::SeqCst));
            }
        });
        door
    }

    fn to(port: u16) -> Self {
        Self::open(move |client, _| relay(client, port))
    }

    fn visits(&self) -> usize {
        self.visits.load(Ordering::SeqCst)
    }
}

/// Joins the client to the server at `port`, or hangs up if that is down.
fn relay(client: TcpStream, port: u16) {
    let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
    let copies = (server.try_clone().unwrap(), client.try_clone().unwrap());
    for (mut from, mut to) in [(client, server), copies] {
        to.set_nodelay(true).unwrap();
        thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
    }
}

fn jobs(url: &str) -> Queue<u32> {
    Store::open(url).unwrap().queue("jobs").unwrap()
}

fn database_name(db: &Db) -> &str {
    db.address.rsplit('/').next().unwrap()
}

/// The URL of a database with these two hosts.
fn two_hosts(first: u16, second: u16, database: &str) -> String {
    server::url(second, database).replace('@', &format!("@127.0.0.1:{first},"))
}

/// Changes a database's defaults, and ends its sessions, which would keep the old ones.
fn alter_and_disconnect(admin: &Connection, database: &str, change: &str) {
    admin.run(&format!("ALTER DATABASE {database} {change}")).unwrap();
    let sessions = format!("FROM pg_stat_activity WHERE datname = '{database}'");
    admin.run(&format!("SELECT pg_terminate_backend(pid, 10000) {sessions}")).unwrap();
}

/// Pushes until one fails for this cause.
#[track_caller]
fn await_failure(queue: &Queue<u32>, cause: &str) -> Error {
    let mut last = Ok(());
    eventually(&format!("a push fails with {cause}"), || {
        last = queue.push(&0);
        last.as_ref().is_err_and(|error| error.to_string().contains(cause))
    });
    last.unwrap_err()
}

on! { [postgres, pgbouncer]
    fn a_session_that_was_read_only_at_its_login_is_replaced(db: &Db) {
        let (queue, admin, name) = (db.queue(), SHARED.connect(), database_name(db));
        alter_and_disconnect(&admin, name, "SET default_transaction_read_only = on");
        assert_is!(await_failure(&queue, "read-only"), Error::Unavailable(_));
        assert_eq!(counts(&queue), [0, 0, 0]);

        admin.run(&format!("ALTER DATABASE {name} RESET ALL")).unwrap();
        queue.push(&1).unwrap();
        assert_eq!(db.receive(&queue, 1).next(), 1);
    }

    fn a_session_that_had_the_wrong_search_path_at_its_login_is_replaced(db: &Db) {
        let (queue, admin, name) = (db.queue(), SHARED.connect(), database_name(db));
        alter_and_disconnect(&admin, name, "SET search_path = elsewhere");
        assert_is!(await_failure(&queue, "does not exist"), Error::Refused(_));

        admin.run(&format!("ALTER DATABASE {name} RESET ALL")).unwrap();
        eventually("a push works", || queue.push(&1).is_ok());
    }
}

#[test]
fn a_host_that_has_become_read_only_gives_way_to_the_next() {
    let (first, second) = (Server::start(), Db::postgres());
    let name = database_name(&second);
    first.connect().run(&format!("CREATE DATABASE {name}")).unwrap();
    let on_second = second.queue::<u32>();
    let queue = jobs(&two_hosts(first.port, SHARED.port, name));
    queue.push(&1).unwrap();
    assert_eq!(counts(&on_second), [0, 0, 0]);

    first.reload("default_transaction_read_only", "on");
    queue.push(&2).unwrap();
    assert_eq!(counts(&on_second), [1, 0, 0]);
}

#[test]
fn a_standby_is_passed_over_until_it_is_promoted() {
    let (primary, standby) = (Server::start(), Server::start());
    standby.run(&format!(
        "pg_ctl -D data stop && mv data/postgresql.conf . && rm -r data &&
         pg_basebackup -D data -R -N -c fast -d {} && mv postgresql.conf data &&
         pg_ctl -D data -l log start",
        server::url(primary.port, "postgres")
    ));
    primary.reload("synchronous_standby_names", "*");
    let queue = jobs(&two_hosts(standby.port, primary.port, "postgres"));
    queue.push(&1).unwrap();

    primary.run("pg_ctl -D data -m immediate stop");
    assert_is!(queue.push(&0), Err(Error::Unavailable(_)));
    standby.run("pg_ctl -D data promote");
    queue.push(&2).unwrap();
    assert_eq!(counts(&queue), [2, 0, 0]);
}

#[test]
fn a_silent_first_host_is_passed_over_and_is_not_waited_for_again() {
    let (db, mut held) = (Db::postgres(), Vec::new());
    let silent = Door::open(move |client, _| held.push(client));
    let name = database_name(&db);
    let queue = jobs(&(two_hosts(silent.port, SHARED.port, name) + "?connect_timeout=2"));
    queue.push(&1).unwrap();
    // A second later the store opens another connection, to count, which tries the hosts for itself.
    let admin = SHARED.connect();
    let sessions = format!(
        "SELECT pid FROM pg_stat_activity WHERE datname = '{name}'
         AND application_name = 'pool-factory'"
    );
    eventually("both connections are open", || admin.run(&sessions).unwrap().len() == 2);
    let visits = silent.visits();
    assert!(visits > 0);

    alter_and_disconnect(&admin, name, "RESET ALL");
    eventually("a push works", || queue.push(&2).is_ok());
    assert_eq!(silent.visits(), visits);
}

#[test]
fn a_connection_that_is_cut_in_its_tls_handshake_is_tried_again() {
    let server = Server::start();
    server
        .run("openssl req -x509 -nodes -subj /CN=db -keyout data/server.key -out data/server.crt");
    server.reload("ssl", "on");
    for mode in ["require", "prefer"] {
        let port = server.port;
        let door = Door::open(move |mut client, before| {
            if before >= 4 {
                return relay(client, port);
            }
            // It agrees to TLS, and hangs up on the client's hello.
            let mut request = [0; 8];
            let _ = client.read_exact(&mut request);
            if request.ends_with(&[4, 210, 22, 47]) {
                let _ = client.write_all(b"S").and_then(|()| client.read(&mut [0; 4096]));
            }
        });
        let url = format!("{}?sslmode={mode}", server::url(door.port, "postgres"));
        jobs(&url).push(&1).unwrap();
        assert!(door.visits() > 4);
    }
}

#[test]
fn a_missing_synchronous_standby_fails_pushes_and_leaves_no_backend_waiting() {
    let server = Server::start();
    let (pooler, admin) = (server.start_pooler(), server.connect());
    let queues = [server.port, pooler.0].map(|port| jobs(&server::url(port, "postgres")));
    // Commits wait for the standby only once the checkpointer has loaded the setting too.
    server.reload("synchronous_standby_names", "absent");
    let waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    assert_is!(await_failure(&queues[0], "within"), Error::Unavailable(_));
    eventually("no backend waits", || admin.run(waiting).unwrap().is_empty());

    // Behind a pooler, each new connection ends the wait of the one before.
    await_failure(&queues[1], "within");
    let first = admin.run(waiting).unwrap();
    assert_eq!(first.len(), 1);
    eventually("the first backend is free", || {
        assert_is!(queues[1].push(&0), Err(Error::Unavailable(_)));
        !admin.run(waiting).unwrap().contains(&first[0])
    });
    eventually("no backend waits", || {
        jobs(&server::url(pooler.0, "postgres"));
        admin.run(waiting).unwrap().is_empty()
    });

    // The server reports success when someone ends its wait.
    thread::scope(|scope| {
        let push = scope.spawn(|| queues[0].push(&1));
        let cancel = format!("SELECT pg_cancel_backend(pid) FROM ({waiting}) AS waiting");
        eventually("the push waits", || !admin.run(&cancel).unwrap().is_empty());
        let error = push.join().unwrap().unwrap_err().to_string();
        assert!(error.contains("not confirmed by a synchronous standby"), "{error}");
    });

    server.reload("synchronous_standby_names", "");
    for queue in &queues {
        queue.push(&2).unwrap();
    }
}

#[test]
fn a_wrong_password_is_tried_seldom_and_fails_pushes_with_the_reason() {
    let (db, admin) = (Db::postgres(), SHARED.connect());
    let (name, door) = (database_name(&db), Door::to(SHARED.port));
    admin.run(&format!("CREATE ROLE {name} SUPERUSER LOGIN PASSWORD 'old'")).unwrap();
    let queue = jobs(&format!("{}?user={name}&password=old", server::url(door.port, name)));
    let ran = db.receive(&queue, 1);

    admin.run(&format!("ALTER ROLE {name} PASSWORD 'new'")).unwrap();
    alter_and_disconnect(&admin, name, "RESET ALL");
    await_failure(&queue, "password authentication failed");
    let (before, began) = (door.visits(), Instant::now());
    while began.elapsed() < Duration::from_secs(3) {
        assert_is!(queue.push(&0), Err(Error::Refused(_)));
    }
    // After 0.5, 1.5 and 3.5 s, on each of a store's connections.
    let tries = door.visits() - before;
    assert!((1..=6).contains(&tries), "{tries}");

    admin.run(&format!("ALTER ROLE {name} PASSWORD 'old'")).unwrap();
    eventually("a push works", || queue.push(&1).is_ok());
    assert_eq!(ran.next(), 1);
}

#[test]
fn what_a_pooler_will_never_accept_is_refused_and_not_unavailable() {
    let base = server::url(POOLER.0, "postgres");
    for (query, cause) in [
        ("password=wrong-horse", "authentication failed"),
        ("user=stranger", "authentication failed"),
        ("options=-c%20work_mem%3D1MB", "unsupported startup parameter"),
    ] {
        let text = refusal(&format!("{base}?{query}"));
        assert!(text.contains(cause), "{query}: {text}");
    }
}

#[test]
fn a_wrong_password_is_refused_although_another_host_is_down() {
    let down = Door::open(|_, _| ());
    for (first, second) in [(down.port, SHARED.port), (SHARED.port, down.port)] {
        let text = refusal(&(two_hosts(first, second, "postgres") + "?password=wrong"));
        assert!(text.contains("password authentication failed"), "{text}");
    }
}

#[test]
fn a_server_that_is_down_is_tried_a_few_times_a_second_however_long_that_lasts() {
    let server = Server::start();
    let door = Door::to(server.port);
    let db = Db::at(Kind::Postgres, |_| server::url(door.port, "postgres") + "?sslmode=disable");
    let queue = db.queue();
    let ran = db.receive(&queue, 1);
    server.run("pg_ctl -D data -m immediate stop");
    for _ in 0..2 {
        assert_is!(queue.push(&0), Err(Error::Unavailable(_)));
    }

    // Other replicas take a store for dead if it is a second later than they are.
    assert_best_within(ms(600), || {
        let visits = door.visits();
        timed(|| eventually("it tries twice", || door.visits() >= visits + 2)).1
    });
    let visits = door.visits();
    let ((), took) = timed(|| eventually("it goes on trying", || door.visits() >= visits + 8));
    assert!(took >= ms(700), "{took:?}");

    server.run("pg_ctl -D data -l log start");
    queue.push(&1).unwrap();
    assert_eq!(ran.next(), 1);
}
