//! A task as it lies in a queue, the cell in which it leaves its result, and the token through
//! which it is told to stop. Nothing here knows of pools.

mod bodies;
mod jobs;
mod outcome;
#[cfg(feature = "tracing")]
pub(crate) mod span;
mod token;

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use log::Level;
use smallbox::{SmallBox, smallbox};

pub(crate) use bodies::{Fallible, Plain, Rescued, Submitted};
use jobs::Bodies;
pub(crate) use jobs::{Jobs, Kind};
pub(crate) use outcome::{Fate, Outcome, Place, ValueCell};
pub(crate) use token::Callback;
pub use token::{CancelGuard, CancelToken};

use crate::contain::{self, OneLine, Payload, contain, panic_message};
use crate::ledger::{End, Site};

/// One kind of task. Exactly one of `run` and `discard` is called on an accepted body.
pub(crate) trait Body: Send + Sized + 'static {
    fn run(self, origin: Origin<'_>) -> Ran;

    fn discard(self) {}

    /// The cell that the task's handle watches.
    fn outcome(&self) -> Option<Arc<Outcome>> {
        None
    }
}

/// What came of running a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ran {
    Ended(End),
    /// The body gave its place among the running tasks to another thread, which will end it.
    #[cfg_attr(not(feature = "rayon"), expect(dead_code))]
    HandedOver,
}

/// What a log line says about where a task came from.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub(crate) pool: &'a str,
    pub(crate) site: Site,
}

impl Origin<'_> {
    /// Runs a task's own code, and logs its panic.
    #[inline]
    pub(crate) fn catch<T>(self, f: impl FnOnce() -> T) -> Result<T, Payload> {
        catch_unwind(AssertUnwindSafe(f)).inspect_err(|payload| self.log_panic(payload))
    }

    pub(crate) fn log_panic(self, payload: &Payload) {
        self.log_error("panicked", panic_message(&**payload));
    }

    #[cold]
    fn log_error(self, what: &str, text: &str) {
        let (pool, file, line) = (self.pool, self.site.file(), self.site.line());
        let text = OneLine(text);
        contain::log(
            Level::Error,
            format_args!("pool \"{pool}\": the task from {file}:{line} {what}: {text}"),
        );
    }
}

/// A body and its call site, until they are taken. The reference gives the `Option` its niche.
type Packed<B> = Option<(B, Site)>;

/// Room for a call site and a body of 32 bytes, which makes a job one cache line.
type Inline = [u64; 5];

trait AnyPacked: Any + Send {
    fn run(&mut self, pool: &str) -> Ran;
    fn discard(&mut self);
    fn describe(&self) -> (Site, Option<Arc<Outcome>>);
    fn kind(&self) -> Kind;
    fn no_bodies(&self) -> Box<dyn Bodies>;
    fn move_to(&mut self, bodies: &mut dyn Bodies);
}

const TAKEN_ONCE: &str = "a spent job is not used";

impl<B: Body> AnyPacked for Packed<B> {
    fn run(&mut self, pool: &str) -> Ran {
        let (body, site) = self.take().expect(TAKEN_ONCE);
        let origin = Origin { pool, site };
        origin.catch(|| body.run(origin)).unwrap_or_else(|payload| {
            contain::release(payload);
            Ran::Ended(End::Panicked)
        })
    }

    fn discard(&mut self) {
        let (body, _) = self.take().expect(TAKEN_ONCE);
        contain("the rescue or destructor of a task that did not run", || body.discard());
    }

    fn describe(&self) -> (Site, Option<Arc<Outcome>>) {
        let (body, site) = self.as_ref().expect(TAKEN_ONCE);
        (site, body.outcome())
    }

    #[inline]
    fn kind(&self) -> Kind {
        Kind::of::<B>(self.as_ref().expect(TAKEN_ONCE).1)
    }

    fn no_bodies(&self) -> Box<dyn Bodies> {
        Box::new(VecDeque::<B>::new())
    }

    #[inline]
    fn move_to(&mut self, bodies: &mut dyn Bodies) {
        let bodies: &mut VecDeque<B> =
            (bodies as &mut dyn Any).downcast_mut().expect("of one kind");
        bodies.push_back(self.take().expect(TAKEN_ONCE).0);
    }
}

/// A task that has not started. Whoever takes it out of its queue decides its fate, so it can
/// neither run twice nor both run and be dropped.
pub(crate) struct Job {
    /// Grows along a queue, which gives it when the job joins.
    pub(crate) id: u64,
    packed: SmallBox<dyn AnyPacked, Inline>,
}

impl Job {
    #[inline]
    pub(crate) fn new<B: Body>(body: B, site: Site) -> Self {
        #[cfg(feature = "tracing")]
        if let Some(span) = span::current() {
            return Self::pack(span::InSpan { span, body }, site);
        }
        Self::pack(body, site)
    }

    /// Like `new`, with no regard to spans.
    #[inline(always)]
    pub(crate) fn pack<B: Body>(body: B, site: Site) -> Self {
        Self { id: 0, packed: smallbox!(Some((body, site))) }
    }

    /// A job that holds no task, as after `run`.
    pub(crate) fn spent() -> Self {
        Self { id: 0, packed: smallbox!(None::<(Plain<fn()>, Site)>) }
    }

    /// Gives back the body that the job was made from.
    #[cold]
    pub(crate) fn into_body<B: Body>(mut self) -> B {
        #[cfg(feature = "tracing")]
        if let Some(span::InSpan::<B> { body, .. }) = self.unpack() {
            return body;
        }
        self.unpack().expect("a job is unpacked by the code that packed it")
    }

    fn unpack<B: Body>(&mut self) -> Option<B> {
        Some(self.packed_as()?.take()?.0)
    }

    #[inline(always)]
    fn packed_as<B: Body>(&mut self) -> Option<&mut Packed<B>> {
        (&mut *self.packed as &mut dyn Any).downcast_mut()
    }

    #[inline]
    pub(crate) fn describe(&self) -> (Site, Option<Arc<Outcome>>) {
        self.packed.describe()
    }

    #[inline(always)]
    pub(crate) fn kind(&self) -> Kind {
        self.packed.kind()
    }

    /// Runs the task and its destructors, which leaves the job spent. Never unwinds.
    #[inline]
    pub(crate) fn run(&mut self, pool: &str) -> Ran {
        self.packed.run(pool)
    }

    /// Rescues or releases what the task holds. Never unwinds.
    pub(crate) fn discard(mut self) {
        self.packed.discard();
    }
}
