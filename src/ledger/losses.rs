//! Which call sites lost work, and how much.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::panic::Location;
use std::{fmt, ptr};

/// Where a task was submitted.
pub(crate) type Site = &'static Location<'static>;

/// A way in which work is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Loss {
    /// Discarded before it started or while it waited for a retry, and not rescued.
    Dropped,
    /// Running at the deadline, told to cancel, and completed within the cancel wait.
    Interrupted,
    /// Still running when the shutdown gave up.
    Abandoned,
    /// A follow-up that the drain turned away, and that its caller did not take back.
    Refused,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dropped => "dropped",
            Self::Interrupted => "interrupted",
            Self::Abandoned => "abandoned",
            Self::Refused => "refused",
        })
    }
}

/// The tasks from one call site that were lost in one way.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LostWork {
    /// How they were lost.
    pub loss: Loss,
    /// How many.
    pub tasks: u64,
    /// Where they were submitted. `None` for jobs sent straight to an adopted pool, and for tasks
    /// that the clean-up had not yet reached when the report was due.
    pub site: Option<&'static Location<'static>>,
}

impl fmt::Display for LostWork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.tasks, self.loss)?;
        match self.site {
            Some(site) => write!(f, " from {}:{}", site.file(), site.line()),
            None => f.write_str(" from an unknown call site"),
        }
    }
}

/// Lost tasks by call site. It goes by the site's address, since comparing sites reads their file
/// names, and a million of those take longer than a shutdown may.
#[derive(Clone, Debug, Default)]
pub(crate) struct Losses(BTreeMap<(Loss, usize), (Site, u64)>);

impl Losses {
    pub(crate) fn add(&mut self, loss: Loss, site: Site, tasks: u64) {
        self.0.entry((loss, ptr::from_ref(site).addr())).or_insert((site, 0)).1 += tasks;
    }

    /// Takes back tasks that were added.
    pub(crate) fn remove(&mut self, loss: Loss, site: Site, tasks: u64) {
        if let Some((_, count)) = self.0.get_mut(&(loss, ptr::from_ref(site).addr())) {
            *count -= tasks;
        }
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        for (&(loss, _), &(site, tasks)) in &other.0 {
            self.add(loss, site, tasks);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Site, u64)> {
        self.0.values().copied()
    }

    pub(crate) fn count(&self, loss: Loss) -> u64 {
        self.0.range((loss, 0)..=(loss, usize::MAX)).map(|(_, &(_, tasks))| tasks).sum()
    }

    /// By kind, and then the largest first.
    pub(crate) fn list(&self) -> Vec<LostWork> {
        // One site can have several addresses, if it is in generic code.
        let mut by_site = BTreeMap::<_, u64>::new();
        for (&(loss, _), &(site, tasks)) in self.0.iter().filter(|(_, (_, tasks))| *tasks > 0) {
            *by_site.entry((loss, site)).or_default() += tasks;
        }
        let lost = |((loss, site), tasks)| LostWork { loss, tasks, site: Some(site) };
        let mut list: Vec<_> = by_site.into_iter().map(lost).collect();
        list.sort_by_key(|lost| (lost.loss, Reverse(lost.tasks)));
        list
    }
}

/// The losses on one line.
pub(crate) fn list(lost: &[LostWork]) -> String {
    lost.iter().map(LostWork::to_string).collect::<Vec<_>>().join(", ")
}
