//! Which call sites lost work, and how much.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::panic::Location;

/// Where a task was submitted.
pub(crate) type Site = &'static Location<'static>;

/// A way in which accepted work is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Loss {
    /// Discarded before it started.
    Dropped,
    /// Running at the deadline, told to cancel, and completed within the cancel wait.
    Interrupted,
    /// Still running when the shutdown gave up.
    Abandoned,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dropped => "dropped",
            Self::Interrupted => "interrupted",
            Self::Abandoned => "abandoned",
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

#[derive(Debug, Default)]
pub(crate) struct Losses(HashMap<(Loss, Site), u64>);

impl Losses {
    pub(crate) fn add(&mut self, loss: Loss, site: Site, tasks: u64) {
        *self.0.entry((loss, site)).or_default() += tasks;
    }

    /// By kind, and then the largest first.
    pub(crate) fn list(&self) -> Vec<LostWork> {
        let entries = self.0.iter();
        let mut list: Vec<_> = entries
            .map(|(&(loss, site), &tasks)| LostWork { loss, tasks, site: Some(site) })
            .collect();
        list.sort_by_key(|lost| (lost.loss, Reverse(lost.tasks), lost.site));
        list
    }
}

/// The losses on one line.
pub(crate) fn list(lost: &[LostWork]) -> String {
    lost.iter().map(LostWork::to_string).collect::<Vec<_>>().join(", ")
}
