//! What else the machine does while a contender is measured.

use std::hint::black_box;
use std::process::{self, Command};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, thread};

use crate::options::{cores, options};
use crate::tasks::compute;

/// Hands the niced producer's task to the pool that is being measured.
pub type Submit<'a> = &'a (dyn Fn(fn()) + Sync);

/// Runs this program again under `taskset`, and says whether that succeeded. Pinning the running
/// program would not do: a pool gives its threads the cores that the process had at its start.
pub fn rerun_on_one_core() -> Result<bool, String> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let first = allowed.and_then(|list| list.trim().split([',', '-']).next());
    let first = first.ok_or("--one-core needs Linux")?;
    let status = Command::new("taskset").args(["-c", first]).args(env::args_os()).status();
    status.map(|it| it.success()).map_err(|error| format!("cannot run `taskset`: {error}"))
}

/// Whether threads can have priorities of their own here.
pub fn can_nice() -> bool {
    cfg!(target_os = "linux")
}

fn nice_this_thread() -> Result<(), String> {
    let link = fs::read_link("/proc/thread-self").map_err(|_| "a niced thread needs Linux")?;
    run("renice", &["-n", "19", "-p", &link.file_name().unwrap_or_default().to_string_lossy()])
}

fn run(program: &str, arguments: &[&str]) -> Result<(), String> {
    match Command::new(program).args(arguments).output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
        Err(error) => Err(format!("cannot run `{program}`: {error}")),
    }
}

/// Each includes the one before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    None,
    /// A thread for each core computes.
    BusyCores,
    /// A thread of the lowest priority submits in a loop. Busy cores leave it off the CPU for a long
    /// time, together with any lock that it holds.
    NicedProducer,
}

/// Measures under `load`, or under the greater one that the command line asks for.
pub fn under<T>(load: Load, submit: Submit, measure: impl FnOnce() -> T) -> T {
    let load = if options().niced { Load::NicedProducer } else { load };
    // The part that starts threads is not generic, so that it is compiled once.
    let (mut measure, mut result) = (Some(measure), None);
    apply(load, submit, &mut || result = measure.take().map(|measure| measure()));
    result.unwrap()
}

fn apply(load: Load, submit: Submit, measure: &mut dyn FnMut()) {
    /// Stops the load even if the measurement panics.
    struct Stop<'a>(&'a AtomicBool);

    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    if load == Load::None {
        return measure();
    }
    let (stopped, niced) = (AtomicBool::new(false), Barrier::new(2));
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        if load == Load::NicedProducer {
            scope.spawn(|| {
                if let Err(error) = nice_this_thread() {
                    eprintln!("{error}");
                    process::exit(1);
                }
                niced.wait();
                produce_until(&stopped, submit);
            });
            niced.wait();
        }
        for _ in 0..cores() {
            scope.spawn(|| {
                while !stopped.load(Relaxed) {
                    black_box(compute(100));
                }
            });
        }
        // The scheduler needs a moment to give each of them a core.
        thread::sleep(Duration::from_millis(5));
        measure();
    });
}

/// It keeps its backlog short, so that the row's own tasks wait for the pool and not for these.
fn produce_until(stopped: &AtomicBool, submit: Submit) {
    const BATCH: usize = 100;
    const MOST_UNFINISHED: usize = 1_000;
    static UNFINISHED: AtomicUsize = AtomicUsize::new(0);
    let pause = || thread::sleep(Duration::from_micros(20));
    while !stopped.load(Relaxed) {
        if UNFINISHED.load(Relaxed) >= MOST_UNFINISHED {
            pause();
            continue;
        }
        UNFINISHED.fetch_add(BATCH, Relaxed);
        for _ in 0..BATCH {
            submit(|| _ = UNFINISHED.fetch_sub(1, Relaxed));
        }
    }
    while UNFINISHED.load(Relaxed) > 0 {
        pause();
    }
}
