//! Finding the task of a stolen rayon piece that waits for a drain. That task cannot end before the
//! drain has, so it is excused like one that waits for the drain itself.
//!
//! Rayon does not say whose piece a thread has stolen, and excusing the wrong task would lose its work
//! in silence. So the task is found by elimination, once nothing else of the pool can go on: it is the
//! only one that waits inside rayon, and no other could be the piece's.
//!
//! That can go wrong only if the piece is in fact a bare `rayon::spawn` job, and the task is in
//! `rayon::yield_now` or waits for another rayon pool.

use std::sync::Arc;
use std::time::Duration;

use super::circles::lock_graph;
use crate::clock::Time;
use crate::engine::running::context;
use crate::engine::state::{Awaits, Engine};
use crate::sync::unique_id;
use crate::timer;

/// Each look may send a probe, and it takes several to show that a thread is idle.
const PERIOD: Duration = Duration::from_millis(30);

/// The timer thread searches for as long as this lives.
pub(super) struct OwnerSearch {
    id: u64,
    engine: Arc<Engine>,
    /// The key of the rayon pool in which the piece runs.
    key: usize,
    wait: Arc<dyn Fn() + Send + Sync>,
}

impl OwnerSearch {
    /// Has the piece's task call `wait` on its own thread, if it can be found.
    pub(super) fn start(
        engine: Arc<Engine>,
        key: usize,
        wait: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        let search = Arc::new(Self { id: unique_id(), engine, key, wait: Arc::new(wait) });
        search.set_alarm();
        search
    }

    fn set_alarm(self: &Arc<Self>) {
        timer::set(self.id, Arc::<Self>::downgrade(self), Time::now().after(PERIOD));
    }

    fn call_owner(&self) {
        let state = self.engine.state().lock();
        // A worker that waits for the drain too may be the piece's owner.
        if state.workers.held(Awaits::Drain) == 0 {
            let wait = Arc::clone(&self.wait);
            state.rayon.call_only_idle_task(self.key, Time::now(), move || {
                // The thread may have gone on to another task meanwhile.
                if context::has_answered_probe() {
                    wait();
                }
            });
        }
    }
}

impl timer::Alarm for OwnerSearch {
    fn ring(self: Arc<Self>) {
        let stage = self.engine.stage();
        if stage.is_over() {
            return;
        }
        // A wait for the end of the process may begin days before the drain does.
        if !stage.is_open() && lock_graph().only_waits_for_drain(&self.engine) {
            self.call_owner();
        }
        self.set_alarm();
    }
}
