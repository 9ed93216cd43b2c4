//! `examples/webhooks` under load, stopped by a signal. Its own logic has tests in its folder.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use libc::SIGTERM;

use crate::programs::End::Signal;
use crate::programs::Program;
use crate::programs::cargo::example;
use crate::support::eventually;

/// As many are down as the service has threads.
const CUSTOMERS: [&str; 5] = ["down-1", "down-2", "ada", "bob", "cy"];

/// How many events of each customer are acknowledged before the signal.
const BEFORE_SIGNAL: usize = 40;

/// Posts the events 0, 1, 2 and so on, until one is not acknowledged.
fn client(address: &str, customer: &str, acknowledged: &AtomicUsize) {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let url = format!("http://{address}/events/{customer}");
    let post = || agent.post(&url).send(acknowledged.load(Relaxed).to_string());
    while post().is_ok_and(|response| response.status() == 202) {
        acknowledged.fetch_add(1, Relaxed);
    }
}

/// Gives its output, and how many events of each customer it acknowledged.
fn under_load(service: &Program, signal: i32) -> (Vec<String>, [usize; 5]) {
    let acknowledged = CUSTOMERS.map(|_| AtomicUsize::new(0));
    let run = thread::scope(|scope| {
        let mut run = service.start();
        let address = run.line_after("listening on ");
        for (customer, count) in CUSTOMERS.iter().zip(&acknowledged) {
            let address = address.clone();
            scope.spawn(move || client(&address, customer, count));
        }
        eventually("all are busy", || {
            acknowledged.iter().all(|it| it.load(Relaxed) >= BEFORE_SIGNAL)
        });
        // Deliveries go on while two customers have a backlog.
        run.line_after("received \"ada\" \"9\"");
        run.signal(signal);
        run.finish()
    });
    assert_eq!(run.end, Signal(signal), "{}", run.stderr);
    (run.stdout, acknowledged.map(AtomicUsize::into_inner))
}

/// The customer's events in the lines of these kinds, in the order printed.
fn events(output: &[String], kinds: &[&str], customer: &str) -> Vec<usize> {
    let lines = output.iter().map(|line| line.split(' ').map(|word| word.trim_matches('"')));
    let event = |words: Vec<&str>| match words[..] {
        [kind, name, event, ..] if kinds.contains(&kind) && name == customer => event.parse().ok(),
        _ => None,
    };
    lines.map(Iterator::collect).filter_map(event).collect()
}

#[test]
fn on_sigterm_each_acknowledged_delivery_is_made_or_rescued_in_order_as_the_report_says() {
    let service = example("webhooks");
    for _ in 0..5 {
        let (output, acknowledged) = under_load(&service, SIGTERM);
        let mut rescued = 0;
        for (customer, count) in CUSTOMERS.into_iter().zip(acknowledged) {
            let all = events(&output, &["received", "undelivered"], customer);
            assert_eq!(all, (0..count).collect::<Vec<_>>(), "{customer}");
            rescued += events(&output, &["undelivered"], customer).len();
        }
        assert!(rescued >= 2 * BEFORE_SIGNAL);
        let report = format!("report: {rescued} dropped, {rescued} rescued, clean: true");
        assert_eq!(output.last(), Some(&report));
    }
}

#[cfg(feature = "sqlite")]
#[test]
fn with_a_store_each_acknowledged_delivery_outlives_sigterm_and_sigkill_in_order() {
    for signal in [SIGTERM, libc::SIGKILL] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("webhooks.db");
        let service = example("webhooks").args(["127.0.0.1:0", path.to_str().unwrap()]);
        let (first, acknowledged) = under_load(&service, signal);

        // A last event for each customer who is up shows when the second run has caught up.
        let mut second = service.start();
        let address = second.line_after("listening on ");
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        for customer in &CUSTOMERS[2..] {
            agent.post(format!("http://{address}/events/{customer}")).send("last").unwrap();
            second.line_after(&format!("received {customer:?} \"last\""));
        }
        second.signal(SIGTERM);
        let second = second.finish().stdout;

        for (customer, count) in CUSTOMERS.into_iter().zip(acknowledged).skip(2) {
            let runs = [&first, &second].map(|run| events(run, &["received"], customer));
            // After a crash an event may come again, and one may have been stored but not acknowledged.
            let mut next = 0;
            for event in runs.concat() {
                assert!(event == next || event < next && signal != SIGTERM, "{customer}: {runs:?}");
                next = next.max(event + 1);
            }
            assert!(
                next == count || next == count + 1 && signal != SIGTERM,
                "{customer}: {runs:?}"
            );
        }
        let store = pool_factory::durable::Store::open(path).unwrap();
        let left = store.queue::<()>("webhooks").unwrap().stats().unwrap();
        let of_those_down = (acknowledged[0] + acknowledged[1]) as u64;
        let unacknowledged = if signal == SIGTERM { 0 } else { 2 };
        assert!(
            (of_those_down..=of_those_down + unacknowledged).contains(&left.waiting),
            "{left:?}"
        );
    }
}
