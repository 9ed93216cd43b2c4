//! Serves the pools' metrics to Prometheus on loopback, under a light load, and then stops.
//!
//! ```text
//! cargo run --release --example metrics          # for 10 seconds
//! cargo run --release --example metrics -- 60    # for a minute
//! ```
//!
//! It prints the address to scrape, and at the end the final counts.

use std::env;
use std::error::Error;
use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;
use pool_factory::{Overflow, PoolConfig, PoolFactory, task};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let seconds = env::args().nth(1).map_or(Ok(10), |text| text.parse());
    let seconds = seconds.map_err(|_| "the argument is how many seconds to serve for")?;

    // This works before or after the pools are made.
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    // Without the upkeep, the exporter keeps every sample of a histogram until it is scraped.
    let upkeep = prometheus.clone();
    let period = Duration::from_secs(5);
    PoolFactory::get("io").schedule_at_fixed_rate(period, period, move || upkeep.run_upkeep())?;

    // A pool too small for its load, so that there are rejections to see.
    let small = PoolConfig::new().max_threads(1).queue_capacity(10).overflow(Overflow::Reject);
    PoolFactory::configure("mail", small)?;
    PoolFactory::get("load").execute(make_load)?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    println!("serving http://{}/metrics for {seconds} s", listener.local_addr()?);
    let scraped = prometheus.clone();
    let app = Router::new().route("/metrics", get(move || async move { scraped.render() }));
    let server = axum::serve(listener, app).into_future();
    if let Ok(stopped_early) = tokio::time::timeout(Duration::from_secs(seconds), server).await {
        stopped_early?;
    }

    let report = tokio::task::spawn_blocking(PoolFactory::shutdown_all).await?;
    println!("\n{report}\n");
    let text = prometheus.render();
    let counts = text.lines().filter(|line| line.starts_with("pool_factory_tasks_"));
    counts.filter(|line| !line.ends_with(" 0")).for_each(|line| println!("{line}"));
    Ok(())
}

fn make_load() {
    let wait = |millis| move || _ = task::sleep(Duration::from_millis(millis));
    while !task::wait_draining(Duration::from_millis(10)) {
        // Refusals show in the metrics, which is all that this example wants of them.
        let _ = PoolFactory::get("io").execute(wait(30));
        let _ = PoolFactory::get("mail").execute(wait(25));
        let _ = PoolFactory::get("cpu").execute(|| _ = (0..100_000).map(black_box).sum::<u64>());
    }
}
