//! The outbox in a sandbox: no network, no sleeping, and each test has its own pool.
//!
//! `cargo test --example webhooks`

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use futures_lite::future::block_on;
use pool_factory::testing::Sandbox;
use pool_factory::{PoolFactory, Unfinished};

use crate::outbox::{Customers, Delivery, MOST_FOR_A_CUSTOMER, Outbox, POOL, THREADS};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Fake {
    /// Everybody else answers 200.
    answers: Mutex<HashMap<String, StatusCode>>,
    log: Mutex<Vec<String>>,
}

impl Fake {
    fn answer(&self, customer: &str, status: StatusCode) {
        self.answers.lock().unwrap().insert(customer.into(), status);
    }

    fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock().unwrap())
    }
}

impl Customers for Fake {
    fn post(&self, delivery: &Delivery) -> io::Result<StatusCode> {
        let status = self.answers.lock().unwrap().get(&delivery.customer).copied();
        let status = status.unwrap_or(StatusCode::OK);
        if status.is_success() {
            self.log.lock().unwrap().push(format!("{} made", delivery.event));
        }
        Ok(status)
    }

    fn keep(&self, delivery: Delivery, why: Unfinished) {
        self.log.lock().unwrap().push(format!("{} {why:?}", delivery.event));
    }
}

fn start() -> (Sandbox, Arc<Fake>, Outbox) {
    let (sandbox, fake) = (Sandbox::new(), Arc::<Fake>::default());
    (sandbox, fake.clone(), Outbox::in_memory(fake).unwrap())
}

fn accepts(outbox: &Outbox, customer: &str, events: &[&str]) -> bool {
    let delivery = |event: &str| Delivery { customer: customer.into(), event: event.into() };
    events.iter().all(|event| block_on(outbox.accept(delivery(event))).is_ok())
}

#[test]
fn as_many_customers_down_as_there_are_threads_delay_nobody_else() {
    let (sandbox, fake, outbox) = start();
    for customer in (0..THREADS).map(|number| format!("customer {number}")) {
        fake.answer(&customer, StatusCode::SERVICE_UNAVAILABLE);
        assert!(accepts(&outbox, &customer, &["x", "y"]));
    }
    assert!(accepts(&outbox, "ada", &["a", "b"]));
    sandbox.settle();
    assert_eq!(fake.take_log(), ["a made", "b made"]);
}

#[test]
fn a_customer_who_comes_back_gets_the_backlog_in_order() {
    let (sandbox, fake, outbox) = start();
    fake.answer("ada", StatusCode::BAD_GATEWAY);
    assert!(accepts(&outbox, "ada", &["a", "b", "c"]));
    sandbox.advance(12 * HOUR);
    assert!(fake.take_log().is_empty());

    fake.answer("ada", StatusCode::OK);
    sandbox.advance(HOUR);
    assert_eq!(fake.take_log(), ["a made", "b made", "c made"]);
}

#[test]
fn a_delivery_is_kept_after_about_a_day_of_retries() {
    let (sandbox, fake, outbox) = start();
    fake.answer("ada", StatusCode::BAD_GATEWAY);
    assert!(accepts(&outbox, "ada", &["a"]));
    sandbox.advance(Duration::MAX);
    assert_eq!(fake.take_log(), ["a Failed"]);
    assert!((19 * HOUR..26 * HOUR).contains(&sandbox.elapsed()), "{:?}", sandbox.elapsed());
}

#[test]
fn an_endpoint_that_is_gone_is_not_tried_again() {
    let (sandbox, fake, outbox) = start();
    fake.answer("ada", StatusCode::GONE);
    assert!(accepts(&outbox, "ada", &["a"]));
    sandbox.settle();
    assert_eq!(fake.take_log(), ["a Failed"]);
    assert_eq!(PoolFactory::get(POOL).stats().retried, 0);
}

#[test]
fn one_customers_backlog_leaves_room_for_the_others() {
    let (_sandbox, fake, outbox) = start();
    fake.answer("ada", StatusCode::BAD_GATEWAY);
    assert!(accepts(&outbox, "ada", &vec!["a"; MOST_FOR_A_CUSTOMER]));
    assert!(!accepts(&outbox, "ada", &["one too many"]));
    assert!(accepts(&outbox, "bob", &["b"]));
}

#[test]
fn a_shutdown_keeps_the_backlog_in_order_and_takes_no_more() {
    let (sandbox, fake, outbox) = start();
    fake.answer("ada", StatusCode::BAD_GATEWAY);
    assert!(accepts(&outbox, "ada", &["a", "b", "c"]));
    sandbox.settle();

    let report = PoolFactory::shutdown_all();
    assert_eq!(fake.take_log(), ["a Dropped", "b Dropped", "c Dropped"]);
    assert!(report.is_clean() && report.rescued() == 3, "{report}");
    assert!(!accepts(&outbox, "bob", &["too late"]));
}
