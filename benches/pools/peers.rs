//! Each pool behind one trait, and each used in the fastest way that it offers.

use std::sync::{Arc, RwLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use executors::Executor;
use executors::parker::DynParker;
use pool_factory::{Pool, PoolConfig, Registry};
use tokio::sync::oneshot;

use crate::conditions::{Load, under};
use crate::tasks::let_workers_sleep;

pub trait Peer: Send + Sync + Sized + 'static {
    const NAME: &str;

    fn build(threads: usize) -> Self;

    fn execute(&self, task: impl FnOnce() + Send + 'static);

    fn stop(self);

    fn submit(&self, task: impl FnOnce() -> usize + Send + 'static) -> impl Handle {
        let (sender, receiver) = oneshot::channel();
        self.execute(move || _ = sender.send(task()));
        receiver
    }

    /// Submits a task and waits for its value.
    fn call(&self, task: impl FnOnce() -> usize + Send + 'static) -> usize {
        self.submit(task).join()
    }

    fn start(threads: usize) -> Self {
        Self::build(threads).warm(threads)
    }

    /// Gets all of the pool's threads running, since some pools start them only on demand.
    fn warm(self, threads: usize) -> Self {
        let gate = Gate::default();
        let _closed = gate.write();
        hold(&gate, threads, &|task| self.execute(task));
        self
    }
}

pub type Boxed = Box<dyn FnOnce() + Send>;

/// Holds threads until the writer lets go.
pub type Gate = Arc<RwLock<()>>;

/// Puts `threads` tasks to wait at `gate`, each on its own thread.
pub fn hold(gate: &Gate, threads: usize, execute: &dyn Fn(Boxed)) {
    for _ in 0..threads {
        // One at a time: a work-stealing pool could take two in one batch.
        let (gate, (started, has_started)) = (Arc::clone(gate), mpsc::channel());
        execute(Box::new(move || {
            started.send(()).unwrap();
            drop(gate.read());
        }));
        // The stealing pool of `executors` can miss a task, and sleeps until it gets another.
        while has_started.recv_timeout(Duration::from_secs(1)).is_err() {
            eprintln!("A pool has slept through a task, and gets an empty one to wake it.");
            execute(Box::new(|| {}));
        }
    }
}

/// Measures `pool` under the conditions of the command line, and then stops it.
pub fn on<P: Peer, T>(pool: P, measure: impl FnOnce(&P) -> T) -> T {
    on_loaded(pool, Load::None, measure)
}

pub fn on_loaded<P: Peer, T>(pool: P, load: Load, measure: impl FnOnce(&P) -> T) -> T {
    let_workers_sleep();
    let costs = under(load, &|task| pool.execute(task), || measure(&pool));
    pool.stop();
    costs
}

pub trait Handle: Sized {
    fn join(self) -> usize;
    async fn value(self) -> usize;
}

macro_rules! handle {
    ($type:ty, $join:expr) => {
        impl Handle for $type {
            fn join(self) -> usize {
                $join(self).unwrap()
            }

            async fn value(self) -> usize {
                self.await.unwrap()
            }
        }
    };
}

handle!(pool_factory::TaskHandle<usize>, Self::join);
handle!(oneshot::Receiver<usize>, Self::blocking_recv);
handle!(tokio::task::JoinHandle<usize>, futures_lite::future::block_on);

/// A contender for each Rust pool, each running `$work::<ThatPool>(..)`.
#[macro_export]
macro_rules! everyone {
    ($work:ident($($argument:expr),*)) => {
        $crate::everyone!($work($($argument),*) on Ours, Rayon, Threadpool, Channel, Stealing, Tokio, Crossbeam)
    };
    ($work:ident $arguments:tt on $($peer:ident),*) => {
        vec![$($crate::race::contender(
            <$crate::peers::$peer as $crate::peers::Peer>::NAME,
            move || $work::<$crate::peers::$peer> $arguments,
        )),*]
    };
}

pub struct Ours {
    pub pool: Pool,
    registry: Registry,
}

impl Ours {
    pub fn with(config: PoolConfig) -> Self {
        let registry = Registry::new();
        registry.configure("bench", config).unwrap();
        Self { pool: registry.get("bench"), registry }
    }
}

impl Peer for Ours {
    const NAME: &str = "pool-factory";

    fn build(threads: usize) -> Self {
        Self::with(PoolConfig::new().threads(threads))
    }

    // The pool records where each task came from, so it must see the rows' own call sites.
    #[track_caller]
    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.pool.execute(task).unwrap();
    }

    fn submit(&self, task: impl FnOnce() -> usize + Send + 'static) -> impl Handle {
        self.pool.submit(task).unwrap()
    }

    fn stop(self) {
        assert!(self.registry.shutdown_all().is_clean());
    }
}

