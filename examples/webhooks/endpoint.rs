//! Stands in for the customers' servers, on loopback. It prints each event that it takes.
//!
//! A customer whose name starts with `down` always answers 503, and one with `gone` answers 410. The
//! others fail one request in twenty.

use std::io;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::post;
use tokio::net::TcpListener;

use crate::outbox::Delivery;

/// Gives its URL.
pub async fn start() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(receive))).into_future());
    Ok(url)
}

async fn receive(body: String) -> StatusCode {
    match serde_json::from_str(&body) {
        Err(_) => StatusCode::BAD_REQUEST,
        Ok(Delivery { customer, .. }) if customer.starts_with("gone") => StatusCode::GONE,
        Ok(Delivery { customer, .. })
            if customer.starts_with("down") || fastrand::u8(..20) == 0 =>
        {
            StatusCode::SERVICE_UNAVAILABLE
        }
        Ok(Delivery { customer, event }) => {
            println!("received {customer:?} {event:?}");
            StatusCode::OK
        }
    }
}
