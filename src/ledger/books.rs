//! One pool's counts of ended tasks, and the call sites of those that were lost.

use std::mem;

use super::entries::{Counts, Entry};
use super::losses::{Loss, Losses, Site};
use super::stage::Period;

#[derive(Clone, Debug, Default)]
pub(crate) struct Books {
    /// The sum of `ended`.
    finished: u64,
    ended: Counts,
    /// Those of `ended` whose rescue has returned.
    rescued: Counts,
    /// Those of the tasks rescued in the shutdown that went back to a durable queue.
    handed_over: u64,
    retried: u64,
    /// Tasks that were running when the shutdown gave up. They may yet end.
    abandoned: u64,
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
        let is_in_report = Period::SHUTDOWN.contains(&entry.period) && entry.loss().is_some();
        self.handed_over += u64::from(is_stored && is_in_report);
    }

    pub(crate) fn record_retry(&mut self) {
        self.retried += 1;
    }

    /// Without a `site`, they are jobs that went straight to an adopted pool.
    pub(crate) fn record_abandoned(&mut self, site: Option<Site>, tasks: u64) {
        self.abandoned += tasks;
        if let Some(site) = site {
            self.lost.add(Loss::Abandoned, site, tasks);
        }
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
        self.handed_over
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
