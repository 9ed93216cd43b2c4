//! What each queue does. A sandbox's clock makes days pass at once.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, SystemTime};

use pool_factory::durable::{Filter, Queue, Schedule, Store};
use pool_factory::testing::Sandbox;
use reqwest::StatusCode;
use serde_json::{Value, json};
use shop::Config;
use shop::mocks::{self, Call, Mode, Service};
use sqlx::PgPool;

use crate::http::Api;
use crate::server::{SHARED, url};
use crate::support::HOUR;

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);
const OWNER: &str = "owner@example.com";

/// A shop with its own database, mocks and clock.
struct Fixture {
    api: Api,
    mocks: Api,
    calls: Receiver<Call>,
    config: Config,
    store: Store,
    sandbox: Sandbox,
}

impl Fixture {
    async fn start() -> Self {
        static DATABASES: AtomicU32 = AtomicU32::new(0);
        let name = format!("shop_{}", DATABASES.fetch_add(1, Ordering::Relaxed));
        let admin = PgPool::connect(&url(SHARED.port, "postgres")).await.unwrap();
        sqlx::raw_sql(&format!("CREATE DATABASE {name}")).execute(&admin).await.unwrap();

        let (sender, calls) = mpsc::channel();
        let mocks = Api::serve(mocks::router(move |call| _ = sender.send(call))).await;
        let database_url = url(SHARED.port, &name);
        let config = Config { database_url, services_url: mocks.url(), remind_after: DAY };
        let sandbox = Sandbox::new();
        let api = Api::serve(shop::start(&config).await.unwrap()).await;
        let store = Store::open(&config.database_url).unwrap();
        Self { api, mocks, calls, config, store, sandbox }
    }

    fn queue(&self, name: &str) -> Queue<Value> {
        self.store.queue(name).unwrap()
    }

    async fn execute(&self, sql: &str) {
        let database = PgPool::connect(&self.config.database_url).await.unwrap();
        sqlx::raw_sql(sql).execute(&database).await.unwrap();
    }

    /// Lets `time` pass, and gives the calls that have come since the last look.
    async fn all_calls_after(&self, time: Duration) -> Vec<Call> {
        self.sandbox.advance_async(time).await;
        self.calls.try_iter().collect()
    }

    /// The same without the nightly report, which any test may meet.
    async fn calls_after(&self, time: Duration) -> Vec<Call> {
        let mut calls = self.all_calls_after(time).await;
        calls.retain(|call| call.body["to"] != OWNER);
        calls
    }

    async fn bodies_after(&self, time: Duration) -> Vec<Value> {
        self.calls_after(time).await.into_iter().map(|call| call.body).collect()
    }

    /// A new customer's cart. The calls that it took are forgotten.
    async fn cart_of(&self, email: &str) -> i64 {
        let customer = self.api.sign_up(email).await.unwrap();
        let product = self.api.save_product(7, "teapot").await.unwrap();
        let cart = self.api.open_cart(customer, product).await.unwrap();
        assert_eq!(self.calls_after(Duration::ZERO).await.len(), 2);
        cart
    }

    /// Places an order whose webhook gets 429.
    async fn order_while_busy(&self, retry_after: &str) -> Call {
        let cart = self.cart_of("a@example.com").await;
        self.mocks.set_mode("warehouse/busy", retry_after).await;
        self.api.order(cart).await.unwrap();
        let [call] = self.calls_after(Duration::ZERO).await.try_into().unwrap();
        assert_eq!((call.service, call.mode), (Service::Warehouse, Mode::Busy));
        call
    }
}

#[tokio::test]
async fn a_signup_sends_its_mail_only_if_it_commits() {
    let shop = Fixture::start().await;
    // So that the second signup fails at its commit, when it has pushed its mail.
    shop.execute(
        "ALTER TABLE customers DROP CONSTRAINT customers_email_key,
         ADD UNIQUE (email) DEFERRABLE INITIALLY DEFERRED",
    )
    .await;

    shop.api.sign_up("a@example.com").await.unwrap();
    let again = shop.api.sign_up("a@example.com").await.unwrap_err();
    assert_eq!(again.status(), Some(StatusCode::CONFLICT));
    let welcome = json!({ "to": "a@example.com", "text": "Welcome!" });
    assert_eq!(shop.bodies_after(HOUR).await, [welcome]);
}

#[tokio::test]
async fn a_mail_outlasts_an_outage_and_keeps_its_idempotency_key() {
    let shop = Fixture::start().await;
    shop.mocks.set_mode("mail/down", "").await;
    shop.api.sign_up("a@example.com").await.unwrap();
    let failed = shop.calls_after(6 * HOUR).await;
    assert!(failed.len() > 5, "{failed:?}");

    shop.mocks.set_mode("mail/up", "").await;
    let [sent] = shop.calls_after(2 * HOUR).await.try_into().unwrap();
    assert_eq!(sent.mode, Mode::Up);
    assert!(failed.iter().all(|call| call.idempotency_key == sent.idempotency_key));
}

