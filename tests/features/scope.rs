//! Tasks that borrow. What they borrow is on the heap, so that a sanitizer sees a late use of it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use pool_factory::{Error, JoinError, Overflow, PoolConfig, Registry, RejectReason, Scope, task};

use crate::support::*;

/// A borrowed count.
#[derive(Default)]
struct Tally(Box<AtomicU64>);

impl Tally {
    fn bump(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// A value that borrows, and counts its release.
    fn on_drop(&self) -> Defer<impl FnOnce() + Send> {
        Defer(Some(|| self.bump()))
    }

    /// A task that counts its release, whether it has run or not.
    fn holder(&self) -> impl FnOnce() + Send {
        let held = self.on_drop();
        move || drop(held)
    }
}

struct Defer<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for Defer<F> {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

#[test]
fn tasks_change_what_they_borrow() {
    each_backend(|registry, backend| {
        let (pool, mut rows) = (backend.pool(registry, 3), Vec::from_iter(0..2_000));
        let outcome = pool.scope(|scope| {
            for row in &mut rows {
                scope.execute(move || *row *= 2)?;
            }
            Ok::<_, Error>("done")
        });
        assert_eq!(outcome.unwrap().unwrap(), "done");
        assert!(rows.into_iter().eq((0..2_000).map(|row| 2 * row)));
        assert_eq!(assert_balanced(&pool).completed, 2_000);
    });
}

#[test]
fn a_value_may_borrow_and_errors_convert_with_a_question_mark() {
    each_backend(|registry, backend| {
        let (pool, text) = (backend.pool(registry, 1), String::from("first second"));
        let word = pool.scope(|scope| -> Result<_, Box<dyn std::error::Error>> {
            Ok(scope.submit(|| text.split(' ').next())?.join()?)
        });
        assert_eq!(word.unwrap().unwrap(), Some("first"));
    });
}

#[test]
fn a_panic_fails_the_scope_even_if_its_handle_saw_it_and_the_others_still_run() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 2);
        for is_joined in [false, true] {
            let ran = Tally::default();
            let outcome = pool.scope(|scope| {
                let handle = scope.submit(|| panic_quietly("broken")).unwrap();
                if is_joined {
                    assert_is!(handle.join(), Err(JoinError::Panicked(_)));
                }
                (0..600).for_each(|_| scope.execute(|| ran.bump()).unwrap());
            });
            assert_is!(outcome, Err(JoinError::Panicked(ref it)) if it.message() == "broken");
            assert_eq!(ran.get(), 600);
        }
    });
}

#[test]
fn a_panic_of_the_body_cancels_the_tasks_and_waits_for_them() {
    each_backend(|registry, backend| {
        let (pool, released) = (backend.pool(registry, 1), Tally::default());
        let started = Counter::new();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            pool.scope(|scope| {
                let running = || {
                    started.bump();
                    task::sleep(HOUR).unwrap_err();
                    thread::sleep(MOMENT);
                    released.bump();
                };
                scope.execute(running).unwrap();
                scope.execute(released.holder()).unwrap();
                started.wait_for(1);
                panic_quietly("the body")
            })
        }));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"the body"));
        assert_eq!((released.get(), assert_balanced(&pool).withdrawn), (2, 1));
    });
}

#[test]
fn values_that_nobody_took_are_dropped_before_it_returns_even_if_their_handles_leaked() {
    each_backend(|registry, backend| {
        let (pool, released) = (backend.pool(registry, 2), Tally::default());
        let mut leaked = Vec::new();
        let outcome = pool.scope(|scope| {
            for index in 0..1_000 {
                let handle = scope.submit(|| released.on_drop()).unwrap();
                if index % 100 == 0 {
                    leaked.push(Box::into_raw(Box::new(handle)).cast::<()>());
                }
            }
        });
        outcome.unwrap();
        assert_eq!(released.get(), 1_000);
        // The scope has never heard of their end, but a leak checker can still reach them.
        static LEAKED: Mutex<Vec<usize>> = Mutex::new(Vec::new());
        LEAKED.lock().unwrap().extend(leaked.into_iter().map(|it| it.expose_provenance()));
    });
}

