//! The C library's side of leaving a process: exit handlers, stream buffers and `_exit`.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{io, ptr};

unsafe extern "C" {
    safe fn _exit(status: c_int) -> !;
    fn fflush(stream: *mut c_void) -> c_int;
}

static HANDLER: OnceLock<fn(Option<i32>)> = OnceLock::new();

/// Has `exit` call `handler`, with the status where the C library tells it (glibc alone does).
///
/// A process has one handler: every call must pass the same one. It must not unwind.
pub(crate) fn at_exit(handler: fn(Option<i32>)) -> io::Result<()> {
    HANDLER.get_or_init(|| handler);
    match register() {
        0 => Ok(()),
        _ => Err(io::Error::other("the exit handler was refused")),
    }
}

fn call_handler(status: Option<i32>) {
    if let Some(handler) = HANDLER.get()
        && other_threads_can_run()
    {
        handler(status);
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn register() -> c_int {
    unsafe extern "C" {
        fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn exiting(status: c_int, _: *mut c_void) {
        call_handler(Some(status));
    }
    // Unlike `atexit`, `on_exit` would still call into a shared library that has been unloaded.
    #[cfg(not(target_feature = "crt-static"))]
    // SAFETY: all zeros is a valid `Dl_info`, and its name is a C string once `dladdr` succeeds.
    // `RTLD_NOLOAD` loads nothing, so no foreign code runs.
    unsafe {
        let mut library: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(exiting as *const c_void, &raw mut library) != 0 {
            let keep = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            libc::dlopen(library.dli_fname, keep);
        }
    }
    // SAFETY: `exiting` has the signature that on_exit(3) asks for, and stays loaded.
    unsafe { on_exit(exiting, ptr::null_mut()) }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn register() -> c_int {
    unsafe extern "C" {
        safe fn atexit(function: extern "C" fn()) -> c_int;
    }
    extern "C" fn exiting() {
        call_handler(None);
    }
    atexit(exiting)
}

/// `ExitProcess` kills the other threads first, and some C runtimes then run exit handlers.
#[cfg(windows)]
fn other_threads_can_run() -> bool {
    #[link(name = "ntdll")]
    unsafe extern "system" {
        safe fn RtlDllShutdownInProgress() -> u8;
    }
    RtlDllShutdownInProgress() == 0
}

#[cfg(not(windows))]
fn other_threads_can_run() -> bool {
    true
}

/// Writes out what C code has buffered. It blocks while another thread is using a stream.
pub(crate) fn flush_c_streams() {
    // SAFETY: a null stream stands for all of them.
    unsafe { fflush(ptr::null_mut()) };
}

/// Ends the process with no exit handler or static destructor run. Safe in a signal handler.
pub(crate) fn immediately(code: i32) -> ! {
    _exit(code)
}
