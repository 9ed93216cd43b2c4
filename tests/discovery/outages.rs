//! Broken connections, expired sessions and a server that is down.

use std::time::Duration;

use pool_factory::discovery::{Error, Layout};

use crate::support::{BRIEF, Site, eventually, is_logged, listed, patient, settles_on};
use crate::zookeeper::ZooKeeper;

#[test]
fn after_the_session_expires_the_nodes_and_the_watches_come_back() {
    for layout in [Layout::Plain, Layout::Curator] {
        let site = Site::new();
        let (link, servers) = site.link();
        let discovery = patient(&servers).layout(layout).session_timeout(BRIEF).connect().unwrap();
        discovery.register("pay", "a:1").unwrap();
        let carts = discovery.watch("cart").unwrap();
        let other = site.builder().layout(layout).connect().unwrap();
        let payments = other.watch("pay").unwrap();

        link.cut();
        settles_on(&payments, &[]);
        other.register("cart", "b:1").unwrap();
        link.mend();

        settles_on(&payments, &["a:1"]);
        settles_on(&carts, &["b:1"]);
        other.register("cart", "c:1").unwrap();
        settles_on(&carts, &["b:1", "c:1"]);
    }
}

#[test]
fn a_cut_off_client_keeps_its_list_and_then_catches_up() {
    let site = Site::new();
    ["pay/a:1", "pay/b:1"].iter().for_each(|path| site.put(path, ""));
    let (link, servers) = site.link();
    let cache = patient(&servers).connect().unwrap().watch("pay").unwrap();

    link.cut();
    site.delete("pay/a:1");
    site.put("pay/c:1", "");
    link.wait_for_attempt();
    assert_eq!(listed(&cache), ["a:1", "b:1"]);

    link.mend();
    settles_on(&cache, &["b:1", "c:1"]);
    site.delete("pay/b:1");
    settles_on(&cache, &["c:1"]);
}

#[test]
fn while_zookeeper_is_down_clients_keep_their_list_and_afterwards_they_catch_up() {
    let mut zookeeper = ZooKeeper::start();
    let builder = patient(&zookeeper.address());
    let staying = builder.clone().connect().unwrap();
    let leaving = builder.clone().leave_timeout(Duration::ZERO).connect().unwrap();
    staying.register("pay", "a:1").unwrap();
    leaving.register("pay", "b:1").unwrap();
    let cache = builder.session_timeout(BRIEF).connect().unwrap().watch("pay").unwrap();

    zookeeper.restart(|| {
        assert!(matches!(leaving.deregister_all(), Err(Error::Timeout { .. })));
        assert!(!cache.wait_until(BRIEF * 2, |addresses| addresses.len() != 2));
    });

    settles_on(&cache, &["a:1"]);
    staying.register("pay", "c:1").unwrap();
    settles_on(&cache, &["a:1", "c:1"]);
}

#[test]
fn a_registration_that_timed_out_does_not_stay_when_the_request_gets_through() {
    /// How ZooKeeper's protocol starts a creation inside a transaction.
    const CREATE: &[u8] = &[0, 0, 0, 14, 0, 0, 0, 15, 0];

    let site = Site::new();
    site.put("pay/other:1", "");
    let (link, servers) = site.link();
    let server = patient(&servers).timeout(Duration::from_secs(2)).connect().unwrap();

    link.stall_at(CREATE, || {
        assert!(matches!(server.register("pay", "a:1"), Err(Error::Timeout { .. })));
    });
    link.mend();

    eventually("the node came and went", || site.stat("pay").unwrap().cversion == 3);
    assert_eq!(site.children("pay"), ["other:1"]);
}

#[test]
fn a_watch_that_cannot_be_started_is_a_timeout() {
    let (link, servers) = Site::new().link();
    let client = patient(&servers).timeout(Duration::from_secs(2)).connect().unwrap();
    link.stall();
    assert_eq!(
        client.watch("pay").unwrap_err().to_string(),
        "could not watch \"pay\": no answer from ZooKeeper within 2s"
    );
}

#[test]
fn during_an_outage_the_log_and_the_errors_name_its_cause() {
    let (link, servers) = Site::new().link();
    let server = patient(&servers).leave_timeout(Duration::ZERO).connect().unwrap();
    server.register("pay", "a:1").unwrap();

    link.cut();

    let cause = format!("{}: it closes every connection", link.address());
    is_logged(&["WARN", &cause]);
    let error = server.deregister_all().unwrap_err();
    assert!(error.to_string().contains(&cause), "{error}");
}

#[test]
fn a_connection_dropped_during_an_outage_deregisters_when_zookeeper_is_back() {
    let site = Site::new();
    let (link, servers) = site.link();
    let server = patient(&servers).leave_timeout(Duration::ZERO).connect().unwrap();
    server.register("pay", "a:1").unwrap();
    link.cut();

    drop(server);
    (0..3).for_each(|_| link.wait_for_attempt());
    link.mend();

    eventually("the node went", || site.stat("pay/a:1").is_none());
}

#[test]
fn a_new_registration_outlives_the_old_session() {
    let site = Site::new();
    let (link, servers) = site.link();
    let old = patient(&servers).session_timeout(BRIEF).connect().unwrap();
    old.register("pay", "a:1").unwrap();
    old.register("witness", "a:1").unwrap();
    link.cut();

    let new = site.connect();
    new.register("pay", "a:1").unwrap();
    let node = site.stat("pay/a:1").unwrap();

    eventually("the old session expired", || site.children("witness").is_empty());
    assert_eq!(site.stat("pay/a:1"), Some(node));

    link.mend();
    eventually("the old process is back", || !site.children("witness").is_empty());
    old.deregister_all().unwrap();
    assert_eq!(site.stat("pay/a:1"), Some(node));
}