#[test]
fn a_destructor_that_panics_does_not_keep_the_others_from_running() {
    each_backend(|registry, backend| {
        let (pool, released) = (backend.pool(registry, 1), Tally::default());
        let outcome = pool.scope(|scope| {
            drop(scope.submit(|| Defer(Some(|| panic_quietly("a destructor")))));
            drop(scope.submit(|| released.on_drop()));
        });
        assert_is!(outcome, Err(JoinError::Panicked(ref it)) if it.message() == "a destructor");
        assert_eq!(released.get(), 1);
    });
}

#[test]
fn the_destructor_of_a_value_may_add_a_task() {
    each_backend(|registry, backend| {
        let (pool, ran) = (backend.pool(registry, 1), Tally::default());
        let outcome = pool.scope(|scope| {
            let late = || {
                thread::sleep(MOMENT);
                ran.bump();
            };
            drop(scope.submit(move || Defer(Some(move || scope.execute(late).unwrap()))));
        });
        outcome.unwrap();
        assert_eq!(ran.get(), 1);
    });
}

#[test]
fn a_much_later_task_can_join_an_early_one() {
    each_backend(|registry, backend| {
        let (pool, mut seen) = (backend.pool(registry, 1), None);
        let outcome = pool.scope(|scope| {
            let (early, seen) = (scope.submit(|| 7).unwrap(), &mut seen);
            (0..1_000).for_each(|_| scope.execute(|| ()).unwrap());
            let late = move || {
                // Meanwhile the scope is done with waiting for the early one.
                thread::sleep(MOMENT);
                *seen = early.join().ok();
            };
            scope.execute(late).unwrap();
        });
        outcome.unwrap();
        assert_eq!(seen, Some(7));
    });
}

fn grow_tree<'scope>(scope: &'scope Scope<'scope, '_>, depth: u32, leaves: &'scope Tally) {
    for _ in 0..2 {
        match depth {
            1 => leaves.bump(),
            _ => scope.execute(move || grow_tree(scope, depth - 1, leaves)).unwrap(),
        }
    }
}

#[test]
fn tasks_may_add_tasks_even_to_a_full_pool() {
    each_backend(|registry, backend| {
        for (name, overflow) in [("block", Overflow::Block), ("caller", Overflow::CallerRuns)] {
            let config = backend.config(2).queue_capacity(4).overflow(overflow);
            let (pool, leaves) = (backend.named(registry, name, config), Tally::default());
            pool.scope(|scope| grow_tree(scope, 10, &leaves)).unwrap();
            assert_eq!(leaves.get(), 1 << 10);
        }
    });
}

#[test]
fn scopes_nest_inside_the_tasks_of_a_pool_with_one_thread() {
    each_backend(|registry, backend| {
        let (pool, ran) = (backend.pool(registry, 1), Tally::default());
        let middle = || {
            let order = Mutex::new(Vec::new());
            let note = |index| order.lock().unwrap().push(index);
            pool.scope(|inner| (0..100).for_each(|it| inner.execute(move || note(it)).unwrap()))
                .unwrap();
            assert!(order.into_inner().unwrap().into_iter().eq(0..100));
            ran.bump();
        };
        let outer = || pool.scope(|scope| (0..3).for_each(|_| scope.execute(middle).unwrap()));
        let outcome = pool.scope(|scope| scope.submit(outer).unwrap().join());
        assert_is!(outcome, Ok(Ok(Ok(()))));
        assert_eq!(ran.get(), 3);
    });
}

