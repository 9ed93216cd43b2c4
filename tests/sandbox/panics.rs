//! A panic that nobody saw fails the test, and its message is in that test's output.

use std::env;
use std::process::Command;
use std::time::Duration;

use pool_factory::testing::Sandbox;
use pool_factory::{JoinError, PoolConfig, PoolFactory, Unfinished};

use crate::support::*;
use crate::{failure_of, pool, single};

fn boom() {
    panic_quietly("boom")
}

#[test]
fn an_unseen_panic_fails_the_test_with_its_message() {
    let causes: [fn(); 6] = [
        || single("io").execute(boom).unwrap(),
        || drop(single("io").submit(boom).unwrap()),
        || {
            single("io")
                .task_with((), |()| -> Result<(), &str> { panic!("boom") })
                .execute()
                .unwrap()
        },
        || drop(single("io").schedule_at_fixed_rate(Duration::ZERO, HOUR, boom)),
        || single("io").execute_or((), |()| boom(), |()| ()).unwrap(),
        || {
            let pool = single("io");
            pool.task_with((), |()| Err::<(), _>("down")).rescue(|(), _| boom()).execute().unwrap();
        },
    ];
    for cause in causes {
        let sandbox = Sandbox::new();
        cause();
        sandbox.settle();
        let failure = failure_of(|| drop(sandbox));
        assert!(failure.contains("nobody saw") && failure.ends_with(": boom"), "{failure}");
    }
}

#[test]
fn only_the_unseen_one_is_named_with_its_pool_and_call_site() {
    let sandbox = Sandbox::new();
    let submit = |text| (PoolFactory::get("io").submit(move || panic_quietly(text)), line!());
    let [(_unseen, line), (seen, _)] = ["unseen", "seen"].map(submit);
    assert!(seen.unwrap().join().is_err());
    sandbox.settle();
    let failure = failure_of(|| drop(sandbox));
    let expected = format!("  pool \"io\": the task from {}:{line}: unseen", file!());
    assert_eq!(failure.lines().skip(1).collect::<Vec<_>>(), [expected]);
}

#[test]
fn a_panic_is_seen_through_a_handle_a_scope_or_a_rescue() {
    let (sandbox, pool, rescued) = (Sandbox::new(), PoolFactory::get("io"), Counter::new());
    assert_is!(pool.submit(boom).unwrap().join(), Err(JoinError::Panicked(_)));
    assert!(futures_lite::future::block_on(pool.submit(boom).unwrap()).is_err());
    assert!(pool.map([()], |()| boom()).all(|result| result.is_err()));
    let scope = pool.scope(|scope| {
        (0..3).for_each(|_| scope.execute(boom).unwrap());
        assert!(scope.submit(boom).unwrap().join().is_err());
    });
    assert_is!(scope, Err(JoinError::Panicked(_)));
    let bump = rescued.task();
    let task = pool.task_with((), |()| -> Result<(), &str> { panic_quietly("boom") });
    let task = task.rescue(|(), why| {
        assert_eq!(why, Unfinished::Panicked);
        bump();
    });
    task.execute().unwrap();
    sandbox.settle();
    assert_eq!((rescued.get(), pool.stats().panicked), (1, 8));
    assert_eq!(sandbox.take_panics(), [""; 0]);
}

#[cfg(feature = "rayon")]
#[test]
fn a_panic_is_seen_through_install() {
    let (sandbox, cpu) = (Sandbox::new(), PoolFactory::get("cpu"));
    assert!(std::panic::catch_unwind(|| cpu.install(|| cpu.install(boom))).is_err());
    assert_eq!(cpu.stats().panicked, 2);
    assert_eq!(sandbox.take_panics(), [""; 0]);
}

#[test]
fn a_test_that_is_panicking_keeps_its_own_message() {
    let failure = failure_of(|| {
        let sandbox = Sandbox::new();
        PoolFactory::get("io").execute(boom).unwrap();
        sandbox.settle();
        panic!("the test's {}", String::from("own"));
    });
    assert_eq!(failure, "the test's own");
}

/// The panic is on a thread that an alarm starts, and both tests' alarms come from one thread.
fn panic_on_a_new_thread(text: &'static str) {
    if env::var_os("SANDBOX_FIXTURES").is_some() {
        let (_sandbox, gate) = (Sandbox::new(), Blocker::new());
        let pool = pool("io", PoolConfig::new().max_threads(2));
        pool.execute(gate.task()).unwrap();
        gate.wait_for_arrivals(1);
        pool.schedule_at_fixed_rate(Duration::ZERO, HOUR, move || panic!("{text}")).unwrap();
        eventually("it has panicked", || pool.stats().panicked == 1);
    }
}

#[test]
#[ignore = "another test runs it"]
fn fixture_one() {
    panic_on_a_new_thread("from one");
}

#[test]
#[ignore = "another test runs it"]
fn fixture_two() {
    panic_on_a_new_thread("from two");
}

#[test]
fn a_panic_is_printed_in_the_output_of_the_test_that_caused_it() {
    let mut tests = Command::new(env::current_exe().unwrap());
    tests.args(["--ignored", "fixture_"]).env("SANDBOX_FIXTURES", "1");
    let output = tests.env_remove("RUST_TEST_NOCAPTURE").output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    for (own, other) in [("one", "two"), ("two", "one")] {
        let (_, rest) = stdout.split_once(&format!("fixture_{own} stdout ----")).expect(&stdout);
        let section = rest.split("\n---- ").next().unwrap();
        // The hook prints the message on a line of its own.
        assert!(section.contains(&format!("\nfrom {own}\n")), "{stdout}");
        assert!(!section.contains(&format!("from {other}")), "{stdout}");
    }
}
