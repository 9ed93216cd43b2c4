//! Giving a pool's threads the cores and the priority of the process.
//!
//! On Linux a new thread inherits both from the thread that starts it, which may be pinned to one
//! core or niced. Elsewhere there is nothing to undo.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// Gives the calling thread the CPU affinity and the nice value of the process.
///
/// - The affinity is the one that the program started with. So `taskset` is respected, and a thread
///   that pins itself, even the main thread, pins no pool.
/// - The nice value is the main thread's, since `nice(2)` and `renice` mean the whole process by
///   it. A priority that the main thread has raised since the start stays its own.
///
/// Linux lets only a privileged thread lower its nice value. Any other keeps what it inherited.
pub(crate) fn adopt_process_scheduling() {
    #[cfg(target_os = "linux")]
    linux::adopt();
}

/// How many cores the process may use, with its cgroup's quota counted. Unlike
/// `available_parallelism`, it gives the same answer on a pinned thread.
pub(crate) fn process_cores() -> usize {
    // Asking reads files, so the answer is kept. A `OnceLock` could be inherited half-set by a fork.
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Relaxed) == 0 {
        CORES.store(count_cores(), Relaxed);
    }
    CORES.load(Relaxed)
}

/// Whether two threads of the process can run at the same moment. They can even under a CPU quota of
/// one core, which only limits their total time.
pub(crate) fn runs_in_parallel() -> bool {
    #[cfg(target_os = "linux")]
    if let Some(cores) = linux::cores_at_start() {
        return cores > 1;
    }
    process_cores() > 1
}

fn count_cores() -> usize {
    let count = || thread::available_parallelism().map_or(1, NonZero::get);
    // The caller must stay pinned, so another thread does the counting.
    #[cfg(target_os = "linux")]
    if linux::is_pinned()
        && let Ok(counter) = thread::Builder::new().spawn(move || {
            linux::adopt();
            count()
        })
        && let Ok(cores) = counter.join()
    {
        return cores;
    }
    count()
}

/// Ends a forked child at once, with none of the exit handlers or buffers that it inherited.
pub(crate) fn end_forked_child(status: i32) -> ! {
    super::exit::immediately(status)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::mem;
    use std::sync::OnceLock;

    use libc::{PRIO_PROCESS, cpu_set_t, pid_t};

    /// The thread id that stands for the caller.
    const THIS_THREAD: pid_t = 0;

    /// The main thread's affinity and nice value before `main`.
    static AT_START: OnceLock<(Option<cpu_set_t>, i32)> = OnceLock::new();

    static CORES_AT_START: OnceLock<i32> = OnceLock::new();

    crate::sys::before_main!(|| {
        let (cores, _) = AT_START.get_or_init(|| (affinity(main_thread()), nice(main_thread())));
        if let Some(cores) = cores {
            // SAFETY: it only reads the set.
            CORES_AT_START.get_or_init(|| unsafe { libc::CPU_COUNT(cores) });
        }
    });

    pub(super) fn adopt() {
        if let Some(cores) = affinity_to_adopt() {
            // SAFETY: the set is as large as the call is told. A refusal changes nothing.
            unsafe { libc::sched_setaffinity(THIS_THREAD, size_of_val(&cores), &raw const cores) };
        }
        if let Some(process) = nice_of_process() {
            // SAFETY: it touches no memory. A refusal changes nothing.
            unsafe { libc::setpriority(PRIO_PROCESS, 0, process) };
        }
    }

    fn nice_of_process() -> Option<i32> {
        AT_START.get().map(|&(_, at_start)| at_start.max(nice(main_thread())))
    }

    pub(super) fn cores_at_start() -> Option<i32> {
        CORES_AT_START.get().copied()
    }

    pub(super) fn is_pinned() -> bool {
        affinity_to_adopt().is_some()
    }

    /// The affinity of the process, if that of this thread is another.
    fn affinity_to_adopt() -> Option<cpu_set_t> {
        let (at_start, main, own) =
            (AT_START.get()?.0?, affinity(main_thread())?, affinity(THIS_THREAD)?);
        // SAFETY: these only read the sets.
        unsafe {
            // A main thread with no fewer cores than at the start has not pinned itself. If they are
            // other cores, the process was moved, as when a container's cpuset changes.
            let pinned = libc::CPU_COUNT(&main) < libc::CPU_COUNT(&at_start);
            let process = if pinned { at_start } else { main };
            (!libc::CPU_EQUAL(&process, &own)).then_some(process)
        }
    }

    fn main_thread() -> pid_t {
        std::process::id().cast_signed()
    }

    /// `None` on a machine with more than the 1,024 cores that a set holds.
    fn affinity(thread: pid_t) -> Option<cpu_set_t> {
        // SAFETY: all zeros is an empty set, which is as large as the call is told.
        unsafe {
            let mut cores: cpu_set_t = mem::zeroed();
            (libc::sched_getaffinity(thread, size_of_val(&cores), &raw mut cores) == 0)
                .then_some(cores)
        }
    }

    fn nice(thread: pid_t) -> i32 {
        // SAFETY: it touches no memory, and cannot fail for a thread of this process.
        unsafe { libc::getpriority(PRIO_PROCESS, thread.cast_unsigned()) }
    }

    #[cfg(test)]
    mod tests {
        use std::thread;

        use super::*;

        fn own_cores() -> usize {
            thread::available_parallelism().unwrap().get()
        }

        #[test]
        fn a_thread_started_by_a_pinned_one_gets_the_cores_of_the_process() {
            let all = own_cores();
            let pinned = thread::spawn(move || {
                // SAFETY: all zeros is an empty set, which is as large as the call is told.
                unsafe {
                    let mut one: cpu_set_t = mem::zeroed();
                    libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
                    assert_eq!(libc::sched_setaffinity(0, size_of_val(&one), &raw const one), 0);
                }
                assert_eq!(super::super::count_cores(), all);
                let started = thread::spawn(|| (adopt(), own_cores()).1);
                assert_eq!((started.join().unwrap(), own_cores()), (all, 1));
            });
            pinned.join().unwrap();
        }
    }
}