#[test]
fn cancel_withdraws_the_queued_tells_the_running_and_refuses_the_new() {
    each_backend(|registry, backend| {
        let (pool, released) = (backend.pool(registry, 1), Tally::default());
        let started = Counter::new();
        let outcome = pool.scope(|scope| {
            let running = scope.submit(|| (started.bump(), task::sleep(HOUR)).1).unwrap();
            let queued = scope.submit(released.holder()).unwrap();
            started.wait_for(1);
            scope.cancel();
            assert!(scope.is_cancelled());
            assert_is!(running.join(), Ok(Err(_)));
            assert_is!(queued.join(), Err(JoinError::Cancelled));
            let refused = scope.submit(|| 7).unwrap_err();
            assert_eq!((refused.reason(), refused.into_task()()), (RejectReason::Cancelled, 7));
        });
        assert_is!(outcome, Err(JoinError::Cancelled));
        assert_eq!(released.get(), 1);
        // The pool and its thread are not cancelled along with it.
        assert!(!pool.submit(task::is_cancelled).unwrap().join().unwrap());
    });
}

#[test]
fn a_task_can_cancel_its_scope_while_that_waits() {
    each_backend(|registry, backend| {
        let (pool, ran, gate) = (backend.pool(registry, 1), Tally::default(), Gate::new());
        let outcome = pool.scope(|scope| {
            scope.execute(|| (gate.wait(), scope.cancel()).1).unwrap();
            (0..500).for_each(|_| scope.execute(|| ran.bump()).unwrap());
            gate.open();
        });
        assert_is!(outcome, Err(JoinError::Cancelled));
        assert_eq!(ran.get(), 0);
    });
}

#[test]
fn a_cancel_that_cuts_nothing_short_is_no_error() {
    each_backend(|registry, backend| {
        let outcome = backend.pool(registry, 1).scope(|scope| {
            let value = scope.submit(|| 7).unwrap().join().unwrap();
            scope.cancel();
            value
        });
        assert_eq!(outcome.unwrap(), 7);
    });
}

#[test]
fn a_task_that_a_full_pool_refuses_or_drops_fails_the_scope() {
    each_backend(|registry, backend| {
        for (name, overflow) in [("reject", Overflow::Reject), ("drop", Overflow::DropOldest)] {
            let config = backend.config(1).queue_capacity(1).overflow(overflow);
            let (pool, released) = (backend.named(registry, name, config), Tally::default());
            let blocker = occupy(&pool, 1);
            let outcome = pool.scope(|scope| {
                (0..3).for_each(|_| drop(scope.execute(released.holder())));
                drop(blocker);
            });
            match overflow {
                Overflow::Reject => {
                    assert_is!(outcome, Err(JoinError::Rejected(RejectReason::Full)))
                }
                _ => assert_is!(outcome, Err(JoinError::Dropped)),
            }
            assert_eq!(released.get(), 3);
        }
    });
}

#[test]
fn it_waits_for_a_destructor_that_another_thread_runs() {
    each_backend(|registry, backend| {
        let config = backend.config(1).queue_capacity(1).overflow(Overflow::DropOldest);
        let (pool, released) = (backend.named(registry, "work", config), Tally::default());
        let (_blocker, began) = (occupy(&pool, 1), Counter::new());
        thread::scope(|threads| {
            let outcome = pool.scope(|scope| {
                let slow = Defer(Some(|| {
                    began.bump();
                    thread::sleep(MOMENT);
                    released.bump();
                }));
                scope.execute(|| drop(slow)).unwrap();
                threads.spawn(|| pool.execute(|| ()).unwrap());
                began.wait_for(1);
            });
            assert_is!(outcome, Err(JoinError::Dropped));
            assert_eq!(released.get(), 1);
        });
    });
}

