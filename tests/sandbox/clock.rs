//! What follows the sandbox's clock, and how that moves.

use std::time::Duration;
use std::{iter, thread};

use pool_factory::testing::Sandbox;
use pool_factory::{Cancelled, JoinError, PoolFactory, Unfinished, task};

use crate::support::*;
use crate::{Events, SECOND, failure_of, single};

const NANO: Duration = Duration::from_nanos(1);

fn fail(_: &mut ()) -> Result<(), &'static str> {
    Err("down")
}

#[test]
fn a_timer_ignores_real_time_and_is_due_to_the_nanosecond() {
    let sandbox = Sandbox::new();
    let timer = PoolFactory::get("io").schedule(ms(1), || ()).unwrap();
    assert!(!timer.wait_timeout(MOMENT));
    sandbox.advance(ms(1) - NANO);
    assert!(!timer.is_finished());
    sandbox.advance(NANO);
    assert!(timer.is_finished());
    assert_eq!(sandbox.elapsed(), ms(1));
}

#[test]
fn timers_of_all_pools_and_those_that_they_set_come_in_order() {
    let (sandbox, events) = (Sandbox::new(), Events::default());
    let second = events.task("second");
    PoolFactory::get("a").task(events.task("third")).delay(3 * HOUR).execute().unwrap();
    let first = events.task("first");
    let chain = move || {
        first();
        PoolFactory::get("c").task(second).delay(HOUR).execute().unwrap();
    };
    PoolFactory::get("b").task(chain).delay(HOUR).execute().unwrap();
    sandbox.advance(3 * HOUR);
    assert_eq!(events.take(), ["first", "second", "third"]);
}

#[test]
fn a_day_of_retries_makes_exactly_its_attempts_and_then_the_rescue() {
    let (sandbox, events) = (Sandbox::new(), Events::default());
    let (pool, rescued) = (PoolFactory::get("hooks"), events.task("rescued"));
    let task = pool.task_with((), fail).retry(iter::repeat_n(60 * SECOND, 24 * 60));
    task.rescue(move |(), _| rescued()).execute().unwrap();

    sandbox.advance(24 * HOUR - NANO);
    assert_eq!((pool.stats().retried, events.take().len()), (24 * 60 - 1, 0));
    sandbox.advance(NANO);
    assert_eq!((pool.stats().retried, events.take().len()), (24 * 60, 1));
}

#[test]
fn a_repeat_misses_no_run() {
    let (sandbox, runs) = (Sandbox::new(), Counter::new());
    let counter = runs.clone();
    let pool = PoolFactory::get("io");
    pool.schedule_at_fixed_rate(Duration::ZERO, HOUR, move || counter.bump()).unwrap();
    // What is due needs no call of the sandbox.
    runs.wait_for(1);
    sandbox.advance(100 * HOUR);
    assert_eq!(runs.get(), 101);
}

#[test]
fn expiry_follows_the_clock_and_its_clean_up_is_over_when_advance_returns() {
    let (sandbox, events, drops) = (Sandbox::new(), Events::default(), Counter::new());
    let (pool, expired) = (PoolFactory::get("io"), events.task("expired"));
    pool.pause();
    let rescue = move |(), why| {
        assert_eq!(why, Unfinished::Expired);
        expired();
    };
    let handle = pool.task_with((), fail).expire_after(HOUR).rescue(rescue).submit().unwrap();
    pool.task(drops.on_drop().into_task()).expire_after(HOUR).execute().unwrap();
    sandbox.advance(HOUR - NANO);
    assert!(!handle.is_finished());
    sandbox.advance(NANO);
    assert_eq!((events.take(), drops.get()), (vec!["expired"], 1));
    assert_is!(handle.join(), Err(JoinError::Dropped));
}

#[test]
fn each_kind_of_sleep_follows_the_clock() {
    let sleeps: [fn(); 3] = [
        || task::sleep(HOUR).unwrap(),
        || task::token().sleep(HOUR).unwrap(),
        || assert!(!task::wait_draining(HOUR)),
    ];
    for sleep in sleeps {
        let sandbox = Sandbox::new();
        let handles = ["io", "cpu"].map(|name| PoolFactory::get(name).submit(sleep).unwrap());
        sandbox.advance(HOUR - NANO);
        assert!(handles.iter().all(|handle| !handle.is_finished()));
        sandbox.advance(NANO);
        assert!(handles.iter().all(|handle| handle.is_finished()));
    }
}

