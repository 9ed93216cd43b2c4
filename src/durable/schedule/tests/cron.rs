use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

use super::{Error, NANO, Schedule, ends_of_time};

fn zone(name: &str) -> TimeZone {
    TimeZoneDatabase::bundled().get(name).unwrap()
}

fn time(text: &str) -> SystemTime {
    system(text.parse().unwrap())
}

fn system(time: Timestamp) -> SystemTime {
    time.try_into().unwrap()
}

/// Checks the first ticks after `start`, each shown in the zone with `format`.
#[track_caller]
fn assert_shown(pattern: &str, name: &str, start: &str, format: &str, expected: &str) {
    let schedule = Schedule::cron(pattern, name).unwrap();
    let mut tick = time(start);
    let mut shown = Vec::new();
    for _ in expected.split(", ") {
        tick = schedule.next_after(tick).unwrap();
        let timestamp = Timestamp::try_from(tick).unwrap();
        shown.push(timestamp.to_zoned_datetime(zone(name)).strftime(format).to_string());
    }
    assert_eq!(shown.join(", "), expected, "{schedule}");
}

/// Each tick is the day of the month, the wall clock and its offset.
#[track_caller]
fn assert_times(pattern: &str, zone: &str, start: &str, expected: &str) {
    assert_shown(pattern, zone, start, "%d %H:%M%z", expected);
}

/// The year 2026 begins on a Thursday.
#[track_caller]
fn assert_days_of_2026(pattern: &str, expected: &str) {
    assert_shown(pattern, "UTC", "2025-12-31T23:59Z", "%a %b %-d", expected);
}

#[track_caller]
fn refusal(pattern: &str, zone: &str) -> String {
    let error = Schedule::cron(pattern, zone).expect_err(pattern);
    assert!(matches!(error, Error::Invalid { .. }));
    error.to_string()
}

#[test]
fn fields_take_lists_ranges_steps_and_names() {
    let check = |pattern, ticks| assert_shown(pattern, "UTC", "2026-01-01T00:00Z", "%H:%M", ticks);
    check("*/25 * * * *", "00:25, 00:50, 01:00");
    check("*/60 * * * *", "01:00, 02:00");
    check("05,10-11 9-17/8 * * *", "09:05, 09:10, 09:11, 17:05");
    assert_days_of_2026("0 0 1 */5 *", "Thu Jan 1, Mon Jun 1, Sun Nov 1");
    assert_days_of_2026("0 0 1 feb-Mar,JUL *", "Sun Feb 1, Sun Mar 1, Wed Jul 1");
    assert_days_of_2026("0 0 * * mon-wed", "Mon Jan 5, Tue Jan 6, Wed Jan 7, Mon Jan 12");
    assert_days_of_2026("0 0 31 * *", "Sat Jan 31, Tue Mar 31");
}

#[test]
fn sunday_is_both_0_and_7() {
    for sunday in ["0", "7", "sun", "0,7", "7-7", "*/7"] {
        assert_days_of_2026(&format!("0 0 * * {sunday}"), "Sun Jan 4, Sun Jan 11");
    }
    for weekend in ["6-7", "sat-sun", "6,0"] {
        assert_days_of_2026(&format!("0 0 * * {weekend}"), "Sat Jan 3, Sun Jan 4, Sat Jan 10");
    }
}

#[test]
fn one_day_field_is_enough_unless_one_starts_with_a_star() {
    assert_days_of_2026("0 0 13 * fri", "Fri Jan 2, Fri Jan 9, Tue Jan 13, Fri Jan 16");
    assert_days_of_2026("0 0 1-31/2 * fri", "Thu Jan 1, Fri Jan 2, Sat Jan 3, Mon Jan 5");
    assert_days_of_2026("0 0 13 * 0-6", "Thu Jan 1, Fri Jan 2");
    assert_days_of_2026("0 0 1,* * fri", "Thu Jan 1, Fri Jan 2, Sat Jan 3");

    assert_days_of_2026("0 0 */2 * fri", "Fri Jan 9, Fri Jan 23, Fri Feb 13");
    assert_days_of_2026("0 0 1-7 * */7", "Sun Jan 4, Sun Feb 1");
    assert_days_of_2026("0 0 *,1 * fri", "Fri Jan 2, Fri Jan 9");
}

