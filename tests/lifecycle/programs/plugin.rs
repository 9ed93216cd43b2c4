//! A shared library that arms the exit handler. It starts no thread, which could keep it loaded.

use pool_factory::{Lifecycle, Phase};

#[unsafe(no_mangle)]
extern "C" fn run() {
    Lifecycle::hook(Phase::Flush, "plugin", || println!("> plugin's hook")).unwrap();
}
