//! The shop's queues, and what their tasks do.

use std::sync::Arc;
use std::time::Duration;

use pool_factory::PoolFactory;
use pool_factory::durable::{Attempt, Error, Queue, Schedule, Store};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Shop;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct Mail {
    pub to: String,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub cart: i64,
    pub product: i64,
}

pub struct Queues {
    pub mail: Queue<Mail>,
    pub webhooks: Queue<Order>,
    /// The ids of products that have changed.
    pub search: Queue<i64>,
    /// The ids of carts.
    pub reminders: Queue<i64>,
    reports: Queue<()>,
}

impl Queues {
    pub fn new(store: &Store) -> Result<Self, Error> {
        Ok(Self {
            mail: store.queue("mail")?.concurrency(20).timeout(TIMEOUT),
            webhooks: store.queue("webhooks")?.concurrency(500).timeout(TIMEOUT),
            search: store.queue("search")?.concurrency(8).timeout(TIMEOUT),
            reminders: store.queue("reminders")?.concurrency(8).timeout(TIMEOUT),
            reports: store.queue("reports")?.timeout(10 * TIMEOUT),
        })
    }
}

/// Runs the tasks on this runtime, until the process shuts down.
pub fn serve(shop: &Arc<Shop>) -> Result<(), Error> {
    let Queues { mail, webhooks, search, reminders, reports } = &shop.queues;
    let pool = PoolFactory::get("tasks");

    let state = Arc::clone(shop);
    mail.serve_async(&pool, move |mail, attempt| send(state.clone(), mail, attempt))?;
    let state = Arc::clone(shop);
    webhooks.serve_async(&pool, move |order, attempt| announce(state.clone(), order, attempt))?;
    let state = Arc::clone(shop);
    search.serve_async(&pool, move |product, attempt| index(state.clone(), product, attempt))?;
    let state = Arc::clone(shop);
    reminders.serve_async(&pool, move |cart, attempt| remind(state.clone(), cart, attempt))?;
    let state = Arc::clone(shop);
    reports.serve_async(&pool, move |(), attempt| report(state.clone(), attempt))?;

    // Every replica declares the schedule, and each night one of them runs it.
    reports.recur("nightly", Schedule::cron("0 3 * * *", "Europe/Berlin")?, &())
}

async fn send(shop: Arc<Shop>, mail: Mail, attempt: Attempt) -> anyhow::Result<()> {
    shop.services.post("mail", &mail, &attempt).await
}

async fn announce(shop: Arc<Shop>, order: Order, attempt: Attempt) -> anyhow::Result<()> {
    shop.services.post("warehouse", &order, &attempt).await
}

/// It reads the product when it runs, so even a late retry sends the newest name.
async fn index(shop: Arc<Shop>, product: i64, attempt: Attempt) -> anyhow::Result<()> {
    let name: String = sqlx::query_scalar("SELECT name FROM products WHERE id = $1")
        .bind(product)
        .fetch_one(&shop.database)
        .await?;
    shop.services.post("search", &json!({ "product": product, "name": name }), &attempt).await
}

async fn remind(shop: Arc<Shop>, cart: i64, attempt: Attempt) -> anyhow::Result<()> {
    let email = sqlx::query_scalar(
        "SELECT email FROM carts JOIN customers ON customers.id = customer
         WHERE carts.id = $1 AND NOT is_ordered",
    )
    .bind(cart)
    .fetch_optional(&shop.database)
    .await?;
    let Some(to) = email else { return Ok(()) };
    send(shop, Mail { to, text: "Your cart is waiting.".into() }, attempt).await
}

async fn report(shop: Arc<Shop>, attempt: Attempt) -> anyhow::Result<()> {
    let (customers, orders): (i64, i64) = sqlx::query_as(
        "SELECT (SELECT count(*) FROM customers), (SELECT count(*) FROM carts WHERE is_ordered)",
    )
    .fetch_one(&shop.database)
    .await?;
    let text = format!("Customers: {customers}. Orders: {orders}.");
    send(shop, Mail { to: "owner@example.com".into(), text }, attempt).await
}
