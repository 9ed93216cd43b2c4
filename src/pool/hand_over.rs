//! Handing work to a pool's engine. Every way in ends here, in one of two forms: a plain closure
//! that lies in the queue as it is, or a task that the pool can find again.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::engine::admission::{
    Admission, InboxPermit, Permit, Refusal, Request, WhenFull, admit, admit_until, await_allowance,
};
use crate::engine::{Engine, fits_inline};
use crate::error::RejectReason;
use crate::job::{
    Boxed, Cell, Detached, Options, Priority, Task, TaskRef, TraceContext, Traced, Work,
};
use crate::ledger::Site;

/// Work that the pool has not taken.
pub(super) struct Refused<W> {
    pub(super) refusal: Refusal,
    pub(super) work: W,
}

impl<W> Refused<W> {
    pub(super) fn map<V>(self, f: impl FnOnce(W) -> V) -> Refused<V> {
        Refused { refusal: self.refusal, work: f(self.work) }
    }
}

/// Either permit, so that the slow path is written once for both.
enum AnyPermit<'a> {
    Inbox(InboxPermit<'a>),
    Full(Permit<'a>),
}

/// A task that fits the inbox, and has found no allowance there, does not try: the pool is likely full.
#[inline(always)]
fn permit_past_the_inbox<'a>(engine: &'a Arc<Engine>, request: Request<'_>) -> Option<Permit<'a>> {
    if request.options.fits_inbox() { None } else { Permit::get(engine, request) }
}

/// For a caller who has got neither permit at once.
#[inline(never)]
fn ask<'a>(engine: &'a Arc<Engine>, request: Request<'_>) -> Result<AnyPermit<'a>, Refusal> {
    let waits = matches!(request.when_full, WhenFull::FollowRule | WhenFull::NeverRunHere);
    let could_use_inbox = request.options.fits_inbox() && request.options.is_plain();
    if waits
        && could_use_inbox
        && let Some(permit) = await_allowance(engine)
    {
        return Ok(AnyPermit::Inbox(permit));
    }
    admit(engine, request).map(AnyPermit::Full)
}

async fn ask_async<'a>(
    engine: &'a Arc<Engine>,
    site: Site,
    options: &Options,
) -> Result<AnyPermit<'a>, Refusal> {
    if let Some(permit) = InboxPermit::get_for(engine, options) {
        return Ok(AnyPermit::Inbox(permit));
    }
    let request = Request { site, options, when_full: WhenFull::NeverRunHere };
    let mut admission = Admission::for_future(engine, request);
    poll_fn(|cx| admission.poll(cx.waker())).await.map(AnyPermit::Full)
}

impl AnyPermit<'_> {
    #[inline(always)]
    fn accept_closure<W: Work + 'static>(self, work: Traced<W>, site: Site, priority: Priority) {
        // Without a subscriber, the closure is stored without room for a span.
        match work {
            Traced { context: None, work } => self.accept_as_is(work, site, priority),
            traced => self.accept_as_is(traced, site, priority),
        }
    }

    #[inline(always)]
    fn accept_as_is<W: Work + 'static>(self, work: W, site: Site, priority: Priority) {
        match self {
            Self::Inbox(permit) => permit.accept_closure(Detached(work), site),
            Self::Full(permit) => permit.accept_closure(Detached(work), site, priority),
        }
    }

    fn accept_task(self, task: TaskRef, options: &Options) {
        match self {
            Self::Inbox(permit) => permit.accept_task(task),
            Self::Full(permit) => permit.accept_task(task, options),
        }
    }
}

/// Hands over work that needs nothing but to be run once.
#[inline(always)]
pub(super) fn closure<W: Work + 'static>(
    engine: &Arc<Engine>,
    work: W,
    site: Site,
    priority: Priority,
    when_full: WhenFull,
) -> Result<(), Refused<W>> {
    let work = Traced { context: TraceContext::current(), work };
    if is_small(&work) {
        return small_closure(engine, work, site, priority, when_full);
    }
    small_closure(engine, boxed(work), site, priority, when_full).map_err(unboxed)
}

/// Whether the work can lie in the queue as it is. If not, it is boxed before any lock is taken.
#[inline(always)]
fn is_small<W>(work: &Traced<W>) -> bool {
    fits_inline::<Traced<W>>() || work.context.is_none() && fits_inline::<W>()
}

fn boxed<W>(Traced { context, work }: Traced<W>) -> Traced<Boxed<W>> {
    Traced { context, work: Boxed(Box::new(work)) }
}

fn unboxed<W>(refused: Refused<Boxed<W>>) -> Refused<W> {
    refused.map(|boxed| *boxed.0)
}

#[inline(always)]
fn small_closure<W: Work + 'static>(
    engine: &Arc<Engine>,
    work: Traced<W>,
    site: Site,
    priority: Priority,
    when_full: WhenFull,
) -> Result<(), Refused<W>> {
    if priority == Priority::Normal
        && let Some(permit) = InboxPermit::get(engine)
    {
        AnyPermit::Inbox(permit).accept_closure(work, site, priority);
        return Ok(());
    }
    closure_by_the_rules(engine, work, site, priority, when_full)
}

#[inline(never)]
fn closure_by_the_rules<W: Work + 'static>(
    engine: &Arc<Engine>,
    work: Traced<W>,
    site: Site,
    priority: Priority,
    when_full: WhenFull,
) -> Result<(), Refused<W>> {
    let options = &Options { priority, ..Options::default() };
    let request = Request { site, options, when_full };
    if let Some(permit) = permit_past_the_inbox(engine, request) {
        AnyPermit::Full(permit).accept_closure(work, site, priority);
        return Ok(());
    }
    match ask(engine, request) {
        Ok(permit) => permit.accept_closure(work, site, priority),
        Err(refusal) => return Err(Refused { refusal, work: work.work }),
    }
    Ok(())
}

