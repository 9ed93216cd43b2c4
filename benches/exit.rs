//! The time from SIGTERM to the exit of an idle process, beside one that does not handle it.
//!
//! Run it with `cargo bench --bench exit`.

#[cfg(unix)]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    match std::env::var(unix::ROLE) {
        Ok(role) => unix::idle(&role),
        Err(_) => unix::measure(),
    }
}

#[cfg(not(unix))]
fn main() {
    eprintln!("this benchmark sends Unix signals");
}

#[cfg(unix)]
mod unix {
    use std::error::Error;
    use std::io::{self, Read};
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Stdio};
    use std::time::{Duration, Instant};
    use std::{env, thread};

    use pool_factory::{Lifecycle, Phase, PoolFactory};

    pub const ROLE: &str = "EXIT_BENCH_ROLE";

    const UNHANDLED: &str = "no handler";
    const POOLS: &str = "3 idle pools";
    const HOOKS: &str = "3 idle pools, 4 hooks";
    const RUNS: usize = 200;

    /// Long enough for the workers to have gone to sleep.
    const SETTLE: Duration = Duration::from_millis(10);

    pub fn idle(role: &str) -> Result<(), Box<dyn Error>> {
        let _lifecycle = (role != UNHANDLED).then(Lifecycle::install).transpose()?;
        for name in ["io", "mail", "cpu"] {
            PoolFactory::get(name).submit(|| ())?.join()?;
        }
        if role == HOOKS {
            for phase in [Phase::Deregister, Phase::StopIntake, Phase::Cleanup, Phase::Flush] {
                Lifecycle::hook(phase, "nothing", || ())?;
            }
        }
        println!();
        io::stdin().read_to_end(&mut Vec::new())?;
        Ok(())
    }

    pub fn measure() -> Result<(), Box<dyn Error>> {
        println!("SIGTERM to exit, {RUNS} runs each");
        println!("{:<24}{:>10}{:>10}{:>10}", "", "median", "p99", "max");
        for role in [UNHANDLED, POOLS, HOOKS] {
            let mut times = (0..RUNS).map(|_| time(role)).collect::<Result<Vec<_>, _>>()?;
            times.sort_unstable();
            let [median, p99, max] = [RUNS / 2, RUNS * 99 / 100 - 1, RUNS - 1].map(|at| times[at]);
            println!("{role:<24}{median:>10.2?}{p99:>10.2?}{max:>10.2?}");
        }
        Ok(())
    }

    fn time(role: &str) -> Result<Duration, Box<dyn Error>> {
        let mut child = Command::new(env::current_exe()?)
            .env(ROLE, role)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        // `wait` would close it, and the child would then return from `main`.
        let _stdin = child.stdin.take();
        child.stdout.as_mut().ok_or("no pipe")?.read_exact(&mut [0])?;
        thread::sleep(SETTLE);

        let start = Instant::now();
        #[allow(unsafe_code)]
        // SAFETY: `kill` touches no memory, and the id is that of a child not yet waited for.
        unsafe {
            libc::kill(child.id().try_into()?, libc::SIGTERM)
        };
        let status = child.wait()?;
        let elapsed = start.elapsed();
        assert_eq!(status.signal(), Some(libc::SIGTERM));
        Ok(elapsed)
    }
}
