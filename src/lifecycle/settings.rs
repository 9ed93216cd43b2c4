//! The settings of a shutdown, and the environment variables that override them.

use std::env;
use std::time::Duration;

use crate::config::parse_duration;
use crate::{Error, ShutdownOptions};

/// With less than this, the drain would get no grace, and would drop every queued task.
const SHORTEST_BUDGET: Duration = Duration::from_millis(100);

/// What ends the process once a signal's shutdown is over.
///
/// If the application listens for that signal too, and ends the shutdown itself, its own status
/// stands instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AfterSignal {
    /// Die by the signal, which shells and systemd expect. As PID 1, exit with 128 + its number.
    /// SIGUSR2, the signal of stop scripts, acts as `Exit(0)`.
    #[default]
    Reraise,
    /// Exit with this code. If the drain missed its deadline, 0 becomes 1.
    Exit(i32),
    /// Leave it to the application, which learns of the end from
    /// [`Lifecycle::ended`](crate::Lifecycle::ended).
    Return,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub shutdown: ShutdownOptions,
    pub budget: Duration,
    /// `None` leaves it to what the application has registered and holds.
    pub linger: Option<Duration>,
    pub after_signal: AfterSignal,
    pub drain_on_abort: bool,
    /// `None` stands for the default signals.
    pub signals: Option<Vec<i32>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shutdown: ShutdownOptions::new(),
            budget: Duration::from_secs(25),
            linger: None,
            after_signal: AfterSignal::default(),
            drain_on_abort: true,
            signals: None,
        }
    }
}

impl Settings {
    /// Applies each variable that is set and valid, and gives the first that is not valid.
    pub fn apply_environment(&mut self) -> Result<(), Error> {
        let budget = apply("POOL_FACTORY_BUDGET", parse_budget, &mut self.budget);
        let grace = apply("POOL_FACTORY_GRACE", parse_duration, &mut self.shutdown.grace);
        budget.and(grace)
    }
}

/// Elsewhere 0 often means "no limit", and here it would mean the opposite.
fn parse_budget(value: &str) -> Result<Duration, String> {
    let budget = parse_duration(value)?;
    if budget < SHORTEST_BUDGET {
        return Err(format!(
            "a budget below {SHORTEST_BUDGET:?} would drop every queued task \
             (for no limit, write a long one such as 24h)"
        ));
    }
    Ok(budget)
}

fn apply(
    variable: &'static str,
    parse: fn(&str) -> Result<Duration, String>,
    setting: &mut Duration,
) -> Result<(), Error> {
    let value = env::var_os(variable).unwrap_or_default();
    let value = value.to_string_lossy();
    // Templates and compose files spell "not set" as an empty value.
    if !value.trim().is_empty() {
        *setting = parse(&value).map_err(|cause| Error::InvalidVariable {
            variable,
            value: value.into_owned(),
            cause,
        })?;
    }
    Ok(())
}