#[tokio::test]
async fn a_mail_that_is_refused_is_a_dead_letter_at_once() {
    let shop = Fixture::start().await;
    shop.mocks.set_mode("mail/refusing", "").await;
    shop.api.sign_up("a@example.com").await.unwrap();
    assert_eq!(shop.calls_after(HOUR).await.len(), 1);
    let letter = shop.queue("mail").dead_letters(0, 1).unwrap().remove(0);
    assert_eq!(letter.error, "mail answered 400 Bad Request");
}

#[tokio::test]
async fn a_webhook_waits_for_the_seconds_in_retry_after_and_counts_no_failure() {
    let shop = Fixture::start().await;
    let first = shop.order_while_busy("3600").await;
    assert_eq!(shop.queue("webhooks").tasks(&Filter::all(), 0, 1).unwrap()[0].attempts, 0);

    shop.mocks.set_mode("warehouse/up", "").await;
    assert!(shop.calls_after(59 * MINUTE).await.is_empty());
    assert_eq!(shop.bodies_after(2 * MINUTE).await, [first.body]);
}

#[tokio::test]
async fn a_webhook_waits_for_the_date_in_retry_after() {
    let shop = Fixture::start().await;
    let first = shop.order_while_busy(&httpdate::fmt_http_date(SystemTime::now() + HOUR)).await;

    shop.mocks.set_mode("warehouse/up", "").await;
    assert!(shop.calls_after(59 * MINUTE).await.is_empty());
    assert_eq!(shop.bodies_after(2 * MINUTE).await, [first.body]);
}

#[tokio::test]
async fn a_webhook_that_is_put_off_for_three_days_is_given_up() {
    let shop = Fixture::start().await;
    shop.order_while_busy(&(20 * HOUR).as_secs().to_string()).await;
    // They come after 20, 40, 60 and 80 hours.
    assert_eq!(shop.calls_after(5 * DAY).await.len(), 4);
    assert_eq!(shop.queue("webhooks").stats().unwrap().dead, 1);
}

#[tokio::test]
async fn a_burst_of_edits_is_indexed_once_with_the_last_name() {
    let shop = Fixture::start().await;
    shop.queue("search").pause().unwrap();
    shop.sandbox.settle_async().await;
    for edit in 1..=20 {
        shop.api.save_product(1, &format!("teapot {edit}")).await.unwrap();
    }
    shop.api.save_product(2, "cup").await.unwrap();
    shop.queue("search").resume().unwrap();

    let mut indexed = shop.bodies_after(MINUTE).await;
    indexed.sort_by_key(|body| body["product"].as_i64());
    let newest =
        [json!({ "product": 1, "name": "teapot 20" }), json!({ "product": 2, "name": "cup" })];
    assert_eq!(indexed, newest);
}

#[tokio::test]
async fn an_open_cart_gets_its_reminder_after_a_day_and_an_order_cancels_it() {
    let shop = Fixture::start().await;
    shop.cart_of("open@example.com").await;
    let ordered = shop.cart_of("ordered@example.com").await;
    assert_eq!(shop.queue("reminders").stats().unwrap().waiting, 2);
    shop.api.order(ordered).await.unwrap();
    assert_eq!(shop.queue("reminders").stats().unwrap().waiting, 1);

    assert_eq!(shop.bodies_after(DAY - MINUTE).await, [json!({ "cart": ordered, "product": 7 })]);
    let reminder = json!({ "to": "open@example.com", "text": "Your cart is waiting." });
    assert_eq!(shop.bodies_after(2 * MINUTE).await, [reminder]);
}

#[tokio::test]
async fn a_reminder_whose_cancel_was_lost_sends_nothing() {
    let shop = Fixture::start().await;
    shop.cart_of("a@example.com").await;
    shop.execute("UPDATE carts SET is_ordered = true").await;
    assert!(shop.calls_after(DAY + MINUTE).await.is_empty());
    assert_eq!(shop.queue("reminders").count(&Filter::all()).unwrap(), 0);
}

#[tokio::test]
async fn two_replicas_send_one_report_at_three_each_night() {
    let shop = Fixture::start().await;
    let _second_replica = shop::start(&shop.config).await.unwrap();
    shop.api.order(shop.cart_of("a@example.com").await).await.unwrap();
    let until = |time| {
        let next = Schedule::cron(time, "Europe/Berlin").unwrap().next_after(shop.sandbox.now());
        next.unwrap().duration_since(shop.sandbox.now()).unwrap_or_default()
    };
    shop.all_calls_after(until("0 12 * * *")).await;

    for _ in 0..3 {
        assert!(shop.all_calls_after(until("0 3 * * *") - MINUTE).await.is_empty());
        let [report] = shop.all_calls_after(2 * MINUTE).await.try_into().unwrap();
        assert_eq!(report.body, json!({ "to": OWNER, "text": "Customers: 1. Orders: 1." }));
    }
}
