//! Discovery against a real ZooKeeper server and the real Curator. Where either is missing the
//! tests fail, and say what to install.

#![cfg(all(feature = "zookeeper", unix))]

#[allow(dead_code, reason = "shared with the lifecycle's tests")]
#[path = "../lifecycle/support/os.rs"]
mod os;
#[path = "../../examples/rolling_restart/process.rs"]
mod process;
#[path = "../../examples/rolling_restart/zookeeper.rs"]
mod zookeeper;

mod link;
mod support;

mod cache;
mod connecting;
mod curator;
mod endings;
mod outages;
mod registration;
