//! Every set of options with each of the six verbs, under every overflow rule.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_lite::future::block_on;
use pool_factory::Overflow::{Block, CallerRuns, DropOldest, Reject};
use pool_factory::{
    Error, JoinError, Pool, Priority, RejectReason, ShutdownOptions, TaskBuilder, TaskHandle,
    Unfinished, task,
};

use crate::support::*;

/// Its bits say which options a task has, and the rest of it which verb.
#[derive(Clone, Copy, Debug)]
struct Case(usize);

const CASES: usize = 6 << 7;

impl Case {
    const DELAY: usize = 1;
    const EXPIRY: usize = 2;
    const PRIORITY: usize = 4;
    const KEY: usize = 8;
    const DATA: usize = 16;
    const RETRY: usize = 32;
    const RESCUE: usize = 64;

    fn has(self, options: usize) -> bool {
        self.0 & options == options
    }

    fn verb(self) -> usize {
        self.0 >> 7
    }

    fn with_options<K>(self, mut builder: TaskBuilder<'_, K>) -> TaskBuilder<'_, K> {
        if self.has(Self::DELAY) {
            builder = builder.delay(Duration::from_micros(50));
        }
        if self.has(Self::EXPIRY) {
            builder = builder.expire_after(HOUR);
        }
        if self.has(Self::PRIORITY) {
            builder = builder.priority([Priority::High, Priority::Low][self.0 % 3 % 2]);
        }
        if self.has(Self::KEY) { builder.key("key") } else { builder }
    }
}

macro_rules! hand_over {
    ($case:expr, $builder:expr) => {{
        let builder = $case.with_options($builder);
        match $case.verb() {
            0 => builder.execute().map(|()| None),
            1 => builder.try_execute().map(|()| None),
            2 => block_on(is_send(builder.execute_async())).map(|()| None),
            3 => builder.submit().map(Some),
            4 => builder.try_submit().map(Some),
            _ => block_on(is_send(builder.submit_async())).map(Some),
        }
    }};
}

fn is_send<F: Future + Send + 'static>(future: F) -> F {
    future
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Succeeded,
    Rescued(Unfinished),
}

type Ends = Arc<Mutex<Vec<(Case, End)>>>;
type Handle = TaskHandle<Result<usize, &'static str>>;

/// A refusal must give back what came in.
fn send(pool: &Pool, case: Case, ends: &Ends) -> Result<Option<Handle>, RejectReason> {
    let (ran, rescued) = (Arc::clone(ends), Arc::clone(ends));
    let run = move |case: &mut Case| {
        if case.has(Case::DATA | Case::RETRY) && task::attempt() == 1 {
            return Err("down");
        }
        ran.lock().unwrap().push((*case, End::Succeeded));
        Ok(case.0)
    };
    if !case.has(Case::DATA) {
        return hand_over!(case, pool.task(move || run(&mut { case }))).map_err(|it| it.reason());
    }
    let delays = case.has(Case::RETRY).then_some(Duration::from_micros(50));
    let builder = pool.task_with(case, run).retry(delays);
    let rescue = move |case, why| rescued.lock().unwrap().push((case, End::Rescued(why)));
    let sent = match case.has(Case::RESCUE) {
        true => hand_over!(case, builder.rescue(rescue)),
        false => hand_over!(case, builder),
    };
    sent.map_err(|refused| {
        let reason = refused.reason();
        assert_eq!(refused.into_data().0, case.0);
        reason
    })
}

fn cases() -> impl Iterator<Item = Case> {
    let needs_data = |case: &Case| case.has(Case::RETRY) || case.has(Case::RESCUE);
    (0..CASES).map(Case).filter(move |case| case.has(Case::DATA) || !needs_data(case))
}

