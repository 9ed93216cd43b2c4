//! A shared library that uses a pool, and tidies up so that its host can unload it.

use pool_factory::{Lifecycle, Phase, PoolFactory};

#[unsafe(no_mangle)]
extern "C" fn run() {
    Lifecycle::hook(Phase::Flush, "plugin", || println!("> plugin's hook")).unwrap();
    PoolFactory::get("work").execute(|| println!("> ran")).unwrap();
    PoolFactory::shutdown_all();
}
