//! The loop in which a thread, our own or a lent one, runs task after task.

use std::sync::Arc;
use std::time::Instant;

use super::context::{self, Frame};
use super::outlet::{Holder, Timing};
use super::queue::Next;
use super::{Engine, Locked};
use crate::job::Ran;

pub(super) struct Runner<'a> {
    pub(super) engine: &'a Arc<Engine>,
    pub(super) slot: usize,
    /// Whether `run` last returned because another worker was in its way.
    pub(super) crowded: bool,
}

impl<'a> Runner<'a> {
    /// Gives this thread a slot and a frame in `engine`. `f` must call `leave`.
    pub(super) fn serve<R>(engine: &'a Arc<Engine>, f: impl FnOnce(Self) -> R) -> R {
        let slot = engine.outlet.lock().open_slot(Holder::Worker);
        let mut frame = Some(Frame::new(Arc::clone(engine), Some(slot)));
        context::enter(&mut frame, || f(Self { engine, slot, crowded: false }))
    }

    pub(super) fn leave(self, locked: &mut Locked<'_>) {
        locked.outlet.slots.remove(self.slot);
    }

    /// Runs `next`, which has been started in this slot, and the jobs after it for as long as the
    /// outlet lock is all that takes and `go_on` agrees. Returns with the last task counted.
    #[inline]
    pub(super) fn run(&mut self, mut next: Next, go_on: impl Fn() -> bool) -> Locked<'a> {
        let engine = self.engine;
        loop {
            let began = next.arrived.map(|arrived| (arrived, Instant::now()));
            let ran = next.job.run(&engine.name);
            let timing = began
                .map(|(arrived, began)| Timing { wait: began - arrived, run: began.elapsed() });
            let Ran::Ended(end) = ran else {
                return self.take_new_slot();
            };
            let go_on = go_on();

            let (mut outlet, contended) = engine.outlet.lock_noting_contention();
            let state = engine.state.load();
            let remains = outlet.finish(self.slot, end, state);
            if remains.had_notes() {
                context::next_task(self.slot);
            }
            if let Some(timing) = timing {
                outlet.note_timing(timing);
            }
            self.crowded = contended && outlet.brisk;
            let plain_sailing = !self.crowded && !outlet.recheck && !outlet.is_room_wanted();
            if go_on
                && plain_sailing
                && state.may_start()
                && let Some(following) = outlet.start_next(self.slot)
            {
                drop(outlet);
                remains.release();
                next = following;
                continue;
            }

            let mut locked = engine.lock_intake_too(outlet);
            locked.after.remains = remains;
            locked.notify();
            return locked;
        }
    }

    #[cold]
    fn take_new_slot(&mut self) -> Locked<'a> {
        let mut locked = self.engine.lock();
        self.slot = locked.outlet.open_slot(Holder::Worker);
        context::next_task(self.slot);
        locked
    }
}
