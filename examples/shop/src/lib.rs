//! A small shop on axum, sqlx and PostgreSQL, whose background work outlives deploys and crashes.
//!
//! `routes.rs` pushes tasks in its own transactions, `tasks.rs` runs them, and `services.rs` makes
//! their calls to the outside. `mocks.rs` stands in for the outside.

pub mod mocks;
mod routes;
mod services;
mod tasks;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use pool_factory::durable::Store;
use sqlx::PgPool;

use services::Services;
use tasks::Queues;

/// What a replica needs to know.
pub struct Config {
    /// The database, for the shop's tables and for its queues.
    pub database_url: String,
    /// The URL under which `/mail`, `/search` and `/warehouse` are found.
    pub services_url: String,
    /// How long a cart may stay open before its customer is reminded.
    pub remind_after: Duration,
}

/// What the routes and the tasks share.
struct Shop {
    database: PgPool,
    queues: Queues,
    services: Services,
    remind_after: Duration,
}

/// Creates the tables that are missing, starts to run the stored tasks, and gives the routes.
pub async fn start(config: &Config) -> anyhow::Result<Router> {
    let database = PgPool::connect(&config.database_url).await?;
    sqlx::raw_sql(include_str!("schema.sql")).execute(&database).await?;

    let shop = Arc::new(Shop {
        database,
        queues: Queues::new(&Store::open_async(&config.database_url).await?)?,
        services: Services::new(&config.services_url)?,
        remind_after: config.remind_after,
    });
    tasks::serve(&shop)?;
    Ok(routes::router(shop))
}
