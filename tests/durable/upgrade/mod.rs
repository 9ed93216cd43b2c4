//! Upgrading from 0.2.0, against that release's real code. `.ci/last-release` builds it, and runs
//! these tests.

mod program;

use std::collections::{BTreeMap, BTreeSet};
use std::{env, thread};

use libc::{SIGKILL, SIGTERM};
use pool_factory::durable::{Attempt, Filter, Queue, State, Store};

use crate::fixture::*;
use crate::programs::{End, Program, Running};
use crate::replica::journal;

/// Like `on!`, for tests that need the old program.
macro_rules! with_the_old_program {
    ($($name:ident),*) => {
        $(mod $name {
            #[cfg(feature = "sqlite")]
            #[test]
            #[ignore = "`.ci/last-release` runs it"]
            fn sqlite() {
                super::$name(&super::Db::sqlite());
            }

            #[cfg(feature = "postgres")]
            #[test]
            #[ignore = "`.ci/last-release` runs it"]
            fn postgres() {
                super::$name(&super::Db::postgres());
            }
        })*
    };
}

with_the_old_program!(
    a_store_of_the_old_program_opens_whole,
    old_replicas_keep_their_claims_through_a_migration,
    old_and_new_replicas_serve_one_keyed_queue_in_order,
    each_version_takes_over_the_claims_of_the_other,
    the_old_program_says_why_it_cannot_open_a_migrated_store
);

#[cfg(feature = "postgres")]
#[test]
#[ignore = "`.ci/last-release` runs it"]
fn old_and_new_replicas_serve_one_keyed_queue_in_order_behind_a_pooler() {
    old_and_new_replicas_serve_one_keyed_queue_in_order(&Db::pgbouncer());
}

#[test]
#[ignore = "other tests run it as a child process"]
fn new_program() {
    if env::var_os("STEPS").is_some() {
        // The test harness has left a line open.
        println!();
        program::main().unwrap();
    }
}

fn with_steps(program: Program, db: &Db, steps: &[&str]) -> Program {
    let program = program.env("STORE", &db.address).env("STEPS", steps.join("\n"));
    program.env("JOURNAL", db.folder.path().join("journal"))
}

fn old(db: &Db, steps: &[&str]) -> Program {
    let path = env::var_os("POOL_FACTORY_LAST_RELEASE").expect("run `.ci/last-release`");
    with_steps(Program::new(path), db, steps)
}

fn new(db: &Db, steps: &[&str]) -> Program {
    let arguments = ["--exact", "upgrade::new_program", "--ignored", "--nocapture"];
    with_steps(Program::new(env::current_exe().unwrap()).args(arguments), db, steps)
}

/// Returns once it has done its steps. Dropping it kills it.
#[track_caller]
fn start(program: Program) -> Running {
    let mut running = program.start();
    running.hear("ready");
    running
}

#[track_caller]
fn terminate(replica: Running) {
    replica.signal(SIGTERM);
    let finished = replica.finish();
    assert_eq!((finished.end, &*finished.stderr), (End::Signal(SIGTERM), ""));
}

#[track_caller]
fn await_rows(app: &App, condition: &str, count: i64) {
    eventually(&format!("{count} tasks have {condition}"), || {
        thread::sleep(ms(5));
        app.number(&format!("SELECT count(*) FROM pool_factory_tasks WHERE {condition}")) == count
    });
}

/// Has the old program leave a task in each of its states. Returns the two replicas that hold claims.
fn leave_every_state(db: &Db) -> [Running; 2] {
    let steps = ["push,jobs,dead", "push,jobs,retrying", "push,jobs,keyed claimed", "serve,jobs"];
    let owner = start(old(db, &steps));
    let app = db.app();
    await_rows(&app, "error IS NOT NULL", 2);
    await_rows(&app, "state = 1", 1);

    // Two crashes make both tasks suspects, and then one of them runs alone.
    let pushes = ["push,suspects,suspect 1", "push,suspects,suspect 2"];
    drop(start(old(db, &pushes)));
    for crashes in 0..2 {
        let _doomed = start(old(db, &["serve,suspects"]));
        await_rows(&app, &format!("queue = 'suspects' AND state = 1 AND crashes = {crashes}"), 2);
    }
    let isolator = start(old(db, &["serve,suspects"]));
    await_rows(&app, "state = 2", 1);
    await_rows(&app, "state = 3", 1);

    let steps = [
        "push,jobs,keyed blocked",
        "push,jobs,delayed",
        "push,jobs,keyed delayed",
        "push,idle,ready",
        "push,idle,ready high",
    ];
    drop(start(old(db, &steps)));
    await_rows(&app, "state = 4", 1);
    app.run(
        r#"INSERT INTO pool_factory_inbox (queue, key, not_before, payload) VALUES
           ('idle', 'k', NULL, '"inbox 1"'), ('idle', 'k', NULL, '"inbox 2"'),
           ('idle', 'k', NULL, '"inbox 3"'), ('idle', NULL, 17000000000000, '"inbox delayed"')"#,
    );
    let collisions = "SELECT count(*) FROM pool_factory_inbox JOIN pool_factory_tasks USING (id)";
    assert!(app.number(collisions) >= 2);
    [owner, isolator]
}

