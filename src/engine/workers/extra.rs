//! Running a queued task that no worker is free for, because a task is waiting for it.
//!
//! The waiter runs it itself if it can. If not, an *extra* thread does, which is not among the workers.
//!
//! The task gets its slot in the same hold of the locks in which it leaves the queue, before its thread
//! exists. So a drain never sees it in neither place, and no second waiter starts a thread for it.

use std::sync::Arc;

use super::{start, with_rayon};
use crate::backend::PoolThread;
use crate::config::Plan;
use crate::engine::running::context;
use crate::engine::running::guest::{RunningGuard, end_if_forked, run_task};
use crate::engine::state::{Engine, Locked};
use crate::job::{Ran, Task, TaskRef, TraceContext};
use crate::ledger::Ending;
use crate::sync::{Latch, Mutex};

/// What `std` gives a thread unless it is told otherwise.
const USUAL_STACK: usize = 2 << 20;

/// Whether the tasks on this thread use less than one of this many `parts` of a pool thread's stack.
pub(in crate::engine) fn uses_less_stack(plan: &Plan, parts: usize) -> bool {
    context::stack_in_use() < plan.setup.stack_size().unwrap_or(USUAL_STACK) / parts
}

/// Runs a task that has left the queue, and that this thread is waiting for.
pub(in crate::engine) fn run_awaited(mut locked: Locked<'_>, task: TaskRef) {
    let engine = locked.engine();
    // A task may count on most of a stack, however many others wait below it.
    let can_nest = context::home() == Some(engine.id()) && uses_less_stack(&locked.plan, 8);
    let mut guard = RunningGuard::start(&mut locked, task.site(), Some(&task), true);
    drop(locked);
    if can_nest {
        return TraceContext::outside_spans(|| run(engine, guard, &task));
    }

    let own = Arc::clone(engine);
    let work = move || {
        guard.move_to_this_thread(&own);
        // The start hook may have outlasted the deadline.
        if own.stage().needs_workers() {
            run(&own, guard, &task);
        } else {
            guard.finish(Ran::Skipped(Ending::Overdue));
        }
    };
    if let Err(work) = start_thread(engine, work) {
        work();
    }
}

fn run(engine: &Engine, guard: RunningGuard, task: &Task) {
    guard.run(|| {
        let ran = run_task(engine, task);
        end_if_forked(engine, ran.ending());
        ran
    });
}

/// Has an extra thread do `work`, and returns once it has begun. Gives the work back if the system
/// refuses the thread, or its start hook panics.
pub(in crate::engine) fn start_thread<F>(engine: &Arc<Engine>, work: F) -> Result<(), F>
where
    F: FnOnce() + Send + 'static,
{
    let (thread, index) = (Arc::<PoolThread>::default(), engine.state().lock().threads());
    let (work, is_decided) = (Arc::new(Mutex::new(Some(work))), Arc::new(Latch::new()));
    let (own, shared, decided) = (Arc::clone(engine), Arc::clone(&work), Arc::clone(&is_decided));
    let body = move |has_started| {
        let work = if has_started { shared.lock().take() } else { None };
        decided.set();
        if let Some(work) = work {
            let pool = own.id();
            with_rayon(&own, index, move || context::serve(pool, work));
        }
    };
    if start::spawn(engine, &thread, index, body).is_ok() {
        Locked::new(engine).workers.add_other_thread(thread);
        is_decided.wait(None);
    }
    // Exactly one side takes the work: the new thread if its start hook has returned, or else this
    // one.
    let left = work.lock().take();
    left.map_or(Ok(()), Err)
}
