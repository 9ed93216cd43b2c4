//! A full pool, under each rule.

use std::sync::mpsc;
use std::thread;

use pool_factory::{JoinError, Overflow, Pool, Registry, RejectReason};

use crate::support::*;

const RULES: [Overflow; 4] =
    [Overflow::Block, Overflow::Reject, Overflow::CallerRuns, Overflow::DropOldest];

/// A pool with one task running and one queued, and no room for more.
fn full_pool(registry: &Registry, sizing: Sizing, rule: Overflow) -> (Pool, Blocker) {
    let config = sizing.threads(1).queue_capacity(1).overflow(rule);
    let pool = pool_with(registry, &format!("{rule:?}"), config);
    let blocker = occupy(&pool, 1);
    pool.execute(|| ()).unwrap();
    (pool, blocker)
}

#[test]
fn a_pool_holds_its_threads_plus_its_capacity() {
    each_sizing(|registry, sizing| {
        for (threads, capacity) in [(1, 0), (3, 0), (2, 5), (1, 1_000)] {
            let config = sizing.threads(threads).queue_capacity(capacity);
            let pool = pool_with(registry, &format!("{threads}+{capacity}"), config);
            let gate = Blocker::new();
            let held = (0..2_000).take_while(|_| pool.try_execute(gate.task()).is_ok()).count();
            assert_eq!(held, threads + capacity);
        }
    });
}

#[test]
fn a_refusal_hands_the_task_back_and_moves_only_its_own_count() {
    each_sizing(|registry, sizing| {
        let (pool, _blocker) = full_pool(registry, sizing, Overflow::Reject);
        let (mut expected, ran) = (pool.stats(), Counter::new());
        let executed = pool.execute(ran.task()).unwrap_err();
        let large = [7_u8; 300];
        let submitted = pool.submit(move || large).unwrap_err();
        expected.rejected = 2;
        assert_eq!((pool.stats(), ran.get()), (expected, 0));

        assert_eq!([executed.reason(), submitted.reason()], [RejectReason::Full; 2]);
        executed.into_task()();
        assert_eq!((ran.get(), submitted.into_task()()), (1, large));
    });
}

#[test]
fn trying_never_waits_and_never_runs_the_task() {
    each_sizing(|registry, sizing| {
        for rule in [Overflow::Block, Overflow::Reject, Overflow::CallerRuns] {
            let ((pool, _blocker), ran) = (full_pool(registry, sizing, rule), Counter::new());
            assert_eq!(pool.try_execute(ran.task()).unwrap_err().reason(), RejectReason::Full);
            assert_eq!(pool.try_submit(ran.task()).unwrap_err().reason(), RejectReason::Full);
            assert_eq!((ran.get(), pool.stats().rejected), (0, 2));
        }
    });
}

#[test]
fn block_holds_the_caller_until_a_task_ends() {
    each_sizing(|registry, sizing| {
        let (pool, blocker) = full_pool(registry, sizing, Overflow::Block);
        thread::scope(|scope| {
            let producer = scope.spawn(|| pool.submit(|| 7));
            thread::sleep(MOMENT);
            assert!(!producer.is_finished());
            assert_eq!(pool.stats().accepted, 2);
            blocker.open();
            assert_eq!(producer.join().unwrap().unwrap().join().unwrap(), 7);
        });
    });
}

#[test]
fn withdrawing_a_task_makes_room_for_a_blocked_caller() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1).queue_capacity(1));
        let (_blocker, queued) = (occupy(&pool, 1), pool.submit(|| ()).unwrap());
        thread::scope(|scope| {
            let producer = scope.spawn(|| pool.execute(|| ()));
            thread::sleep(MOMENT);
            assert!(queued.cancel());
            assert_is!(producer.join().unwrap(), Ok(()));
        });
    });
}

#[test]
fn many_blocked_producers_all_get_through_a_pool_without_a_queue() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(2).queue_capacity(0));
        let ran = Counter::new();
        let produce = || {
            for _ in 0..200 {
                pool.execute(ran.task()).unwrap();
                let stats = pool.stats();
                assert!(stats.queued + stats.running <= 2, "{stats:?}");
            }
        };
        thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(produce))));
        pool.wait_idle();
        assert_eq!(ran.get(), 1_600);
    });
}

#[test]
fn blocked_outsiders_are_turned_away_when_intake_closes() {
    each_sizing(|registry, sizing| {
        let (pool, blocker) = full_pool(registry, sizing, Overflow::Block);
        thread::scope(|scope| {
            let producers = [(); 10].map(|()| scope.spawn(|| pool.execute(|| ())));
            thread::sleep(MOMENT);
            let report = during_drain(registry, patient(), || {
                let reasons = producers.map(|it| it.join().unwrap().unwrap_err().reason());
                assert_eq!(reasons, [RejectReason::ShuttingDown; 10]);
                blocker.open();
            });
            assert_eq!((report.drained(), assert_balanced(&pool).rejected), (2, 10));
        });
    });
}

#[test]
fn caller_runs_accepts_the_task_and_runs_it_on_the_caller() {
    each_sizing(|registry, sizing| {
        let (pool, _blocker) = full_pool(registry, sizing, Overflow::CallerRuns);
        let own = pool.clone();
        let handle = pool.submit(move || (thread::current().id(), own.stats().running)).unwrap();
        assert!(handle.is_finished());
        assert_eq!(handle.join().unwrap(), (thread::current().id(), 2));
        let stats = assert_balanced(&pool);
        assert_eq!((stats.accepted, stats.completed, stats.rejected), (3, 1, 0));
    });
}