/// The id and the state of each task, by its name.
fn listing(store: &Store) -> BTreeMap<String, (u64, State)> {
    let mut listing = BTreeMap::new();
    for name in store.queues().unwrap() {
        for task in store.queue::<String>(&name).unwrap().tasks(&Filter::all(), 0, 99).unwrap() {
            let name = serde_json::from_slice(&task.payload).unwrap();
            assert_eq!(listing.insert(name, (task.id, task.state)), None);
        }
    }
    listing
}

/// Serves the three queues on one thread, and tells each task's name, id and attempt.
fn serve_all(db: &Db, store: &Store) -> (Queue<String>, Inbox<(String, u64, u32)>) {
    let (pool, (sender, ran)) = (db.pool("jobs", 1), inbox());
    for name in ["jobs", "suspects", "idle"] {
        let sender = sender.clone();
        let handler = move |name, it: Attempt| sender.send((name, it.task_id(), it.number()));
        let queue = store.queue::<String>(name).unwrap().retry_after_crash([ms(0); 5]);
        queue.serve_with(&pool, handler).unwrap();
    }
    (store.queue("jobs").unwrap(), ran)
}

fn names<'a>(runs: &'a [(String, u64, u32)], prefix: &str) -> Vec<&'a str> {
    runs.iter().map(|run| &*run.0).filter(|name| name.starts_with(prefix)).collect()
}

fn a_store_of_the_old_program_opens_whole(db: &Db) {
    drop(leave_every_state(db));
    let old_id = |name: &str| {
        db.app().number(&format!("SELECT id FROM pool_factory_tasks WHERE payload = '\"{name}\"'"))
    };
    let old_ids = ["dead", "retrying", "keyed claimed", "suspect 2"].map(|it| (it, old_id(it)));

    let store = Store::open(&db.address).unwrap();
    let found = listing(&store);
    let states: Vec<_> = found.iter().map(|(name, (_, state))| (&**name, *state)).collect();
    let expected = [
        ("dead", State::Dead),
        ("delayed", State::Delayed),
        ("inbox 1", State::Waiting),
        ("inbox 2", State::Waiting),
        ("inbox 3", State::Waiting),
        ("inbox delayed", State::Delayed),
        ("keyed blocked", State::Waiting),
        ("keyed claimed", State::Running),
        ("keyed delayed", State::Delayed),
        ("ready", State::Waiting),
        ("ready high", State::Waiting),
        ("retrying", State::Retrying),
        ("suspect 1", State::Running),
        ("suspect 2", State::Waiting),
    ];
    assert_eq!(states, expected);
    assert_eq!(BTreeSet::from_iter(found.values().map(|it| it.0)).len(), found.len(), "{found:?}");
    assert_eq!(old_ids.map(|(name, _)| (name, found[name].0 as i64)), old_ids);

    let (jobs, ran) = serve_all(db, &store);
    let mut runs = ran.take(9);
    assert_eq!(names(&runs, "keyed"), ["keyed claimed", "keyed blocked"]);
    assert_eq!(names(&runs, "inbox"), ["inbox 1", "inbox 2", "inbox 3"]);
    assert_eq!(names(&runs, "ready"), ["ready high", "ready"]);
    ran.assert_quiet();

    let letter = jobs.dead_letters(0, 9).unwrap().remove(0);
    assert_eq!((&*letter.error, letter.attempts), ("refused", 1));
    for name in ["jobs", "idle"] {
        let queue = store.queue::<String>(name).unwrap();
        queue.retry_now(&Filter::all()).unwrap();
        queue.retry_now(&Filter::all().state(State::Delayed)).unwrap();
    }
    runs.extend(ran.take(5));
    let attempt = |name: &str| if name == "retrying" { 2 } else { 1 };
    let expected = found.iter().map(|(name, (id, _))| (name.clone(), *id, attempt(name)));
    assert_eq!(sorted(runs), Vec::from_iter(expected));
    eventually("all are deleted", || listing(&store).is_empty());
}

