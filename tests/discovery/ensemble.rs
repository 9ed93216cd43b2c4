//! A deploy while one server of an ensemble is frozen.

use std::time::Duration;

use pool_factory::discovery::Discovery;
use tempfile::NamedTempFile;

use crate::child::{as_child, child};
use crate::client::under_load;
use crate::link::Link;
use crate::support::{PATIENCE, QUICK_START, Site, ensemble_settings, patient};
use crate::zookeeper::{ZooKeeper, free_port};
use crate::{SERVICE, server};

/// The services and the clients have the default settings.
#[test]
fn no_call_fails_when_services_leave_through_a_frozen_follower() {
    if let Some([servers, address, receipts]) = as_child() {
        return server::run(&servers, &address, &receipts).unwrap();
    }
    let settings = ensemble_settings(|_| free_port());
    let mut ensemble = [1, 2, 3].map(|id| ZooKeeper::spawn(id, &settings, &[QUICK_START]));
    ensemble.iter().for_each(ZooKeeper::wait_until_serving);
    ensemble.sort_by_cached_key(|member| member.ask("srvr").unwrap().contains("Mode: leader"));
    let [follower, _, leader] = &ensemble;
    let receipts = NamedTempFile::new().unwrap();
    let start = |servers: &str| {
        let address = format!("127.0.0.1:{}", free_port());
        child(&[servers, &address, receipts.path().to_str().unwrap()])
    };

    // While the other links are cut, everybody who has the whole list connects to the follower.
    let links = ensemble.each_ref().map(|member| Link::to(member.address()));
    let servers = links.each_ref().map(Link::address).join(",");
    links[1..].iter().for_each(Link::cut);
    let _staying = start(&leader.address());
    let mut leaving = [(); 4].map(|()| start(&servers));
    let [on_leader, on_follower] = [leader.address(), servers].map(|servers| {
        let cache = Discovery::connect(&servers).unwrap().watch(SERVICE).unwrap();
        assert!(cache.wait_until(PATIENCE, |addresses| addresses.len() == 5));
        cache
    });
    links[1..].iter().for_each(Link::mend);

    let mut inner = None;
    let outer = under_load(&on_leader, || {
        inner = Some(under_load(&on_follower, || {
            follower.freeze();
            leaving.iter().for_each(|service| service.signal("TERM"));
            leaving.iter_mut().for_each(|service| _ = service.wait());
        }));
    });

    let tallies = [("leader", outer), ("frozen follower", inner.unwrap())];
    for (place, tally) in &tallies {
        println!("client on the {place}: {} of {} calls failed", tally.failed(), tally.sent);
    }
    assert!(tallies.iter().all(|(_, tally)| tally.sent > 0 && tally.failed() == 0));
}

#[test]
fn a_deregistration_passes_silent_servers_without_waiting_for_each_to_time_out() {
    let site = Site::new();
    let links = [(); 6].map(|()| site.link().0);
    let servers = links.each_ref().map(Link::address).join(",") + &site.chroot;
    links[1..].iter().for_each(Link::cut);
    // With five silent servers, an idle connection may need 10 s to find the sixth.
    let server = patient(&servers).leave_timeout(Duration::from_secs(9)).connect().unwrap();
    server.register("pay", "a:1").unwrap();
    links[1..].iter().for_each(Link::mend);
    links[..5].iter().for_each(Link::stall);

    server.deregister_all().unwrap();

    assert_eq!(site.stat("pay/a:1"), None);
}
