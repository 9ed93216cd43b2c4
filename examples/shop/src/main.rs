//! One replica of the shop. `README.md` lists its settings.

use std::env;
use std::io::{self, IsTerminal};

use anyhow::Context;
use pool_factory::{Lifecycle, Phase};
use shop::Config;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).init();
    let _lifecycle = Lifecycle::install()?;

    let config = Config {
        database_url: env::var("DATABASE_URL").context("DATABASE_URL must name the database")?,
        services_url: setting("SERVICES_URL", "http://127.0.0.1:9000"),
        remind_after: humantime::parse_duration(&setting("REMIND_AFTER", "1day"))
            .context("REMIND_AFTER must be a duration, such as 30s")?,
    };
    let address = setting("LISTEN", "127.0.0.1:8080");
    let listener =
        TcpListener::bind(&address).await.with_context(|| format!("cannot listen on {address}"))?;
    let routes = shop::start(&config).await?;

    // After SIGTERM, the shutdown waits here until the last request has been answered.
    let serving = Lifecycle::hold(Phase::StopIntake, "http")?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, routes)
        .with_graceful_shutdown(Lifecycle::started(Phase::StopIntake))
        .await?;
    drop(serving);

    // The running tasks need the runtime while they finish.
    Lifecycle::stop().await;
    Ok(())
}

fn setting(name: &str, default: &str) -> String {
    env::var(name).unwrap_or_else(|_| default.into())
}
