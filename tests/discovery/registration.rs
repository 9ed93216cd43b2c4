//! The server's side: which nodes exist, and whose they are.

use std::net::SocketAddr;
use std::thread;

use futures::executor::block_on;
use pool_factory::discovery::{Error, Layout};
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Permission};

use crate::support::{SERVER, Site, eventually, patient, settles_on};

const A: &str = "10.0.0.1:80";
const PAY_A: &str = "pay/10.0.0.1:80";

#[test]
fn every_kind_of_address_becomes_an_ephemeral_node_named_after_it() {
    let site = Site::new();
    let server = site.connect();
    server.register("pay", A.parse::<SocketAddr>().unwrap()).unwrap();
    server.register("pay", "[2001:db8:0::1]:80").unwrap();
    server.register("pay", String::from("Pay-1.internal:80")).unwrap();
    server.register("cart", A).unwrap();

    assert_eq!(site.children("pay"), [A, "[2001:db8::1]:80", "pay-1.internal:80"]);
    assert_eq!(site.children("cart"), [A]);
    assert_ne!(site.stat(PAY_A).unwrap().ephemeral_owner, 0);
}

#[test]
fn registering_twice_makes_one_node_and_deregistering_twice_is_fine() {
    for layout in [Layout::Plain, Layout::Curator] {
        let site = Site::new();
        let server = site.builder().layout(layout).connect().unwrap();
        server.register("cart", A).unwrap();
        for _ in 0..2 {
            server.register("pay", A).unwrap();
            server.register("pay", A).unwrap();
            assert_eq!(site.children("pay").len(), 1);
            server.deregister("pay", A).unwrap();
            server.deregister("pay", A).unwrap();
            assert_eq!(site.children("pay").len(), 0);
        }
        assert_eq!(site.children("cart").len(), 1);
    }
}

#[test]
fn many_services_leave_in_one_transaction_and_other_nodes_stay() {
    let site = Site::new();
    let (server, neighbour) = (site.connect(), site.connect());
    let services: Vec<_> = (0..100).map(|n| format!("service-{n}")).collect();
    services.iter().for_each(|service| server.register(service, A).unwrap());
    neighbour.register("service-0", "10.0.0.2:80").unwrap();

    server.deregister_all().unwrap();

    let last_change = |service| site.stat(service).unwrap().pzxid;
    assert!(services.iter().all(|service| last_change(service) == last_change("service-0")));
    let left: Vec<_> = services.iter().flat_map(|service| site.children(service)).collect();
    assert_eq!(left, ["10.0.0.2:80"]);
}

#[test]
fn racing_callers_leave_exactly_what_was_last_asked_for() {
    let site = Site::new();
    let server = site.connect();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..25 {
                    server.register("pay", A).unwrap();
                    server.deregister("pay", A).unwrap();
                }
            });
        }
    });
    assert_eq!(site.stat(PAY_A), None);
    server.register("pay", A).unwrap();
    assert_eq!(site.children("pay"), [A]);
}

#[test]
fn dropping_the_connection_deregisters_and_closes_the_session() {
    let site = Site::new();
    let server = site.connect();
    server.register("pay", A).unwrap();
    let session = format!("{:#x}", site.stat(PAY_A).unwrap().ephemeral_owner);
    let is_open = || SERVER.ask("dump").unwrap().contains(&session);
    assert!(is_open());

    drop(server);

    assert_eq!(site.stat(PAY_A), None);
    eventually("the session closed", || !is_open());
}

#[test]
fn a_node_that_somebody_deletes_comes_back() {
    let site = Site::new();
    let server = site.connect();
    server.register("pay", A).unwrap();
    for _ in 0..3 {
        site.delete(PAY_A);
        eventually("the node came back", || site.stat(PAY_A).is_some());
    }
}

#[test]
fn a_successor_takes_the_node_over_and_its_predecessor_leaves_it_alone() {
    let site = Site::new();
    let (old, new) = (site.connect(), site.connect());
    old.register("pay", A).unwrap();
    let before = site.stat(PAY_A).unwrap();

    new.register("pay", A).unwrap();
    let after = site.stat(PAY_A).unwrap();
    assert_ne!(after.ephemeral_owner, before.ephemeral_owner);

    old.deregister_all().unwrap();
    assert_eq!(site.stat(PAY_A), Some(after));
}

#[test]
fn a_predecessor_that_still_serves_steps_in_when_its_successor_leaves() {
    let site = Site::new();
    let (old, new) = (site.connect(), site.connect());
    old.register("pay", A).unwrap();
    let owner = || site.stat(PAY_A).map(|stat| stat.ephemeral_owner);
    let first = owner();
    new.register("pay", A).unwrap();

    drop(new);

    eventually("the predecessor stepped in", || owner() == first);
}