pub struct Rayon {
    pub pool: rayon::ThreadPool,
    threads: Vec<JoinHandle<()>>,
}

impl Peer for Rayon {
    const NAME: &str = "rayon";

    fn build(count: usize) -> Self {
        let mut threads = Vec::new();
        let builder = rayon::ThreadPoolBuilder::new().num_threads(count).spawn_handler(|thread| {
            threads.push(thread::spawn(|| thread.run()));
            Ok(())
        });
        Self { pool: builder.build().unwrap(), threads }
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.pool.spawn(task);
    }

    fn call(&self, task: impl FnOnce() -> usize + Send + 'static) -> usize {
        self.pool.install(task)
    }

    fn stop(self) {
        drop(self.pool);
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}

pub type Threadpool = threadpool::ThreadPool;

impl Peer for Threadpool {
    const NAME: &str = "threadpool";

    fn build(threads: usize) -> Self {
        Self::new(threads)
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        Self::execute(self, task);
    }

    fn stop(self) {
        self.join();
    }
}

pub type Channel = executors::crossbeam_channel_pool::ThreadPool;

impl Peer for Channel {
    const NAME: &str = "executors (channel)";

    fn build(threads: usize) -> Self {
        Self::new(threads)
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        Executor::execute(self, task);
    }

    fn stop(self) {
        self.shutdown().unwrap();
    }
}

pub type Stealing = executors::crossbeam_workstealing_pool::ThreadPool<DynParker>;

impl Peer for Stealing {
    const NAME: &str = "executors (stealing)";

    fn build(threads: usize) -> Self {
        executors::crossbeam_workstealing_pool::pool_with_auto_parker(threads)
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        Executor::execute(self, task);
    }

    fn stop(self) {
        self.shutdown().unwrap();
    }
}

pub struct Tokio(tokio::runtime::Runtime);

impl Peer for Tokio {
    const NAME: &str = "tokio spawn_blocking";

    fn build(threads: usize) -> Self {
        Self(
            tokio::runtime::Builder::new_current_thread()
                .max_blocking_threads(threads)
                .build()
                .unwrap(),
        )
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.0.spawn_blocking(task);
    }

    fn submit(&self, task: impl FnOnce() -> usize + Send + 'static) -> impl Handle {
        self.0.spawn_blocking(task)
    }

    fn stop(self) {}
}

/// The pool that people write by hand.
pub struct Crossbeam {
    sender: crossbeam_channel::Sender<Boxed>,
    threads: Vec<JoinHandle<()>>,
}

impl Crossbeam {
    pub fn with(threads: usize, capacity: Option<usize>) -> Self {
        let (sender, receiver) =
            capacity.map_or_else(crossbeam_channel::unbounded::<Boxed>, crossbeam_channel::bounded);
        let spawn = |_| {
            let receiver = receiver.clone();
            thread::spawn(move || receiver.into_iter().for_each(|task| task()))
        };
        Self { sender, threads: (0..threads).map(spawn).collect() }
    }
}

impl Peer for Crossbeam {
    const NAME: &str = "crossbeam-channel";

    fn build(threads: usize) -> Self {
        Self::with(threads, None)
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.sender.send(Box::new(task)).unwrap();
    }

    fn stop(self) {
        drop(self.sender);
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}
