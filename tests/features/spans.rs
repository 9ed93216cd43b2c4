//! A task runs in the `tracing` span that submitted it.

use std::sync::{Once, mpsc};
use std::time::Duration;

use futures_lite::future::{block_on, yield_now};
use pool_factory::RejectReason;
use tracing::{Span, info_span};
use tracing_subscriber::layer::{Identity, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::support::*;

fn request() -> Span {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // Only under a layer does the subscriber forget the spans that have closed.
        let subscriber = tracing_subscriber::registry().with(Identity::new());
        tracing::subscriber::set_global_default(subscriber).unwrap();
    });
    info_span!("request")
}

fn current() -> Option<tracing::Id> {
    Span::current().id()
}

#[test]
fn every_way_in_carries_the_span_and_leaves_none_behind() {
    each_backend(|registry, backend| {
        let (pool, span, (saw, seen)) = (backend.pool(registry, 1), request(), mpsc::channel());
        let look = move || _ = saw.send(current());
        let (fallible, rescued) = (look.clone(), look.clone());
        let later = span.in_scope(|| {
            pool.execute(look.clone()).unwrap();
            pool.execute_batch([look.clone()]).unwrap();
            pool.execute_fallible(move || {
                fallible();
                Ok::<(), &str>(())
            })
            .unwrap();
            pool.execute_or((), move |()| rescued(), drop).unwrap();
            pool.group().submit(look.clone()).unwrap();
            drop(pool.submit(look.clone()).unwrap());
            drop(pool.schedule(ms(1), look.clone()).unwrap());
            pool.execute_async(look)
        });
        block_on(later).unwrap();
        assert_eq!(Vec::from_iter(seen), vec![span.id(); 8]);
        assert!(span.id().is_some());
        assert_eq!(pool.submit(current).unwrap().join().unwrap(), None);
    });
}

#[test]
fn a_task_that_its_waiter_runs_is_not_in_the_waiters_spans() {
    each_backend(|registry, backend| {
        let (pool, spans) = (backend.pool(registry, 1), [request(), request()]);
        let (own, inner) = (pool.clone(), spans[1].id());
        let waiter = move || {
            let awaited = own.submit(current).unwrap();
            let entered = [0, 0, 1, 1].map(|it| spans[it].enter());
            let seen = (awaited.join().unwrap(), current());
            drop(entered);
            (seen, current())
        };
        assert_eq!(pool.submit(waiter).unwrap().join().unwrap(), ((None, inner), None));
    });
}

#[test]
fn a_repeat_does_not_keep_its_creators_span() {
    with_registry(|registry| {
        let (pool, span, (saw, seen)) = (registry.get("io"), request(), mpsc::channel());
        let look = move || _ = saw.send(current());
        span.in_scope(|| pool.schedule_with_fixed_delay(Duration::ZERO, ms(1), look)).unwrap();
        assert_eq!(Vec::from_iter(seen.iter().take(3)), [None, None, None]);
    });
}

#[test]
fn each_poll_of_a_tracked_future_is_in_the_span() {
    with_registry(|registry| {
        let span = request();
        let work = async {
            let before = current();
            yield_now().await;
            [before, current()]
        };
        let tracked = span.in_scope(|| registry.get("io").track(work)).unwrap();
        assert_eq!(block_on(tracked), Ok([span.id(), span.id()]));
    });
}

#[cfg(feature = "rayon")]
#[test]
fn install_carries_the_span() {
    with_registry(|registry| {
        let span = request();
        assert_eq!(span.in_scope(|| registry.get("cpu").install(current)), Ok(span.id()));
    });
}

#[test]
fn a_rescue_runs_in_the_span_and_a_refused_task_comes_back() {
    with_registry(|registry| {
        let (pool, span, (saw, seen)) =
            (Backend::Fixed.pool(registry, 1), request(), mpsc::channel());
        let _blocker = occupy(&pool, 1);
        span.in_scope(|| pool.execute_or(saw, drop, |saw| saw.send(current()).unwrap())).unwrap();
        registry.shutdown_all_with(options(0, 0));
        assert_eq!(seen.recv().unwrap(), span.id());

        let rejected = span.in_scope(|| pool.submit(|| 7)).unwrap_err();
        assert_eq!((rejected.reason(), rejected.into_task()()), (RejectReason::ShuttingDown, 7));
    });
}

#[test]
fn the_span_stays_open_until_the_task_ends_and_no_longer() {
    with_registry(|registry| {
        let (span, blocker) = (request(), Blocker::new());
        let id = span.id().unwrap();
        let is_open = || {
            tracing::dispatcher::get_default(|dispatch| {
                dispatch.downcast_ref::<tracing_subscriber::Registry>().unwrap().span(&id).is_some()
            })
        };
        let handle = span.in_scope(|| registry.get("io").submit(blocker.task())).unwrap();
        drop(span);
        assert!(is_open());
        blocker.open();
        assert!(handle.wait_timeout(PATIENCE));
        assert!(!is_open());
    });
}

/// Calls `submit` inside two spans of a scoped subscriber, and counts them as they close.
fn in_scoped_spans<T>(submit: impl FnOnce() -> T) -> (T, Counter) {
    struct Closes(Counter);

    impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Closes {
        fn on_close(&self, _: tracing::Id, _: tracing_subscriber::layer::Context<'_, S>) {
            self.0.bump();
        }
    }

    // The global subscriber panics if it is asked to close a span of another.
    drop(request());
    let closed = Counter::new();
    let subscriber = tracing_subscriber::registry().with(Closes(closed.clone()));
    let in_spans = || info_span!("outer").in_scope(|| info_span!("inner").in_scope(submit));
    (tracing::subscriber::with_default(subscriber, in_spans), closed)
}

#[test]
fn the_spans_of_a_scoped_subscriber_close_after_a_task_and_despite_a_repeat() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        pool.pause();
        let ((), closed) = in_scoped_spans(|| {
            pool.execute(|| ()).unwrap();
            pool.schedule_at_fixed_rate(Duration::ZERO, HOUR, || ()).unwrap();
        });
        assert_eq!(closed.get(), 0);
        pool.resume();
        closed.wait_for(2);
    });
}

#[test]
fn a_tracked_future_closes_the_spans_of_a_scoped_subscriber_however_it_ends() {
    with_registry(|registry| {
        for is_polled in [true, false] {
            let (future, closed) = in_scoped_spans(|| registry.get("io").track(yield_now()));
            match is_polled {
                true => block_on(future.unwrap()).unwrap(),
                false => drop(future),
            }
            assert_eq!(closed.get(), 2);
        }
    });
}
