//! What `src/timer.rs` is for one pool. It has no thread: a model that needs the alarm rings it.

use std::sync::{Arc, Weak};

use crate::clock::Time;
use crate::machine;
use crate::sync::{Condvar, Mutex};

pub(crate) trait Alarm: Send + Sync {
    fn ring(self: Arc<Self>);
}

#[derive(Default)]
struct Timer {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    alarm: Option<(Time, Weak<dyn Alarm>)>,
    is_forgotten: bool,
}

pub(crate) fn start() -> bool {
    true
}

pub(crate) fn set(_owner: u64, alarm: Weak<dyn Alarm>, at: Time) {
    update(|state| {
        if state.alarm.as_ref().is_none_or(|&(earlier, _)| at < earlier) {
            state.alarm = Some((at, alarm));
        }
    });
}

pub(crate) fn forget(_owner: u64) {
    update(|state| *state = State { alarm: None, is_forgotten: true });
}

fn update(change: impl FnOnce(&mut State)) {
    let timer = machine::only::<Timer>();
    let mut state = timer.state.lock();
    change(&mut state);
    timer.changed.notify_all();
}

/// Waits for an alarm, moves the clock to its time, and rings it. False if the pool is forgotten.
pub(crate) fn ring_next() -> bool {
    let timer = machine::only::<Timer>();
    let is_unset = |state: &State| state.alarm.is_none() && !state.is_forgotten;
    let next = timer.changed.wait_while(timer.state.lock(), None, is_unset).alarm.take();
    let Some((at, alarm)) = next else {
        return false;
    };
    machine::pass(at.since(Time::now()));
    alarm.upgrade().expect("the model keeps its pool").ring();
    true
}