#[test]
fn skipped_times_give_one_tick_at_the_end_of_the_gap() {
    let berlin = |it, ticks| assert_times(it, "Europe/Berlin", "2026-03-29T01:00+01", ticks);
    berlin("30 2 * * *", "29 03:00+0200, 30 02:30+0200");
    berlin("*/15 2 * * *", "29 03:00+0200, 30 02:00+0200");
    berlin("0 2,3 * * *", "29 03:00+0200, 30 02:00+0200");
    berlin("30 * * * *", "29 01:30+0100, 29 03:00+0200, 29 03:30+0200");
    berlin("30 3 * * *", "29 03:30+0200");

    let ticks = "08 03:00-0400, 09 02:00-0400";
    assert_times("0 2 * * *", "America/New_York", "2026-03-07T12:00-05", ticks);
    // Lord Howe Island moves its clocks by half an hour.
    let ticks = "04 02:30+1100, 04 02:45+1100, 05 02:15+1100";
    assert_times("15,45 2 * * *", "Australia/Lord_Howe", "2026-10-03T12:00+10:30", ticks);
    // Santiago skips midnight.
    let ticks = "07 01:00-0300, 14 00:00-0300";
    assert_times("0 0 * * sun", "America/Santiago", "2025-09-06T12:00-04", ticks);
    // Samoa skipped the whole of 30 December 2011.
    let ticks = "31 00:00+1400, 30 12:00+1400";
    assert_times("0 12 30 * *", "Pacific/Apia", "2011-12-01T00:00Z", ticks);
}

#[test]
fn in_the_repeated_hour_a_fixed_hour_ticks_once() {
    let berlin = |it, ticks| assert_times(it, "Europe/Berlin", "2026-10-25T01:45+02", ticks);
    berlin("30 2 * * *", "25 02:30+0200, 26 02:30+0100");
    berlin("*/30 2 * * *", "25 02:00+0200, 25 02:30+0200, 26 02:00+0100");
    berlin("0 2,3 * * *", "25 02:00+0200, 25 03:00+0100");
    berlin("0 */2 * * *", "25 02:00+0200, 25 04:00+0100");

    let ticks = "01 01:00-0400, 02 01:00-0500";
    assert_times("0 1 * * *", "America/New_York", "2026-10-31T12:00-04", ticks);
    let ticks = "05 01:45+1100, 06 01:45+1030";
    assert_times("45 1 * * *", "Australia/Lord_Howe", "2026-04-04T12:00+11", ticks);
    let ticks = "05 23:30-0300, 06 23:30-0400";
    assert_times("30 23 * * *", "America/Santiago", "2025-04-05T12:00-03", ticks);
}

#[test]
fn in_the_repeated_hour_an_hourly_pattern_goes_on() {
    let berlin = |it, ticks| assert_times(it, "Europe/Berlin", "2026-10-25T01:45+02", ticks);
    berlin("0 * * * *", "25 02:00+0200, 25 02:00+0100, 25 03:00+0100");
    berlin("30 0-23 * * *", "25 02:30+0200, 25 02:30+0100, 25 03:30+0100");
    berlin("*/30 * * * *", "25 02:00+0200, 25 02:30+0200, 25 02:00+0100, 25 02:30+0100");

    let ticks = "05 01:45+1100, 05 01:45+1030, 05 02:45+1030";
    assert_times("45 * * * *", "Australia/Lord_Howe", "2026-04-05T01:00+11", ticks);
}

#[test]
fn asking_from_the_second_pass_does_not_repeat_a_daily_tick() {
    for start in ["02:59:59.999+02", "02:00+01", "02:29:59.5+01", "02:30+01"] {
        let start = format!("2026-10-25T{start}");
        assert_times("30 2 * * *", "Europe/Berlin", &start, "26 02:30+0100");
    }
}

#[test]
fn a_rare_pattern_is_found_and_an_impossible_one_is_refused() {
    let years = |it, start, ticks| assert_shown(it, "Europe/Berlin", start, "%Y", ticks);
    years("0 0 29 2 *", "2093-01-01T00:00Z", "2096, 2104");
    years("0 0 29 2 */7", "2026-01-01T00:00Z", "2032, 2060, 2088, 2128");
    assert_days_of_2026("0 0 30 2 mon", "Mon Feb 2");
    for pattern in ["0 0 30 2 *", "0 0 31 4,6,9,11 *", "0 0 30-31 feb */2"] {
        assert!(refusal(pattern, "UTC").contains("never ticks"));
    }
}

