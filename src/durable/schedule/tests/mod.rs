#[cfg(feature = "cron")]
mod cron;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Error, Schedule};

const NANO: Duration = Duration::from_nanos(1);
const MILLI: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

/// The first and the last `SystemTime`, to the second.
fn ends_of_time() -> (SystemTime, SystemTime) {
    let (mut first, mut last) = (UNIX_EPOCH, UNIX_EPOCH);
    for bit in (0..64).rev() {
        let step = Duration::from_secs(1 << bit);
        first = first.checked_sub(step).unwrap_or(first);
        last = last.checked_add(step).unwrap_or(last);
    }
    (first, last)
}

#[test]
fn a_period_ticks_at_its_multiples_since_1970_and_strictly_later() {
    let next = |time| Schedule::every(7 * HOUR).next_after(time).unwrap();
    let tick = UNIX_EPOCH + 70_000 * 7 * HOUR;
    assert_eq!(next(tick - HOUR), tick);
    assert_eq!(next(tick - NANO), tick);
    assert_eq!(next(tick), tick + 7 * HOUR);
    assert_eq!(next(UNIX_EPOCH - NANO), UNIX_EPOCH);
    assert_eq!(next(UNIX_EPOCH - 7 * HOUR), UNIX_EPOCH);
    assert_eq!(next(UNIX_EPOCH - 8 * HOUR), UNIX_EPOCH - 7 * HOUR);
}

#[test]
fn a_period_is_rounded_up_to_milliseconds() {
    for (period, rounded) in
        [(NANO, MILLI), (MILLI, MILLI), (MILLI + NANO, 2 * MILLI), (HOUR - NANO, HOUR)]
    {
        assert_eq!(Schedule::every(period).next_after(UNIX_EPOCH), Some(UNIX_EPOCH + rounded));
    }
}

#[test]
fn a_period_of_zero_is_refused_and_never_ticks() {
    let zero = Schedule::every(Duration::ZERO);
    assert!(matches!(zero.check(), Err(Error::Invalid { what: "schedule", .. })));
    assert_eq!(zero.next_after(UNIX_EPOCH), None);
    assert_eq!(Schedule::every(NANO).check(), Ok(()));
}

#[test]
fn a_period_has_no_tick_past_the_end_of_time() {
    let (first, last) = ends_of_time();
    assert_eq!(Schedule::every(MILLI).next_after(first), Some(first + MILLI));
    assert_eq!(Schedule::every(HOUR).next_after(last), None);
    assert_eq!(Schedule::every(Duration::MAX).next_after(first), Some(UNIX_EPOCH));
    assert_eq!(Schedule::every(Duration::MAX).next_after(last), None);
}

#[test]
fn a_schedule_can_be_shown_by_another_thread() {
    let schedule = Schedule::every(HOUR / 4);
    let shown = std::thread::scope(|it| it.spawn(|| format!("{schedule}; {schedule:?}")).join());
    assert_eq!(shown.unwrap(), "every 15m; Schedule(every 15m)");
}
