//! Both directions against Apache Curator's `ServiceDiscovery`.

use pool_factory::discovery::Layout;

use crate::process::Process;
use crate::support::{Site, settles_on};
use crate::zookeeper::java_with_curator;

/// Curator, watching `pay`.
fn curator(site: &Site) -> Process {
    // The Java client needs its chroot to exist.
    site.put("other/x", "");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/discovery/CuratorPeer.java");
    let mut java = java_with_curator();
    let peer =
        Process::spawn(java.args(["-XX:TieredStopAtLevel=1", source, &site.servers(), "pay"]));
    peer.expect("ready");
    peer
}

#[test]
fn curator_sees_our_instances_come_and_go() {
    let site = Site::new();
    let curator = curator(&site);
    let server = site.builder().layout(Layout::Curator).connect().unwrap();

    server.register("pay", "10.0.0.1:8004").unwrap();
    server.register("pay", "[::1]:8005").unwrap();
    curator.expect(
        "cache [pay 10.0.0.1 8004 DYNAMIC enabled recent, pay ::1 8005 DYNAMIC enabled recent]",
    );

    server.deregister_all().unwrap();
    curator.expect("cache []");
}

#[test]
fn we_see_curators_instances_come_hide_and_go() {
    let site = Site::new();
    let mut curator = curator(&site);
    let cache = site.builder().layout(Layout::Curator).connect().unwrap().watch("pay").unwrap();

    for (command, expected) in [
        ("register pay 10.0.0.1 1", &["10.0.0.1:1"][..]),
        ("register pay 2001:db8:0:0:0:0:0:1%eth0 2", &["10.0.0.1:1", "[2001:db8::1]:2"]),
        ("disable pay 10.0.0.1 1", &["[2001:db8::1]:2"]),
        ("enable pay Moved.internal 1", &["[2001:db8::1]:2", "moved.internal:1"]),
        ("unregister pay 2001:db8:0:0:0:0:0:1%eth0 2", &["moved.internal:1"]),
    ] {
        curator.send(command);
        settles_on(&cache, expected);
    }
}
