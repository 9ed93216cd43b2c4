//! How a registered process ends. Each test runs itself again as the child process.

use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{process, thread};

use pool_factory::discovery::{Discovery, Error};
use pool_factory::{AfterSignal, Lifecycle, Phase, PoolFactory};
use zookeeper_client::{Acls, CreateMode};

use crate::child::{as_child, child, ready};
use crate::os;
use crate::support::{BRIEF, PATIENCE, Site, eventually, listed, patient, settles_on};

const LINGER: Duration = Duration::from_secs(3);

#[test]
fn every_ending_deregisters_then_lingers_still_serving_then_drains() {
    if let Some([servers, ending]) = as_child() {
        return serve_until(&servers, &ending);
    }
    let endings = ["signal", "return", "guard", "process::exit", "Lifecycle::exit", "panic"];
    let runs = endings.map(|ending| {
        let site = Site::new();
        site.put("pay/neighbour:1", "");
        let mut server = child(&[&site.servers(), ending]);
        assert_eq!(site.children("pay"), ["a:1", "neighbour:1"]);
        if ending == "signal" {
            server.signal("TERM")
        } else {
            server.send("")
        }
        (ending, site, server)
    });
    for (ending, site, mut server) in runs {
        assert_eq!(server.expect("after deregistering:"), "[neighbour:1] []", "{ending}");
        assert_eq!(server.expect("lingered:"), "true", "{ending}");
        server.expect("drained");
        server.wait();
        assert_eq!(site.stat("pay").unwrap().pzxid, site.stat("cart").unwrap().pzxid, "{ending}");
    }
}

fn serve_until(servers: &str, ending: &str) {
    let lifecycle = Lifecycle::install().unwrap();
    let discovery = patient(servers).connect().unwrap();
    discovery.register("pay", "a:1").unwrap();
    discovery.register("cart", "a:1").unwrap();

    let observer = patient(servers).connect().unwrap();
    let (sender, deregistered) = mpsc::channel();
    let observe = move || {
        let [pay, cart] = ["pay", "cart"].map(|name| observer.watch(name).unwrap().addresses());
        println!("after deregistering: {pay:?} {cart:?}");
        sender.send(Instant::now()).unwrap();
    };
    let last_request = move || {
        println!("lingered: {}", deregistered.recv().unwrap().elapsed() >= LINGER);
        let task = || pool_factory::task::wait_draining(PATIENCE).then(|| println!("drained"));
        drop(PoolFactory::get("io").submit(task).unwrap());
    };
    Lifecycle::hook(Phase::Deregister, "observe", observe).unwrap();
    Lifecycle::hook(Phase::StopIntake, "last request", last_request).unwrap();

    ready();
    match ending {
        "guard" => drop(lifecycle),
        "process::exit" => thread::spawn(|| process::exit(0)).join().unwrap(),
        "Lifecycle::exit" => Lifecycle::exit(0),
        "panic" => panic!("on purpose"),
        _ => {}
    }
}

#[test]
fn a_process_without_a_lifecycle_still_deregisters_when_it_exits() {
    if let Some([servers]) = as_child() {
        let discovery = patient(&servers).connect().unwrap();
        discovery.register("pay", "a:1").unwrap();
        ready();
        process::exit(0);
    }
    let site = Site::new();
    let mut server = child(&[&site.servers()]);
    server.send("");
    assert!(server.wait().success());
    assert_eq!(site.stat("pay/a:1"), None);
}