#[test]
fn past_a_deadline_it_still_waits_for_a_task_that_was_abandoned() {
    each_backend(|registry, backend| {
        let (pool, released) = (backend.pool(registry, 1), Tally::default());
        let gate = Gate::new();
        thread::scope(|threads| {
            let outcome = pool.scope(|scope| {
                scope.execute(|| (gate.wait(), released.bump()).1).unwrap();
                (0..300).for_each(|_| scope.execute(released.holder()).unwrap());
                gate.wait_for_arrivals(1);
                threads.spawn(|| {
                    let report = registry.shutdown_all_with(options(0, 0));
                    thread::sleep(MOMENT);
                    gate.open();
                    assert_eq!((report.abandoned(), report.dropped()), (1, 300));
                });
            });
            assert_is!(outcome, Err(JoinError::Abandoned));
            assert_eq!(released.get(), 301);
        });
    });
}

#[test]
fn a_task_that_the_deadline_interrupts_fails_the_scope_and_one_that_drains_does_not() {
    each_backend(|registry, backend| {
        let (drained, interrupted) =
            (backend.pool(registry, 1), backend.named(registry, "scoped", backend.config(1)));
        let started = Counter::new();
        let ends = drained.scope(|scope| {
            scope.execute(|| assert!(task::wait_draining(PATIENCE))).unwrap();
            registry.shutdown_with("work", patient())
        });
        assert!(ends.unwrap().unwrap().is_clean());
        let outcome = interrupted.scope(|scope| {
            scope.execute(|| _ = (started.bump(), task::sleep(HOUR))).unwrap();
            started.wait_for(1);
            registry.shutdown_all_with(cancelling());
        });
        assert_is!(outcome, Err(JoinError::Cancelled));
        let outcome = interrupted.scope(|scope| drop(scope.execute(|| ())));
        assert_is!(outcome, Err(JoinError::Rejected(RejectReason::ShuttingDown)));
    });
}

#[cfg(unix)]
#[test]
#[allow(unsafe_code)]
fn in_a_forked_child_it_fails_and_neither_waits_for_nor_drops_the_parents_tasks() {
    in_own_process(|| {
        let registry = pool_factory::Registry::new();
        let (pool, released) = (Backend::Fixed.pool(&registry, 1), Tally::default());
        let (gate, mut child) = (Gate::new(), -1);
        let outcome = pool.scope(|scope| {
            scope.execute(|| gate.wait()).unwrap();
            scope.execute(released.holder()).unwrap();
            gate.wait_for_arrivals(1);
            // SAFETY: the child only leaves the scope, whose behaviour there is the subject.
            child = unsafe { libc::fork() };
            match child {
                // SAFETY: it only sets a timer, whose signal ends a child that hangs.
                0 => _ = unsafe { libc::alarm(PATIENCE.as_secs() as u32) },
                _ => gate.open(),
            }
        });
        if child == 0 {
            let later = pool.scope(|scope| drop(scope.execute(|| ())));
            let is_right = matches!(outcome, Err(JoinError::Abandoned))
                && matches!(later, Err(JoinError::Rejected(RejectReason::Forked)))
                && released.get() == 0;
            // SAFETY: it ends the process at once.
            unsafe { libc::_exit((!is_right).into()) };
        }
        let mut status = -1;
        // SAFETY: `status` outlives the call.
        unsafe { libc::waitpid(child, &raw mut status, 0) };
        assert_eq!((status, outcome.is_ok(), released.get()), (0, true, 1));
    });
}

#[test]
fn a_task_that_is_on_its_way_in_during_a_cancel_is_refused() {
    watchdog(|| {
        let registry = Registry::new();
        let config = PoolConfig::new().threads(1).queue_capacity(0);
        let pool = pool_with(&registry, "work", config.overflow(Overflow::CallerRuns));
        let (_full, late) = (occupy(&pool, 1), Tally::default());
        let result = pool.scope(|scope| {
            // A later `execute` drops this value, just before it hands over its own task.
            scope.submit(|| Defer(Some(|| scope.cancel()))).unwrap();
            while scope.execute(|| _ = scope.is_cancelled().then(|| late.bump())).is_ok() {}
        });
        assert_is!(result, Err(JoinError::Cancelled));
        assert_eq!(late.get(), 0);
    });
}