fn old_replicas_keep_their_claims_through_a_migration(db: &Db) {
    let [owner, isolator] = leave_every_state(db);
    let store = Store::open(&db.address).unwrap();
    let (jobs, ran) = serve_all(db, &store);
    let runs = ran.take(6);
    let expected = ["inbox 1", "inbox 2", "inbox 3", "ready", "ready high", "suspect 2"];
    assert_eq!(sorted(names(&runs, "")), expected);
    // Longer than it takes to find that an owner has died.
    (0..4).for_each(|_| ran.assert_quiet());
    assert_eq!(counts(&jobs), [4, 1, 1]);

    isolator.signal(SIGKILL);
    assert_eq!(ran.next().0, "suspect 1");
    owner.signal(SIGKILL);
    assert_eq!(names(&ran.take(2), ""), ["keyed claimed", "keyed blocked"]);
}

/// Waits until each of these replicas has run 20 more tasks.
#[track_caller]
fn await_work(db: &Db, replicas: &[&str]) {
    let before = journal(db).len();
    for name in replicas {
        eventually(&format!("{name} works"), || {
            thread::sleep(ms(20));
            journal(db)[before..].matches(&format!(" {name}\n")).count() >= 20
        });
    }
}

/// Runs what is left of the load. Then checks that each key's tasks ran once each, one at a time and
/// in order, and that none is missing. Returns how many each key had.
fn finish_load(db: &Db) -> BTreeMap<String, u32> {
    let queue = db.queue_named::<(String, u32)>("load");
    let rest = db.receive(&queue, 4);
    await_counts(&queue, [0, 0, 0]);
    let mut journal = journal(db);
    for (key, number) in rest.so_far() {
        journal += &format!("started {key} {number}\nended {key} {number}\n");
    }

    // A key's steps are counted: its task `n` starts at step `2n`, and ends at the next.
    let (mut steps, mut acknowledged) = (BTreeMap::<_, u32>::new(), BTreeMap::new());
    for line in journal.lines() {
        let words: Vec<_> = line.split(' ').collect();
        let (key, number) = (words[1].to_owned(), words[2].parse::<u32>().unwrap());
        if words[0] == "acknowledged" {
            acknowledged.insert(key, number + 1);
        } else {
            let step = steps.entry(key).or_default();
            assert_eq!(2 * number + u32::from(words[0] == "ended"), *step, "at {line:?}");
            *step += 1;
        }
    }
    let ran: BTreeMap<_, _> = steps.into_iter().map(|(key, steps)| (key, steps / 2)).collect();
    for (key, count) in acknowledged {
        assert_eq!(ran.get(&key), Some(&count), "of the key {key}");
    }
    ran
}

fn old_and_new_replicas_serve_one_keyed_queue_in_order(db: &Db) {
    let mut first = start(old(db, &["load,old1", "take turns"]));
    let second = start(old(db, &["load,old2"]));
    await_work(db, &["old1", "old2"]);
    let third = start(new(db, &["load,new1"]));
    await_work(db, &["old1", "old2", "new1"]);

    // One key gets its tasks from the old program, the new one and plain SQL in turn.
    let (queue, app) = (db.queue_named("load"), db.app());
    for turn in 0..20 {
        first.go();
        first.hear("pushed");
        queue.task(&("shared", 3 * turn + 1)).key("shared").push().unwrap();
        app.run(&format!(
            r#"INSERT INTO pool_factory_inbox (queue, key, payload)
               VALUES ('load', 'shared', '["shared", {}]')"#,
            3 * turn + 2
        ));
    }
    terminate(second);
    let fourth = start(new(db, &["load,new2"]));
    await_work(db, &["old1", "new1", "new2"]);

    // After a rollback, the old replica carries on with what the new ones have left.
    terminate(third);
    terminate(fourth);
    await_work(db, &["old1"]);
    terminate(first);
    assert_eq!(finish_load(db)["shared"], 60);
}

fn each_version_takes_over_the_claims_of_the_other(db: &Db) {
    let mut waiting = old(db, &["wait", "serve,jobs"]).start();
    waiting.hear("waiting");
    let doomed = start(new(db, &["push,jobs,keyed 1", "push,jobs,keyed 2", "serve,jobs"]));
    let app = db.app();
    await_rows(&app, "queue = 'jobs' AND state = 1", 1);
    drop(doomed);

    waiting.go();
    await_rows(&app, "queue = 'jobs' AND state = 1 AND crashes = 1", 1);
    drop(waiting);
    let queue = db.queue::<String>().retry_after_crash([ms(0); 2]);
    assert_eq!(db.receive(&queue, 2).take(2), ["keyed 1", "keyed 2"]);
}

