//! An axum service that a deploy can stop without failing a request or losing a receipt.
//!
//! On SIGTERM it turns not ready, goes on serving for the linger, stops accepting, finishes the
//! requests in flight (which can still submit tasks), and drains its pools.
//!
//! ```sh
//! cargo run --example axum_service -- 127.0.0.1:8080
//! curl -i 127.0.0.1:8080/ready
//! curl -i 127.0.0.1:8080/orders -d 'one teapot'
//! ```

use std::error::Error;
use std::time::Duration;
use std::{env, io, thread};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use pool_factory::{Lifecycle, Phase, PoolFactory};
use tokio::net::TcpListener;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let _lifecycle = Lifecycle::install()?;

    let address = env::args().nth(1).unwrap_or_else(|| "127.0.0.1:0".into());
    let listener = TcpListener::bind(address).await?;
    let app = Router::new().route("/ready", get(ready)).route("/orders", post(order));

    // The pools stay open until the last request in flight has been answered.
    let serving = Lifecycle::hold(Phase::StopIntake, "http")?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, app)
        .with_graceful_shutdown(Lifecycle::started(Phase::StopIntake))
        .await?;
    drop(serving);

    // Unlike the guard's drop, this leaves the runtime free for tasks that need it.
    Lifecycle::stop().await;
    Ok(())
}

async fn ready() -> StatusCode {
    if Lifecycle::is_stopping() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
}

async fn order(order: String) -> StatusCode {
    // `execute` would block the runtime's thread while the pool is full.
    match PoolFactory::get("mail").try_execute(move || send_receipt(&order)) {
        Ok(()) => StatusCode::ACCEPTED,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

fn send_receipt(order: &str) {
    thread::sleep(Duration::from_millis(200));
    println!("sent the receipt for {order:?}");
}
