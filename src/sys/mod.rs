//! What needs the operating system directly.

#![allow(unsafe_code)]

pub(crate) mod exit;
pub(crate) mod fork;
pub(crate) mod signals;
pub(crate) mod threads;
pub(crate) mod yielding;

/// Has the loader call `$record` before `main`, to note what the process inherited before the
/// application can change it. It may make system calls and set statics, and must not panic.
#[cfg(unix)]
macro_rules! before_main {
    ($record:expr) => {
        // SAFETY: the section is an array of pointers to C functions, which this adds one to.
        #[used]
        #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
        #[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
        static BEFORE_MAIN: extern "C" fn() = {
            extern "C" fn run() {
                let record: fn() = $record;
                record();
            }
            run
        };
    };
}
#[cfg(unix)]
use before_main;