fn the_old_program_says_why_it_cannot_open_a_migrated_store(db: &Db) {
    drop(start(old(db, &["push,jobs,ready"])));
    let queue = db.queue::<String>();
    let refused = old(db, &["push,jobs,late"]).run();
    refused.expect(End::Code(1), &[]).expect_stderr(&["format 2", "newer", "upgrade pool-factory"]);
    assert_eq!(counts(&queue), [1, 0, 0]);
}

/// Running replicas take these locks in either order.
#[cfg(feature = "postgres")]
#[test]
fn the_printed_migration_does_not_deadlock_with_a_transaction_that_uses_two_tables() {
    let tables = ["pool_factory_inbox", "pool_factory_tasks"];
    for [first, second] in [tables, [tables[1], tables[0]]] {
        let db = Db::postgres();
        let (replica, watcher, admin) = (db.app(), db.app(), db.app());
        admin.run(db.migrations()[0]);
        replica.run(&format!("BEGIN; DELETE FROM {first}"));
        let migration = thread::spawn(move || admin.try_run(Store::postgres_migrations()[1]));
        let waiting = "SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually("the migration waits", || watcher.number(waiting) > 0);
        replica.run(&format!("DELETE FROM {second}; COMMIT"));
        assert_eq!(migration.join().unwrap(), Ok(()));
    }
}

/// The manual of 0.2.0 says that the store "needs only the right to read and write those tables".
#[cfg(feature = "postgres")]
mod roles {
    use pool_factory::durable::{Error, Schedule};

    use super::*;
    use crate::server::PASSWORD;

    /// The same database, for a new role with these rights.
    fn role_with(admin: &Db, rights: &str) -> Db {
        let role = format!("role{}", fastrand::u64(..));
        admin.app().run(&format!(
            "CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT {rights} TO {role}"
        ));
        Db::at(Kind::Postgres, |_| admin.address.replace("//app:", &format!("//{role}:")))
    }

    /// A store of format 1: for its administrator, and for a role that may only read and write it.
    fn store_of_format_1() -> (Db, Db) {
        let admin = Db::postgres();
        drop(start(old(&admin, &[])));
        let rights = "SELECT, INSERT, UPDATE, DELETE ON
            pool_factory_inbox, pool_factory_tasks, pool_factory_owners, pool_factory_version";
        let limited = role_with(&admin, rights);
        (admin, limited)
    }

    #[test]
    #[ignore = "`.ci/last-release` runs it"]
    fn an_old_replica_and_a_program_that_only_inserts_need_no_new_rights() {
        let (admin, db) = store_of_format_1();
        let inserter = role_with(&admin, "INSERT ON pool_factory_inbox").app();
        let replica = start(old(&db, &["load,old"]));
        await_work(&db, &["old"]);

        assert_is!(Store::open(&db.address), Err(Error::Refused(_)));
        admin.app().run(Store::postgres_migrations()[1]);
        inserter.run(
            r#"INSERT INTO pool_factory_inbox (queue, payload) VALUES ('load', '["sql", 0]')"#,
        );
        await_work(&db, &["old"]);
        terminate(replica);
        let db = Db { address: admin.address.clone(), ..db };
        assert_eq!(finish_load(&db)["sql"], 1);
    }

    #[test]
    #[ignore = "`.ci/last-release` runs it"]
    fn a_new_replica_needs_no_new_rights_once_the_administrator_has_migrated() {
        let (admin, db) = store_of_format_1();
        drop(Store::open(&admin.address).unwrap());
        assert_all_tables_work(&db);
    }

    #[test]
    #[ignore = "`.ci/last-release` runs it"]
    fn the_owner_of_the_tables_needs_no_new_rights_once_a_superuser_has_migrated() {
        let admin = Db::postgres();
        let db = role_with(&admin, "CREATE ON SCHEMA public");
        drop(start(old(&db, &[])));
        drop(Store::open(&admin.address).unwrap());
        assert_all_tables_work(&db);
    }

    #[track_caller]
    fn assert_all_tables_work(db: &Db) {
        let queue = db.queue::<u32>();
        queue.pause().unwrap();
        queue.task(&1).unique_key("k").push().unwrap();
        let ran = db.receive(&queue, 1);
        queue.resume().unwrap();
        assert_eq!(ran.next(), 1);
        queue.recur("tick", Schedule::every(ms(100)), &2).unwrap();
        assert_eq!(ran.next(), 2);
        queue.stop();
    }
}
