//! [`Lifecycle`]: the guard that `main` holds, and the calls through which an application takes part.

use std::convert::Infallible;
use std::fmt::Display;
use std::thread;
use std::time::{Duration, Instant};

use super::hooks::{Hook, Label};
use super::milestones::{Ended, Started};
use super::outcome::{Cause, HookEnd};
use super::phase::Phase;
use super::registration::{self, Hold, HookId};
use super::running_hook::RunningHook;
use super::state::monitor;
use super::{endings, threads};
use crate::sys::fork::ForkGeneration;
use crate::{Error, ShutdownReport};

/// Drains the pools, and runs hooks around the drain, however the process ends.
///
/// A signal, the drop of this guard, a panic that unwinds through it, `process::exit` and
/// [`Lifecycle::exit`] all run the same sequence, once and within one budget: [`Phase::Deregister`],
/// the linger, [`Phase::StopIntake`], the drain, [`Phase::Cleanup`], [`Phase::Flush`], and the
/// logger's flush. Whoever comes second waits for the first, and the first known status stands.
/// If the drain misses its deadline, a status of 0 becomes 1.
///
/// If the application listens for a stop signal too, `StopIntake` stays open until it drops the
/// guard, calls [`stop`](Self::stop) or [`exit`](Self::exit), or waits for [`ended`](Self::ended).
///
/// ```
/// use pool_factory::{Lifecycle, Phase, PoolFactory};
///
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
///     let _lifecycle = Lifecycle::install()?;
///     Lifecycle::hook(Phase::Cleanup, "database", || println!("then this"))?;
///     PoolFactory::get("io").execute(|| println!("first this"))?;
///     Ok(())
/// }
/// ```
///
/// Dropping the guard blocks until the shutdown is over. Locals declared before it are still alive
/// then; those declared after it are not. An async `main` awaits [`Lifecycle::stop`] first.
#[derive(Debug)]
#[must_use = "dropping the guard shuts down at once: bind it, as in `let _lifecycle = ...`"]
pub struct Lifecycle {
    generation: ForkGeneration,
}

impl Lifecycle {
    pub(super) fn new() -> Self {
        Self { generation: ForkGeneration::current() }
    }

    /// Adds a hook, to run in `phase` after those added before it. It needs no `install`.
    ///
    /// A hook has a thread of its own and a share of the budget. If it panics, exits or runs out
    /// of [time](Self::time_left), the shutdown goes on.
    ///
    /// ```
    /// use pool_factory::{Lifecycle, Phase};
    ///
    /// Lifecycle::hook(Phase::Flush, "audit log", || println!("flushed"))?;
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ShuttingDown`] once the shutdown has begun.
    #[track_caller]
    pub fn hook(
        phase: Phase,
        name: &str,
        hook: impl FnOnce() + Send + 'static,
    ) -> Result<HookId, Error> {
        Self::hook_fallible(phase, name, || {
            hook();
            Ok::<(), Infallible>(())
        })
    }

    /// Adds a [hook](Self::hook) whose error is logged and kept in the [`Outcome`](crate::Outcome).
    ///
    /// ```
    /// use pool_factory::{HookEnd, Lifecycle, Phase};
    ///
    /// Lifecycle::hook_fallible(Phase::Deregister, "consul", || Err("no answer"))?;
    /// let outcome = Lifecycle::stop().wait();
    /// assert_eq!(outcome.hooks()[0].end(), &HookEnd::Failed("no answer".into()));
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ShuttingDown`] once the shutdown has begun.
    #[track_caller]
    pub fn hook_fallible<E: Display>(
        phase: Phase,
        name: &str,
        hook: impl FnOnce() -> Result<(), E> + Send + 'static,
    ) -> Result<HookId, Error> {
        let body = Box::new(|| match hook() {
            Ok(()) => HookEnd::Completed,
            Err(error) => HookEnd::Failed(format!("{error:#}")),
        });
        registration::add(phase, Hook { label: Label::new(name), body })
    }

    /// Removes a hook without running it, and says whether it was still there.
    ///
    /// ```
    /// use pool_factory::{Lifecycle, Phase};
    ///
    /// let id = Lifecycle::hook(Phase::Cleanup, "scratch files", || {})?;
    /// assert!(Lifecycle::remove_hook(id)?);
    /// assert!(!Lifecycle::remove_hook(id)?);
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ShuttingDown`] once the shutdown has begun.
    pub fn remove_hook(id: HookId) -> Result<bool, Error> {
        registration::remove(id)
    }

    /// Keeps `phase` open, after its hooks and within the budget, until the [`Hold`] is dropped.
    ///
    /// This is how a loop of the application's own takes part. It needs no `install`. A thread
    /// must drop its holds before it exits or drops the guard, or the phase waits out its time.
    ///
    /// ```
    /// use pool_factory::{Lifecycle, Phase};
    ///
    /// let hold = Lifecycle::hold(Phase::Cleanup, "consumer")?;
    /// std::thread::spawn(move || {
    ///     Lifecycle::started(Phase::Cleanup).wait();
    ///     println!("the pools have drained: commit the last offset");
    ///     drop(hold);
    /// });
    /// assert!(Lifecycle::stop().wait().overdue_holds().is_empty());
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ShuttingDown`] once the shutdown has begun.
    #[track_caller]
    pub fn hold(phase: Phase, name: &str) -> Result<Hold, Error> {
        registration::hold(phase, Label::new(name))
    }

    /// Whether the shutdown has begun. It turns true at once and takes no lock: use it for a
    /// readiness probe.
    ///
    /// ```
    /// use pool_factory::Lifecycle;
    ///
    /// assert!(!Lifecycle::is_stopping());
    /// Lifecycle::stop();
    /// assert!(Lifecycle::is_stopping());
    /// # Lifecycle::ended().wait();
    /// ```
    pub fn is_stopping() -> bool {
        Self::cause().is_some()
    }

