//! Discovery against a real ZooKeeper server and the real Curator. Where either is missing the
//! tests fail, and say what to install.

#![cfg(all(feature = "zookeeper", unix))]

#[path = "../../examples/rolling_restart/client.rs"]
mod client;
#[allow(dead_code, reason = "shared with the lifecycle's tests")]
#[path = "../lifecycle/support/os.rs"]
mod os;
#[path = "../../examples/rolling_restart/process.rs"]
mod process;
#[path = "../../examples/rolling_restart/server.rs"]
mod server;
#[path = "../../examples/rolling_restart/zookeeper.rs"]
mod zookeeper;

mod child;
mod link;
mod support;

mod access;
mod cache;
mod connecting;
mod curator;
mod endings;
mod ensemble;
mod logging;
mod outages;
mod registration;
#[cfg(feature = "zookeeper-tls")]
mod tls;

/// The name that the example's server registers under.
const SERVICE: &str = "orders";
