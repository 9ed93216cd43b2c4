//! A mail sender whose backlog is longer than its grace period, and outlives the restart.
//!
//! ```text
//! cargo run --example mail_outbox -- /tmp/outbox $(seq -f 'user%g@example.com' 5000)   # then Ctrl-C
//! cargo run --example mail_outbox -- /tmp/outbox                                       # sends the rest
//! ```
//!
//! New mail waits in memory, and touches the disk only if the shutdown cannot get to it. So it
//! survives SIGTERM and Ctrl-C, but not `kill -9`: for that, store each mail before queueing it.

mod outbox;

use std::env;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use outbox::{Mail, Outbox};
use pool_factory::{Cancelled, Lifecycle, Phase, PoolConfig, PoolFactory, ShutdownOptions, task};

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = env::args().skip(1);
    let folder = args.next().ok_or("usage: mail_outbox FOLDER [RECIPIENT]...")?;
    let outbox = Arc::new(Outbox::open(folder)?);

    let grace = ShutdownOptions::new().grace(Duration::from_secs(2));
    let _lifecycle = Lifecycle::builder().shutdown(grace).install()?;
    PoolFactory::configure("mail", PoolConfig::new().threads(4))?;
    let pool = PoolFactory::get("mail");

    // If a signal comes during the loop, the process must live until the rest has been stored.
    let queueing = Lifecycle::hold(Phase::Cleanup, "queueing")?;
    let mut backlog = outbox.load()?;
    backlog.extend(args.map(Mail::new));
    println!("queueing {}", backlog.len());
    for mail in backlog {
        // A refusal needs no handling here: `keep` has been called.
        let _ = pool.execute_or((mail, Arc::clone(&outbox)), deliver, keep);
    }
    drop(queueing);

    pool.wait_idle();
    Ok(())
}

fn deliver((mail, outbox): (Mail, Arc<Outbox>)) {
    match send(&mail) {
        Ok(()) => {
            if let Err(error) = outbox.remove(&mail) {
                eprintln!("the mail to {} will be sent again: {error}", mail.to);
            }
        }
        // The pool rescues only what has not started. A task that gives up keeps its own data.
        Err(Cancelled) => keep((mail, outbox)),
    }
}

fn keep((mail, outbox): (Mail, Arc<Outbox>)) {
    if let Err(error) = outbox.store(&mail) {
        eprintln!("the mail to {} is lost: {error}", mail.to);
    }
}

/// Stands in for a mail server: it is slow to connect, and until then it is safe to give up.
fn send(mail: &Mail) -> Result<(), Cancelled> {
    task::sleep(Duration::from_millis(10))?;
    println!("sent {}", mail.to);
    Ok(())
}
