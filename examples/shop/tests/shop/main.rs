//! The shop against its mocks and a real PostgreSQL.

#[allow(dead_code)]
#[path = "../../../../tests/durable/server.rs"]
mod server;
#[path = "../../../../tests/durable/sqlx/src/support.rs"]
mod support;

mod deploys;
mod http;
mod tasks;
