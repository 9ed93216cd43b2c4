//! What a running task can ask: is a shutdown under way, and should I stop, and which attempt is this?
//!
//! A shutdown speaks twice. When intake closes, the task is *draining*: it should finish what it
//! has and take on nothing new. At the deadline, or when its handle is cancelled, it is *cancelled*:
//! it should stop now. Rust cannot kill a thread, so a task that ignores both is abandoned.
//!
//! Outside any task these functions give `false`, `Ok`, a plain wait, and a guard that never fires.
//!
//! ```
//! use pool_factory::{PoolFactory, task};
//! use std::time::Duration;
//!
//! PoolFactory::get("consumer").execute(|| {
//!     while !task::wait_draining(Duration::from_secs(1)) {
//!         println!("fetch the next batch");
//!     }
//! })?;
//! assert!(PoolFactory::shutdown_all().is_clean());
//! # Ok::<(), pool_factory::Rejected>(())
//! ```

use std::future::{pending, poll_fn};
use std::time::Duration;

use crate::engine::close::Closed;
use crate::engine::context;
use crate::error::Cancelled;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use crate::job::attempt::run_as_attempt;
use crate::job::{CancelGuard, CancelToken, attempt};
use crate::sandbox;
use crate::sync::after;

/// Whether intake has closed on this task's pool.
pub fn is_draining() -> bool {
    context::is_draining()
}

/// Waits for at most `timeout` for intake to close. True if it has.
pub fn wait_draining(timeout: Duration) -> bool {
    match context::engine() {
        Some(_) if is_draining() => {}
        Some(engine) => match sandbox::of(&engine) {
            Some(sandbox) => sandbox::wait_draining(&sandbox, &engine, timeout),
            None => _ = engine.draining().wait(after(timeout)),
        },
        None => _ = sleep(timeout),
    }
    is_draining()
}

/// A future that is ready once intake has closed on the pool of the task that first polls it. Outside
/// any task it is never ready; [`Pool::closed`](crate::Pool::closed) works there.
///
/// ```
/// use pool_factory::{PoolFactory, task};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), pool_factory::Error> {
/// # async fn next_message() -> String { std::future::pending().await }
/// tokio::spawn(PoolFactory::get("consumer").track(async {
///     loop {
///         tokio::select! {
///             () = task::draining() => break,
///             message = next_message() => println!("{message}"),
///         }
///     }
/// })?);
/// assert!(PoolFactory::shutdown_all().is_clean());
/// # Ok(())
/// # }
/// ```
pub async fn draining() {
    match context::engine().map(Closed::new) {
        Some(closed) => poll_fn(|cx| closed.poll(cx.waker())).await,
        None => pending().await,
    }
}

/// Which run of its task this is: 1 for the first, 2 for the first [retry](crate::TaskBuilder::retry).
pub fn attempt() -> u32 {
    attempt::number()
}

/// Says that the error which this run returns is permanent, so that the task is not retried.
///
/// ```
/// use pool_factory::{Backoff, PoolFactory, task};
///
/// let deliver = |status: &mut u16| {
///     if *status == 404 {
///         task::give_up();
///     }
///     Err::<(), _>(task::attempt())
/// };
/// let handle = PoolFactory::get("hooks").task_with(404, deliver).retry(Backoff::new(9)).submit()?;
/// assert_eq!(handle.join()?, Err(1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn give_up() {
    attempt::give_up();
}

/// Whether this task has been told to stop, by the deadline or through its handle.
pub fn is_cancelled() -> bool {
    context::is_cancelled()
}

/// [`is_cancelled`], for `?`.
///
/// ```
/// use pool_factory::{Cancelled, PoolFactory, task};
///
/// let sum = PoolFactory::get("io").submit(|| -> Result<u64, Cancelled> {
///     (0..1000).map(|row| task::check().map(|()| row)).sum()
/// })?;
/// assert_eq!(sum.join()??, 499_500);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// If this task has been told to stop.
pub fn check() -> Result<(), Cancelled> {
    if is_cancelled() { Err(Cancelled) } else { Ok(()) }
}

/// Sleeps for `duration`, or until this task is told to stop.
///
/// # Errors
///
/// If it was told to stop.
pub fn sleep(duration: Duration) -> Result<(), Cancelled> {
    check()?;
    token().sleep(duration)
}

/// Calls `callback`, on any thread, when this task is told to stop, or at once if it has been. This
/// is how to end a blocking call. Dropping the guard takes the callback back.
///
/// ```
/// use pool_factory::task;
/// use std::io::{self, Read};
/// use std::net::{Shutdown, TcpStream};
///
/// fn read_reply(mut socket: TcpStream) -> io::Result<String> {
///     let clone = socket.try_clone()?;
///     let _guard = task::on_cancel(move || drop(clone.shutdown(Shutdown::Both)));
///     io::read_to_string(&mut socket)
/// }
/// ```
pub fn on_cancel(callback: impl FnOnce() + Send + 'static) -> CancelGuard {
    token().on_cancel(callback)
}

/// This task's cancellation, for other threads and for parallel pieces.
///
/// A piece of a `par_iter` sees the deadline wherever it runs. It does not know whose piece it is,
/// though, so only a token tells it reliably that its own task's handle was cancelled.
pub fn token() -> CancelToken {
    let outside = || sandbox::current().as_ref().map(sandbox::token);
    context::token().or_else(outside).unwrap_or_default()
}

/// Says what this task is busy with, for [`snapshot`](crate::PoolFactory::snapshot) and for the
/// [warning](crate::PoolConfig::warn_after) about long tasks.
///
/// ```
/// use pool_factory::{PoolFactory, task};
///
/// PoolFactory::get("mail").execute(|| task::set_label(format!("order {}", 17)))?;
/// # Ok::<(), pool_factory::Rejected>(())
/// ```
pub fn set_label(label: impl Into<String>) {
    context::set_label(label.into());
}
