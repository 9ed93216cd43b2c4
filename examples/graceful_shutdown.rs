//! A small order service that is shut down with work still in flight.
//!
//! Each order is saved on `io`, signed on `cpu` and confirmed on `mail`, each step submitting the
//! next. The shutdown begins as soon as the last order is in, and every order still gets through.
//!
//! ```text
//! cargo run --example graceful_shutdown
//! cargo run --example graceful_shutdown -- --slow-mail
//! ```
//!
//! With `--slow-mail` the mail server crawls and the deadline is short. The report then names the
//! line that lost work, and the receipts that were not sent are kept for the next start.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io, process};

use pool_factory::{PoolConfig, PoolFactory, ShutdownOptions, task};
use sha2::{Digest, Sha256};

const ORDERS: u32 = 400;

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

struct Shop {
    folder: PathBuf,
    mail_delay: Duration,
}

struct Receipt {
    shop: Arc<Shop>,
    order: u32,
    signature: String,
}

fn main() -> Outcome {
    let (mail_delay, options) = match env::args().nth(1).as_deref() {
        None => (Duration::from_millis(5), ShutdownOptions::new()),
        Some("--slow-mail") => {
            (Duration::from_millis(150), ShutdownOptions::new().grace(Duration::from_secs(2)))
        }
        Some(other) => {
            eprintln!("unknown argument {other:?}; the only one is --slow-mail");
            process::exit(2);
        }
    };
    let folder = tempfile::tempdir()?;
    for part in ["orders", "sent", "unsent"] {
        fs::create_dir(folder.path().join(part))?;
    }
    let shop = Arc::new(Shop { folder: folder.path().to_owned(), mail_delay });

    // "cpu" needs no settings: it gets one thread a core.
    PoolFactory::configure("io", PoolConfig::new().max_threads(8))?;
    PoolFactory::configure("mail", PoolConfig::new().max_threads(4))?;

    for order in 0..ORDERS {
        let shop = Arc::clone(&shop);
        PoolFactory::get("io").execute_fallible(move || save(shop, order))?;
    }
    println!("{ORDERS} orders taken; shutting down\n");
    let report = PoolFactory::shutdown_all_with(options);
    println!("{report}\n");

    let count = |part| count_files(&shop.folder.join(part));
    println!(
        "on disk: {} orders, {} receipts sent, {} kept for the next start",
        count("orders")?,
        count("sent")?,
        count("unsent")?,
    );
    Ok(())
}

fn save(shop: Arc<Shop>, order: u32) -> Outcome {
    let path = shop.folder.join(format!("orders/{order}"));
    fs::write(&path, format!("order {order}: one teapot\n").repeat(500))?;
    // Intake has closed to outsiders by now, but a task's follow-ups are still accepted.
    PoolFactory::get("cpu").execute_fallible(move || sign(shop, order, &path))?;
    Ok(())
}

fn sign(shop: Arc<Shop>, order: u32, path: &Path) -> Outcome {
    let digest = (0..100).fold(Sha256::digest(fs::read(path)?), |it, _| Sha256::digest(it));
    let signature = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    // Exactly one of `send` and `keep` gets the receipt.
    PoolFactory::get("mail").execute_or(Receipt { shop, order, signature }, send, keep)?;
    Ok(())
}

fn send(receipt: Receipt) {
    // The wait for the mail server, which the deadline cuts short.
    match task::sleep(receipt.shop.mail_delay) {
        Ok(()) => receipt.file_under("sent"),
        Err(_cancelled) => keep(receipt),
    }
}

fn keep(receipt: Receipt) {
    receipt.file_under("unsent");
}

impl Receipt {
    fn file_under(&self, part: &str) {
        let path = self.shop.folder.join(format!("{part}/{}", self.order));
        if let Err(error) = fs::write(&path, &self.signature) {
            eprintln!("cannot write {}: {error}", path.display());
        }
    }
}

fn count_files(folder: &Path) -> io::Result<usize> {
    Ok(fs::read_dir(folder)?.count())
}
