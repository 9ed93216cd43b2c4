//! What runs where: the task that this thread is in, and tasks that no worker runs.
//!
//! A thread's frames are its own, and need no lock. A slot is guarded by its pool's main lock.

pub(crate) mod context;
pub(crate) mod guest;
