//! Stores of format 2, which every later version must open. The files in `format-2/` are dumps of real
//! databases, with their times moved into the past. They must never be changed.

use pool_factory::durable::{Attempt, Filter, Schedule};

use crate::fixture::*;

fn restore(db: &Db) {
    db.app().run(match db.kind {
        Kind::Sqlite => include_str!("format-2/sqlite.sql"),
        _ => include_str!("format-2/postgres.sql"),
    });
}

on! { [sqlite, postgres]
    fn a_database_of_format_2_keeps_its_tasks(db: &Db) {
        restore(db);
        let (queue, (sender, ran)) = (db.queue::<String>(), inbox());
        assert_eq!(counts(&queue), [9, 3, 1]);
        let handler = move |name, it: Attempt| sender.send((it.task_id(), name, it.number()));
        queue.serve_with(&db.pool("jobs", 1), handler).unwrap();
        // The task 3 was cancelled while it ran, and the task 14 is a twin of the next.
        let expected = [
            (1, "leaving", 1),
            (4, "key renumbered", 1),
            (5, "key claimed", 1),
            (6, "key blocked", 1),
            (9, "retry", 2),
            (10, "plain", 1),
            (12, "key in inbox", 1),
            (15, "unique", 1),
        ];
        let runs = ran.take(expected.len());
        assert_eq!(sorted(runs.iter().map(|it| (it.0, &*it.1, it.2)).collect()), expected);
        let of_key: Vec<_> = runs.iter().map(|it| &*it.1).filter(|it| it.starts_with("key")).collect();
        assert_eq!(of_key, ["key claimed", "key blocked", "key renumbered", "key in inbox"]);
        await_counts(&queue, [2, 0, 1]);
        let letter = queue.dead_letters(0, 9).unwrap().remove(0);
        assert_eq!((letter.id, &*letter.error, &*letter.payload), (2, "refused", &b"\"dead\""[..]));

        queue.push(&"new".into()).unwrap();
        assert_is!(ran.next(), (16.., ref name, 1) if name == "new");
    }

    fn a_database_of_format_2_keeps_its_pause_and_its_schedule(db: &Db) {
        restore(db);
        let queue = db.queue_named::<String>("paused");
        let ran = db.receive(&queue, 1);
        ran.assert_quiet();
        let ticks = queue.tasks(&Filter::all(), 0, 9).unwrap();
        assert_is!(&ticks[..], [tick] if tick.schedule.as_deref() == Some("often"));
        queue.resume().unwrap();
        assert_eq!(ran.next(), "tick");
        // A first declaration would wait for the next tick. This one has missed many.
        queue.recur("often", Schedule::every(24 * HOUR), &"missed".into()).unwrap();
        assert_eq!(ran.next(), "missed");
        queue.stop();
    }
}
