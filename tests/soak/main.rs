//! Random work, checked against a model and against the tasks' own counts.
//!
//! `SOAK_ROUNDS` sets how many rounds each test runs, and `SOAK_SEED` the seed of the first. Each
//! further round takes the next seed, and a failure names its own:
//!
//! ```text
//! SOAK_ROUNDS=100000 SOAK_SEED=1 cargo test --release --test soak
//! ```

#[path = "../support/mod.rs"]
mod support;

mod model;
mod options;
mod storm;
mod ways_in;

use std::env;
use std::panic::catch_unwind;

use fastrand::Rng;

fn setting(variable: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{variable} is no number"));
    env::var(variable).map_or(default, parse)
}

fn run_rounds(default_rounds: u64, round: fn(Rng)) {
    support::keep_warnings_off_stderr();
    let first = setting("SOAK_SEED", 0);
    for seed in (0..setting("SOAK_ROUNDS", default_rounds)).map(|n| first.wrapping_add(n)) {
        let outcome = catch_unwind(|| support::watchdog(move || round(Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "the round with SOAK_SEED={seed} failed");
    }
}

#[test]
fn a_pool_agrees_with_a_simple_model() {
    run_rounds(300, model::round);
}

#[test]
fn tasks_with_options_agree_with_a_simple_model() {
    run_rounds(300, options::round);
}

#[test]
fn a_shutdown_at_a_random_moment_accounts_for_every_task() {
    run_rounds(150, storm::round);
}
