//! The loop in which a thread, our own or a lent one, runs task after task.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::context::{self, Frame};
use super::outlet::{Holder, Timing};
use super::queue::Hand;
use super::{Engine, Locked, Waiter};
use crate::job::Ran;

pub(super) struct Runner<'a> {
    pub(super) engine: &'a Arc<Engine>,
    member: Option<usize>,
    slot: usize,
    hand: Hand,
    /// Of the task that has just run, if it was one of the sample.
    timing: Option<Timing>,
    /// Whether `run` last returned because another worker was in its way.
    pub(super) crowded: bool,
}

impl<'a> Runner<'a> {
    /// Gives this thread a slot and a frame in `engine`. `f` must call `leave`.
    pub(super) fn serve<R>(
        engine: &'a Arc<Engine>,
        member: Option<usize>,
        f: impl FnOnce(Self) -> R,
    ) -> R {
        let slot = engine.outlet.lock().open_slot(Holder::Worker(member), None);
        let mut frame = Some(Frame::new(Arc::clone(engine), Some(slot)));
        context::enter(&mut frame, || {
            f(Self { engine, member, slot, hand: Hand::empty(), timing: None, crowded: false })
        })
    }

    pub(super) fn leave(self, locked: &mut Locked<'_>) {
        locked.outlet.slots.remove(self.slot);
    }

    /// Takes the oldest job, which `run` must then run. False if there is none.
    pub(super) fn start_next(&mut self, locked: &mut Locked<'_>) -> bool {
        locked.start_next(self.slot, &mut self.hand)
    }

    /// Runs the job in hand, and the jobs after it for as long as the outlet lock is all that takes
    /// and `go_on` agrees. Returns with the last task counted.
    #[inline(never)]
    pub(super) fn run(&mut self, go_on: impl Fn() -> bool) -> Locked<'a> {
        let engine = self.engine;
        loop {
            let ran = match self.hand.arrived {
                None => self.hand.job.run(&engine.name),
                Some(arrived) => self.run_timed(arrived),
            };
            let Ran::Ended(end) = ran else {
                return self.take_new_slot();
            };
            let go_on = go_on();

            let (mut outlet, contended) = engine.outlet.lock_noting_contention();
            let mut remains = outlet.finish(self.slot, end, engine.state.load());
            if remains.had_notes() {
                context::next_task(self.slot);
            }
            // Unlike `take`, this writes nothing for the many tasks that were not timed.
            if let Some(timing) = self.timing.take_if(|_| true) {
                outlet.note_timing(timing);
            }
            if remains.runs_user_code() {
                // That may take a while, in which this thread must not seem free, or claim a task.
                drop(outlet);
                mem::take(&mut remains).release();
                outlet = engine.outlet.lock();
            }
            let state = engine.state.load();
            self.crowded = contended && outlet.brisk;
            let plain_sailing = !self.crowded && !outlet.recheck && !outlet.is_room_wanted();
            if go_on
                && plain_sailing
                && state.may_start()
                && outlet.start_next(self.slot, &mut self.hand)
            {
                drop(outlet);
                remains.release();
                continue;
            }

            let wakes_futures = !outlet.want_room[Waiter::Future as usize].is_empty();
            let mut locked = engine.lock_intake_too(outlet);
            locked.after.remains = remains;
            locked.notify();
            if wakes_futures {
                // Their wakers are user code too.
                drop(locked);
                locked = engine.lock();
            }
            return locked;
        }
    }

    #[cold]
    fn run_timed(&mut self, arrived: Instant) -> Ran {
        self.hand.arrived = None;
        let began = Instant::now();
        let ran = self.hand.job.run(&self.engine.name);
        self.timing = Some(Timing { run: began.elapsed(), wait: began - arrived });
        ran
    }

    #[cold]
    fn take_new_slot(&mut self) -> Locked<'a> {
        let mut locked = self.engine.lock();
        self.slot = locked.outlet.open_slot(Holder::Worker(self.member), None);
        context::next_task(self.slot);
        locked
    }
}
