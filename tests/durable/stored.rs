//! Short ways for a test to ask what a queue has stored.

use std::time::Duration;

use pool_factory::durable::{Filter, Queue, State, StoredTask};

use crate::fixture::*;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const DAY: Duration = Duration::from_secs(86_400);

pub fn in_state(state: State) -> Filter {
    Filter::all().state(state)
}

#[track_caller]
pub fn listed<T>(queue: &Queue<T>, filter: &Filter) -> Vec<StoredTask> {
    queue.tasks(filter, 0, usize::MAX).unwrap()
}

pub fn number_in(task: &StoredTask) -> u32 {
    serde_json::from_slice(&task.payload).unwrap()
}

/// The payloads of the tasks that match, in the order of their ids.
#[track_caller]
pub fn numbers(queue: &Queue<u32>, filter: &Filter) -> Vec<u32> {
    listed(queue, filter).iter().map(number_in).collect()
}

#[track_caller]
pub fn await_numbers(queue: &Queue<u32>, filter: &Filter, expected: &[u32]) {
    eventually(&format!("{filter:?} matches {expected:?}"), || {
        std::thread::sleep(ms(5));
        numbers(queue, filter) == expected
    });
}

/// Waits until exactly one task is in this state, and returns it.
#[track_caller]
pub fn await_one<T>(queue: &Queue<T>, state: State) -> StoredTask {
    let mut tasks = Vec::new();
    eventually(&format!("one task is {state}"), || {
        std::thread::sleep(ms(5));
        tasks = listed(queue, &in_state(state));
        tasks.len() == 1
    });
    tasks.remove(0)
}

/// How long after its push the task is due, to the nearest minute.
pub fn minutes_until_due(task: &StoredTask) -> u64 {
    (task.due_at.duration_since(task.created_at).unwrap_or_default().as_secs() + 30) / 60
}
