//! What runs where: the task that this thread is in, and tasks that no worker runs.

pub(crate) mod context;
pub(crate) mod guest;
