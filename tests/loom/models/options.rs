//! Keys, retries and rescues.

use std::time::Duration;

use crate::engine::{close, join};
use crate::job::{KeyId, Once, Options, Resolution, Unfinished, WithData, Work};
use crate::machine::{Machine, spawn};
use crate::rig::*;
use crate::timer;

fn keyed() -> Options {
    Options { key: Some(KeyId::of(7)), ..Options::default() }
}

/// Work that notes `ran` or `rescued`. With a `retry`, it fails once first.
fn rescuable(
    events: &Events,
    [ran, rescued]: [&'static str; 2],
    retry: Option<Duration>,
) -> impl Work<Output: Send> + use<> {
    let mut fails = retry.is_some();
    let run = move |events: &mut Events| {
        if std::mem::take(&mut fails) {
            return Err("not yet");
        }
        events.note_slowly(ran);
        Ok(())
    };
    WithData::<_, _, _, ()>::new(events.clone(), run, retry.into_iter())
        .with_rescue(move |events: Events, _: Unfinished| events.note_slowly(rescued))
}

/// The second task may come while the first is queued, running or over, and is then withdrawn if it
/// has not started.
pub(super) fn a_key_passes_from_task_to_task_in_order() {
    Machine::default().check(3, || {
        let (pool, events) = (Pool::new(threads(2)), Events::default());
        let tasks = ["a", "b", "c"].map(|name| {
            let events = events.clone();
            pool.submit_work(
                Once(move || _ = (events.note(name), events.note_slowly(name))),
                keyed(),
            )
        });
        let is_withdrawn = join::withdraw(&pool.0, &tasks[1]);
        assert!(tasks[2].wait(None));
        pool.finish();
        let expected = if is_withdrawn { "aacc" } else { "aabbcc" };
        assert_eq!(events.list().concat(), expected);
    });
}

pub(super) fn a_retry_that_races_the_deadline_runs_or_is_rescued() {
    for (delay, deadline_passes) in [(GRACE / 2, true), (GRACE / 2, false), (GRACE * 2, false)] {
        Machine::default().check(2, move || {
            let (pool, events) = (Pool::new(threads(1)), Events::default());
            let work = rescuable(&events, ["ran", "rescued"], Some(delay));
            let task = pool.submit_work(work, Options::default());
            let timer = spawn(move || delay < GRACE && timer::ring_next());

            pool.close();
            if deadline_passes {
                pool.pass_deadline();
            }
            pool.wait_until_drained();
            let at_end = events.list();
            pool.finish();
            close::forget_alarm(&pool.0);
            timer.join().unwrap();

            let stats = pool.stats();
            let books = [stats.completed, stats.dropped, stats.rescued, stats.retried];
            match task.resolution().unwrap() {
                Resolution::Ran => assert_eq!((at_end, books), (vec!["ran"], [1, 0, 0, 1])),
                Resolution::Dropped => assert_eq!((at_end, books), (vec!["rescued"], [0, 1, 1, 0])),
                other => panic!("{other:?}"),
            }
            assert_eq!(events.count(), 1);
            assert!(deadline_passes || (stats.completed == 1) == (delay < GRACE));
        });
    }
}

/// The rescue comes from the task's owner, who withdraws it, or else from the deadline.
pub(super) fn a_shutdown_waits_for_a_rescue_that_races_it() {
    Machine { spare_threads: 1, ..Machine::default() }.check(2, || {
        let (pool, events) = (Pool::new(threads(1)), Events::default());
        let options = Options { delay: Some(GRACE / 2), ..Options::default() };
        let task = pool.submit_work(rescuable(&events, ["ran", "rescued"], None), options);
        // The worker has no part in this, so it is left to fall asleep first.
        loom::thread::yield_now();
        let theirs = pool.clone();
        let owner = spawn(move || join::withdraw(&theirs.0, &task));

        pool.close();
        pool.pass_deadline();
        assert!(pool.0.cleanup().wait(None));
        assert_eq!((events.list(), close::account(&pool.0).1), (vec!["rescued"], 0));

        let is_withdrawn = owner.join().unwrap();
        pool.finish();
        let stats = pool.stats();
        assert_eq!((stats.withdrawn, stats.dropped), (is_withdrawn.into(), (!is_withdrawn).into()));
    });
}

pub(super) fn the_rescues_of_a_key_come_in_order_after_its_running_task() {
    Machine { spare_threads: 2, ..Machine::default() }.check(3, || {
        let (pool, events) = (Pool::new(threads(1)), Events::default());
        for names in [["a", "A"], ["b", "B"], ["c", "C"]] {
            pool.submit_work(rescuable(&events, names, None), keyed());
        }
        pool.close();
        pool.pass_deadline();
        pool.wait_until_drained();
        let at_end = events.list().concat();
        assert!(["abc", "abC", "aBC", "ABC"].contains(&&*at_end), "{at_end}");
        pool.finish();
    });
}