#[test]
fn when_zookeeper_never_answers_the_pools_still_drain_and_the_outcome_says_what_failed() {
    if let Some([silent, healthy]) = as_child() {
        let builder = Lifecycle::builder().budget(Duration::from_secs(16)).linger(Duration::ZERO);
        let _lifecycle = builder.after_signal(AfterSignal::Return).install().unwrap();
        let _connections = [(silent, "pay"), (healthy, "cart")].map(|(servers, service)| {
            let discovery = patient(&servers).leave_timeout(Duration::MAX).connect().unwrap();
            discovery.register(service, "a:1").unwrap();
            discovery
        });
        PoolFactory::get("io").execute(|| _ = pool_factory::task::wait_draining(PATIENCE)).unwrap();
        println!("ready");
        let outcome = Lifecycle::ended().wait();
        println!("hook: {}", outcome.hooks()[0].end());
        return println!("drained: {}", outcome.report().drained());
    }
    let site = Site::new();
    let (link, silent) = site.link();
    let mut server = child(&[&silent, &site.servers()]);
    link.stall();

    server.signal("TERM");

    let hook = server.expect("hook:");
    let cause = "failed (could not deregister \"pay\" at a:1: no answer from ZooKeeper within";
    assert!(hook.starts_with(cause) && !hook.contains("cart"), "{hook}");
    assert_eq!(server.expect("drained:"), "1");
    assert!(server.wait().success());
    assert_eq!(site.stat("cart/a:1"), None);
}

#[test]
fn a_node_whose_session_expires_during_the_shutdown_does_not_come_back() {
    if let Some([servers, moment]) = as_child() {
        let _lifecycle =
            Lifecycle::builder().budget(PATIENCE * 4).linger(PATIENCE).install().unwrap();
        let builder = patient(&servers).session_timeout(BRIEF).leave_timeout(Duration::ZERO);
        let discovery = builder.connect().unwrap();
        let early = moment == "before-its-hook";
        let slow_hook = move || {
            if early {
                println!("lingering");
                std::thread::sleep(PATIENCE);
            }
        };
        Lifecycle::hook(Phase::Deregister, "slow", slow_hook).unwrap();
        discovery.register("pay", "a:1").unwrap();
        let witness = discovery.watch("witness").unwrap();
        Lifecycle::hook(Phase::Deregister, "tell", || println!("lingering")).unwrap();
        println!("ready");
        for addresses in witness.changes().skip(1) {
            println!("saw {addresses:?}: {:?}", discovery.register("pay", "a:1"));
        }
        return;
    }
    for moment in ["before-its-hook", "after-its-hook"] {
        let site = Site::new();
        let (link, servers) = site.link();
        let server = child(&[&servers, moment]);
        link.cut();
        server.signal("TERM");
        server.expect("lingering");
        eventually("the session expired", || site.stat("pay/a:1").is_none());
        let directory = site.stat("pay");

        link.mend();
        site.put("witness/w:1", "");
        assert_eq!(server.expect("saw [w:1]:"), "Err(ShuttingDown)");
        site.delete("witness/w:1");
        server.expect("saw []");

        assert_eq!(site.stat("pay"), directory);
    }
}

#[test]
fn after_kill_9_the_address_disappears_by_itself() {
    if let Some([servers]) = as_child() {
        let discovery = patient(&servers).session_timeout(BRIEF).connect().unwrap();
        discovery.register("pay", "a:1").unwrap();
        return ready();
    }
    let site = Site::new();
    let cache = site.connect().watch("pay").unwrap();
    let mut server = child(&[&site.servers()]);
    settles_on(&cache, &["a:1"]);

    server.signal("KILL");

    assert_eq!(server.wait().signal(), Some(libc::SIGKILL));
    settles_on(&cache, &[]);
}

#[test]
fn an_old_process_that_ends_after_its_successor_started_leaves_the_new_node() {
    if let Some([servers]) = as_child() {
        let _lifecycle = Lifecycle::builder().linger(Duration::ZERO).install().unwrap();
        let discovery = patient(&servers).connect().unwrap();
        discovery.register("pay", "a:1").unwrap();
        return ready();
    }
    let site = Site::new();
    let mut old = child(&[&site.servers()]);
    let _new = child(&[&site.servers()]);
    let node = site.stat("pay/a:1").unwrap();

    old.signal("TERM");

    assert_eq!(old.wait().signal(), Some(libc::SIGTERM));
    assert_eq!(site.stat("pay/a:1"), Some(node));
}