pub(super) async fn closure_async<W: Work + 'static>(
    engine: &Arc<Engine>,
    work: Traced<W>,
    site: Site,
    options: &Options,
) -> Result<(), Refused<W>> {
    if is_small(&work) {
        return small_closure_async(engine, work, site, options).await;
    }
    small_closure_async(engine, boxed(work), site, options).await.map_err(unboxed)
}

async fn small_closure_async<W: Work + 'static>(
    engine: &Arc<Engine>,
    work: Traced<W>,
    site: Site,
    options: &Options,
) -> Result<(), Refused<W>> {
    match ask_async(engine, site, options).await {
        Ok(permit) => permit.accept_closure(work, site, options.priority),
        Err(refusal) => return Err(Refused { refusal, work: work.work }),
    }
    Ok(())
}

pub(super) type BodyOf<W> = Cell<Traced<W, Box<TraceContext>>>;

/// A task whose work has a known type.
pub(super) type Typed<W> = Arc<Task<BodyOf<W>>>;

/// Makes a task, which has not been handed over yet.
#[inline]
pub(super) fn new_task<W: Work>(
    work: W,
    site: Site,
    options: &Options,
    has_handle: bool,
) -> Typed<W> {
    let has_rescue = work.has_rescue();
    let context = if options.cadence.is_some() {
        TraceContext::without_span()
    } else {
        TraceContext::current()
    };
    let work = Traced { context: context.map(Box::new), work };
    Arc::new(Task::new(Cell::new(work, has_handle), site, options, has_rescue))
}

/// Hands over a task that has no handle.
#[inline]
pub(super) fn detached<W: Work + 'static>(
    engine: &Arc<Engine>,
    work: W,
    site: Site,
    options: &Options,
    when_full: WhenFull,
) -> Result<(), Refused<W>> {
    let typed = new_task(Detached(work), site, options, false);
    task(engine, typed, |typed| typed, options, when_full)
        .map_err(|(typed, refusal)| take_back(&typed, refusal).map(|work| work.0))
}

/// Hands over a task, whose type `erase` forgets. If it is refused, [`take_back`] gives its work.
#[inline]
pub(super) fn task<T: Clone>(
    engine: &Arc<Engine>,
    task: T,
    erase: impl FnOnce(T) -> TaskRef,
    options: &Options,
    when_full: WhenFull,
) -> Result<(), (T, Refusal)> {
    task_unless(None, engine, task, erase, options, when_full)
}

/// The same, but the task is refused if the flag is set. That is read under the pool's lock, so whoever
/// sets it and then takes the pool's locks finds every task that has been accepted.
#[inline]
pub(super) fn task_unless<T: Clone>(
    is_cancelled: Option<&AtomicBool>,
    engine: &Arc<Engine>,
    task: T,
    erase: impl FnOnce(T) -> TaskRef,
    options: &Options,
    when_full: WhenFull,
) -> Result<(), (T, Refusal)> {
    match InboxPermit::get_for(engine, options) {
        Some(permit) => match check(is_cancelled) {
            Ok(()) => permit.accept_task(erase(task)),
            Err(refusal) => return Err((task, refusal)),
        },
        None => task_by_the_rules(is_cancelled, engine, erase(task.clone()), options, when_full)
            .map_err(|refusal| (task, refusal))?,
    }
    Ok(())
}

#[inline(always)]
fn check(is_cancelled: Option<&AtomicBool>) -> Result<(), Refusal> {
    if is_cancelled.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
        return Err(Refusal::uncounted(RejectReason::Cancelled));
    }
    Ok(())
}

#[inline(never)]
fn task_by_the_rules(
    is_cancelled: Option<&AtomicBool>,
    engine: &Arc<Engine>,
    task: TaskRef,
    options: &Options,
    when_full: WhenFull,
) -> Result<(), Refusal> {
    let request = Request { site: task.site(), options, when_full };
    match permit_past_the_inbox(engine, request) {
        Some(permit) => {
            check(is_cancelled)?;
            permit.accept_task(task, options);
        }
        None => {
            let permit = ask(engine, request)?;
            check(is_cancelled)?;
            permit.accept_task(task, options);
        }
    }
    Ok(())
}

/// Hands over a task that has no options. A wait for room ends, with a refusal, when `other` has ended.
#[inline]
pub(super) fn task_until(engine: &Arc<Engine>, task: TaskRef, other: &Task) -> Result<(), Refusal> {
    let options = &Options::default();
    let request = Request { site: task.site(), options, when_full: WhenFull::FollowRule };
    match InboxPermit::get(engine).or_else(|| await_allowance(engine)) {
        Some(permit) => permit.accept_task(task),
        None => admit_until(engine, request, other)?.accept_task(task, options),
    }
    Ok(())
}

pub(super) async fn task_async(
    engine: &Arc<Engine>,
    task: TaskRef,
    options: &Options,
) -> Result<(), Refusal> {
    ask_async(engine, task.site(), options).await?.accept_task(task, options);
    Ok(())
}

#[cold]
pub(super) fn take_back<W: Work>(task: &Typed<W>, refusal: Refusal) -> Refused<W> {
    Refused { refusal, work: task.body().take_back().work }
}
