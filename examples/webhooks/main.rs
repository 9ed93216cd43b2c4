//! A webhook service. It answers 202 at once, and delivers each customer's events in order, with
//! back-off. A customer who is down holds no thread, and so delays nobody else.
//!
//! ```sh
//! cargo run --example webhooks -- 127.0.0.1:8080
//! curl -i 127.0.0.1:8080/events/ada -d 'order shipped'
//! curl -i 127.0.0.1:8080/events/down-bob -d 'order shipped'
//! ```
//!
//! On SIGTERM it makes the deliveries that it can, and prints the others, in order. With a store they
//! stay there instead, and outlive `kill -9` too:
//!
//! ```sh
//! cargo run --features sqlite --example webhooks -- 127.0.0.1:8080 webhooks.db
//! ```

mod endpoint;
mod outbox;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use outbox::{Customers, Delivery, Outbox};
use pool_factory::{Lifecycle, Phase, Unfinished};
use tokio::net::TcpListener;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let _lifecycle = Lifecycle::install()?;
    Lifecycle::hook(Phase::Cleanup, "report", print_report)?;

    let mut args = env::args().skip(1);
    let listener = TcpListener::bind(args.next().as_deref().unwrap_or("127.0.0.1:0")).await?;
    let customers = Arc::new(Http::new(endpoint::start().await?));
    let outbox = match args.next() {
        None => Outbox::in_memory(customers)?,
        #[cfg(any(feature = "sqlite", feature = "postgres"))]
        Some(store) => Outbox::stored(customers, &store)?,
        #[cfg(not(any(feature = "sqlite", feature = "postgres")))]
        Some(_) => return Err("a store needs the feature `sqlite` or `postgres`".into()),
    };
    let app = Router::new().route("/events/{customer}", post(accept)).with_state(outbox);

    // The pool stays open until the last request in flight has been answered.
    let serving = Lifecycle::hold(Phase::StopIntake, "http")?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, app)
        .with_graceful_shutdown(Lifecycle::started(Phase::StopIntake))
        .await?;
    drop(serving);

    // Unlike the guard's drop, this keeps the runtime, and so the endpoint, going during the drain.
    Lifecycle::stop().await;
    Ok(())
}

async fn accept(
    State(outbox): State<Outbox>,
    Path(customer): Path<String>,
    event: String,
) -> (StatusCode, String) {
    match outbox.accept(Delivery { customer, event }).await {
        Ok(()) => (StatusCode::ACCEPTED, String::new()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    }
}

fn print_report() {
    if let Some(report) = Lifecycle::report() {
        let (dropped, rescued, is_clean) = (report.dropped(), report.rescued(), report.is_clean());
        println!("report: {dropped} dropped, {rescued} rescued, clean: {is_clean}");
    }
}

/// Reaches every customer at one URL. A real service would look each one's up.
struct Http {
    agent: ureq::Agent,
    url: String,
}

impl Http {
    fn new(url: String) -> Self {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        // Well within the grace, so that a delivery under way at SIGTERM ends by itself.
        Self { agent: config.timeout_global(Some(Duration::from_secs(5))).build().into(), url }
    }
}

impl Customers for Http {
    fn post(&self, delivery: &Delivery) -> io::Result<StatusCode> {
        let response = self.agent.post(&self.url).send(serde_json::to_string(delivery)?);
        Ok(response.map_err(ureq::Error::into_io)?.status())
    }

    fn keep(&self, delivery: Delivery, why: Unfinished) {
        println!("undelivered {:?} {:?} {why:?}", delivery.customer, delivery.event);
    }
}
