//! The end of the process: signals, exit, and ordered hooks around the drain of the pools.
//!
//! Each way in which a process can end (`endings`) makes a request on the one `state`. The first
//! request starts the `sequence`, which runs the `hooks` and the drain within a `budget`, while the
//! `watchdog` enforces that budget. Later requests wait, and all of them decide the exit `status`.

// Imports point one way, from the top of this list to the bottom.
mod builder;

mod guard;

mod milestones;
mod registration;

mod endings;

mod sequence;

mod running_hook;
mod watchdog;

mod notices;

mod state;

mod budget;
mod hooks;
mod log_thread;
mod status;
mod systemd;

mod outcome;

mod phase;
mod settings;
mod threads;

pub use builder::LifecycleBuilder;
pub(crate) use endings::{prepare_for_exit, set_drain_at_exit};
#[cfg(feature = "zookeeper")]
pub(crate) use endings::{request_linger, restart_linger, withdraw_linger_request};
pub use guard::Lifecycle;
pub use milestones::{Ended, Started};
pub use outcome::{Cause, HookEnd, HookReport, Outcome};
pub use phase::Phase;
pub use registration::{Hold, HookId};
pub use settings::AfterSignal;
