//! The one shutdown hook, which keeps the process alive until its stores have written how their
//! claims ended.
//!
//! The drain waits for that too, through the last task in the pool. But a claim that is being made
//! while intake closes never reaches the pool, and would look like a crash to the next process. So
//! would a task that the shutdown abandons, unless it is marked.

use std::sync::{Arc, Weak};

use super::Error;
use super::mailbox::Mailbox;
use crate::sync::Mutex;
use crate::sys::fork::PerProcess;
use crate::{Lifecycle, Phase};

/// Every store that has served a queue; `None` until the hook is added.
static STORES: PerProcess<Mutex<Option<Vec<Weak<Mailbox>>>>> = PerProcess::new();

pub(super) fn flush_at_exit(store: &Arc<Mailbox>) {
    let mut stores = STORES.get().lock();
    let is_first = stores.is_none();
    let (list, store) = (stores.get_or_insert_default(), Arc::downgrade(store));
    list.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&store));
    list.push(store);
    drop(stores);
    if is_first {
        // It is refused only once the shutdown is past this phase, and so past the drain.
        let _ = Lifecycle::hook_fallible(Phase::Cleanup, "durable tasks", flush);
    }
}

fn flush() -> Result<(), Error> {
    let stores: Vec<_> = STORES.get().lock().iter().flatten().filter_map(Weak::upgrade).collect();
    for store in &stores {
        let _ = store.post(|mail| mail.is_exiting = true);
    }
    // A store that fails must not keep the others from their turn.
    let results: Vec<_> = stores.iter().map(|store| store.flush()).collect();
    results.into_iter().collect()
}
