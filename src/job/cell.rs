//! Where a [`Task`](super::Task) keeps its work, and later its result.
//!
//! Whoever takes the work out runs or discards it, so it can never meet two fates. By the time the
//! pool and the handle have both let go, the cell holds nothing with a destructor: freeing a task
//! runs no user code.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::options::Unfinished;
use super::task::{Body, Taken};
use super::work::{Origin, Ran, Step, Work, drop_result};
use crate::contain::Payload;
use crate::ledger::Ending;
use crate::sync::HotLock;

pub(crate) struct Cell<W: Work>(HotLock<Content<W>>);

/// The flags say whether a handle may still ask for the result.
enum Content<W: Work> {
    Work(W, bool),
    /// A thread has taken the work, and has not yet dropped or put back all that came of it.
    InUse(bool),
    Value(W::Output),
    Panic(Payload),
    Empty,
}

/// A body whose result a handle can take.
pub(crate) trait Joinable<T>: Body {
    fn take_result(&self) -> Option<Result<T, Payload>>;

    /// Says that nobody will ask for the result, and gives it if it is there.
    fn detach(&self) -> Option<Result<T, Payload>>;
}

impl<W: Work> Cell<W> {
    #[inline]
    pub(crate) fn new(work: W, is_wanted: bool) -> Self {
        Self(HotLock::new(Content::Work(work, is_wanted)))
    }

    /// The work of a task that no pool has taken.
    pub(crate) fn take_back(&self) -> W {
        let work = self.take_work().expect("a refused task has its work");
        self.mark_empty();
        work
    }

    /// Leaves the cell in use.
    #[inline]
    fn take_work(&self) -> Option<W> {
        let mut content = self.0.lock();
        let Content::Work(_, is_wanted) = *content else {
            return None;
        };
        match mem::replace(&mut *content, Content::InUse(is_wanted)) {
            Content::Work(work, _) => Some(work),
            _ => None,
        }
    }

    #[inline]
    fn mark_empty(&self) {
        *self.0.lock() = Content::Empty;
    }
}

impl<W: Work> Content<W> {
    #[inline]
    fn is_wanted(&self) -> bool {
        matches!(self, Self::InUse(true))
    }

    #[inline]
    fn take_result(&mut self) -> Option<Result<W::Output, Payload>> {
        if !matches!(self, Self::Value(_) | Self::Panic(_)) {
            return None;
        }
        match mem::replace(self, Self::Empty) {
            Self::Value(value) => Some(Ok(value)),
            Self::Panic(payload) => Some(Err(payload)),
            _ => None,
        }
    }
}

impl<W: Work<Output: Send>> Body for Cell<W> {
    fn run(&self, origin: Origin<'_>) -> Ran {
        let Some(work) = self.take_work() else {
            return Ran::Ended(Ending::Withdrawn);
        };
        match work.run(origin) {
            Step::Again(work, ran) => {
                let mut content = self.0.lock();
                *content = Content::Work(work, content.is_wanted());
                ran
            }
            Step::Done(result, ran) => {
                let mut content = self.0.lock();
                // A value that has no destructor can stay, wanted or not.
                if content.is_wanted() || result.is_ok() && !mem::needs_drop::<W::Output>() {
                    *content = result.map_or_else(Content::Panic, Content::Value);
                    return ran;
                }
                drop(content);
                let ran = drop_result(result, ran, origin);
                self.mark_empty();
                ran
            }
        }
    }

    fn discard(&self, why: Unfinished) -> bool {
        // No closure here: what an argument borrows must outlive the call, and a scope may end as soon
        // as the cell is empty.
        let Some(work) = self.take_work() else {
            return false;
        };
        let is_rescued = work.discard(why);
        self.mark_empty();
        is_rescued
    }

    fn clear(&self) -> Taken {
        let mut content = self.0.lock();
        if matches!(*content, Content::InUse(_)) {
            return Taken::InUse;
        }
        let left = mem::replace(&mut *content, Content::Empty);
        drop(content);
        match left {
            Content::Panic(payload) => Taken::Panic(payload),
            other => catch_unwind(AssertUnwindSafe(|| drop(other)))
                .map_or_else(Taken::Panic, |()| Taken::All),
        }
    }
}

impl<W: Work<Output: Send>> Joinable<W::Output> for Cell<W> {
    fn take_result(&self) -> Option<Result<W::Output, Payload>> {
        self.0.lock().take_result()
    }

    fn detach(&self) -> Option<Result<W::Output, Payload>> {
        let mut content = self.0.lock();
        if let Content::Work(_, is_wanted) | Content::InUse(is_wanted) = &mut *content {
            *is_wanted = false;
        }
        content.take_result()
    }
}
