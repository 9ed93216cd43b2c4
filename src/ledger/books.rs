//! One pool's counts of ended tasks, and the call sites of those that were lost.

use std::mem;

use super::entries::{Counts, Ending, Entry};
use super::losses::{Loss, Losses, Site};
use super::stage::Period;

#[derive(Clone, Debug, Default)]
pub(crate) struct Books {
    /// The sum of `ended`.
    finished: u64,
    ended: Counts,
    /// Those of `ended` whose rescue has returned.
    rescued: Counts,
    /// Those of `ended` that are copies of tasks in a durable queue, and so are never lost.
    stored: Counts,
    /// Those of `stored` that are among the `rescued`: they have gone back to their queue.
    returned_to_store: Counts,
    retried: u64,
    /// Tasks that were running when the shutdown gave up. They may yet end.
    abandoned: u64,
    /// Those of `abandoned` that are stored.
    abandoned_stored: u64,
    /// Tasks that were dropped, interrupted or abandoned against the application's wish, and not rescued.
    lost_tasks: u64,
    /// Lost in the shutdown, against the application's wish.
    lost: Losses,
    /// Dropped in the shutdown because the settings ask for it.
    lost_as_asked: Losses,
    /// Lost at other times, until the telemetry thread warns of them.
    unreported: Losses,
    /// Tasks that ended at any time, and whose rescue has yet to return.
    awaiting_rescue: Losses,
}

impl Books {
    #[inline]
    pub(crate) fn record(&mut self, entry: Entry, tasks: u64) {
        self.finished += tasks;
        self.ended.add(entry, tasks);
    }

    pub(crate) fn record_stored(&mut self, entry: Entry) {
        self.record(entry, 1);
        self.stored.add(entry, 1);
    }

    /// Keeps the call site of recorded tasks that no rescue will take, if `entry` is a loss.
    pub(crate) fn note_unrescued(&mut self, entry: Entry, site: Site, tasks: u64) {
        let losses = match (Period::SHUTDOWN.contains(&entry.period), entry.ending.is_intended()) {
            (true, false) => &mut self.lost,
            (true, true) => &mut self.lost_as_asked,
            (false, false) => &mut self.unreported,
            (false, true) => return,
        };
        if let Some(loss) = entry.loss() {
            losses.add(loss, site, tasks);
            // A task that ends after the shutdown has been counted already, as abandoned.
            let was_chosen = entry.ending.is_intended() || entry.ending == Ending::NotDue;
            if !was_chosen && entry.period != Period::Over {
                self.lost_tasks += tasks;
            }
        }
    }

    pub(crate) fn note_rescue_pending(&mut self, site: Site) {
        self.awaiting_rescue.add(Loss::Dropped, site, 1);
    }

    pub(crate) fn note_rescue_over(&mut self, site: Site) {
        self.awaiting_rescue.remove(Loss::Dropped, site, 1);
    }

    pub(crate) fn record_rescue(&mut self, entry: Entry, is_stored: bool) {
        self.rescued.add(entry, 1);
        if is_stored {
            self.returned_to_store.add(entry, 1);
        }
    }

    pub(crate) fn record_retry(&mut self) {
        self.retried += 1;
    }

    /// Without a `site`, they are jobs that went straight to an adopted pool.
    pub(crate) fn record_abandoned(&mut self, site: Option<Site>, tasks: u64) {
        self.abandoned += tasks;
        self.lost_tasks += tasks;
        if let Some(site) = site {
            self.lost.add(Loss::Abandoned, site, tasks);
        }
    }

    pub(crate) fn record_abandoned_stored(&mut self) {
        self.abandoned += 1;
        self.abandoned_stored += 1;
    }

    pub(crate) fn record_refused(&mut self, site: Site, tasks: u64) {
        self.lost.add(Loss::Refused, site, tasks);
    }

    pub(crate) fn take_back_refused(&mut self, site: Site, tasks: u64) {
        self.lost.remove(Loss::Refused, site, tasks);
    }

    pub(crate) fn take_unreported(&mut self) -> Losses {
        mem::take(&mut self.unreported)
    }

    #[inline]
    pub(crate) fn finished(&self) -> u64 {
        self.finished
    }

    pub(crate) fn ended(&self) -> &Counts {
        &self.ended
    }

    pub(crate) fn rescued(&self) -> &Counts {
        &self.rescued
    }

    pub(crate) fn handed_over(&self) -> u64 {
        self.returned_to_store.unfinished_in_shutdown()
    }

    /// How many of the ended tasks that `count` picks are neither rescued nor stored.
    pub(crate) fn unsaved(&self, count: impl Fn(&Counts) -> u64) -> u64 {
        let saved = count(&self.rescued) + count(&self.stored) - count(&self.returned_to_store);
        count(&self.ended) - saved
    }

    /// The abandoned tasks that are not stored.
    pub(crate) fn abandoned_unsaved(&self) -> u64 {
        self.abandoned - self.abandoned_stored
    }

    /// Refused follow-ups are not among these.
    pub(crate) fn lost_tasks(&self) -> u64 {
        self.lost_tasks
    }

    pub(crate) fn retried(&self) -> u64 {
        self.retried
    }

    pub(crate) fn abandoned(&self) -> u64 {
        self.abandoned
    }

    pub(crate) fn refused(&self) -> u64 {
        self.lost.count(Loss::Refused)
    }

    pub(crate) fn lost(&self) -> &Losses {
        &self.lost
    }

    pub(crate) fn lost_as_asked(&self) -> &Losses {
        &self.lost_as_asked
    }

    pub(crate) fn awaiting_rescue(&self) -> &Losses {
        &self.awaiting_rescue
    }
}
