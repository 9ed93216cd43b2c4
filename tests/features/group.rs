//! Tasks that are waited for, or cancelled, together.

use std::time::Duration;

use pool_factory::{Group, JoinError, Pool, RejectReason, task};

use crate::support::*;

/// Three members, each of which gives its index once its gate is open.
fn gated(pool: &Pool) -> (Group<usize>, [Blocker; 3]) {
    let (mut group, gates) = (pool.group(), [(); 3].map(|()| Blocker::new()));
    for (index, wait) in gates.iter().map(|gate| gate.task()).enumerate() {
        group
            .submit(move || {
                wait();
                index
            })
            .unwrap();
    }
    (group, gates)
}

#[test]
fn results_are_taken_as_they_finish() {
    each_backend(|registry, backend| {
        let (mut group, gates) = gated(&backend.pool(registry, 3));
        for index in [2, 0, 1] {
            gates[index].open();
            assert_eq!(group.next().unwrap().unwrap(), index);
        }
        assert!(group.next().is_none() && group.is_empty());
    });
}

#[test]
fn waiting_covers_the_groups_own_tasks_and_keeps_their_results_in_order() {
    with_registry(|registry| {
        let pool = registry.get("io");
        let (_other, (group, gates)) = (occupy(&pool, 1), gated(&pool));
        gates[1..].iter().for_each(|gate| gate.open());
        let (finished, took) = timed(|| group.wait_timeout(MOMENT));
        assert!(!finished);
        assert_on_time(took, MOMENT);

        gates[0].open();
        assert!(group.wait_timeout(Duration::MAX));
        assert!(group.join().into_iter().map(Result::unwrap).eq(0..3));
    });
}

#[test]
fn each_of_many_quick_results_comes_once_and_the_group_can_be_refilled() {
    with_registry(|registry| {
        let mut group = Backend::Fixed.pool(registry, 3).group();
        for _ in 0..2 {
            (0..1000).for_each(|id| group.submit(move || id).unwrap());
            let mut results: Vec<_> = group.by_ref().map(Result::unwrap).collect();
            results.sort_unstable();
            assert_eq!(results, Vec::from_iter(0..1000));
        }
    });
}

#[test]
fn cancelling_withdraws_the_queued_and_tells_the_running_but_no_outsider() {
    with_registry(|registry| {
        let (pool, started) = (Backend::Fixed.pool(registry, 1), Counter::new());
        let mut group = pool.group();
        for start in [(); 4].map(|()| started.task()) {
            group
                .submit(|| {
                    start();
                    task::sleep(PATIENCE)
                })
                .unwrap();
        }
        let outsider = pool.submit(task::is_cancelled).unwrap();
        started.wait_for(1);

        assert_eq!(group.cancel(), 3);
        let results = group.join();
        assert!(matches!(results[0], Ok(Err(_))));
        assert!(results[1..].iter().all(|result| matches!(result, Err(JoinError::Cancelled))));
        assert!(!outsider.join().unwrap());
    });
}

#[test]
fn dropping_a_group_lets_its_tasks_run() {
    with_registry(|registry| {
        let pool = Backend::Fixed.pool(registry, 1);
        drop(gated(&pool));
        pool.wait_idle();
        assert_eq!(pool.stats().completed, 3);
    });
}

#[test]
fn a_group_ends_when_the_deadline_drops_and_abandons_its_tasks() {
    with_registry(|registry| {
        let (mut group, gates) = gated(&Backend::Fixed.pool(registry, 1));
        gates[0].wait_for_arrivals(1);
        registry.shutdown_all_with(options(0, 0));
        assert_eq!(group.submit(|| 3).unwrap_err().reason(), RejectReason::ShuttingDown);
        let mut errors: Vec<_> = group.map(|result| format!("{:?}", result.unwrap_err())).collect();
        errors.sort();
        assert_eq!(errors, ["Abandoned", "Dropped", "Dropped"]);
    });
}

#[test]
fn a_task_can_wait_for_a_group_on_its_own_one_thread_pool() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        let own = pool.clone();
        let sums = pool.submit(move || {
            let (taken, joined) = (gated(&own).0, gated(&own).0);
            taken.chain(joined.join()).map(Result::unwrap).sum::<usize>()
        });
        assert_eq!(sums.unwrap().join().unwrap(), 6);
    });
}
