//! Where a [`Task`](super::Task) keeps its work, and later its result.
//!
//! Whoever takes the work out runs or discards it, so it can never meet two fates. By the time the
//! pool and the handle have both let go, the cell is empty: freeing a task runs no user code.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::options::Unfinished;
use super::task::{Body, Taken};
use super::work::{Origin, Ran, Step, Work, drop_result};
use crate::contain::Payload;
use crate::ledger::Ending;
use crate::sync::Mutex;

pub(crate) struct Cell<W: Work>(Mutex<Slot<W>>);

struct Slot<W: Work> {
    content: Content<W>,
    /// Whether a handle may still ask for the result.
    is_wanted: bool,
}

enum Content<W: Work> {
    Work(W),
    /// A thread has taken the work, and has not yet dropped or put back all that came of it.
    InUse,
    Result(Result<W::Output, Payload>),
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
        Self(Mutex::new(Slot { content: Content::Work(work), is_wanted }))
    }

    /// The work of a task that no pool has taken.
    pub(crate) fn take_back(&self) -> W {
        let work = self.take_work().expect("a refused task has its work");
        self.put(Content::Empty);
        work
    }

    /// Leaves the cell in use.
    #[inline]
    fn take_work(&self) -> Option<W> {
        let content = &mut self.0.lock().content;
        match mem::replace(content, Content::InUse) {
            Content::Work(work) => Some(work),
            other => {
                *content = other;
                None
            }
        }
    }

    fn put(&self, content: Content<W>) {
        self.0.lock().content = content;
    }
}

impl<W: Work> Content<W> {
    #[inline]
    fn take_result(&mut self) -> Option<Result<W::Output, Payload>> {
        match mem::replace(self, Self::Empty) {
            Self::Result(result) => Some(result),
            other => {
                *self = other;
                None
            }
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
                self.put(Content::Work(work));
                ran
            }
            Step::Done(result, ran) => {
                let mut slot = self.0.lock();
                if slot.is_wanted {
                    slot.content = Content::Result(result);
                    return ran;
                }
                drop(slot);
                let ran = drop_result(result, ran, origin);
                self.put(Content::Empty);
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
        self.put(Content::Empty);
        is_rescued
    }

    fn clear(&self) -> Taken {
        let mut slot = self.0.lock();
        if matches!(slot.content, Content::InUse) {
            return Taken::InUse;
        }
        let content = mem::replace(&mut slot.content, Content::Empty);
        drop(slot);
        match content {
            Content::Result(Err(payload)) => Taken::Panic(payload),
            other => catch_unwind(AssertUnwindSafe(|| drop(other)))
                .map_or_else(Taken::Panic, |()| Taken::All),
        }
    }
}

impl<W: Work<Output: Send>> Joinable<W::Output> for Cell<W> {
    fn take_result(&self) -> Option<Result<W::Output, Payload>> {
        self.0.lock().content.take_result()
    }

    fn detach(&self) -> Option<Result<W::Output, Payload>> {
        let mut slot = self.0.lock();
        slot.is_wanted = false;
        slot.content.take_result()
    }
}
