//! Connection strings, credentials and timeouts.

use std::time::{Duration, Instant};

use futures::executor::block_on;
use pool_factory::discovery::{Discovery, Error};

use crate::support::{
    ClosedPorts, QUICK_START, SERVER, Site, ensemble_settings, eventually, fails_to_connect,
    is_logged, listed, logged, patient, settles_on,
};
use crate::zookeeper::{ZooKeeper, free_port};

#[test]
fn one_live_server_in_an_untidy_list_with_a_new_chroot_is_enough() {
    let site = Site::new();
    let (dead, _) = site.link();
    dead.cut();
    let by_name = SERVER.address().replace("127.0.0.1", "LocalHost");
    let servers = format!(" {0}, {by_name} ,{0},{1}/deep/\n", dead.address(), site.chroot);

    let server = patient(&servers).root("apps//rpc/").connect().unwrap();
    server.register("pay", "a:1").unwrap();

    let path = format!("{}/deep/apps/rpc/pay", site.chroot);
    assert_eq!(block_on(site.client.list_children(&path)).unwrap(), ["a:1"]);
}

#[test]
fn a_client_moves_to_another_server_with_its_session_and_its_watches() {
    let site = Site::new();
    let ((first, _), (second, _)) = (site.link(), site.link());
    second.cut();
    let servers = format!("{},{}{}", first.address(), second.address(), site.chroot);
    let discovery = patient(&servers).connect().unwrap();
    discovery.register("pay", "a:1").unwrap();
    let cache = discovery.watch("pay").unwrap();
    let node = site.stat("pay/a:1");

    first.cut();
    second.mend();
    discovery.register("pay", "b:1").unwrap();

    settles_on(&cache, &["a:1", "b:1"]);
    assert_eq!(site.stat("pay/a:1"), node);
}

#[test]
fn a_server_that_never_answers_is_a_timeout_that_names_it() {
    let (link, servers) = Site::new().link();
    link.stall();
    for timeout in [Duration::ZERO, Duration::from_millis(200)] {
        let started = Instant::now();
        let error = Discovery::builder(&servers).timeout(timeout).connect().unwrap_err();
        assert!(started.elapsed() >= timeout);
        assert!(matches!(error, Error::Timeout { .. }), "{error}");
        assert!(error.to_string().contains(&link.address()), "{error}");
    }
}

#[test]
fn a_closed_port_is_named_as_the_cause_for_each_server() {
    let mut closed = ClosedPorts::default();
    let servers = [closed.add(), closed.add()].map(|port| format!("127.0.0.1:{port}"));
    for server in &servers {
        fails_to_connect(patient(&servers.join(",")), &format!("{server}: Connection refused"));
    }
}

#[test]
fn the_limit_on_connections_is_named_as_the_cause() {
    let zookeeper = ZooKeeper::spawn(1, "maxClientCnxns=1", &[QUICK_START]);
    zookeeper.wait_until_serving();
    let _first = patient(&zookeeper.address()).connect().unwrap();
    fails_to_connect(patient(&zookeeper.address()), "maxClientCnxns");
}

#[test]
fn a_server_without_a_quorum_is_named_as_the_cause() {
    let cases = [("true", "Mode: read-only", "is read-only"), ("false", "serving", "no quorum")];
    for (read_only, status, cause) in cases {
        let options = [QUICK_START, &format!("-Dreadonlymode.enabled={read_only}")];
        let mut closed = ClosedPorts::default();
        let settings = ensemble_settings(|id| if id == 1 { free_port() } else { closed.add() });
        let alone = ZooKeeper::spawn(1, &settings, &options);
        eventually("it started", || alone.ask("srvr").is_ok_and(|text| text.contains(status)));
        fails_to_connect(patient(&alone.address()), cause);
    }
}

#[test]
fn the_shortest_and_longest_durations_work() {
    for (session_timeout, leave_timeout) in
        [(Duration::MAX, Duration::ZERO), (Duration::ZERO, Duration::MAX)]
    {
        let builder = Site::new().builder().timeout(Duration::MAX).leave_timeout(leave_timeout);
        let discovery = builder.session_timeout(session_timeout).connect().unwrap();
        let cache = discovery.watch("pay").unwrap();
        discovery.register("pay", "a:1").unwrap();
        assert!(cache.wait_until(Duration::MAX, |addresses| addresses.len() == 1));
        assert!(!cache.wait_until(Duration::ZERO, |addresses| addresses.len() == 2));
        drop(discovery);
        settles_on(&cache, &[]);
    }
}

#[test]
fn credentials_guard_the_nodes_outlast_a_reconnection_and_are_never_shown() {
    const PASSWORD: &str = "open:sesame";
    let site = Site::new();
    let (link, servers) = site.link();
    let builder = patient(&servers).digest("pay", PASSWORD);
    let server = builder.clone().connect().unwrap();
    server.register("pay", "a:1").unwrap();
    link.cut();
    link.mend();
    server.register("pay", "b:1").unwrap();

    let stranger = site.builder().digest("pay", "wrong-sesame").connect().unwrap();
    let refusals = [stranger.register("pay", "a:1"), site.connect().register("pay", "c:1")];
    for refusal in &refusals {
        assert!(matches!(refusal, Err(Error::Refused { .. })), "{refusal:?}");
    }
    assert_eq!(listed(&site.connect().watch("pay").unwrap()), ["a:1", "b:1"]);

    is_logged(&[&link.address(), "connected"]);
    let misplaced = Discovery::builder(&format!("pay:{PASSWORD}@{servers}"));
    let error = misplaced.clone().connect().unwrap_err();
    let shown = format!("{builder:?} {server:?} {refusals:?} {misplaced:?} {error} {}", logged());
    let as_numbers = format!("{:?}", b"sesame");
    assert!(!shown.contains("sesame") && !shown.contains(as_numbers.trim_matches(['[', ']'])));
}
