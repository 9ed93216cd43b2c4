//! A database that is locked, full, down or silent.

use std::time::{Duration, Instant};

use pool_factory::durable::Error;
use pool_factory::task;

use crate::fixture::*;

/// The stated time.
const PUSH_LIMIT: Duration = Duration::from_secs(5);

#[track_caller]
fn assert_unavailable(push: impl FnOnce() -> Result<(), Error>) -> String {
    let (result, took) = timed(push);
    assert!(took < PUSH_LIMIT + SLACK, "{took:?}");
    let Err(Error::Unavailable(reason)) = result else { panic!("{result:?}") };
    reason
}

/// Serves `queue`. Task 1 waits for the gate, and says whether it was cancelled meanwhile.
fn serve_with_gate(
    db: &Db,
    queue: &pool_factory::durable::Queue<u32>,
    gate: &Gate,
) -> Inbox<(u32, bool)> {
    let ((sender, ran), inner) = (inbox(), gate.clone());
    let handler = move |number| {
        if number == 1 {
            inner.wait();
        }
        sender.send((number, task::is_cancelled()))
    };
    queue.serve(&db.pool("jobs", 2), handler).unwrap();
    queue.push(&1).unwrap();
    gate.wait_for_arrivals(1);
    ran
}

on! { [sqlite, postgres]
    fn a_write_lock_held_for_ten_seconds_fails_pushes_and_loses_nothing(db: &Db) {
        let (queue, app, blocker) = (db.queue(), db.app(), Blocker::new());
        let ran = serve_with_gate(db, &queue, &blocker);
        let rival = db.receive(&db.queue::<u32>(), 1);
        app.lock_store();
        let began = Instant::now();
        assert_unavailable(|| futures_lite::future::block_on(queue.push_async(&2)));
        drop(blocker);
        assert_eq!(ran.next(), (1, false));
        while began.elapsed() < Duration::from_secs(10) {
            assert_unavailable(|| queue.push(&2));
        }
        app.run("COMMIT");

        await_counts(&queue, [0, 0, 0]);
        assert_eq!((ran.so_far(), rival.so_far()), (vec![], vec![]));
        queue.push(&3).unwrap();
        await_counts(&queue, [0, 0, 0]);
        assert_eq!(ran.so_far().len() + rival.so_far().len(), 1);
    }
}

#[cfg(feature = "sqlite")]
#[test]
#[allow(unsafe_code)]
fn a_file_that_cannot_grow_fails_pushes_and_loses_nothing() {
    fn limit_files(bytes: libc::rlim_t) {
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the pointer is to a live value, and ignoring a signal runs no code.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &limit), 0);
        }
    }
    in_own_process(|| {
        let (db, blocker) = (Db::sqlite(), Blocker::new());
        let queue = db.queue();
        let ran = serve_with_gate(&db, &queue, &blocker);
        limit_files(1 << 20);
        let stored = (2..).take_while(|it| queue.task(it).key("a").push().is_ok()).count();
        assert_unavailable(|| queue.push_all([0; 10_000]));
        drop(blocker);
        limit_files(libc::RLIM_INFINITY);

        await_counts(&queue, [0, 0, 0]);
        let expected = (1..stored as u32 + 2).map(|number| (number, false));
        assert_eq!(sorted(ran.so_far()), Vec::from_iter(expected));
    });
}

#[cfg(feature = "postgres")]
mod postgres {
    use std::io::{self, Read, Write};
    use std::net::{Shutdown, TcpListener, TcpStream};
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::thread;

    use pool_factory::durable::Store;

    use super::*;
    use crate::server::{self, SHARED, Server};

    #[test]
    fn a_restart_of_the_server_takes_no_claim_from_a_live_owner() {
        let (server, blocker) = (Server::start(), Blocker::new());
        let db = Db::at(Kind::Postgres, |_| server::url(server.port, "postgres"));
        let queue = db.queue();
        let ran = serve_with_gate(&db, &queue, &blocker);
        let rival = db.receive(&db.queue::<u32>(), 1);
        queue.task(&2).delay(HOUR).push().unwrap();

        server.run("pg_ctl -D data -m immediate stop");
        assert!(!assert_unavailable(|| queue.push(&3)).contains(server::PASSWORD));
        server.run("pg_ctl -D data -l log start");
        (0..4).for_each(|_| rival.assert_quiet());
        drop(blocker);
        assert_eq!(ran.next(), (1, false));
        queue.push(&4).unwrap();
        await_counts(&queue, [1, 0, 0]);
    }