#[test]
fn a_deregistration_that_is_overtaken_by_successors_misses_the_new_node() {
    /// How ZooKeeper's protocol starts a write and a deletion inside a transaction.
    const STEPS: [&[u8]; 2] = [&[0, 0, 0, 14, 0, 0, 0, 5, 0], &[0, 0, 0, 14, 0, 0, 0, 2, 0]];

    for step in STEPS {
        for (successors, each_leaves_first) in [(1, false), (2, false), (2, true), (3, false)] {
            let site = Site::new();
            let (link, servers) = site.link();
            let old = patient(&servers).connect().unwrap();
            old.register("pay", A).unwrap();
            let successors: Vec<_> = (0..successors).map(|_| site.connect()).collect();

            thread::scope(|scope| {
                link.stall_at(step, || drop(scope.spawn(|| old.deregister_all().unwrap())));
                successors[0].register("pay", A).unwrap();
                for pair in successors.windows(2) {
                    if each_leaves_first {
                        pair[0].deregister_all().unwrap();
                    }
                    pair[1].register("pay", A).unwrap();
                }
                let created = site.stat(PAY_A).unwrap().czxid;
                link.mend();
                old.deregister_all().unwrap();

                assert_eq!(site.stat(PAY_A).map(|stat| stat.czxid), Some(created));
            });
        }
    }
}

#[test]
fn a_takeover_never_empties_a_cache() {
    let site = Site::new();
    let servers = [site.connect(), site.connect()];
    servers[0].register("pay", A).unwrap();
    let cache = site.connect().watch("pay").unwrap();

    thread::scope(|scope| {
        let takeovers = scope.spawn(|| {
            for round in 0..100 {
                servers[(round + 1) % 2].register("pay", A).unwrap();
                servers[round % 2].deregister("pay", A).unwrap();
            }
        });
        while !takeovers.is_finished() {
            assert!(cache.pick().is_some());
            thread::yield_now();
        }
    });
    settles_on(&cache, &[A]);
}

#[test]
fn a_permanent_node_is_not_replaced() {
    let site = Site::new();
    site.create(PAY_A, "", CreateMode::Persistent, Acls::anyone_all());
    let error = site.connect().register("pay", A).unwrap_err();
    assert!(error.to_string().contains("is not ephemeral"), "{error}");
    assert_eq!(site.stat(PAY_A).unwrap().ephemeral_owner, 0);
}

#[test]
fn a_node_that_may_not_be_deleted_is_reported_and_keeps_no_other_in_place() {
    let site = Site::new();
    let no_delete = [Acl::new(Permission::READ | Permission::CREATE, AuthId::anyone())];
    site.create("cart", "", CreateMode::Persistent, Acls::new(&no_delete));
    let server = site.connect();
    server.register("cart", A).unwrap();
    server.register("pay", A).unwrap();

    let error = server.deregister_all().unwrap_err();

    assert_eq!(error.to_string(), "could not deregister \"cart\" at 10.0.0.1:80: not authorized");
    assert_eq!(site.stat(PAY_A), None);
}

#[test]
fn a_service_name_cannot_escape_its_path() {
    let site = Site::new();
    let discovery = site.connect();
    let long = "x".repeat(256);
    for name in ["", ".", "..", "../x", "a/b", "/a", "a/", "a\nb", "a\0", "\u{1f600}", &long] {
        for error in [discovery.register(name, A).unwrap_err(), discovery.watch(name).unwrap_err()]
        {
            assert!(matches!(error, Error::Invalid { what: "service name", .. }), "{error}");
            assert!(!error.to_string().contains(char::is_control), "{error}");
        }
    }
    assert_eq!(block_on(site.client.check_stat(&site.chroot)), Ok(None));
}

#[test]
fn unusual_service_names_stay_text() {
    let site = Site::new();
    let discovery = site.builder().layout(Layout::Curator).connect().unwrap();
    for name in ["com.acme.Pay$V2:1.0", "支付", "a \"b\" \\c", "..a", "%2F"] {
        discovery.register(name, A).unwrap();
        assert_eq!(site.children(name).len(), 1);
        settles_on(&discovery.watch(name).unwrap(), &[A]);
    }
}

#[test]
fn a_wildcard_address_is_refused() {
    let discovery = Site::new().connect();
    for address in ["0.0.0.0:80", "[::]:80"] {
        let error = discovery.register("pay", address).unwrap_err();
        assert!(error.to_string().contains("wildcard"), "{error}");
    }
}
