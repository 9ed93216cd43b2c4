//! Pools from a table in the application's own configuration file.
//!
//! ```text
//! cargo run --example config_file --features serde -- examples/config_file/shop.toml
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::{env, fs};

use pool_factory::{PoolFactory, Settings};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    shop: String,
    #[serde(default)]
    background: Settings,
}

fn main() -> ExitCode {
    let Some(path) = env::args().nth(1) else {
        eprintln!("usage: config_file FILE");
        return ExitCode::FAILURE;
    };
    // Returned from `main`, the error would be shown with `Debug`, which hides the faulty line.
    if let Err(error) = run(&path) {
        eprintln!("{path}: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(path: &str) -> Result<(), Box<dyn Error>> {
    let config: Config = toml::from_str(&fs::read_to_string(path)?)?;
    PoolFactory::apply(&config.background)?;

    for pool in PoolFactory::snapshot().pools {
        let (name, threads, queue) = (pool.name, pool.max_threads, pool.queue_capacity);
        println!("{name}: up to {threads} threads and {queue} queued tasks");
    }
    if let Err(error) = PoolFactory::try_get("mial") {
        println!("a typo makes no pool: {error}");
    }
    PoolFactory::try_get("mail")?.execute(move || println!("sent: Welcome to {}", config.shop))?;
    Ok(())
}
