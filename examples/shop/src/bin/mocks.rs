//! Runs the mocks of the shop's services, and prints each call that they get.

use std::env;

use shop::mocks::{self, Call};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let address = env::args().nth(1).unwrap_or_else(|| "127.0.0.1:9000".into());
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    let routes = mocks::router(|Call { service, mode, idempotency_key, body }| {
        println!("{service:?} {mode:?} {idempotency_key} {body}");
    });
    Ok(axum::serve(listener, routes).await?)
}
