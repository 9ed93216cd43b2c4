//! Unique keys: the newest task of a key replaces its *twins*, which have not been claimed or failed.
//!
//! This happens when a row is admitted, and not through a unique index. An index would make the store
//! wait for an application's open transaction. And skipping an insert because of a twin would lose the
//! change, if that twin started before the commit.

use std::collections::{BTreeMap, HashSet};

use crate::durable::error::Fault;
use crate::durable::tables::Tables;
use crate::durable::tables::inbox::{Arrival, Twin};

/// About the most twins that one transaction reads, and the least that it reads of each key.
const MAX_TWINS: usize = 10_000;
const MIN_FOR_EACH_KEY: usize = 20;

#[derive(Default)]
pub(super) struct Merged {
    /// The rows that have gone from the inbox.
    replaced: HashSet<i64>,
    changed_keys: Vec<Vec<u8>>,
    /// The keys that have more twins than were read. Their rows wait for the next round.
    unfinished: HashSet<Vec<u8>>,
}

impl Merged {
    pub(super) fn may_admit(&self, Arrival { position, key, .. }: &Arrival) -> bool {
        let is_unfinished = key.as_ref().is_some_and(|key| self.unfinished.contains(key));
        !is_unfinished && !self.replaced.contains(&position.id)
    }

    /// The first task of such a key may be gone.
    pub(super) fn changed_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.changed_keys.iter().map(Vec::as_slice)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.unfinished.is_empty()
    }
}

/// The caller holds the locks of the queue and its inbox. Rows of the inbox after the id `newest` are
/// left for later. Otherwise a key that is pushed all the time might always have a newer row than the
/// one that is being admitted, and never run.
pub(super) fn merge(
    tables: &mut Tables<'_>,
    queue: &str,
    mut keys: Vec<&[u8]>,
    newest: i64,
) -> Result<Merged, Fault> {
    let mut merged = Merged::default();
    keys.sort_unstable();
    keys.dedup();
    if keys.is_empty() {
        return Ok(merged);
    }
    let limit = (MAX_TWINS / keys.len()).max(MIN_FOR_EACH_KEY);
    let mut by_key = BTreeMap::<_, Vec<Twin>>::new();
    for twin in tables.twins(queue, &keys, newest, limit)? {
        by_key.entry(twin.key.clone()).or_default().push(twin);
    }

    let (mut replaced, mut staying) = (Vec::new(), Vec::new());
    for (key, mut twins) in by_key {
        if twins.len() >= limit {
            merged.unfinished.insert(key.clone());
        }
        twins.sort_unstable_by_key(|twin| twin.task_id);
        let Some(mut last) = twins.pop() else { continue };
        for twin in &twins {
            (last.due, last.level) = (last.due.min(twin.due), last.level.min(twin.level));
        }
        if !twins.is_empty() {
            merged.changed_keys.push(key);
        }
        if !twins.is_empty() || last.is_unmerged {
            staying.push(last);
        }
        replaced.append(&mut twins);
    }
    tables.replace_twins(&replaced, &staying)?;
    merged.replaced = replaced.iter().filter(|twin| twin.is_in_inbox).map(|twin| twin.id).collect();
    Ok(merged)
}
