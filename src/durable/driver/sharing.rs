//! Dividing the room of one pool among the queues that it serves, by priority and then in turn.
//!
//! Room is measured in threads. A queue that claims nothing ahead needs a whole thread for each task.
//! One that holds ten tasks for each thread needs a tenth.

use crate::durable::record::Level;

/// A lower priority that is waiting gets one of this many claims. Two levels may be owed at once,
/// and each is promised one start in 64.
const FAIR_SHARE: usize = 30;

/// What rounding may leave of a thread that is fully used.
const NOTHING: f64 = 1e-6;

/// What one `serve` has and wants.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    /// How many of its tasks can run at once.
    pub(super) concurrency: usize,
    /// How many tasks it holds for each of those, when it is fully supplied.
    pub(super) depth: f64,
    /// The threads that the tasks which it holds stand for.
    pub(super) load: f64,
    /// A further limit on its claims.
    pub(super) most: usize,
    pub(super) ready: [bool; 3],
    /// For each level, how many claims of higher levels it has been passed over for.
    pub(super) passed_over: [usize; 3],
}

/// What a pool has left: threads, and places for tasks.
#[derive(Clone, Copy)]
struct Room {
    threads: f64,
    places: usize,
}

impl Room {
    const SOME: Self = Self { threads: 1.0, places: 1 };

    fn divided_by(self, rivals: usize) -> Self {
        Self { threads: self.threads / rivals as f64, places: self.places.div_ceil(rivals) }
    }
}

impl Demand {
    fn tasks_for(&self, room: Room) -> usize {
        let threads = room.threads.min(self.concurrency as f64 - self.load);
        // Rounding up keeps a queue of quick tasks from taking every sliver before a slow one fits.
        ((threads * self.depth - NOTHING).ceil().max(0.0) as usize).min(self.most).min(room.places)
    }

    fn take(&mut self, tasks: usize, room: &mut Room) -> usize {
        let threads = tasks as f64 / self.depth;
        (self.load, self.most) = (self.load + threads, self.most - tasks);
        *room = Room { threads: room.threads - threads, places: room.places - tasks };
        tasks
    }
}

/// How many tasks each demand may claim at each level. The earlier demands have the first turn.
pub(super) fn share(threads: usize, places: usize, mut demands: Vec<Demand>) -> Vec<[usize; 3]> {
    let load: f64 = demands.iter().map(|demand| demand.load).sum();
    let mut room = Room { threads: threads as f64 - load, places };
    let mut limits = vec![[0; 3]; demands.len()];
    let is_ready =
        |demand: &Demand, level: usize| demand.ready[level] && demand.tasks_for(Room::SOME) > 0;
    let highest = (0..3).find(|&level| demands.iter().any(|demand| is_ready(demand, level)));
    let Some(highest) = highest else { return limits };

    let outranking = demands.iter().filter(|demand| demand.ready[highest]);
    let about_to_claim = outranking.map(|demand| demand.tasks_for(room)).max().unwrap_or(0);
    for level in highest + 1..3 {
        for (demand, limit) in demands.iter_mut().zip(&mut limits).filter(|it| it.0.ready[level]) {
            let owed = (demand.passed_over[level] + about_to_claim) / FAIR_SHARE;
            limit[level] = demand.take(owed.min(demand.tasks_for(room)), &mut room);
        }
    }
    for level in highest..3 {
        let mut rivals = demands.iter().filter(|demand| is_ready(demand, level)).count();
        for (demand, limit) in demands.iter_mut().zip(&mut limits) {
            if is_ready(demand, level) {
                limit[level] += demand.take(demand.tasks_for(room.divided_by(rivals)), &mut room);
                rivals -= 1;
            }
        }
    }
    limits
}

/// Updates what a queue is owed, after it has claimed `own` tasks of the `all` that its pool got.
pub(super) fn note_claims(
    passed_over: &mut [usize; 3],
    ready: [bool; 3],
    own: [usize; 3],
    all: [usize; 3],
) {
    for level in Level::ALL.map(|level| level as usize) {
        let owed = passed_over[level] + all[..level].iter().sum::<usize>();
        let owed = owed.saturating_sub(own[level] * FAIR_SHARE).min(FAIR_SHARE);
        passed_over[level] = if ready[level] { owed } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slow(level: Level, held: usize) -> Demand {
        let ready = Level::ALL.map(|it| it == level);
        let (load, passed_over) = (held as f64, [0; 3]);
        Demand { concurrency: 4, depth: 1.0, load, most: usize::MAX, ready, passed_over }
    }

    fn totals(limits: &[[usize; 3]]) -> Vec<usize> {
        limits.iter().map(|limit| limit.iter().sum()).collect()
    }

    #[test]
    fn queues_of_slow_tasks_claim_one_task_for_each_free_thread_between_them() {
        assert_eq!(
            totals(&share(4, usize::MAX, vec![slow(Level::Normal, 0); 6])),
            [1, 1, 1, 1, 0, 0]
        );
        assert_eq!(totals(&share(4, usize::MAX, vec![slow(Level::Normal, 2); 2])), [0, 0]);
    }

    #[test]
    fn the_free_thread_goes_to_the_highest_priority_unless_a_lower_one_is_owed_a_start() {
        let (mut low, high) = (slow(Level::Low, 3), slow(Level::High, 0));
        assert_eq!(totals(&share(4, usize::MAX, vec![low, high])), [0, 1]);
        for _ in 1..FAIR_SHARE {
            note_claims(&mut low.passed_over, low.ready, [0; 3], [1, 0, 0]);
        }
        assert_eq!(totals(&share(4, usize::MAX, vec![low, high])), [1, 0]);
    }

    #[test]
    fn a_queue_of_quick_tasks_claims_ahead_for_the_threads_that_slow_ones_leave() {
        let quick = Demand { depth: 100.0, ..slow(Level::Normal, 0) };
        let busy = Demand { ready: [false; 3], ..slow(Level::Normal, 3) };
        assert_eq!(totals(&share(4, usize::MAX, vec![busy, quick])), [0, 100]);
    }
}
