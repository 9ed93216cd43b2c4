//! Nodes that others may change, and nodes that we may not read.

use futures::executor::block_on;
use pool_factory::discovery::{Error, Layout};
use zookeeper_client::{self as zk, Acl, Acls, AuthId, CreateMode, Permission};

use crate::support::{BRIEF, Site, eventually, is_logged, listed, patient, settles_on};

#[test]
fn a_registration_that_is_overwritten_or_replaced_is_repaired_and_logged() {
    const FOREIGN: &[u8] = br#"{"address":"elsewhere","port":1}"#;
    let site = Site::new();
    let server = site.builder().layout(Layout::Curator).connect().unwrap();
    server.register("pay", "a:1").unwrap();
    let path = site.path(&format!("pay/{}", site.children("pay")[0]));
    let read = || block_on(site.client.get_data(&path)).map(|(data, s)| (data, s.ephemeral_owner));
    let original = read();

    block_on(site.client.set_data(&path, FOREIGN, None)).unwrap();
    eventually("the data came back", || read() == original);
    is_logged(&["WARN", &path, "overwritten"]);

    for mode in [CreateMode::Ephemeral, CreateMode::Persistent] {
        let mut transaction = site.client.new_multi_writer();
        transaction.add_delete(&path, None).unwrap();
        transaction.add_create(&path, FOREIGN, &mode.with_acls(Acls::anyone_all())).unwrap();
        block_on(transaction.commit()).unwrap();
        eventually("the node came back", || read() == original);
    }
    is_logged(&["WARN", &path, "replaced"]);

    block_on(site.client.delete(&path, None)).unwrap();
    eventually("the node came back", || read() == original);
    is_logged(&["WARN", &path, "missing"]);
}

#[test]
fn with_credentials_a_directory_in_which_anybody_can_delete_is_refused() {
    let site = Site::new();
    let server = site.builder().digest("pay", "secret").connect().unwrap();
    let create = Permission::READ | Permission::CREATE;
    for (service, permission, who) in [
        ("all", Permission::ALL, AuthId::anyone()),
        ("delete", create | Permission::DELETE, AuthId::anyone()),
        ("admin", create | Permission::ADMIN, AuthId::anyone()),
        ("network", Permission::ALL, AuthId::new("ip", "0.0.0.0/0")),
    ] {
        site.create(service, "", CreateMode::Persistent, Acls::new(&[Acl::new(permission, who)]));

        let error = server.register(service, "a:1").unwrap_err();

        assert!(matches!(error, Error::Refused { .. }), "{error}");
        assert!(error.to_string().contains(&format!("{:?}", site.path(service))), "{error}");
        assert!(site.children(service).is_empty());
    }
}

#[test]
fn users_with_different_credentials_share_a_new_root_but_not_their_services() {
    let site = Site::new();
    let [pay, cart] = ["pay", "cart"].map(|user| {
        let server = site.builder().digest(user, "secret").connect().unwrap();
        server.register(user, "a:1").unwrap();
        server
    });
    let anonymous = site.connect();
    anonymous.register("search", "a:1").unwrap();

    let error = cart.register("pay", "b:1").unwrap_err();
    assert!(error.to_string().contains(&format!("{:?}", site.path("pay"))), "{error}");
    assert_eq!(block_on(site.client.delete(&site.path("pay/a:1"), None)), Err(zk::Error::NoAuth));
    pay.deregister_all().unwrap();
    assert_eq!(block_on(site.client.delete(&site.path("pay"), None)), Err(zk::Error::NoAuth));
}

#[test]
fn a_running_service_comes_back_with_a_warning_if_its_directory_is_rebuilt_open() {
    let site = Site::new();
    site.put("other/x:1", "");
    let (link, servers) = site.link();
    let builder = patient(&servers).digest("pay", "secret").session_timeout(BRIEF);
    let server = builder.connect().unwrap();
    server.register("pay", "a:1").unwrap();
    link.cut();
    eventually("the session expired", || site.children("pay").is_empty());
    site.delete("pay");
    site.put("pay/b:1", "");

    link.mend();

    eventually("the node came back", || site.stat("pay/a:1").is_some());
    is_logged(&["WARN", &site.path("pay"), "anybody"]);
}

#[test]
fn a_cache_follows_nodes_whose_events_the_server_withholds() {
    let write_only = [Acl::new(Permission::WRITE, AuthId::anyone())];
    let site = Site::new();
    site.create("pay/a:1", "", CreateMode::Ephemeral, Acls::new(&write_only));
    let cache = site.connect().watch("pay").unwrap();
    assert_eq!(listed(&cache), ["a:1"]);

    site.delete("pay/a:1");
    settles_on(&cache, &[]);
    site.create("pay/b:1", "", CreateMode::Ephemeral, Acls::new(&write_only));
    settles_on(&cache, &["b:1"]);
}

#[test]
fn a_cache_drops_a_node_that_became_unreadable_before_it_was_deleted() {
    let site = Site::new();
    site.put("pay/1", r#"{"address":"a","port":1}"#);
    let cache = site.builder().layout(Layout::Curator).connect().unwrap().watch("pay").unwrap();
    assert_eq!(listed(&cache), ["a:1"]);

    let admin_only = [Acl::new(Permission::ADMIN, AuthId::anyone())];
    block_on(site.client.set_acl(&site.path("pay/1"), &admin_only, None)).unwrap();
    site.delete("pay/1");

    settles_on(&cache, &[]);
}

#[test]
fn a_directory_that_becomes_unreadable_is_logged() {
    let site = Site::new();
    site.put("pay/a:1", "");
    let cache = site.connect().watch("pay").unwrap();

    let admin_only = [Acl::new(Permission::ADMIN, AuthId::anyone())];
    block_on(site.client.set_acl(&site.path("pay"), &admin_only, None)).unwrap();

    is_logged(&["WARN", &site.path("pay"), "not authorized", "keeping the last list"]);
    assert_eq!(listed(&cache), ["a:1"]);
}
