//! The ways in which a task can be waited for.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use pool_factory::{Pool, TaskHandle};

/// Leaves `on_wake` as the waker of a handle that has not resolved.
pub fn await_with<T>(handle: &mut TaskHandle<T>, on_wake: impl Fn() + Send + Sync + 'static) {
    struct Callback<F>(F);
    impl<F: Fn()> Wake for Callback<F> {
        fn wake(self: Arc<Self>) {
            (self.0)();
        }
    }
    let waker = Waker::from(Arc::new(Callback(on_wake)));
    assert!(Pin::new(handle).poll(&mut Context::from_waker(&waker)).is_pending());
}

/// Runs `f` as a task of `pool`, and waits for its value.
#[track_caller]
pub fn inside<T: Send + 'static>(pool: &Pool, f: impl FnOnce(&Pool) -> T + Send + 'static) -> T {
    let own = pool.clone();
    pool.submit(move || f(&own)).unwrap().join().unwrap()
}

type Job = Box<dyn FnOnce() -> u64 + Send>;

/// A way to run a job on a pool, and to wait for its value.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    Join,
    Timer,
    Group,
    Map,
    Scope,
    Await,
}

impl Call {
    pub const ALL: [Self; 6] =
        [Self::Join, Self::Timer, Self::Group, Self::Map, Self::Scope, Self::Await];

    /// The ways that block a thread where the pools can see it.
    pub const BLOCKING: [Self; 5] = [Self::Join, Self::Timer, Self::Group, Self::Map, Self::Scope];

    pub fn on(self, pool: &Pool, job: impl FnOnce() -> u64 + Send + 'static) -> u64 {
        let job: Job = Box::new(job);
        match self {
            Self::Join => pool.submit(job).unwrap().join().unwrap(),
            Self::Timer => pool.schedule(super::ms(2), job).unwrap().join().unwrap(),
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
