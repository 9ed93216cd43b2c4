//! Loggers that hang or panic, and nodes that could flood a log.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, thread};

use futures::executor::block_on;
use pool_factory::discovery::Layout;
use zookeeper_client::{Acls, CreateMode};

use crate::child::{as_child, child, ready};
use crate::support::{Site, eventually, logged, patient, settles_on};

#[test]
fn a_stuck_logger_stops_neither_the_session_nor_the_calls() {
    if let Some([servers]) = as_child() {
        static STUCK: AtomicBool = AtomicBool::new(false);
        let discovery = patient(&servers).connect().unwrap();
        // It takes the records of both `log` and `tracing`.
        let writer = || {
            while STUCK.load(Ordering::SeqCst) {
                thread::park();
            }
            io::sink()
        };
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(writer).init();
        STUCK.store(true, Ordering::SeqCst);
        discovery.register("pay", "a:1").unwrap();
        let cache = discovery.watch("pay").unwrap();
        println!("ready");
        settles_on(&cache, &["a:1", "b:1"]);
        discovery.deregister_all().unwrap();
        return println!("deregistered");
    }
    let site = Site::new();
    let (link, servers) = site.link();
    let server = child(&[&servers]);

    // Each of these is logged.
    site.put("pay/malformed", "");
    link.cut();
    link.mend();
    site.delete("pay/a:1");

    eventually("the node came back", || site.stat("pay/a:1").is_some());
    site.put("pay/b:1", "");
    server.expect("deregistered");
}

#[test]
fn a_logger_that_panics_costs_no_registration() {
    if let Some([servers]) = as_child() {
        static ARMED: AtomicBool = AtomicBool::new(false);
        let writer = || {
            assert!(!ARMED.swap(false, Ordering::SeqCst), "on purpose");
            io::sink()
        };
        tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(writer).init();
        let discovery = patient(&servers).connect().unwrap();
        let cache = discovery.watch("pay").unwrap();
        ARMED.store(true, Ordering::SeqCst);
        discovery.register("pay", "a:1").unwrap();
        eventually("the logger panicked", || !ARMED.load(Ordering::SeqCst));
        settles_on(&cache, &["a:1"]);
        return ready();
    }
    let site = Site::new();
    let _server = child(&[&site.servers()]);
    assert_eq!(site.children("pay"), ["a:1"]);
}

#[test]
fn a_huge_bad_node_makes_a_short_warning() {
    let site = Site::new();
    let huge = "x".repeat(500_000);
    site.put("pay/data", &format!(r#"{{"address":"{huge}","port":1}}"#));
    site.put(&format!("pay/name-{huge}"), "{}");

    let _cache = site.builder().layout(Layout::Curator).connect().unwrap().watch("pay").unwrap();

    eventually("both were logged", || warnings(&site).len() == 2);
    for (warning, fault) in warnings(&site).iter().zip(["a host name is", "no address"]) {
        assert!(warning.len() < 1000 && warning.contains(fault), "{warning:.2000}");
    }
}

#[test]
fn thousands_of_bad_nodes_make_a_few_warnings() {
    let site = Site::new();
    site.put("pay/a:1", "");
    let options = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
    let mut transaction = site.client.new_multi_writer();
    for n in 0..5000 {
        transaction.add_create(&site.path(&format!("pay/bad-{n}")), &[], &options).unwrap();
    }
    block_on(transaction.commit()).unwrap();

    let cache = site.connect().watch("pay").unwrap();
    (0..50).for_each(|n| site.put(&format!("pay/late-{n}"), ""));
    site.put("pay/b:1", "");
    settles_on(&cache, &["a:1", "b:1"]);

    eventually("the log says so", || warnings(&site).iter().any(|w| w.contains("left out")));
    assert_eq!(warnings(&site).len(), 10);
}

/// The warnings that name a path of `site`.
fn warnings(site: &Site) -> Vec<String> {
    let is_ours = |line: &&str| line.contains("WARN") && line.contains(&site.path(""));
    logged().lines().filter(is_ours).map(String::from).collect()
}