#[test]
fn a_token_takes_the_clock_along_to_another_thread() {
    let sandbox = Sandbox::new();
    let token = PoolFactory::get("io").submit(task::token).unwrap().join().unwrap();
    let sleeper = thread::spawn(move || token.sleep(HOUR));
    eventually("the thread wakes", || {
        sandbox.advance(HOUR);
        sleeper.is_finished()
    });
    assert_eq!(sleeper.join().unwrap(), Ok(()));
}

#[test]
fn a_cancel_ends_a_sleep_without_the_clock() {
    let sandbox = Sandbox::new();
    let handle = PoolFactory::get("io").submit(|| task::sleep(HOUR)).unwrap();
    sandbox.settle();
    handle.cancel();
    sandbox.settle();
    assert!(handle.is_finished());
    assert_eq!((handle.join().unwrap(), sandbox.elapsed()), (Err(Cancelled), Duration::ZERO));
}

#[test]
fn a_wait_of_the_test_itself_moves_the_clock_no_further_than_it_needs() {
    watchdog(|| {
        let (sandbox, pool) = (Sandbox::new(), single("io"));
        pool.schedule_at_fixed_rate(HOUR, HOUR, || ()).unwrap();
        pool.submit(|| thread::sleep(MOMENT)).unwrap().join().unwrap();
        assert_eq!(sandbox.elapsed(), Duration::ZERO);

        pool.schedule(2 * HOUR, || ()).unwrap().join().unwrap();
        assert_eq!(sandbox.elapsed(), 2 * HOUR);
        task::sleep(HOUR).unwrap();
        assert_eq!(sandbox.elapsed(), 3 * HOUR);
        pool.scope(|scope| scope.execute(|| task::sleep(SECOND).unwrap()).unwrap()).unwrap();
        assert_eq!(sandbox.elapsed(), 3 * HOUR + SECOND);
        pool.task_with((), fail).retry([SECOND]).execute().unwrap();
        pool.wait_idle();
        assert_eq!(sandbox.elapsed(), 3 * HOUR + 2 * SECOND);
    });
}

#[test]
fn advancing_for_ever_runs_every_timer_but_those_for_never_and_leaves_the_clock_usable() {
    let (sandbox, pool) = (Sandbox::new(), PoolFactory::get("io"));
    let never = pool.schedule(Duration::MAX, || ()).unwrap();
    for round in 1..=3 {
        let handle = pool.task_with((), fail).retry([HOUR; 5]).submit().unwrap();
        sandbox.advance(Duration::MAX);
        assert!(handle.is_finished());
        assert_eq!(sandbox.elapsed(), round * 5 * HOUR);
    }
    assert!(never.cancel());
}

#[test]
fn advancing_for_ever_fails_on_timers_that_keep_coming() {
    let endless: [fn(); 3] = [
        || drop(single("a").schedule_at_fixed_rate(SECOND, SECOND, || ())),
        || drop(single("a").schedule_at_fixed_rate(HOUR, 30 * 24 * HOUR, || ())),
        || drop(single("a").task_with((), fail).retry(iter::repeat(SECOND)).execute()),
    ];
    for start in endless {
        let sandbox = Sandbox::new();
        start();
        let failure = failure_of(|| sandbox.advance(Duration::MAX));
        assert!(failure.contains("a repeat or an endless retry") && failure.contains("\na: "));
    }
}

#[test]
fn a_fixed_rate_keeps_its_phase_after_a_pause() {
    let (sandbox, pool, runs) = (Sandbox::new(), single("io"), Counter::new());
    let counted = runs.clone();
    pool.pause();
    pool.schedule_at_fixed_rate(ms(50), ms(50), move || counted.bump()).unwrap();
    sandbox.advance(ms(2_020));
    pool.resume();
    for (step, expected) in [(ms(30) - NANO, 1), (NANO, 2), (ms(50) - NANO, 2), (NANO, 3)] {
        sandbox.advance(step);
        assert_eq!(runs.get(), expected, "after {:?}", sandbox.elapsed());
    }
}
