//! What runs where: the task that this thread is in, tasks that no worker runs, and rayon's threads.

pub(crate) mod context;
pub(crate) mod guest;
#[cfg(feature = "rayon")]
pub(super) mod rayon;

#[cfg(feature = "rayon")]
pub(super) use rayon::with_rayon;

#[cfg(not(feature = "rayon"))]
pub(super) fn with_rayon(_: &std::sync::Arc<super::Engine>, _: usize, work: impl FnOnce()) {
    work();
}
