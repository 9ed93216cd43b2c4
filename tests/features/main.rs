//! What is built on a plain pool: backends, scopes, groups, settings, async work and telemetry.

#[path = "../support/mod.rs"]
mod support;

#[cfg(unix)]
#[allow(dead_code, unused_imports)]
#[path = "../lifecycle/support/mod.rs"]
mod programs;

#[cfg(feature = "threadpool")]
mod adopt;
mod async_submit;
mod batch;
#[cfg(unix)]
mod examples;
mod fallible;
mod group;
mod live_settings;
mod map;
mod metrics_reference;
#[cfg(feature = "rayon")]
mod rayon_install;
#[cfg(feature = "rayon")]
mod rayon_pieces;
mod running;
mod scope;
#[cfg(feature = "serde")]
mod settings_file;
mod snapshot;
#[cfg(feature = "tracing")]
mod spans;
mod strict;
mod thread_hooks;
mod track;
#[cfg(unix)]
mod webhooks_example;
