//! Choosing the settings of the shutdown, and taking the signals.

use std::time::Duration;

use super::guard::Lifecycle;
use super::settings::{AfterSignal, Settings};
use super::state::monitor;
use super::{endings, registration};
use crate::sys::signals;
use crate::{Error, ShutdownOptions};

impl Lifecycle {
    /// Takes the signals with the default settings. See [`Lifecycle`] for an example.
    ///
    /// # Errors
    ///
    /// As for [`LifecycleBuilder::install`].
    pub fn install() -> Result<Self, Error> {
        Self::builder().install()
    }

    /// Starts from the default settings.
    ///
    /// ```
    /// use pool_factory::{AfterSignal, Lifecycle, ShutdownOptions};
    /// use std::time::Duration;
    ///
    /// let _lifecycle = Lifecycle::builder()
    ///     .budget(Duration::from_secs(55))
    ///     .shutdown(ShutdownOptions::new().grace(Duration::from_secs(40)))
    ///     .after_signal(AfterSignal::Exit(0))
    ///     .install()?;
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    pub fn builder() -> LifecycleBuilder {
        LifecycleBuilder::default()
    }
}

/// The settings for [`install`](Self::install). See [`Lifecycle::builder`].
#[derive(Clone, Debug, Default)]
#[must_use = "settings take effect only with `install`"]
pub struct LifecycleBuilder {
    settings: Settings,
}

impl LifecycleBuilder {
    /// How the pools are drained. `POOL_FACTORY_GRACE` overrides the grace.
    pub fn shutdown(mut self, options: ShutdownOptions) -> Self {
        self.settings.shutdown = options;
        self
    }

    /// The time for the whole shutdown: 25 s by default. `POOL_FACTORY_BUDGET` overrides it.
    ///
    /// Keep it a second below the supervisor's limit. Where it is too small, grace shrinks first.
    pub fn budget(mut self, budget: Duration) -> Self {
        self.settings.budget = budget;
        self
    }

    /// How long to go on serving between `Deregister` and `StopIntake`, whatever the cause.
    ///
    /// By default it is 3 s once a service is registered, or on SIGTERM while `StopIntake` is
    /// held, and otherwise 0.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.settings.linger = Some(linger);
        self
    }

    /// The signals to take, even if they are ignored or have other listeners. It may be empty.
    ///
    /// The default on Unix is SIGTERM and SIGINT, with SIGHUP and SIGUSR2 unless they are ignored
    /// or the application listens for them, before or after `install`. On Windows it is 2 (Ctrl-C),
    /// 21 (Ctrl-Break) and 15 (the console closing, or the system or container shutting down).
    ///
    /// ```
    /// # #[cfg(unix)]
    /// let _lifecycle = pool_factory::Lifecycle::builder()
    ///     .signals([libc::SIGTERM, libc::SIGQUIT])
    ///     .install()?;
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    pub fn signals(mut self, signals: impl IntoIterator<Item = i32>) -> Self {
        self.settings.signals = Some(signals.into_iter().collect());
        self
    }

    /// What ends the process after a signal. By default it dies by that signal.
    pub fn after_signal(mut self, after_signal: AfterSignal) -> Self {
        self.settings.after_signal = after_signal;
        self
    }

    /// Under `panic = "abort"`, whether a panic on any thread shuts down before it aborts.
    ///
    /// It is on by default. The panicking thread keeps its locks, so tasks that need them are stuck
    /// until the deadline, and the others run beside whatever state the panic left. Turn it off if
    /// that is worse than losing the backlog. Where panics unwind, this has no effect.
    pub fn drain_on_abort(mut self, on: bool) -> Self {
        self.settings.drain_on_abort = on;
        self
    }

    /// Takes the signals, and gives the guard whose drop shuts the process down.
    ///
    /// # Errors
    ///
    /// - [`Error::InvalidVariable`] if `POOL_FACTORY_BUDGET` or `POOL_FACTORY_GRACE` is no duration,
    ///   or the budget there is below 100 ms.
    /// - [`Error::InvalidSignal`] if a signal does not exist or cannot be handled.
    /// - [`Error::AlreadyInstalled`] the second time, and [`Error::ShuttingDown`] once it is too late.
    /// - [`Error::Os`] if the OS refuses a thread or a socket.
    pub fn install(mut self) -> Result<Lifecycle, Error> {
        self.settings.apply_environment()?;
        let settings = self.settings;
        if let Some(&signal) =
            settings.signals.iter().flatten().find(|&&it| !signals::can_listen(it))
        {
            return Err(Error::InvalidSignal { signal });
        }
        let drain_on_abort = settings.drain_on_abort && cfg!(panic = "abort");
        registration::before_shutdown(|state| {
            let installed = &monitor().installed;
            if installed.get().is_some() {
                return Err(Error::AlreadyInstalled);
            }
            endings::take_signals(state, &settings)?;
            state.settings = Some(installed.get_or_init(|| settings));
            Ok(())
        })?;
        if drain_on_abort {
            endings::drain_on_aborting_panic();
        }
        Ok(Lifecycle::new())
    }
}
