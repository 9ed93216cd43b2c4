//! This crate, as shipped, beside its peers: `cargo bench --bench pools`.
//!
//! Words after `--` pick the rows whose names contain one of them. `--chart` also redraws
//! `docs/chart.svg`.

mod chart;
mod draining;
mod extras;
mod jdk;
mod peers;
mod race;
mod tally;
mod throughput;

use std::time::Duration;
use std::{env, fs, thread};

use metrics_exporter_prometheus::PrometheusBuilder;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (flags, filters): (Vec<_>, Vec<_>) =
        env::args().skip(1).partition(|it| it.starts_with("--"));

    // A service has a recorder, and an exporter that tidies its histograms.
    let recorder = PrometheusBuilder::new().install_recorder()?;
    thread::spawn(move || {
        loop {
            thread::sleep(Duration::from_secs(5));
            recorder.run_upkeep();
        }
    });

    let mut races = race::Races::new(filters);
    throughput::run(&mut races);
    draining::run(&mut races);
    extras::run(&mut races);

    if flags.iter().any(|flag| flag == "--chart") {
        fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/chart.svg"), chart::draw(&races))?;
    }
    Ok(())
}