#[test]
fn a_drain_waits_for_a_task_that_its_caller_runs() {
    each_sizing(|registry, sizing| {
        let (pool, blocker) = full_pool(registry, sizing, Overflow::CallerRuns);
        let on_caller = Blocker::new();
        let report = thread::scope(|scope| {
            scope.spawn(|| pool.execute(on_caller.task()).unwrap());
            on_caller.wait_for_arrivals(1);
            during_drain(registry, patient(), || {
                blocker.open();
                thread::sleep(MOMENT);
                on_caller.open();
            })
        });
        assert_eq!(report.drained(), 3);
    });
}

#[test]
fn drop_oldest_drops_in_order_and_resolves_the_handles() {
    each_sizing(|registry, sizing| {
        let config = sizing.threads(1).queue_capacity(2).overflow(Overflow::DropOldest);
        let pool = pool_with(registry, "io", config);
        let blocker = occupy(&pool, 1);
        let handles = [0, 1, 2, 3].map(|id| pool.submit(move || id).unwrap());
        let stats = assert_balanced(&pool);
        assert_eq!((stats.dropped, stats.queued, stats.rejected), (2, 2, 0));

        drop(blocker);
        assert_is!(
            handles.map(|handle| handle.join()),
            [Err(JoinError::Dropped), Err(JoinError::Dropped), Ok(2), Ok(3)]
        );
    });
}

#[test]
fn drop_oldest_never_drops_a_running_task() {
    each_sizing(|registry, sizing| {
        let config = sizing.threads(1).queue_capacity(0).overflow(Overflow::DropOldest);
        let pool = pool_with(registry, "io", config);
        let _blocker = occupy(&pool, 1);
        assert_eq!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::Full);
        assert_eq!(pool.stats().dropped, 0);
    });
}

#[test]
fn after_the_close_no_rule_lets_an_outsider_in() {
    each_sizing(|registry, sizing| {
        let (full, ran) = (RULES.map(|rule| full_pool(registry, sizing, rule)), Counter::new());
        let report = during_drain(registry, patient(), || {
            for (pool, _blocker) in full {
                let reason = pool.execute(ran.task()).unwrap_err().reason();
                assert_eq!(reason, RejectReason::ShuttingDown);
            }
        });
        assert_eq!((ran.get(), report.drained(), report.dropped()), (0, 8, 0));
    });
}

#[test]
fn after_the_close_every_rule_but_block_gives_a_follow_up_full() {
    each_sizing(|registry, sizing| {
        let full: Vec<_> = RULES[1..].iter().map(|&it| full_pool(registry, sizing, it)).collect();
        let reasons = when_draining(&registry.get("source"), || {
            let refusal = |(pool, _blocker): (Pool, _)| pool.execute(|| ()).unwrap_err().reason();
            full.into_iter().map(refusal).collect::<Vec<_>>()
        });
        // Two of them would have been taken while the pool was open.
        assert_eq!(registry.shutdown_all_with(patient()).refused(), 2);
        assert_eq!(reasons.join().unwrap(), [RejectReason::Full; 3]);
    });
}

#[test]
fn exactly_one_of_run_and_rescue_gets_the_data() {
    each_sizing(|registry, sizing| {
        let config = sizing.threads(1).queue_capacity(1).overflow(Overflow::DropOldest);
        let (pool, (sender, calls)) = (pool_with(registry, "mail", config), mpsc::channel());
        let send = |mail: &'static str| {
            let (sent, stored) = (sender.clone(), sender.clone());
            let run = move |mail| sent.send(("run", mail)).unwrap();
            pool.execute_or(mail, run, move |mail| stored.send(("rescue", mail)).unwrap())
        };
        send("sent").unwrap();
        pool.wait_idle();
        let _busy = occupy_until_cancelled(&pool);
        send("evicted").unwrap();
        send("overdue").unwrap();
        registry.shutdown_all_with(hasty());
        assert_eq!(send("refused"), Err(RejectReason::ShuttingDown));

        let rescued = ["evicted", "overdue", "refused"].map(|mail| ("rescue", mail));
        assert!(calls.try_iter().eq([("run", "sent")].into_iter().chain(rescued)));
    });
}

#[test]
fn a_refused_task_is_rescued_on_its_caller() {
    each_sizing(|registry, sizing| {
        let (pool, _blocker) = full_pool(registry, sizing, Overflow::Reject);
        let (sender, rescuer) = mpsc::channel();
        let answer = pool.execute_or(sender, drop, |it| it.send(thread::current().id()).unwrap());
        assert_eq!(answer, Err(RejectReason::Full));
        assert_eq!(rescuer.try_recv(), Ok(thread::current().id()));
    });
}

#[test]
fn the_destructor_of_an_evicted_or_withdrawn_task_may_use_the_pool() {
    each_sizing(|registry, sizing| {
        let config = sizing.threads(1).queue_capacity(1).overflow(Overflow::DropOldest);
        let (pool, (sender, seen)) = (pool_with(registry, "io", config), mpsc::channel());
        let _blocker = occupy(&pool, 1);
        let submit = || {
            let (own, sender) = (pool.clone(), sender.clone());
            pool.submit(OnDrop::new(move || sender.send(own.stats()).unwrap()).into_task()).unwrap()
        };
        let _evicted = submit();
        assert_eq!((submit().cancel(), seen.recv().unwrap().dropped), (true, 1));
        assert_eq!(seen.recv().unwrap().withdrawn, 1);
    });
}
