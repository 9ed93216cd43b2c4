//! Counting a task that the pool does not take.

use std::sync::{Arc, Weak};

use super::rules::is_follow_up;
use crate::engine::state::{Engine, Locked};
use crate::error::RejectReason;
use crate::ledger::Site;
use crate::sync::atomic::Ordering;

pub(crate) struct Refusal {
    pub(crate) reason: RejectReason,
    /// `Some` if the task has been counted as lost work.
    follow_up: Option<RefusedFollowUp>,
}

/// A follow-up that a drain has turned away. It is in the report unless its caller takes it back.
struct RefusedFollowUp {
    engine: Weak<Engine>,
    site: Site,
    tasks: u64,
}

impl Refusal {
    /// Says that the caller answers for the task, so that it is not reported as lost.
    pub(crate) fn take_back(self) {
        if let Some(RefusedFollowUp { engine, site, tasks }) = self.follow_up
            && let Some(engine) = engine.upgrade()
        {
            engine.state().lock().books.take_back_refused(site, tasks);
        }
    }

    /// Says that this many tasks share the fate of the one that was refused.
    pub(crate) fn add_tasks(&mut self, more: u64) {
        if let Some(RefusedFollowUp { engine, site, tasks }) = &mut self.follow_up
            && let Some(engine) = engine.upgrade()
        {
            engine.state().lock().books.record_refused(site, more);
            *tasks += more;
        }
    }

    /// A refusal that is in no books.
    pub(crate) fn uncounted(reason: RejectReason) -> Self {
        Self { reason, follow_up: None }
    }

    /// Counts a refusal that was decided outside the rules of admission.
    pub(crate) fn counted(engine: &Arc<Engine>, reason: RejectReason) -> RejectReason {
        if engine.is_forked() {
            return RejectReason::Forked;
        }
        Self::new(&mut Locked::new(engine), reason, None).reason
    }

    /// A task that the drain refuses is lost work if it is a follow-up. Its `site` says that the drain
    /// is the cause.
    pub(super) fn new(locked: &mut Locked<'_>, reason: RejectReason, site: Option<Site>) -> Self {
        let engine = locked.engine();
        *locked.rejected.entry(reason).or_default() += 1;
        let mut follow_up = None;
        if let Some(site) = site
            && is_follow_up(engine)
        {
            locked.books.record_refused(site, 1);
            follow_up = Some(RefusedFollowUp { engine: Arc::downgrade(engine), site, tasks: 1 });
        }
        Self { reason, follow_up }
    }

    /// Refuses an outsider to a closed pool. It takes no lock, so callers who keep trying cannot keep
    /// the shutdown from one.
    pub(super) fn of_outsider(engine: &Engine) -> Self {
        engine.turned_away().fetch_add(1, Ordering::Relaxed);
        Self::uncounted(engine.refusal())
    }
}
