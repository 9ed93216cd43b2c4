//! The manual: guides and reference pages, by topic. Start with the [`guide`].
//!
//! | Page | Topic |
//! |---|---|
//! | [Guide](guide) | A service, a command-line tool, async code, tests |
//! | [Tasks](tasks) | Rescues, retries, keys, scopes, joins, futures |
//! | [Settings](settings) | Sizes, full pools, configuration files |
//! | [Shutdown](shutdown) | The drain and its report |
//! | [Lifecycle](lifecycle) | Signals, hooks, the exit status |
//! | [Durable tasks](durable) | Async handlers, transactions, unique keys, schedules |
//! | [Durable tasks: reference](durable_reference) | Promises, limits, the stored format, the databases |
//! | [Runbook](runbook) | Finding and mending a fault in a durable queue |
//! | [Deployment](deployment) | Kubernetes, Docker, systemd |
//! | [Operations](operations) | Metrics, alerts, logs |
//! | [Discovery](discovery) | Leaving ZooKeeper without failing requests |
//! | [Testing](testing) | The sandbox and its clock |
//! | [Libraries](libraries) | Using pools in your own crate |
//! | [Migration](migration) | From `threadpool`, rayon, tokio, Java |
//! | [Performance](performance), and that of [durable queues](durable_performance) | Figures and their method |
//! | [Architecture](architecture) | The code and its checks |
//!
//! # Files in the repository
//!
//! These pages are the files in `docs/`. The examples that they name are in `examples/`, and the
//! benchmarks in `benches/`. The README lists the examples.

// A page links to another through a label, which it defines as a file at its foot. `links.md` defines
// the same labels as items, and comes first, so that it wins here. `.ci/links` checks both kinds.
//
// A page's code runs as doc tests, if the features in its brackets are on.
macro_rules! pages {
    ($($name:ident: $file:literal $([$($feature:literal),*])?,)*) => {$(
        #[cfg_attr(not(doctest), doc = include_str!("links.md"))]
        #[cfg_attr(
            any(not(doctest), all($($(feature = $feature),*)?)),
            doc = include_str!(concat!("../../docs/", $file))
        )]
        pub mod $name {}
    )*};
}

pages! {
    architecture: "architecture.md",
    deployment: "deployment.md",
    discovery: "discovery.md" ["zookeeper"],
    durable: "durable.md" ["sqlite", "tokio", "cron"],
    durable_performance: "durable-performance.md",
    durable_reference: "durable-reference.md",
    guide: "guide.md",
    libraries: "libraries.md",
    lifecycle: "lifecycle.md",
    migration: "migration.md",
    operations: "operations.md",
    performance: "performance.md",
    runbook: "runbook.md",
    settings: "settings.md",
    shutdown: "shutdown.md",
    tasks: "tasks.md",
    testing: "testing.md",
}

/// The alert rules for Prometheus, from `docs/alerts.yml`.
///
#[doc = concat!("```yaml\n", include_str!("../../docs/alerts.yml"), "```")]
pub mod alerts {}

#[cfg(all(doctest, feature = "sqlite"))]
#[doc = include_str!("../../README.md")]
mod readme {}