#[test]
fn a_forked_child_is_refused_and_leaves_its_parents_nodes_alone() {
    if let Some([servers]) = as_child() {
        let discovery = patient(&servers).connect().unwrap();
        discovery.register("pay", "a:1").unwrap();
        let cache = discovery.watch("pay").unwrap();
        let Some(forked) = os::fork() else {
            let refusals = [
                discovery.register("pay", "b:1"),
                discovery.deregister_all(),
                discovery.watch("pay").map(drop),
                Discovery::connect(&servers).map(drop),
            ];
            let fine =
                refusals.iter().all(|r| *r == Err(Error::Forked)) && listed(&cache) == ["a:1"];
            drop((discovery, cache));
            process::exit(if fine { 0 } else { 1 });
        };
        assert!(os::wait(forked).success());
        return ready();
    }
    let site = Site::new();
    let _server = child(&[&site.servers()]);
    assert_eq!(site.children("pay"), ["a:1"]);
}

#[test]
fn a_process_whose_only_registration_was_refused_does_not_linger() {
    if let Some([servers]) = as_child() {
        let builder = Lifecycle::builder().after_signal(AfterSignal::Return);
        let _lifecycle = builder.install().unwrap();
        let discovery = patient(&servers).connect().unwrap();
        assert!(matches!(discovery.register("pay", "a:1"), Err(Error::Refused { .. })));
        println!("ready");
        return println!("lingered: {}", Lifecycle::stop().wait().elapsed() >= LINGER);
    }
    let site = Site::new();
    site.create("pay", "", CreateMode::Persistent, Acls::anyone_read());
    assert_eq!(child(&[&site.servers()]).expect("lingered:"), "false");
}

#[test]
fn the_linger_counts_from_a_deletion_that_comes_late() {
    if let Some([servers, direct]) = as_child() {
        let _lifecycle = Lifecycle::builder().budget(PATIENCE * 2).install().unwrap();
        let discovery = patient(&servers).leave_timeout(Duration::ZERO).connect().unwrap();
        discovery.register("pay", "a:1").unwrap();
        Lifecycle::hook(Phase::Deregister, "tell", || println!("the hook gave up")).unwrap();
        let cache = patient(&direct).connect().unwrap().watch("pay").unwrap();
        let (sender, last_listed) = mpsc::channel();
        let report = move || {
            let last_listed: Instant = last_listed.recv().unwrap();
            println!("lingered: {}", last_listed.elapsed() >= LINGER);
        };
        Lifecycle::hook(Phase::StopIntake, "report", report).unwrap();
        ready();
        assert_eq!(listed(&cache), ["a:1"]);
        sender.send(Instant::now()).unwrap();
        println!("still listed");
        return drop(Lifecycle::ended().wait());
    }
    let site = Site::new();
    let (link, servers) = site.link();
    let mut server = child(&[&servers, &site.servers()]);
    link.cut();
    server.signal("TERM");
    server.expect("the hook gave up");
    link.wait_for_attempt();
    server.send("");
    server.expect("still listed");

    link.mend();

    assert_eq!(server.expect("lingered:"), "true");
}

#[test]
fn a_connection_dropped_while_zookeeper_is_dead_leaves_the_wait_and_the_report_to_the_hook() {
    if let Some([servers]) = as_child() {
        let builder = Lifecycle::builder().budget(Duration::from_secs(9)).linger(Duration::ZERO);
        let _lifecycle = builder.after_signal(AfterSignal::Return).install().unwrap();
        // If the drop waited for the leave timeout, it would never return.
        let discovery = patient(&servers).leave_timeout(Duration::MAX).connect().unwrap();
        discovery.register("pay", "a:1").unwrap();
        ready();
        drop(discovery);
        return println!("hook: {}", Lifecycle::stop().wait().hooks()[0].end());
    }
    let site = Site::new();
    let (link, servers) = site.link();
    let mut server = child(&[&servers]);
    link.cut();

    server.send("");

    let hook = server.expect("hook:");
    assert!(hook.starts_with("failed (could not deregister \"pay\" at a:1"), "{hook}");
}
