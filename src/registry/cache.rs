//! The pools that this thread asked for last, so that `get` on every call takes no shared lock.
//!
//! A name only ever leaves a pool after that pool has closed. So an entry is right for as long as
//! its pool is open, and nothing has to invalidate it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use crate::engine::Engine;

const ENTRIES: usize = 16;

thread_local! {
    static RECENT: RefCell<VecDeque<Arc<Engine>>> = const { RefCell::new(VecDeque::new()) };
}

fn is_usable(engine: &Engine) -> bool {
    engine.stage().is_open()
}

#[inline]
pub(super) fn find(registry: u64, name: &str) -> Option<Arc<Engine>> {
    let is_it =
        |it: &&Arc<Engine>| it.id().registry == registry && it.name() == name && is_usable(it);
    RECENT.try_with(|recent| recent.borrow().iter().find(is_it).cloned()).ok()?
}

pub(super) fn remember(engine: &Arc<Engine>) {
    // What is pushed out is dropped afterwards, since a pool's hooks are user code.
    let _pushed_out = RECENT.try_with(|recent| {
        let mut recent = recent.borrow_mut();
        recent.push_front(Arc::clone(engine));
        let stale = recent.iter().position(|it| !is_usable(it));
        recent.remove(stale.unwrap_or(ENTRIES))
    });
}
