//! The system calls that `std` does not offer.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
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

fn set_of(signal: i32) -> libc::sigset_t {
    // SAFETY: all zeros is the empty set.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&raw mut set, signal);
        set
    }
}

/// Blocks `signal` on this thread, and so in the programs that it starts.
pub fn block(signal: i32) {
    // SAFETY: the set outlives the call.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &set_of(signal), std::ptr::null_mut()) };
}

pub fn is_blocked(signal: i32) -> bool {
    let mut mask = set_of(signal);
    // SAFETY: the set outlives the calls, and a null new set changes nothing.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &raw mut mask);
        libc::sigismember(&raw const mask, signal) == 1
    }
}

pub fn sigwait(signal: i32) {
    // SAFETY: both arguments outlive the call.
    assert_eq!(unsafe { libc::sigwait(&set_of(signal), &mut 0) }, 0);
}

fn redirect_stderr(to: OwnedFd) {
    // SAFETY: both descriptors are open, and stderr stays so.
    assert_eq!(unsafe { libc::dup2(to.as_raw_fd(), libc::STDERR_FILENO) }, libc::STDERR_FILENO);
}

/// Gives the end to read from.
pub fn redirect_stderr_to_a_pipe() -> File {
    let (reader, writer) = io::pipe().unwrap();
    redirect_stderr(writer.into());
    OwnedFd::from(reader).into()
}

/// Gives the end to read from.
pub fn redirect_stderr_to_a_terminal() -> File {
    let (ours, theirs) = open_terminal();
    redirect_stderr(theirs);
    ours
}

/// Gives the user's end of a new terminal, and the program's.
pub fn open_terminal() -> (File, OwnedFd) {
    use std::ptr::null_mut;

    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the null arguments are optional, and nothing else owns the two new descriptors.
    unsafe {
        let opened = libc::openpty(&mut ours, &mut theirs, null_mut(), null_mut(), null_mut());
        assert_eq!(opened, 0, "{}", io::Error::last_os_error());
        (File::from_raw_fd(ours), OwnedFd::from_raw_fd(theirs))
    }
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

/// Leaves the other threads behind. The parent waits, and exits with the child's code.
pub fn go_on_in_a_forked_child() {
    if let Some(child) = fork() {
        // SAFETY: it ends the process at once.
        unsafe { libc::_exit(wait(child).code().unwrap_or(-1)) };
    }
    #[cfg(target_os = "linux")]
    die_with_parent();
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

/// Says whether the system allowed it. This process must have one thread, and can start no more.
#[cfg(target_os = "linux")]
pub fn make_next_child_pid_1() -> bool {
    // SAFETY: it touches no memory.
    let unshare = |flags| unsafe { libc::unshare(libc::CLONE_NEWPID | flags) } == 0;
    unshare(0) || unshare(libc::CLONE_NEWUSER)
}

#[cfg(target_os = "linux")]
fn die_with_parent() {
    // SAFETY: it touches no memory.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) }, 0);
}

/// Has `raise` succeed and do nothing, as it does in PID 1 for a signal without a handler.
#[cfg(target_os = "linux")]
pub fn discard_raised_signals() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_ulong};

    let step = |code: u32, k, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0), // The number of the system call.
        step(BPF_JMP | BPF_JEQ, libc::SYS_tgkill as u32, 2),
        step(BPF_JMP | BPF_JEQ, libc::SYS_tkill as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO, 0), // An error number of 0 is success.
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (on, unused): (c_ulong, c_ulong) = (1, 0);
    let mode = c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the program outlives the call, which copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program), 0);
    }
}
