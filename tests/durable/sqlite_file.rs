//! SQLite's files: what happens to them, how large they get, and who else writes to them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use pool_factory::durable::{Error, MAX_PAYLOAD};

use crate::fixture::*;
use crate::replica::replica;

/// Checks that no push is acknowledged after `mishap`, whether or not the store is serving.
fn assert_pushes_fail_after(mishap: fn(&Path)) {
    for is_serving in [false, true] {
        let db = Db::sqlite();
        let queue = db.queue::<u32>();
        let _ran = is_serving.then(|| db.receive(&queue, 1));
        queue.push(&1).unwrap();
        await_counts(&queue, [u64::from(!is_serving), 0, 0]);
        mishap(Path::new(&db.address));
        for result in [
            queue.push(&2),
            queue.push_all([3, 4]),
            queue.task(&5).key("k").push(),
            queue.task(&6).key("k").delay(HOUR).push(),
        ] {
            assert_is!(result, Err(Error::Refused(ref why)) if why.contains("deleted, moved or replaced"));
        }
    }
}

#[test]
fn no_push_is_acknowledged_after_the_file_is_deleted() {
    assert_pushes_fail_after(|file| fs::remove_file(file).unwrap());
}

#[test]
fn no_push_is_acknowledged_after_the_file_is_moved() {
    assert_pushes_fail_after(|file| fs::rename(file, file.with_extension("old")).unwrap());
}

#[test]
fn no_push_is_acknowledged_after_another_file_is_moved_over_it() {
    assert_pushes_fail_after(|file| {
        let backup = file.with_extension("backup");
        drop(pool_factory::durable::Store::open(&backup).unwrap());
        fs::rename(backup, file).unwrap();
    });
}

#[test]
fn no_push_is_acknowledged_after_the_write_ahead_log_is_deleted() {
    assert_pushes_fail_after(|file| fs::remove_file(file.with_extension("db-wal")).unwrap());
}

#[test]
fn no_push_is_acknowledged_after_the_folder_is_deleted() {
    assert_pushes_fail_after(|file| fs::remove_dir_all(file.parent().unwrap()).unwrap());
}

#[test]
fn any_user_can_read_an_owners_lock_file_whatever_its_umask_is() {
    let db = Db::sqlite();
    db.queue().push(&1).unwrap();
    let launcher = ["sh", "-c", r#"umask 077; exec "$@""#, "sh"];
    let mut owner = replica(&db, "wait").under(&launcher).start();
    owner.hear("started 1");
    let files = fs::read_dir(db.folder.path()).unwrap().map(Result::unwrap);
    let locks = files.filter(|file| file.file_name().to_string_lossy().contains("-owner-"));
    let modes: Vec<_> = locks.map(|file| file.metadata().unwrap().permissions().mode()).collect();
    assert_is!(modes[..], [mode] if mode & 0o444 == 0o444);
}

#[test]
fn the_write_ahead_log_shrinks_again_after_a_long_read() {
    const LIMIT: u64 = 16 << 20;
    let db = Db::sqlite();
    let (queue, reader) = (db.queue::<String>(), db.app());
    let log_size = || fs::metadata(format!("{}-wal", db.address)).unwrap().len();
    reader.run("BEGIN");
    assert_eq!(reader.number("SELECT count(*) FROM pool_factory_tasks"), 0);
    let large = "x".repeat(MAX_PAYLOAD - 2);
    while log_size() < 2 * LIMIT {
        queue.push(&large).unwrap();
    }
    reader.run("COMMIT");
    (0..5).for_each(|_| queue.push(&String::new()).unwrap());
    assert!(log_size() <= LIMIT, "{}", log_size());
}

#[test]
fn the_application_waits_under_250_ms_to_write_beside_a_keyed_backlog() {
    assert_best_within(ms(250), || {
        let db = Db::sqlite();
        // The application has SQLite's usual `busy_timeout`, which rusqlite sets to 5 s.
        let (queue, app) = (db.queue::<u32>(), db.app());
        app.run("CREATE TABLE orders (id INTEGER)");
        app.fill_inbox("queue, key, payload", "'jobs', n % 1000, n", 20_000);
        let ran = db.receive(&queue, 4);
        // With a second replica, one of them nearly always wants the lock.
        let other = db.queue::<u32>();
        other.serve(&db.pool("other", 4), |_| OK).unwrap();
        ran.next();

        let (began, mut longest, mut count) = (Instant::now(), Duration::ZERO, 1);
        while began.elapsed() < ms(2500) {
            longest = longest.max(timed(|| app.run("BEGIN IMMEDIATE")).1);
            app.run("INSERT INTO orders VALUES (1); COMMIT");
            thread::sleep(ms(10));
            count += ran.so_far().len();
        }
        queue.stop();
        other.stop();
        assert!(count > 100, "the application has starved the queue: {count} tasks ran");
        longest
    });
}
