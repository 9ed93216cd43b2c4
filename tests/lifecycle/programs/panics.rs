//! Leaves work behind, then ends `main` in the way that its argument names.

use std::process::ExitCode;
use std::time::Duration;

use pool_factory::{Lifecycle, Phase, PoolFactory, task};

const AGES: Duration = Duration::from_secs(600);

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let case = std::env::args().nth(1).ok_or("no case")?;
    let builder = Lifecycle::builder().budget(AGES);
    let builder = if case == "turned off" { builder.drain_on_abort(false) } else { builder };
    let _lifecycle = (case != "no guard").then(|| builder.install()).transpose()?;
    if case == "hook" {
        Lifecycle::hook(Phase::Cleanup, "panics", || panic!("in a hook"))?;
    }
    Lifecycle::hook(Phase::Flush, "cause", || println!("> {:?}", Lifecycle::cause().unwrap()))?;
    PoolFactory::get("work").execute(|| {
        task::wait_draining(AGES);
        println!("> drained");
    })?;

    if case == "later hook" {
        std::panic::set_hook(Box::new(|_| println!("> own hook")));
    } else if case == "after stop" {
        Lifecycle::stop().wait();
    }
    match &*case {
        "error" => Err("main's own error".into()),
        "code" | "hook" => Ok(ExitCode::from(3)),
        "task" => {
            PoolFactory::get("work").submit(|| panic!("in a task"))?.join()?;
            Ok(ExitCode::SUCCESS)
        }
        _ => panic!("in main"),
    }
}
