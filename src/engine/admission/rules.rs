//! Who is let in, and what a full pool does with one more task.
//!
//! `judge` runs under both locks. It asks, in this order: is the pool closed to this caller, does the task
//! fit, and what does the pool's `Overflow` say. Only `DropOldest` changes the queue here.

use crate::clock::Time;
use crate::config::{OnShutdown, Overflow};
use crate::engine::queue::Victim;
use crate::engine::running::context;
use crate::engine::state::{Engine, Line, Locked};
use crate::engine::{close, end};
use crate::error::RejectReason;
use crate::job::{KeyId, Options, Place};
use crate::ledger::{Reach, Site};
use crate::timer;

/// `CallerRuns` waits instead once the tasks on the caller's thread use this much of its stack.
const CALLER_STACK: usize = 64 << 10;

/// What a caller lets a full pool do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WhenFull {
    /// Whatever its `Overflow` says.
    FollowRule,
    /// Anything but run the task on the caller, who waits instead.
    NeverRunHere,
    /// Anything but make the caller wait or run the task.
    NeverWait,
    /// Nothing but refuse. This is for a tracked future, which also needs no thread.
    Refuse,
}

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) site: Site,
    pub(crate) options: &'a Options,
    pub(crate) when_full: WhenFull,
}

impl Request<'_> {
    /// When the task is due, if it has a delay. An error if it needs the timer thread, and the system
    /// refuses that.
    #[inline]
    pub(super) fn due(&self, engine: &Engine) -> Result<Option<Time>, RejectReason> {
        let Options { delay, expire_after, .. } = *self.options;
        let has_timer = delay.is_none() && expire_after.is_none() || timer::start();
        let due = delay.map(|delay| engine.now().after(delay));
        if has_timer { Ok(due) } else { Err(RejectReason::NoThread) }
    }

    #[inline]
    pub(super) fn lacks_worker(&self, locked: &Locked<'_>) -> bool {
        self.when_full != WhenFull::Refuse && !locked.workers.has_thread()
    }
}

pub(super) enum Verdict {
    Enter,
    RunHere,
    /// Wait for room in the pool, or for room for this key.
    Wait(Option<KeyId>),
    /// The flag says whether the drain is the cause.
    Refuse(RejectReason, bool),
}

/// Whether the pool is open to this thread. A no is final. Under the inbox's lock, a yes holds until
/// the task is counted.
#[inline]
pub(crate) fn admits_caller(engine: &Engine) -> bool {
    let stage = engine.stage();
    stage.is_open() || !stage.is_sealed() && is_follow_up(engine)
}

/// Whether this thread works for a pool that is drained together with `engine`.
#[cold]
pub(super) fn is_follow_up(engine: &Engine) -> bool {
    let own = engine.id();
    engine.terms().filter(|terms| terms.follow_ups).is_some_and(|terms| {
        context::works_for(|from| match terms.reach {
            Reach::Pool => from == own,
            Reach::Registry => from.registry == own.registry,
            Reach::Process => true,
        })
    })
}

/// Decides on a task that is `due` then, for a caller who would wait in `line`.
pub(super) fn judge(
    locked: &mut Locked<'_>,
    request: Request<'_>,
    due: Option<Time>,
    line: Line,
) -> Verdict {
    let (engine, options) = (locked.engine(), request.options);
    let is_open = locked.stage().is_open();
    if !is_open {
        let is_too_late = due.is_some_and(|due| Some(due) >= engine.deadline_time())
            && options.delay.is_some_and(|delay| !delay.is_zero())
            && locked.plan.on_shutdown != OnShutdown::DiscardDelayed;
        // Neither a repeat nor a durable task loses work if it is refused.
        let stops_at_close = options.cadence.is_some() || options.is_stored;
        if stops_at_close || is_too_late || !admits_caller(engine) {
            return Verdict::Refuse(engine.refusal(), !stops_at_close);
        }
        // A follow-up must not be discarded along with what was queued at the close.
        close::apply(locked);
    }

    if fits(locked, options, line) {
        return Verdict::Enter;
    }

    let full_key = options.key.filter(|&key| locked.is_key_full(key));
    let may_wait = matches!(request.when_full, WhenFull::FollowRule | WhenFull::NeverRunHere);
    let overflow = locked.plan.overflow;
    let wait =
        if may_wait { Verdict::Wait(full_key) } else { Verdict::Refuse(RejectReason::Full, false) };
    match overflow {
        _ if request.when_full == WhenFull::Refuse => wait,
        Overflow::Block => wait,
        Overflow::Reject => Verdict::Refuse(RejectReason::Full, false),
        _ if full_key.is_none() && locked.room() > 0 => wait,
        _ if !is_open => Verdict::Refuse(RejectReason::Full, may_wait),
        Overflow::CallerRuns if may_run_here(locked, request) => Verdict::RunHere,
        Overflow::CallerRuns => wait,
        // A stored task can wait in its database, so it costs no other task its place.
        Overflow::DropOldest if options.is_stored || locked.has_too_many_rescues() => wait,
        Overflow::DropOldest => match pick_victim(locked, full_key) {
            Some(victim) => {
                end::evict(locked, victim);
                Verdict::Enter
            }
            None => Verdict::Refuse(RejectReason::Full, false),
        },
    }
}

/// Whether there is room for a task, for a caller who would wait in `line`.
#[inline]
pub(super) fn fits(locked: &Locked<'_>, options: &Options, line: Line) -> bool {
    // Room that a future has been woken for is kept from other futures, or each would be woken often.
    let kept = if line == Line::Futures { locked.room_waiters.offered_to_futures() } else { 0 };
    options.cadence.is_some()
        || locked.room() > kept && !options.key.is_some_and(|key| locked.is_key_full(key))
}

fn may_run_here(locked: &Locked<'_>, request: Request<'_>) -> bool {
    let Options { key, delay, .. } = *request.options;
    request.when_full == WhenFull::FollowRule
        && delay.is_none()
        && !locked.is_paused
        && key
            .is_none_or(|key| locked.queue.keys().holder(key).is_none() && !locked.is_key_full(key))
        && context::stack_in_use() < CALLER_STACK
}

/// A key that is full drops its own oldest task, and leaves the others alone.
fn pick_victim(locked: &mut Locked<'_>, full_key: Option<KeyId>) -> Option<Victim> {
    let Some(key) = full_key else {
        return locked.queue.pop_least_urgent();
    };
    let keys = locked.queue.keys();
    let ready = keys.holder(key).filter(|it| matches!(it.place(), Place::Ready(_)));
    let oldest = ready.or(keys.first_in_line(key))?.clone();
    locked.queue.remove(&oldest).map(Victim::Task)
}