/// Checks that each task has ended once, and that its handle, the books and its key agree.
fn check(pool: &Pool, sent: Vec<(Case, Result<Option<Handle>, RejectReason>)>, ends: &Ends) {
    let (ends, stats) = (ends.lock().unwrap(), assert_balanced(pool));
    let refused = sent.iter().filter(|(_, sent)| sent.is_err()).count();
    assert_eq!((stats.accepted, stats.rejected), ((sent.len() - refused) as u64, refused as u64));
    for (case, sent) in sent {
        let its: Vec<_> = ends.iter().filter(|end| end.0.0 == case.0).map(|end| end.1).collect();
        let has_rescue = case.has(Case::RESCUE);
        match (sent.map(|handle| handle.map(Handle::join)), &its[..]) {
            (Err(RejectReason::Full), []) | (Ok(None), [End::Succeeded]) => {}
            (Ok(Some(Ok(value))), [End::Succeeded]) => assert_eq!(value, Ok(case.0)),
            (Ok(None | Some(Err(JoinError::Dropped))), []) if !has_rescue => {}
            (Ok(None | Some(Err(JoinError::Dropped))), [End::Rescued(Unfinished::Dropped)]) => {}
            other => panic!("{case:?} came to {other:?}"),
        }
    }
    let succeeded = || ends.iter().filter(|end| end.1 == End::Succeeded).map(|end| end.0);
    assert_eq!((stats.completed, stats.queued + stats.running), (succeeded().count() as u64, 0));
    let in_order = succeeded().filter(|case| case.has(Case::KEY) && !case.has(Case::DELAY));
    assert!(in_order.map(|case| case.0).is_sorted());
}

#[test]
fn every_combination_ends_exactly_once_under_every_overflow_rule() {
    each_backend(|registry, backend| {
        for overflow in [Block, Reject, CallerRuns, DropOldest] {
            let config = backend.config(2).queue_capacity(16).overflow(overflow);
            let pool = backend.named(registry, &format!("{overflow:?}"), config);
            let ends = Ends::default();
            let sent: Vec<_> = cases().map(|case| (case, send(&pool, case, &ends))).collect();
            pool.wait_idle();
            assert!(overflow == DropOldest || pool.stats().dropped == 0);
            for (case, _) in sent.iter().filter(|(_, sent)| sent.is_err()) {
                assert!(matches!(overflow, Reject | DropOldest) || case.verb() % 3 == 1);
            }
            check(&pool, sent, &ends);
        }
    });
}

#[test]
fn every_combination_ends_exactly_once_in_a_drain_and_at_its_deadline() {
    each_backend(|registry, backend| {
        let shutdowns: [(_, ShutdownOptions); 2] = [("drain", patient()), ("cut", cancelling())];
        for (name, options) in shutdowns {
            let (pool, ends) = (backend.named(registry, name, backend.config(2)), Ends::default());
            pool.pause();
            let sent = cases().map(|case| (case, send(&pool, case, &ends))).collect();
            let report = registry.shutdown_with(name, options).unwrap();
            assert!(name == "cut" || report.is_clean() && report.dropped() == 0);
            check(&pool, sent, &ends);
        }
    });
}

#[test]
fn a_closed_pool_refuses_every_combination_and_calls_no_rescue() {
    each_backend(|registry, backend| {
        let (pool, ends) = (backend.pool(registry, 1), Ends::default());
        registry.shutdown_all();
        for case in cases() {
            assert_is!(send(&pool, case, &ends), Err(RejectReason::ShuttingDown));
        }
        assert!(ends.lock().unwrap().is_empty());
    });
}

#[test]
fn a_refusal_gives_back_the_task_and_converts_into_the_usual_errors() {
    type Boxed = Box<dyn std::error::Error + Send + Sync>;
    with_registry(|registry| {
        let pool = registry.get("work");
        registry.shutdown_all();
        let plain = || pool.task(|| 7).key(1).submit();
        // The data need not be `Sync`, `Clone` or `Debug`.
        struct Data(std::cell::Cell<u8>);
        let with_data = || pool.task_with(Data(7.into()), |it| "1".parse().map(|n| it.0.set(n)));
        assert_eq!(plain().unwrap_err().into_task()(), 7);
        assert_eq!(with_data().execute().unwrap_err().into_data().0.get(), 7);
        for error in [Error::from(plain().unwrap_err()), with_data().submit().unwrap_err().into()] {
            assert_is!(error, Error::Rejected(RejectReason::ShuttingDown));
        }
        let boxed = Boxed::from(with_data().execute().unwrap_err());
        assert_eq!(boxed.to_string(), Boxed::from(plain().unwrap_err()).to_string());
    });
}
