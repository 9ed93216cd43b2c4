//! The system calls that `std` does not offer.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

/// `process` must be this process, or a child that has not been waited for.
pub fn kill(process: u32, signal: i32) {
    // SAFETY: it touches no memory.
    assert_eq!(unsafe { libc::kill(process.try_into().unwrap(), signal) }, 0);
}

/// Whatever started the tests may have ignored signals, or allowed core dumps.
pub fn start_with_defaults(command: &mut Command) {
    let reset = || {
        // SAFETY: both calls are plain system calls, and the limit outlives its own.
        unsafe {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2]
            {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        }
        Ok(())
    };
    // SAFETY: `reset` neither allocates nor locks.
    unsafe { command.pre_exec(reset) };
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a function, which lives as long as the process.
    assert_eq!(unsafe { libc::atexit(handler) }, 0);
}

/// Leaves a line in the buffer of C's standard output.
pub fn c_puts(line: &std::ffi::CStr) {
    // SAFETY: the string is terminated.
    unsafe { libc::puts(line.as_ptr()) };
}

/// Gives the child's id in the parent, and `None` in the child.
pub fn fork() -> Option<u32> {
    // SAFETY: the callers fork while their other threads are blocked and hold no lock.
    let child = u32::try_from(unsafe { libc::fork() }).unwrap();
    (child != 0).then_some(child)
}

pub fn wait(child: u32) -> ExitStatus {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let found = unsafe { libc::waitpid(child.try_into().unwrap(), &raw mut status, 0) };
    assert!(found > 0, "{}", io::Error::last_os_error());
    ExitStatus::from_raw(status)
}

/// Loads `programs/plugin.rs`, runs it, and unloads it.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn run_plugin(path: &str) {
    let path = std::ffi::CString::new(path).unwrap();
    // SAFETY: the plugin exports `run` with this signature, and it is not used after `dlclose`.
    unsafe {
        let plugin = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!plugin.is_null());
        let run: extern "C" fn() = std::mem::transmute(libc::dlsym(plugin, c"run".as_ptr()));
        // A thread with the plugin's thread-locals would keep it loaded for as long as it lives.
        std::thread::spawn(move || run()).join().unwrap();
        assert_eq!(libc::dlclose(plugin), 0);
    }
}