#[test]
fn any_number_of_fields_but_five_is_refused_with_the_count() {
    assert_eq!(
        refusal("0 0 3 * * *", "UTC"),
        "invalid cron pattern: \"0 0 3 * * *\": it must have 5 fields (minute, hour, day of the \
         month, month and day of the week), but has 6"
    );
    for (pattern, count) in [(" ", 0), ("@daily", 1), ("0 3 * *", 4), ("0 0 3 * * * 2030", 7)] {
        assert!(refusal(pattern, "UTC").ends_with(&format!("but has {count}")));
    }
}

#[test]
fn the_extensions_of_other_dialects_are_refused() {
    for days in ["L * *", "15W * *", "LW * *", "* * 5L", "* * fri#2", "? * 1", "1 * ?", "1 * +1"] {
        assert!(refusal(&format!("0 0 {days}"), "UTC").contains("classic cron"), "{days}");
    }
}

#[test]
fn a_field_that_makes_no_sense_is_refused_in_every_position() {
    let anywhere = "60 99999999999 -1 5-1 1- 1-2-3 1, , */0 */ /5 5/2 */2/2 ** 1.5 x é @daily \x1b";
    let out_of_place = ["mon", "24", "0 32", "0 13 mon", "8 jan"];
    for (position, wrong) in out_of_place.into_iter().enumerate() {
        for field in anywhere.split(' ').chain(wrong.split(' ')) {
            let mut fields = ["*"; 5];
            fields[position] = field;
            let message = refusal(&fields.join(" "), "UTC");
            assert!(message.starts_with("invalid cron pattern: "), "{message}");
            assert!(!message.contains(char::is_control), "{message:?}");
        }
    }
}

#[test]
fn an_unknown_zone_is_refused_by_name() {
    for zone in ["Europe/Berlim", "Berlin", "", "+02:00", "CEST", "Etc/Unknown"] {
        let message = refusal("0 3 * * *", zone);
        assert!(message.starts_with(&format!("invalid time zone: {zone:?} is not")), "{message}");
    }
}

#[test]
fn spaces_tabs_and_case_do_not_matter() {
    let schedule = Schedule::cron(" 0\t3  * \t*   Mon\r\n", "europe/berlin").unwrap();
    assert_eq!(schedule.to_string(), "0 3 * * Mon in Europe/Berlin");
    assert_eq!(schedule.next_after(time("2026-01-01T00:00Z")), Some(time("2026-01-05T03:00+01")));
    assert_eq!(Schedule::cron("0 3 * * *", "utc").unwrap().to_string(), "0 3 * * * in UTC");
}

#[test]
fn a_pattern_ticks_before_1970_but_not_past_the_year_5000() {
    let (first, last) = ends_of_time();
    for zone in ["UTC", "America/New_York", "Pacific/Kiritimati"] {
        let schedule = Schedule::cron("* * * * *", zone).unwrap();
        assert_eq!(schedule.next_after(UNIX_EPOCH - NANO), Some(UNIX_EPOCH));
        assert!(schedule.next_after(first).is_some_and(|tick| tick > first));
        for late in [time("5001-01-02T00:00Z"), system(Timestamp::MAX), last] {
            assert_eq!(schedule.next_after(late), None);
        }
    }
}

/// A random field, and the values that it stands for.
struct Field {
    text: String,
    values: Vec<i8>,
}

impl Field {
    /// Its numbers are mostly close to `near`, so that the pattern ticks around a change of the clocks.
    fn random(rng: &mut fastrand::Rng, min: i8, max: i8, near: i8) -> Self {
        let (mut items, mut values) = (Vec::new(), Vec::new());
        for _ in 0..rng.u8(1..=2) {
            let low = (near + rng.i8(-1..=1)).clamp(min, max);
            let (high, step) = (rng.i8(low..=max), rng.usize(1..=7));
            let (item, range, step) = match rng.u8(..7) {
                0 => ("*".to_owned(), min..=max, 1),
                1 => (format!("*/{step}"), min..=max, step),
                2 => (format!("{low}-{high}"), low..=high, 1),
                3 => (format!("{low}-{high}/{step}"), low..=high, step),
                _ => (low.to_string(), low..=low, 1),
            };
            items.push(item);
            values.extend(range.step_by(step));
        }
        Self { text: items.join(","), values }
    }

