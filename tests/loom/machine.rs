//! The computer that a model runs on. Loom runs all of a model's threads on one real thread, so what
//! is kept here is shared by them, and orders nothing.

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

/// In words. Loom's own size is too small for the engine.
const STACK: usize = 1 << 14;

#[derive(Clone, Copy, Default)]
pub(crate) struct Machine {
    /// Whether it has the cores on which spinning pays.
    pub(crate) can_spin: bool,
    /// Whether tasks take no time, so that a pool has a solo worker after its first task.
    pub(crate) has_tiny_tasks: bool,
    /// Whether a sleep with a limit may end at any moment. If not, it lasts until the sleeper is
    /// woken, so that no limit can hide a lost wake-up.
    pub(crate) naps_end: bool,
    /// How many spare threads it grants. Loom has room for four threads in all.
    pub(crate) spare_threads: usize,
    /// How many threads it grants to pools, if there is a limit.
    pub(crate) pool_threads: Option<usize>,
}

thread_local! {
    static MACHINE: Cell<Machine> = Cell::default();
    static NOW: Cell<Duration> = Cell::default();
    static STATICS: RefCell<BTreeMap<TypeId, &'static dyn Any>> = RefCell::default();
    static ORDERS: Cell<u64> = Cell::default();
}

impl Machine {
    pub(crate) fn current() -> Self {
        MACHINE.get()
    }

    /// Runs `model` in every order with up to `preemptions` forced switches of thread. A lost
    /// wake-up shows as a deadlock.
    pub(crate) fn check(self, preemptions: usize, model: impl Fn() + Copy + Send + Sync + 'static) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(preemptions);
        builder.max_branches = 10_000;
        builder.check(move || {
            MACHINE.set(self);
            NOW.take();
            STATICS.take();
            ORDERS.set(ORDERS.get() + 1);
            spawn(model).join().unwrap();
        });
    }
}

pub(crate) fn spawn<T: Send + 'static>(
    f: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(STACK).spawn(f).unwrap()
}

/// How many orders have been tried since the last call.
pub(crate) fn take_orders() -> u64 {
    ORDERS.take()
}

/// False if the machine refuses.
pub(crate) fn take_spare_thread() -> bool {
    let machine = MACHINE.get();
    MACHINE.set(Machine { spare_threads: machine.spare_threads.saturating_sub(1), ..machine });
    machine.spare_threads > 0
}

/// False if the machine refuses.
pub(crate) fn take_pool_thread() -> bool {
    let machine = MACHINE.get();
    let pool_threads = machine.pool_threads.map(|left| left.saturating_sub(1));
    MACHINE.set(Machine { pool_threads, ..machine });
    machine.pool_threads != Some(0)
}

/// Moves the clock, and reads it.
pub(crate) fn pass(time: Duration) -> Duration {
    NOW.set(NOW.get() + time);
    NOW.get()
}

/// The one value of this type, which is made afresh for each order.
pub(crate) fn only<T: Default + 'static>() -> &'static T {
    let make = || Box::leak(Box::<T>::default()) as &'static dyn Any;
    let value = STATICS.with_borrow_mut(|all| *all.entry(TypeId::of::<T>()).or_insert_with(make));
    value.downcast_ref().expect("it is kept under its type")
}
