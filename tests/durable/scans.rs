//! Pushes and claims read no more than they need, whatever PostgreSQL's statistics and snapshots.
//!
//! These tests count the rows that the server has read, and so do not depend on the machine's speed.

use pool_factory::Priority;
use pool_factory::durable::{Attempt, Filter, Queue};

use crate::fixture::*;

/// A connection reports its counts when it ends, so the store must have been dropped.
fn await_statistics(db: &Db, app: &App) {
    db.registry.shutdown_all();
    let stores = "SELECT count(*) FROM pg_stat_activity
                  WHERE datname = current_database() AND application_name = 'pool-factory'";
    eventually("the store has disconnected", || app.number(stores) == 0);
}

/// The rows and index entries that have been read in the tasks and the inbox.
fn rows_read(db: &Db, app: &App) -> i64 {
    await_statistics(db, app);
    let ours = "relname IN ('pool_factory_tasks', 'pool_factory_inbox')";
    app.number(&format!(
        "SELECT (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE {ours})
              + (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE {ours})"
    ))
}

fn without_autovacuum(db: &Db) -> (Queue<u32>, App) {
    let (queue, app) = (db.queue(), db.app());
    app.run(
        "ALTER TABLE pool_factory_tasks SET (autovacuum_enabled = off);
         ALTER TABLE pool_factory_inbox SET (autovacuum_enabled = off)",
    );
    (queue, app)
}

on! { [postgres]
    fn a_burst_after_a_quiet_night_scans_no_table(db: &Db) {
        const TASKS: u32 = 6000;
        let (queue, app) = without_autovacuum(db);
        queue.task(&0).delay(HOUR).push().unwrap();
        queue.task(&0).delay(HOUR).key("quiet").push().unwrap();
        app.run("VACUUM ANALYZE");

        // The statements are planned now, while the tables are tiny. Each task fails once.
        let (sender, done) = inbox();
        let handler = move |_, attempt: Attempt| match attempt.number() {
            1 => Err("not yet"),
            _ => sender.send(()).map_err(|_| "the test is over"),
        };
        queue.clone().retry([ms(1)]).serve_with(&db.pool("jobs", 2), handler).unwrap();
        let burst = |tasks: u32| {
            let pushes = (0..tasks).map(|number| match number % 4 {
                0 => queue.task(&number),
                1 => queue.task(&number).key(number % 501).priority(Priority::Low),
                2 => queue.task(&number).key(number % 501).delay(ms(1)),
                _ => queue.task(&number).unique_key(format!("{number} of {tasks}")),
            });
            let pushes = futures::future::try_join_all(pushes.map(|task| task.push_async()));
            futures_lite::future::block_on(pushes).unwrap();
            done.take(tasks as usize);
        };
        burst(8);
        burst(TASKS);
        assert_eq!(queue.cancel(&Filter::all()), Ok(2));
        drop(queue);

        let read = rows_read(db, &app) / i64::from(TASKS);
        assert!(read < 100, "{read} rows were read for each task");
    }

    fn beside_an_old_snapshot_claims_do_not_walk_over_the_tasks_that_have_run(db: &Db) {
        const DEAD: i64 = 60_000;
        const TRIPS: i64 = 300;
        let ((queue, app), backup) = (without_autovacuum(db), db.app());
        backup.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        app.run(&format!(
            "INSERT INTO pool_factory_tasks (queue, priority, state, due, payload)
             SELECT 'jobs', 0, 0, 1, '0' FROM generate_series(1, {DEAD});
             INSERT INTO pool_factory_inbox (queue, payload)
             SELECT 'jobs', '0' FROM generate_series(1, {DEAD});
             DELETE FROM pool_factory_tasks; DELETE FROM pool_factory_inbox"
        ));
        let (ran, late) = (db.receive(&queue, 1), db.app());
        late.run("BEGIN; INSERT INTO pool_factory_inbox (queue, key, payload) VALUES ('jobs', 'late', '1')");
        for number in 0..TRIPS as u32 {
            queue.task(&number).key(number).push().unwrap();
            assert_eq!(ran.next(), number);
        }

        // These are ahead of where the store now starts to read, and one must not be overtaken.
        late.run("COMMIT");
        queue.task(&2).key("late").push().unwrap();
        assert_eq!(ran.take(2), [1, 2]);
        app.run("INSERT INTO pool_factory_tasks (queue, priority, state, due, payload) VALUES ('jobs', 0, 0, 0, '3')");
        assert_eq!(ran.next(), 3);
        drop(queue);

        // Without cursors, each admission and each claim reads all the dead entries of its index.
        let walks = rows_read(db, &app) / DEAD;
        assert!(walks < TRIPS, "the dead rows were read {walks} times");
    }

    fn the_first_and_the_next_task_of_a_key_are_each_claimed_with_one_write(db: &Db) {
        const TASKS: usize = 400;
        let (queue, app) = (db.queue::<u32>(), db.app());
        app.fill_inbox("queue, key, payload", "'jobs', 'one line', '0'", TASKS / 2);
        app.fill_inbox("queue, key, payload", "'jobs', n, '0'", TASKS / 2);
        db.receive(&queue, 4).take(TASKS);
        drop(queue);

        await_statistics(db, &app);
        let updates = "SELECT n_tup_upd FROM pg_stat_user_tables WHERE relname = 'pool_factory_tasks'";
        let updates = app.number(updates) as usize;
        assert!((TASKS..TASKS * 5 / 4).contains(&updates), "{updates} rows were updated");
    }

    fn pushes_do_not_wait_for_the_count_for_metrics(db: &Db) {
        let (queue, app) = (db.queue::<u32>(), db.app());
        // The count reads this table, and a push does not.
        app.run("BEGIN; LOCK pool_factory_owners");
        let waiting = "SELECT count(*) FROM pg_locks
                       WHERE NOT granted AND relation = 'pool_factory_owners'::regclass
                           AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        eventually("the count has begun", || app.number(waiting) == 1);
        queue.push(&1).unwrap();
        assert_eq!(app.number(waiting), 1);
    }
}
