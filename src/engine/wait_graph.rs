//! Which pools have a task that waits for room in which others. A wait that would close a circle
//! might never end, so it is not begun.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::sys::fork::PerProcess;

/// How many tasks of the first pool wait for room in the second.
type Graph = BTreeMap<(u64, u64), usize>;

/// `std`'s mutex even in a model, since it outlives one. It is the last lock in any order.
fn graph() -> MutexGuard<'static, Graph> {
    static GRAPH: PerProcess<Mutex<Graph>> = PerProcess::new();
    GRAPH.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// One caller's wait, until it is dropped.
pub(super) struct Edges {
    from: Vec<u64>,
    to: u64,
}

impl Edges {
    /// `None` if `to` is one of the caller's pools, or waits for one, directly or not.
    pub(super) fn add(from: impl Iterator<Item = u64>, to: u64) -> Option<Self> {
        let from: Vec<u64> = from.collect();
        if !from.is_empty() {
            let mut graph = graph();
            if reaches(&graph, to, &from) {
                return None;
            }
            from.iter().for_each(|&pool| *graph.entry((pool, to)).or_default() += 1);
        }
        Some(Self { from, to })
    }
}

fn reaches(graph: &Graph, start: u64, goals: &[u64]) -> bool {
    let (mut open, mut seen) = (vec![start], BTreeSet::new());
    while let Some(pool) = open.pop() {
        if goals.contains(&pool) {
            return true;
        }
        let awaited = graph.range((pool, 0)..=(pool, u64::MAX)).map(|(&(_, to), _)| to);
        open.extend(awaited.filter(|&to| seen.insert(to)));
    }
    false
}

impl Drop for Edges {
    fn drop(&mut self) {
        for edge in self.from.iter().map(|&pool| (pool, self.to)) {
            let mut graph = graph();
            if let Some(waiting @ 2..) = graph.remove(&edge) {
                graph.insert(edge, waiting - 1);
            }
        }
    }
}