    /// What began the shutdown, or `None` if nothing has.
    ///
    /// ```
    /// use pool_factory::{Cause, Lifecycle};
    ///
    /// Lifecycle::stop().wait();
    /// assert_eq!(Lifecycle::cause(), Some(Cause::Stop));
    /// ```
    pub fn cause() -> Option<Cause> {
        monitor().cause()
    }

    /// The report of the drain, once that is over: `Cleanup` and `Flush` hooks always have it.
    ///
    /// ```
    /// use pool_factory::{Lifecycle, Phase};
    ///
    /// Lifecycle::hook(Phase::Flush, "alert", || {
    ///     if let Some(report) = Lifecycle::report().filter(|report| !report.is_clean()) {
    ///         eprintln!("work was lost: {report}");
    ///     }
    /// })?;
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    pub fn report() -> Option<ShutdownReport> {
        monitor().with(|state| state.report.clone())
    }

    /// In a hook, what is left of its share of the budget. Elsewhere, what is left for the step
    /// under way, or `None` before the first. A second Ctrl-C can cut either short.
    ///
    /// ```
    /// use pool_factory::{Lifecycle, Phase};
    ///
    /// Lifecycle::hook(Phase::Deregister, "consul", || {
    ///     let timeout = Lifecycle::time_left().unwrap_or_default();
    ///     println!("deregistering, with a timeout of {timeout:?}");
    /// })?;
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    pub fn time_left() -> Option<Duration> {
        let deadline = match RunningHook::current() {
            Some(running) => running.deadline,
            None => monitor().with(|state| state.step)?.1,
        };
        Some(deadline.saturating_duration_since(Instant::now()))
    }

    /// The start of `phase`, to wait for or await. Only a [hold](Self::hold) makes the shutdown
    /// wait for what the caller does next.
    ///
    /// ```
    /// use pool_factory::{Lifecycle, Phase};
    /// use std::time::Duration;
    ///
    /// # Lifecycle::stop();
    /// while !Lifecycle::started(Phase::StopIntake).wait_timeout(Duration::from_secs(5)) {
    ///     println!("poll for work");
    /// }
    /// # Lifecycle::ended().wait();
    /// ```
    pub fn started(phase: Phase) -> Started {
        endings::inherit_lifecycle();
        Started::new(phase)
    }

    /// The end of the shutdown, to wait for or await. This does not begin one.
    ///
    /// If the process ends with the shutdown, as it does after an exit and by default after a
    /// signal, the wait lasts until it has. Choose [`AfterSignal::Return`](crate::AfterSignal::Return) to go on instead.
    ///
    /// ```
    /// use pool_factory::{AfterSignal, Lifecycle};
    ///
    /// let _lifecycle = Lifecycle::builder().after_signal(AfterSignal::Return).install()?;
    /// # Lifecycle::stop();
    /// let outcome = Lifecycle::ended().wait();
    /// println!("{outcome}");
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    pub fn ended() -> Ended {
        endings::inherit_lifecycle();
        Ended::new()
    }

    /// Begins the shutdown without blocking, and gives its [end](Self::ended). The process goes on
    /// afterwards.
    ///
    /// An async `main` awaits this, so that its runtime keeps running while the pools drain.
    ///
    /// ```
    /// use pool_factory::Lifecycle;
    ///
    /// #[tokio::main(flavor = "current_thread")]
    /// async fn main() -> Result<(), pool_factory::Error> {
    ///     let _lifecycle = Lifecycle::install()?;
    ///     let outcome = Lifecycle::stop().await;
    ///     assert!(outcome.is_clean());
    ///     Ok(())
    /// }
    /// ```
    pub fn stop() -> Ended {
        endings::request(Cause::Stop);
        Ended::new()
    }

    /// Shuts down, then ends the process with `code`, unless an earlier ending has set the status.
    ///
    /// Any number of threads, tasks and hooks may call it, which is not so of `process::exit`:
    /// `std` parks the second caller of that for ever, and it counts as stuck.
    ///
    /// ```
    /// use pool_factory::{Lifecycle, PoolFactory};
    ///
    /// PoolFactory::get("io").execute(|| println!("this still runs")).unwrap();
    /// Lifecycle::exit(0);
    /// ```
    pub fn exit(code: i32) -> ! {
        monitor().with(|state| state.told_to_exit = true);
        let _excuse = endings::request_excused(Cause::Exit(Some(code)), HookEnd::Exited);
        threads::sleep_for_ever()
    }
}

impl Drop for Lifecycle {
    fn drop(&mut self) {
        // In a forked child, the parent's guard counts once the child has taken over its settings.
        let taken_over = || {
            monitor().installed.get().is_none() && monitor().with(|state| state.settings.is_some())
        };
        if self.generation.is_current() || taken_over() {
            let cause = if thread::panicking() { Cause::Panic } else { Cause::GuardDropped };
            let _excuse = endings::request_excused(cause, HookEnd::Exited);
            Ended::new().wait();
        }
    }
}
