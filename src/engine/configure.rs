//! Changing a live pool: its settings, all or none, and whether it is paused.
//!
//! A change holds the pool's `setup` lock throughout. So the first thread cannot start between the check
//! that the pool is unused and the change of a setting that is fixed from then on.

use std::mem;
use std::sync::Arc;

use super::state::{Engine, Locked, PoolState, Source, UserCode};
use crate::config::{MAX_LENT_THREADS, Plan, PoolConfig};
use crate::contain::contain;
use crate::error::Error;

/// Whether `reconfigure` would succeed now.
#[cfg(feature = "serde")]
pub(crate) fn check(engine: &Arc<Engine>, plan: &Plan) -> Result<(), Error> {
    check_change(engine, &Locked::new(engine), plan)
}

pub(crate) fn reconfigure(engine: &Arc<Engine>, mut plan: Plan) -> Result<(), Error> {
    let setup = engine.setup().lock();
    let mut locked = Locked::new(engine);
    check_change(engine, &locked, &plan)?;
    if plan.sized
        && let Some(lender) = locked.lender.clone()
    {
        drop(locked);
        // `threadpool` panics if the system refuses a thread.
        contain("resizing an adopted pool", || lender.resize(plan.max_threads));
        locked = Locked::new(engine);
    }
    // The old plan's hooks are user code: they are dropped with the argument, after the locks.
    mem::swap(&mut locked.plan, &mut plan);
    locked.update_size();
    locked.wake_sleepers();
    let dismissed = locked.room_waiters.dismiss();
    drop(setup);
    drop(locked);
    dismissed.map(UserCode::Wake).for_each(UserCode::run);
    Ok(())
}

fn check_change(engine: &Engine, state: &PoolState, new: &Plan) -> Result<(), Error> {
    if !engine.stage().is_open() {
        return Err(Error::ShuttingDown);
    }
    let (old, source) = (&state.plan, state.workers.size().source);
    // Threads come and go, so whether there are any right now must not decide the answer.
    let is_used = state.workers.has_ever_had_thread() || state.accepted > 0;
    let fixed_setting =
        if old.compute != new.compute { Some("kind") } else { old.setup.difference(&new.setup) };
    let (setting, cause) = match (fixed_setting, source) {
        (Some(setting), Source::Lent) => (setting, "an adopted pool brings its threads"),
        (None, Source::Lent) if (1..new.max_threads).contains(&new.min_threads) => {
            ("min_threads", "an adopted pool keeps all its threads")
        }
        (None, Source::Lent) if new.sized && new.max_threads > MAX_LENT_THREADS => {
            ("max_threads", "an adopted pool has at most 4096 threads")
        }
        (Some(setting), _) if is_used => (setting, "the pool has been used"),
        (None, Source::Rayon) if is_used && old.max_threads != new.max_threads => {
            ("max_threads", "a rayon pool that has been used cannot resize")
        }
        _ => return Ok(()),
    };
    Err(Error::CannotChange { pool: engine.name().to_owned(), setting, cause })
}

/// The settings that the pool was last given.
pub(crate) fn config(engine: &Engine) -> PoolConfig {
    engine.state().lock().plan.config.clone()
}

/// The most threads, and the most unfinished tasks.
pub(crate) fn size(engine: &Engine) -> (usize, usize) {
    let mut state = engine.state().lock();
    state.update_size();
    (state.workers.size().threads, usize::try_from(state.bound()).unwrap_or(usize::MAX))
}

#[cfg(feature = "rayon")]
pub(crate) fn is_compute(engine: &Engine) -> bool {
    engine.state().lock().plan.compute
}

/// Whether a thread of the pool may run a task where it is. With half of its stack in use, the task
/// goes through the queue instead, and so to another thread.
#[cfg(feature = "rayon")]
pub(crate) fn may_run_in_place(engine: &Engine) -> bool {
    use super::workers::extra::uses_less_stack;

    !is_paused(engine) && uses_less_stack(&engine.state().lock().plan, 2)
}

/// A pool that has closed cannot be paused.
pub(crate) fn set_paused(engine: &Arc<Engine>, is_paused: bool) {
    let mut locked = Locked::new(engine);
    locked.is_paused = is_paused && locked.stage().is_open();
}

pub(crate) fn is_paused(engine: &Engine) -> bool {
    engine.stage().is_open() && engine.state().lock().is_paused
}
