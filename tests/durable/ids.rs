//! A task keeps its id wherever it is stored, and no other task gets its idempotency key.

use std::collections::HashSet;

use pool_factory::PoolFactory;
use pool_factory::durable::{Attempt, Filter, Queue, State, Store};
use pool_factory::testing::Sandbox;

use crate::fixture::*;
use crate::stored::*;

fn ids(queue: &Queue<u32>, filter: &Filter) -> Vec<(u32, u64)> {
    listed(queue, filter).iter().map(|task| (number_in(task), task.id)).collect()
}

/// Copies the database, to which nothing may be connected. Returns the address of the copy.
fn back_up(db: &Db) -> String {
    #[cfg(feature = "postgres")]
    if db.kind == Kind::Postgres {
        let name = db.address.rsplit('/').next().unwrap();
        let copy = format!("CREATE DATABASE {name}_copy TEMPLATE {name}");
        crate::server::SHARED.connect().run(&copy).unwrap();
        return format!("{}_copy", db.address);
    }
    db.app().run(&format!("VACUUM INTO '{}_copy'", db.address));
    format!("{}_copy", db.address)
}

on! { [sqlite, postgres]
    fn a_task_keeps_its_id_when_it_leaves_the_inbox(db: &Db) {
        let (queue, app, (sender, ran)) = (db.queue::<u32>(), db.app(), inbox());
        for first in [0, 4, 8] {
            queue.push(&first).unwrap();
            queue.task(&(first + 1)).key("k").push().unwrap();
            app.run(&format!("INSERT INTO pool_factory_inbox (queue, payload) VALUES ('jobs', '{}')", first + 2));
            queue.task(&(first + 3)).unique_key(first).delay(ms(20)).push().unwrap();
        }
        let before = ids(&queue, &Filter::all());
        assert!(before.iter().map(|it| it.0).eq(0..12), "{before:?}");
        queue.serve_with(&db.pool("jobs", 2), move |number, it: Attempt| sender.send((number, it.task_id()))).unwrap();
        assert_eq!(sorted(ran.take(12)), before);
    }

    fn a_delayed_task_that_is_due_behind_later_ones_is_found_by_its_id_in_every_state(db: &Db) {
        let (sandbox, (sender, ran)) = (Sandbox::new(), inbox());
        let queue = db.queue::<u32>().retry([DAY]);
        let handler = move |number, attempt: Attempt| {
            sender.send((number, attempt.task_id())).unwrap();
            if number <= 2 { Err("down") } else { OK }
        };
        queue.pause().unwrap();
        queue.serve_with(&PoolFactory::get("jobs"), handler).unwrap();
        (0..=2).for_each(|number| queue.task(&number).key("k").delay(HOUR).push().unwrap());
        (3..=5).for_each(|number| queue.task(&number).key("k").push().unwrap());
        let before = ids(&queue, &Filter::all());
        let by_id = |number: usize| Filter::all().id(before[number].1);
        sandbox.advance(2 * HOUR);

        assert_eq!(ids(&queue, &in_state(State::Waiting)), before);
        assert_eq!(ids(&queue, &Filter::all().key("k")), before);
        for (number, &(_, id)) in before.iter().enumerate() {
            assert_eq!(ids(&queue, &by_id(number)), [before[number]]);
            assert_eq!(queue.tasks(&Filter::all(), id - 1, 1).unwrap()[0].id, id);
        }
        // No task answers to a second id.
        for other in (1..=6).map(|it| Filter::all().id(before[5].1 + it)) {
            assert_eq!((queue.count(&other), queue.cancel(&other)), (Ok(0), Ok(0)));
        }
        assert_eq!(queue.cancel(&by_id(0)), Ok(1));

        queue.resume().unwrap();
        sandbox.settle();
        assert_eq!(ran.so_far(), [3, 4, 5, 1].map(|number| before[number]));
        assert_eq!(ids(&queue, &in_state(State::Retrying)), [before[1]]);
        assert_eq!(queue.retry_now(&by_id(1)), Ok(1));
        sandbox.settle();
        assert_eq!(ran.so_far(), before[1..3]);
        assert_eq!(queue.dead_letters(0, 10).unwrap()[0].id, before[1].1);
        assert_eq!((queue.cancel(&by_id(2)), queue.retry_dead_letter(before[1].1)), (Ok(1), Ok(true)));
        sandbox.settle();
        assert_eq!(ran.so_far(), [before[1]]);
    }

    fn after_a_restore_a_task_has_its_old_idempotency_key_and_a_new_task_has_a_new_one(db: &Db) {
        db.queue::<u32>().task(&0).key("in the backup").push().unwrap();
        let restored = back_up(db);
        let [lost, new] = [&db.address, &restored].map(|address| {
            let (queue, (sender, ran)) = (Store::open(address).unwrap().queue::<u32>("jobs").unwrap(), inbox());
            queue.push_all(1..10).unwrap();
            let handler = move |number, it: Attempt| sender.send((number, it.task_id(), it.idempotency_key()));
            queue.serve_with(&db.registry.get("jobs"), handler).unwrap();
            sorted(ran.take(10))
        });
        assert_eq!(lost[0], new[0]);
        assert!(new[1..].iter().any(|new| lost.iter().any(|lost| lost.1 == new.1)), "no id was given again");
        assert_eq!(lost.iter().chain(&new).map(|it| &it.2).collect::<HashSet<_>>().len(), 19);
    }

    fn the_id_of_a_cancelled_task_is_not_given_again(db: &Db) {
        let (queue, mut last) = (db.queue::<u32>(), 0);
        for is_keyed in [true, true, false, false, true] {
            (if is_keyed { queue.task(&1).key("k") } else { queue.task(&1) }).push().unwrap();
            let id = await_one(&queue, State::Waiting).id;
            assert!(id > last, "{id} after {last}");
            assert_eq!(queue.cancel(&Filter::all()), Ok(1));
            last = id;
        }
    }
}
