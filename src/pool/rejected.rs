//! A refused task, handed back with the reason.

use std::any::Any;
use std::{error, fmt};

use crate::engine::admission::Refusal;
use crate::error::{Error, RejectReason};
use crate::sync::Mutex;

/// What every refusal has: the reason, and what came in.
pub(super) struct HandedBack<T> {
    refusal: Refusal,
    /// The mutex only makes the error `Sync`.
    content: Mutex<T>,
}

impl<T> HandedBack<T> {
    pub(super) fn new(refusal: Refusal, content: T) -> Self {
        Self { refusal, content: Mutex::new(content) }
    }

    pub(super) fn reason(&self) -> RejectReason {
        self.refusal.reason
    }

    /// The caller answers for the work from here on, so a drain does not report it as lost.
    pub(super) fn take(self) -> T {
        self.refusal.take_back();
        self.content.into_inner()
    }
}

/// Implements `Debug`, `Display` and the conversion into [`Error`] for a refusal.
macro_rules! refusal_traits {
    ($name:ident<$($generic:tt),*>) => {
        impl<$($generic),*> fmt::Debug for $name<$($generic),*> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut refusal = f.debug_struct(stringify!($name));
                refusal.field("reason", &self.0.reason()).finish_non_exhaustive()
            }
        }

        impl<$($generic),*> fmt::Display for $name<$($generic),*> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                Error::Rejected(self.0.reason()).fmt(f)
            }
        }

        impl<$($generic),*> From<$name<$($generic),*>> for Error {
            fn from(rejected: $name<$($generic),*>) -> Self {
                Self::Rejected(rejected.0.reason())
            }
        }
    };
}
pub(super) use refusal_traits;

type Boxed<T> = Box<dyn FnOnce() -> T + Send>;

/// A refused task, handed back with the reason.
///
/// ```
/// use pool_factory::{RejectReason, Registry};
///
/// let registry = Registry::new();
/// let pool = registry.get("io");
/// registry.shutdown_all();
///
/// let rejected = pool.submit(|| 6 * 7).unwrap_err();
/// assert_eq!(rejected.reason(), RejectReason::ShuttingDown);
/// assert_eq!(rejected.into_task()(), 42);
/// ```
pub struct Rejected<T = ()>(HandedBack<Boxed<T>>);

impl<T> Rejected<T> {
    #[cold]
    pub(super) fn new(refusal: Refusal, task: impl FnOnce() -> T + Send + 'static) -> Self {
        Self(HandedBack::new(refusal, boxed_once(task)))
    }

    /// Why the task was refused.
    pub fn reason(&self) -> RejectReason {
        self.0.reason()
    }

    /// The task, which has not run. A drain does not report a follow-up that is taken back.
    pub fn into_task(self) -> Box<dyn FnOnce() -> T + Send> {
        self.0.take()
    }
}

refusal_traits!(Rejected<T>);
impl<T> error::Error for Rejected<T> {}

/// Names a closure's output by the closure, from which the compiler knows that it is `'static` too.
trait Closure: Send + Sized + 'static {
    type Output;

    fn boxed(self) -> Boxed<Self::Output>;
}

impl<F: FnOnce() -> T + Send + 'static, T> Closure for F {
    type Output = T;

    fn boxed(self) -> Boxed<T> {
        Box::new(self)
    }
}

/// A task that has been handed back before is not boxed again. A caller who keeps trying would
/// otherwise build a chain of boxes that overflows the stack when it runs.
fn boxed_once<F: Closure>(task: F) -> Boxed<F::Output> {
    let mut task = Some(task);
    match (&mut task as &mut dyn Any).downcast_mut::<Option<Boxed<F::Output>>>() {
        Some(boxed) => boxed.take(),
        None => task.map(F::boxed),
    }
    .expect("it is taken once")
}

/// The data of a refused [`task_with`](crate::Pool::task_with), handed back with the reason. The
/// task's rescue has not been called.
///
/// ```
/// use pool_factory::Registry;
///
/// let registry = Registry::new();
/// let pool = registry.get("mail");
/// registry.shutdown_all();
///
/// let send = |mail: &mut &str| std::fs::write("outbox", mail);
/// assert_eq!(pool.task_with("hello", send).execute().unwrap_err().into_data(), "hello");
/// ```
pub struct RejectedData<D>(HandedBack<D>);

impl<D> RejectedData<D> {
    #[cold]
    pub(super) fn new(refusal: Refusal, data: D) -> Self {
        Self(HandedBack::new(refusal, data))
    }

    /// Why the task was refused.
    pub fn reason(&self) -> RejectReason {
        self.0.reason()
    }

    /// The data, untouched. A drain does not report a follow-up that is taken back.
    pub fn into_data(self) -> D {
        self.0.take()
    }
}

refusal_traits!(RejectedData<D>);
impl<D> error::Error for RejectedData<D> {}
