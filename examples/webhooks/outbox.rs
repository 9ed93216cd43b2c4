//! The service's own logic: what is delivered when, and what becomes of the rest.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
use pool_factory::durable::{Queue, Store};
use pool_factory::{Backoff, OnShutdown, Pool, PoolConfig, PoolFactory, Unfinished, task};
use serde::{Deserialize, Serialize};

pub const POOL: &str = "webhooks";
pub const THREADS: usize = 2;

/// Past this backlog in memory, a customer's events are refused. The others' are not.
pub const MOST_FOR_A_CUSTOMER: usize = 10_000;

#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub customer: String,
    pub event: String,
}

/// The world outside, which the tests replace.
pub trait Customers: Send + Sync {
    fn post(&self, delivery: &Delivery) -> io::Result<StatusCode>;

    /// Takes a delivery that will not be made.
    fn keep(&self, delivery: Delivery, why: Unfinished);
}

#[derive(Clone)]
pub enum Outbox {
    InMemory(Pool, Arc<dyn Customers>),
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    Stored(Queue<Delivery>),
}

impl Outbox {
    pub fn in_memory(customers: Arc<dyn Customers>) -> Result<Self, Box<dyn Error>> {
        Ok(Self::InMemory(pool()?, customers))
    }

    /// A delivery that fails for good becomes a dead letter in the store.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn stored(customers: Arc<dyn Customers>, store: &str) -> Result<Self, Box<dyn Error>> {
        let queue = Store::open(store)?.queue("webhooks")?.retry(delays());
        queue.serve(&pool()?, move |delivery| deliver(&*customers, &delivery))?;
        Ok(Self::Stored(queue))
    }

    /// After `Ok`, the delivery is either made or kept.
    pub async fn accept(&self, delivery: Delivery) -> Result<(), Box<dyn Error>> {
        let customer = delivery.customer.clone();
        match self {
            Self::InMemory(pool, customers) => {
                let (customers, keeper) = (Arc::clone(customers), Arc::clone(customers));
                pool.task_with(delivery, move |delivery| deliver(&*customers, delivery))
                    .key(customer)
                    .retry(delays())
                    .rescue(move |delivery, why| keeper.keep(delivery, why))
                    .try_execute()?;
            }
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            Self::Stored(queue) => queue.task(&delivery).key(customer).push_async().await?,
        }
        Ok(())
    }
}

fn pool() -> Result<Pool, pool_factory::Error> {
    let config = PoolConfig::new().max_threads(THREADS).key_capacity(MOST_FOR_A_CUSTOMER);
    // A deploy should not wait for a customer who is down.
    PoolFactory::configure(POOL, config.on_shutdown(OnShutdown::DiscardDelayed))?;
    PoolFactory::try_get(POOL)
}

/// From 100 ms up to an hour, for 19 to 26 hours in all.
fn delays() -> Backoff {
    Backoff::new(40).limit(Duration::from_secs(3600))
}

fn deliver(customers: &dyn Customers, delivery: &Delivery) -> io::Result<()> {
    let status = customers.post(delivery)?;
    if status.is_success() {
        return Ok(());
    }
    if status == StatusCode::GONE {
        task::give_up();
    }
    Err(io::Error::other(format!("{:?} answered {status}", delivery.customer)))
}
