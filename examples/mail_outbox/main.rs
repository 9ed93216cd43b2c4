//! A mail sender whose backlog outlives Ctrl-C, a deploy and `kill -9`.
//!
//! ```text
//! cargo run --release --features sqlite --example mail_outbox
//! ```
//!
//! That queues 1,000 mails if the outbox is empty. Stop it in any way you like, and run it again: it
//! sends the rest. To choose the store and the recipients, add `-- STORE [RECIPIENT]...`.

use std::error::Error;
use std::time::Duration;
use std::{env, thread};

use pool_factory::durable::{Queue, Store};
use pool_factory::{Cancelled, Lifecycle, PoolConfig, PoolFactory, task};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Mail {
    to: String,
}

fn main() -> Result<(), Box<dyn Error>> {
    let _lifecycle = Lifecycle::install()?;
    PoolFactory::configure("mail", PoolConfig::new().threads(4))?;

    let mut args = env::args().skip(1);
    let address = args.next();
    let store = Store::open(address.as_deref().unwrap_or("mail_outbox.db"))?;
    let outbox: Queue<Mail> = store.queue("mail")?;

    let mut recipients: Vec<_> = args.collect();
    if address.is_none() && unsent(&outbox)? == 0 {
        recipients.extend((1..=1000).map(|number| format!("user{number}@example.com")));
    }
    outbox.push_all(recipients.into_iter().map(|to| Mail { to }))?;
    println!("unsent: {}", unsent(&outbox)?);

    outbox.serve(&PoolFactory::get("mail"), send)?;
    // A service would go about its business here. This program ends when the outbox is empty.
    while unsent(&outbox)? > 0 {
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

fn unsent(outbox: &Queue<Mail>) -> Result<u64, Box<dyn Error>> {
    let stats = outbox.stats()?;
    Ok(stats.waiting + stats.running)
}

/// Stands in for a mail server: it is slow to connect, and until then it is safe to give up.
fn send(mail: Mail) -> Result<(), Cancelled> {
    task::sleep(Duration::from_millis(10))?;
    println!("sent {}", mail.to);
    Ok(())
}