    #[test]
    fn while_new_rows_find_no_room_the_stored_tasks_still_run() {
        let db = Db::postgres();
        let (queue, app) = (db.queue::<u32>(), db.app());
        queue.push_all(0..100).unwrap();
        app.run(
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN RAISE disk_full USING MESSAGE = ''no space left''; END';
             CREATE TRIGGER no_room BEFORE INSERT ON pool_factory_tasks EXECUTE FUNCTION no_room()",
        );
        let ran = db.receive(&queue, 1);
        assert!(assert_unavailable(|| queue.push(&100)).contains("no space left"));
        assert_eq!(ran.take(100), Vec::from_iter(0..100));
        app.run("DROP TRIGGER no_room ON pool_factory_tasks");
        queue.push(&101).unwrap();
        assert_eq!(ran.next(), 101);
    }

    /// A relay to the shared server, which swallows the server's answers while the flag is set.
    fn relay(db: &Db) -> (Db, Arc<AtomicBool>) {
        let (listener, is_deaf) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicBool>::default());
        let port = listener.local_addr().unwrap().port();
        let flag = Arc::clone(&is_deaf);
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let mut server = TcpStream::connect(("127.0.0.1", SHARED.port)).unwrap();
                let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                from.set_nodelay(true).and(to.set_nodelay(true)).unwrap();
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                let (flag, mut buffer) = (Arc::clone(&flag), [0; 8192]);
                thread::spawn(move || {
                    while let Ok(length @ 1..) = server.read(&mut buffer) {
                        if !flag.load(Ordering::SeqCst) {
                            let _ = client.write_all(&buffer[..length]);
                        }
                    }
                });
            }
        });
        let address = db.address.replace(&format!(":{}/", SHARED.port), &format!(":{port}/"));
        (Db::at(Kind::Postgres, |_| address), is_deaf)
    }

    #[test]
    fn an_owner_that_is_cut_off_cancels_its_tasks_and_later_serves_again() {
        let (db, is_deaf) = relay(&Db::postgres());
        let (queue, (sender, ran)) = (db.queue(), inbox());
        let handler = move |number: u32| {
            sender.send((number, task::attempt())).unwrap();
            task::sleep(HOUR).inspect_err(|_| _ = sender.send((0, 0)))
        };
        queue.serve(&db.pool("jobs", 1), handler).unwrap();
        queue.push(&1).unwrap();
        assert_eq!(ran.next(), (1, 1));

        is_deaf.store(true, Ordering::SeqCst);
        assert_unavailable(|| queue.task(&2).delay(HOUR).push());
        assert_eq!(ran.next(), (0, 0));
        is_deaf.store(false, Ordering::SeqCst);
        assert_eq!(ran.next(), (1, 1));
        db.registry.shutdown_all_with(options(0, 1000));
    }

    #[test]
    fn an_owner_that_is_cut_off_cancels_its_task_before_another_replica_starts_it() {
        let direct = Db::postgres();
        let (db, is_deaf) = relay(&direct);
        let store = Store::open(format!("{}?connect_timeout=10", db.address)).unwrap();
        let (queue, (sender, events)) = (store.queue::<u32>("jobs").unwrap(), inbox());
        let rival = sender.clone();
        let handler = move |_| {
            sender.send("started").unwrap();
            task::sleep(HOUR).inspect_err(|_| _ = sender.send("cancelled"))
        };
        queue.serve(&db.pool("jobs", 1), handler).unwrap();
        queue.task(&1).key("k").push().unwrap();
        assert_eq!(events.next(), "started");

        // When a network is cut, the server does not see the connection close. The relay shows it.
        let app = direct.app();
        app.run(
            "CREATE FUNCTION pooled() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN NEW.backend = NULL; RETURN NEW; END';
             CREATE TRIGGER pooled BEFORE UPDATE ON pool_factory_owners
                 FOR EACH ROW EXECUTE FUNCTION pooled();
             UPDATE pool_factory_owners SET backend = NULL",
        );
        direct.queue().serve(&direct.pool("rival", 1), move |_: u32| rival.send("taken")).unwrap();
        is_deaf.store(true, Ordering::SeqCst);
        assert_eq!(events.take(2), ["cancelled", "taken"]);
        is_deaf.store(false, Ordering::SeqCst);
        await_counts(&direct.queue::<u32>(), [0, 0, 0]);
    }

    #[test]
    fn giving_up_on_an_async_open_does_not_wait_for_a_silent_server() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = server::url(silent.local_addr().unwrap().port(), "postgres");
        assert_best_within(ms(300), || {
            let opening = futures_lite::future::poll_once(Store::open_async(&url));
            let (opened, took) = timed(|| futures_lite::future::block_on(opening));
            assert!(opened.is_none());
            took
        });
    }

    #[test]
    fn a_claim_whose_commit_was_never_confirmed_is_found_again() {
        let db = Db::postgres();
        let queue = db.queue();
        let ran = db.receive(&queue, 1);
        queue.push(&1).unwrap();
        assert_eq!(ran.next(), 1);
        db.app().run(
            "INSERT INTO pool_factory_tasks (queue, priority, state, due, owner, payload)
             SELECT 'jobs', 0, 1, 0, id, '2' FROM pool_factory_owners",
        );
        assert_eq!(ran.next(), 2);
    }
}
