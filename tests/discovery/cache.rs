//! The client's side: what a cache lists, and when.

use std::time::Duration;

use futures::executor::block_on;
use pool_factory::discovery::{Error, Layout};
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Permission};

use crate::support::{PATIENCE, SERVER, Site, eventually, is_logged, listed, settles_on};

#[test]
fn a_service_that_does_not_exist_is_empty_and_fills_later() {
    let site = Site::new();
    let cache = site.connect().watch("pay").unwrap();
    assert_eq!((cache.addresses().len(), cache.pick()), (0, None));
    assert_eq!(site.stat("pay"), None, "a client writes nothing");

    for _ in 0..2 {
        site.put("pay/a:1", "");
        settles_on(&cache, &["a:1"]);
        site.delete("pay/a:1");
        site.delete("pay");
        settles_on(&cache, &[]);
    }
}

#[test]
fn picks_go_round_and_clones_share_the_turn() {
    let site = Site::new();
    ["pay/a:1", "pay/b:1", "pay/c:1"].iter().for_each(|path| site.put(path, ""));
    let cache = site.connect().watch("pay").unwrap();
    let caches = [cache.clone(), cache];

    let picks: Vec<_> = (0..9).map(|n| caches[n % 2].pick().unwrap().to_string()).collect();

    for window in picks.windows(3) {
        let mut window = window.to_vec();
        window.sort();
        assert_eq!(window, ["a:1", "b:1", "c:1"]);
    }
}

#[test]
fn changes_start_with_the_current_list_and_tell_only_of_differences() {
    let site = Site::new();
    site.put("pay/a:1", "");
    let cache = site.connect().watch("pay").unwrap();
    let mut changes = cache.changes();
    assert_eq!(changes.next_timeout(Duration::ZERO), Some(cache.addresses()));
    assert_eq!(changes.next_timeout(Duration::ZERO), None);

    site.put("pay/A:1", "");
    site.put("payroll/x:1", "");
    site.put("pay/b:1", "");
    assert_eq!(format!("{:?}", changes.next_timeout(PATIENCE).unwrap()), "[a:1, b:1]");

    site.delete("pay/b:1");
    assert_eq!(format!("{:?}", changes.next().unwrap()), "[a:1]");
}

#[test]
fn a_burst_of_changes_ends_in_the_right_list() {
    let site = Site::new();
    let cache = site.builder().layout(Layout::Curator).connect().unwrap().watch("pay").unwrap();
    for port in 1..=200 {
        site.put(&format!("pay/{port}"), &format!(r#"{{"address":"a","port":{port}}}"#));
        if port % 100 != 0 {
            site.delete(&format!("pay/{port}"));
        }
    }
    settles_on(&cache, &["a:100", "a:200"]);
}

#[test]
fn plain_names_as_java_writes_them_are_understood_and_others_skipped_and_logged() {
    let site = Site::new();
    site.create("pay/lock", "", CreateMode::Persistent, Acls::anyone_all());
    site.put("pay/0:0:0:0:0:0:0:1:80", "any data");
    site.put("pay/a:99999", "");
    let cache = site.connect().watch("pay").unwrap();
    assert_eq!(listed(&cache), ["[::1]:80"]);

    site.put("pay/lock/nested:1", "");
    site.put("pay/b:http", "");
    site.put("pay/0.0.0.0:80", "");
    site.put("pay/0:0:0:0:0:0:0:0:80", "");
    site.put("pay/2001:db8::2:80", "");
    settles_on(&cache, &["[2001:db8::2]:80", "[::1]:80"]);
    for name in ["lock", "a:99999", "b:http", "0.0.0.0:80", "0:0:0:0:0:0:0:0:80"] {
        let warning =
            format!("skipping the node \"{}\": invalid address", site.path("pay/") + name);
        is_logged(&[&warning]);
    }
}

#[test]
fn curator_nodes_that_are_malformed_or_unreadable_are_skipped_and_logged() {
    let site = Site::new();
    let faults = [
        ("empty", "", "EOF"),
        ("text", "10.0.0.1", "expected"),
        ("homeless", r#"{"address":null,"port":1}"#, "no address"),
        ("portless", r#"{"address":"a","port":null}"#, "no port"),
        ("wildcard", r#"{"address":"0.0.0.0","port":1}"#, "cannot connect to a wildcard"),
        ("huge", r#"{"address":"a","port":70000}"#, "70000"),
        ("forged", r#"{"address":"a\nERROR","port":1}"#, r"a\nERROR"),
    ];
    faults.iter().for_each(|(name, data, _)| site.put(&format!("pay/{name}"), data));
    let write_only = [Acl::new(Permission::WRITE, AuthId::anyone())];
    site.create("pay/secret", "", CreateMode::Ephemeral, Acls::new(&write_only));
    site.put("pay/1", r#"{"address":"a","port":1,"sslPort":2,"enabled":null,"new":[{"x":1}]}"#);
    site.put("pay/2", r#"{"address":"b","port":null,"sslPort":443}"#);
    site.put("pay/3", r#"{"address":"c","port":1,"enabled":false}"#);

    let cache = site.builder().layout(Layout::Curator).connect().unwrap().watch("pay").unwrap();

    assert_eq!(listed(&cache), ["a:1", "b:443"]);
    for (name, _, fault) in faults.into_iter().chain([("secret", "", "not authorized")]) {
        let warning = format!("skipping the node \"{}\"", site.path("pay/") + name);
        is_logged(&[&warning, fault]);
    }
}

#[test]
fn a_directory_that_may_not_be_read_is_an_error_not_an_empty_list() {
    let site = Site::new();
    let admin_only = [Acl::new(Permission::ADMIN, AuthId::anyone())];
    site.create("pay", "", CreateMode::Persistent, Acls::new(&admin_only));
    let client = site.connect();

    let error = client.watch("pay").unwrap_err();
    assert!(matches!(error, Error::Refused { .. }), "{error}");

    block_on(site.client.set_acl(&site.path("pay"), &Acls::anyone_all(), None)).unwrap();
    let cache = client.watch("pay").unwrap();
    site.put("pay/a:1", "");
    settles_on(&cache, &["a:1"]);
}

#[test]
fn a_watch_lasts_until_its_last_cache_is_dropped() {
    let site = Site::new();
    let client = site.connect();
    let (first, second) = (client.watch("pay").unwrap(), client.watch("pay").unwrap());
    let is_watched = || SERVER.ask("wchp").unwrap().contains(&site.path("pay"));

    drop(first);
    for (path, expected) in [("pay/a:1", &["a:1"][..]), ("pay/b:1", &["a:1", "b:1"])] {
        site.put(path, "");
        settles_on(&second, expected);
    }
    assert!(is_watched());

    drop(second);
    eventually("the watch was removed", || !is_watched());
}

#[tokio::test]
async fn every_call_works_inside_a_single_threaded_runtime() {
    let discovery = Site::new().connect();
    let mut changes = discovery.watch("pay").unwrap().changes();
    assert_eq!(changes.next_async().await.len(), 0);

    let register = async { discovery.register("pay", "a:1").unwrap() };
    let (addresses, ()) = tokio::join!(biased; changes.next_async(), register);
    assert_eq!(addresses.len(), 1);

    drop(discovery);
    assert_eq!(changes.next_async().await.len(), 0);
}
