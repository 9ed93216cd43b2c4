//! Running tasks and rescues that are *excused* from a wait for their pool, because they are waiting
//! for the same thing.

use std::sync::{Arc, Weak};

use super::workers::Awaits;
use crate::job::TaskRef;

/// Why one that waits for `tasks` is excused from a drain: they cannot end before another waiter's
/// wait for that drain has.
#[derive(Clone)]
pub(crate) struct Condition {
    pub(crate) tasks: Vec<TaskRef>,
    /// It is alive for as long as that other waiter waits.
    pub(crate) cause: Weak<()>,
}

impl Condition {
    pub(crate) fn has_lapsed(&self) -> bool {
        self.cause.strong_count() == 0 || self.tasks.iter().any(|task| task.is_resolved())
    }
}

#[derive(Default)]
pub(crate) struct Excuses {
    /// By `Awaits`.
    begun: [u64; 2],
    ended: [u64; 2],
    conditions: Vec<Arc<Condition>>,
}

impl Excuses {
    #[inline]
    pub(crate) fn count(&self, awaits: Awaits) -> u64 {
        self.begun[awaits as usize] - self.ended[awaits as usize]
    }

    /// Two counts that only grow, of the excuses from a drain.
    pub(crate) fn begun_and_ended(&self) -> (u64, u64) {
        (self.begun[Awaits::Drain as usize], self.ended[Awaits::Drain as usize])
    }

    /// How many excuses hold no longer, although their threads have yet to wake and end them.
    pub(crate) fn lapsed(&self) -> u64 {
        self.conditions.iter().filter(|condition| condition.has_lapsed()).count() as u64
    }

    pub(crate) fn begin(&mut self, awaits: Awaits, condition: Option<&Arc<Condition>>) {
        self.begun[awaits as usize] += 1;
        self.conditions.extend(condition.cloned());
    }

    pub(crate) fn end(&mut self, awaits: Awaits, condition: Option<&Arc<Condition>>) {
        self.ended[awaits as usize] += 1;
        let find = |own| self.conditions.iter().position(|other| Arc::ptr_eq(own, other));
        if let Some(position) = condition.and_then(find) {
            self.conditions.swap_remove(position);
        }
    }
}