    fn has(&self, value: i8) -> bool {
        self.values.contains(&value)
    }
}

/// The ticks that a daemon would give if it read the wall clock at each of `minutes`.
fn model(fields: &[Field; 5], zone: &TimeZone, minutes: &[Timestamp]) -> Vec<SystemTime> {
    let [minute, hour, day, month, weekday] = fields;
    let matches = |wall: jiff::civil::DateTime| {
        let from_sunday = wall.weekday().to_sunday_zero_offset();
        let is_weekday = weekday.has(from_sunday) || weekday.has(from_sunday + 7);
        let is_day = if day.text.starts_with('*') || weekday.text.starts_with('*') {
            day.has(wall.day()) && is_weekday
        } else {
            day.has(wall.day()) || is_weekday
        };
        is_day && month.has(wall.month()) && hour.has(wall.hour()) && minute.has(wall.minute())
    };
    let is_hourly = (0..24).all(|it| hour.has(it));

    let mut ticks = Vec::new();
    let mut latest = zone.to_datetime(minutes[0]);
    for &now in &minutes[1..] {
        let wall = zone.to_datetime(now);
        let mut is_due = is_hourly && matches(wall);
        while latest < wall {
            latest += SignedDuration::from_mins(1);
            is_due |= matches(latest);
        }
        if is_due {
            ticks.push(system(now));
        }
    }
    ticks
}

#[test]
fn random_patterns_agree_with_a_model_that_reads_the_clock_each_minute() {
    let zones = [
        "Europe/Berlin",
        "Europe/Dublin",
        "America/New_York",
        "America/Santiago",
        "America/Havana",
        "America/Nuuk",
        "Australia/Lord_Howe",
        "Antarctica/Troll",
        "Pacific/Chatham",
    ];
    let mut rng = fastrand::Rng::with_seed(7);
    let mut num_ticks = 0;
    for _ in 0..600 {
        let name = rng.choice(zones).unwrap();
        let zone = zone(name);
        let since = Timestamp::from_second(rng.i64(1_500_000_000..2_500_000_000)).unwrap();
        let change = zone.following(since).next().unwrap().timestamp();
        let near = zone.to_datetime(change - SignedDuration::from_mins(rng.i64(0..=1)));
        let any_minute = rng.i8(0..60);
        let fields = [
            Field::random(&mut rng, 0, 59, any_minute),
            Field::random(&mut rng, 0, 23, near.hour()),
            Field::random(&mut rng, 1, 31, near.day().min(28)),
            Field::random(&mut rng, 1, 12, near.month()),
            Field::random(&mut rng, 0, 7, near.weekday().to_monday_one_offset()),
        ];
        let pattern = fields.each_ref().map(|field| field.text.as_str()).join(" ");
        let schedule = Schedule::cron(&pattern, name).unwrap();

        let minutes: Vec<_> =
            (-300..1500).map(|it| change + SignedDuration::from_mins(it)).collect();
        let ticks = model(&fields, &zone, &minutes);
        num_ticks += ticks.len();

        let change = system(change);
        let mut starts = vec![system(minutes[0]), change - NANO, change];
        starts.extend(ticks.iter().take(100).flat_map(|&tick| [tick - NANO, tick]));
        for _ in 0..20 {
            let minute = system(minutes[rng.usize(150..450)]);
            starts.push(minute + Duration::from_millis(rng.u64(..60_000)));
        }
        for start in starts {
            let found = schedule.next_after(start).unwrap();
            let context = || format!("{schedule}, after {}", Timestamp::try_from(start).unwrap());
            match ticks.iter().find(|&&tick| tick > start) {
                Some(&tick) => assert_eq!(found, tick, "{}", context()),
                None => assert!(found > system(minutes[minutes.len() - 1]), "{}", context()),
            }
        }
    }
    assert!(num_ticks > 10_000, "the patterns gave only {num_ticks} ticks to compare");
}
