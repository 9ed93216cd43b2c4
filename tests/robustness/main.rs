//! Rules that hold everywhere, a file for each. Most tests run on every kind of pool.

#[path = "../support/mod.rs"]
mod support;

mod circles;
mod clean_threads;
mod knots;
mod limits;
mod on_time;
mod prompt_waits;
#[cfg(feature = "rayon")]
mod rayon_circles;
mod settings;
mod stack;
mod true_reports;

use pool_factory::{Pool, Registry};
use support::{Backend, keep_warnings_off_stderr, watchdog};

/// Runs `test` on each backend, with a fresh registry and under the watchdog.
#[track_caller]
fn each_backend(test: impl Fn(&Registry, Backend) + Copy + Send + 'static) {
    keep_warnings_off_stderr();
    for &backend in Backend::ALL {
        println!("on the {backend:?} backend");
        watchdog(move || test(&Registry::new(), backend));
    }
}

/// Runs `f` as a task of `pool`, and waits for its value.
#[track_caller]
fn inside<T: Send + 'static>(pool: &Pool, f: impl FnOnce(&Pool) -> T + Send + 'static) -> T {
    let own = pool.clone();
    pool.submit(move || f(&own)).unwrap().join().unwrap()
}

type Job = Box<dyn FnOnce() -> u64 + Send>;

/// A way to run a job on a pool, and to wait for its value.
#[derive(Clone, Copy, Debug)]
enum Call {
    Join,
    Timer,
    Group,
    Map,
    Scope,
    Await,
}

impl Call {
    const ALL: [Self; 6] =
        [Self::Join, Self::Timer, Self::Group, Self::Map, Self::Scope, Self::Await];

    /// The ways that block a thread where the pools can see it.
    const BLOCKING: [Self; 5] = [Self::Join, Self::Timer, Self::Group, Self::Map, Self::Scope];

    fn on(self, pool: &Pool, job: impl FnOnce() -> u64 + Send + 'static) -> u64 {
        let job: Job = Box::new(job);
        match self {
            Self::Join => pool.submit(job).unwrap().join().unwrap(),
            Self::Timer => pool.schedule(support::ms(2), job).unwrap().join().unwrap(),
            Self::Group => {
                let mut group = pool.group();
                group.submit(job).unwrap();
                group.next().unwrap().unwrap()
            }
            Self::Map => pool.map([job], |job| job()).next().unwrap().unwrap(),
            Self::Scope => pool.scope(|scope| scope.submit(job).unwrap().join().unwrap()).unwrap(),
            Self::Await => futures_lite::future::block_on(async {
                pool.submit_async(job).await.unwrap().await.unwrap()
            }),
        }
    }
}
