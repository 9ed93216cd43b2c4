//! The engine under loom, which runs each model in the orders that its threads could take, up to a
//! number of preemptions. `LOOM_MAX_PREEMPTIONS` sets another number, and arguments choose models
//! by name.
//!
//! These are the crate's own source files. Only `platform`, `spare`, `sys` and `timer` are others.
//! There is no test harness, since it would also run those files' unit tests, outside any model.

#![allow(dead_code, unused_imports)]

#[path = "../../src/backend/mod.rs"]
mod backend;
#[path = "../../src/shutdown/cleanup.rs"]
mod cleanup;
#[path = "../../src/clock.rs"]
mod clock;
#[path = "../../src/config/mod.rs"]
mod config;
#[path = "../../src/contain.rs"]
mod contain;
#[path = "../../src/engine/mod.rs"]
mod engine;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/pool/hand_over.rs"]
mod hand_over;
#[path = "../../src/job/mod.rs"]
mod job;
#[path = "../../src/ledger/mod.rs"]
mod ledger;
#[path = "../../src/shutdown/quiet.rs"]
mod quiet;
#[path = "../../src/sync/mod.rs"]
mod sync;

mod machine;
mod platform;
mod spare;
mod sys;
mod timer;

#[warn(dead_code, unused_imports)]
mod models;
#[warn(dead_code, unused_imports)]
mod rig;

use std::env;
use std::time::Instant;

fn main() {
    let filters: Vec<_> = env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    for (name, model) in models::ALL {
        if filters.is_empty() || filters.iter().any(|filter| name.contains(filter)) {
            eprint!("{name} ... ");
            let began = Instant::now();
            model();
            eprintln!("ok, {} orders in {:.1?}", machine::take_orders(), began.elapsed());
        }
    }
}
