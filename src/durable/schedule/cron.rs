//! The ticks of a cron pattern in a time zone.
//!
//! croner parses the pattern, and finds the next reading of a wall clock that matches it. jiff knows
//! the zones. What happens when the clocks change is decided here, because croner would drop the
//! skipped times of `*/15 2 * * *`, and run its repeated times twice.

use std::fmt;

use croner::parser::CronParser;
use jiff::civil::DateTime;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

use super::{Error, NANOS_PER_SECOND};

pub(super) struct Cron {
    /// The fields as they were given, with one space between them.
    text: String,
    pattern: croner::Cron,
    zone: TimeZone,
    /// Whether it covers all 24 hours, and so also ticks in the second pass of a repeated hour.
    is_hourly: bool,
}

impl Cron {
    pub(super) fn new(pattern: &str, zone: &str) -> Result<Self, Error> {
        let fields: Vec<&str> = pattern.split_whitespace().collect();
        let text = fields.join(" ");
        let pattern = parse(&fields)
            .map_err(|reason| Error::invalid("cron pattern", format!("{text:?}: {reason}")))?;
        let is_hourly = pattern.pattern.hours.values().len() == 24;
        Ok(Self { text, pattern, zone: find_zone(zone)?, is_hourly })
    }

    /// Takes and gives nanoseconds since 1970.
    pub(super) fn next_after(&self, nanos: i128) -> Option<i128> {
        // Ticks and changes of the clocks fall on whole seconds, so rounding down passes none.
        let second = i64::try_from(nanos.div_euclid(NANOS_PER_SECOND.cast_signed())).ok()?;
        let after = Timestamp::from_second(second.max(Timestamp::MIN.as_second())).ok()?;
        Some(self.next_tick(after)?.as_nanosecond())
    }

    /// Between two changes of the clocks, the wall clock is UTC plus a fixed offset. So this looks
    /// for a match with the present offset, and looks again from the next change if that comes first.
    fn next_tick(&self, after: Timestamp) -> Option<Timestamp> {
        let mut changes = self.zone.following(after).peekable();
        let mut offset = self.zone.to_offset(after);
        let mut searched_to = offset.to_datetime(after);
        loop {
            let wall_time = self.pattern.find_next_occurrence(&searched_to, false).ok()?;
            let tick = offset.to_timestamp(wall_time).ok()?;

            if let Some(change) = changes.next_if(|change| change.timestamp() <= tick) {
                offset = change.offset();
                let resumes_at = offset.to_datetime(change.timestamp());
                let is_skipped = wall_time < resumes_at;
                if is_skipped {
                    return Some(change.timestamp());
                }
                // One second less, because the first reading after the change may match too.
                searched_to = resumes_at.checked_sub(SignedDuration::from_secs(1)).ok()?;
                continue;
            }

            let first_pass = self.zone.to_ambiguous_timestamp(wall_time).earlier().ok()?;
            if tick == first_pass || self.is_hourly {
                return Some(tick);
            }
            searched_to = wall_time;
        }
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.text, self.zone.iana_name().unwrap_or_default())
    }
}

fn parse(fields: &[&str]) -> Result<croner::Cron, String> {
    let &[_, _, day, _, weekday] = fields else {
        return Err(format!(
            "it must have 5 fields (minute, hour, day of the month, month and day of the week), \
             but has {}",
            fields.len()
        ));
    };
    // Vixie cron looks only at the first character, so `*/2` counts too. For croner it does not.
    let needs_both_days = day.starts_with('*') || weekday.starts_with('*');
    let parser = CronParser::builder().dom_and_dow(needs_both_days).build();
    let cron = parser.parse(&fields.join(" ")).map_err(|error| error.to_string())?;

    let has_extension = cron.pattern.days.has_modifiers()
        || cron.pattern.days_of_week.has_modifiers()
        || fields.iter().any(|field| field.contains(['?', '+']));
    if has_extension {
        return Err("L, W, #, ? and + are not part of classic cron".to_owned());
    }
    // The calendar repeats every 400 years, and croner's search ends with the year 5000.
    let last_cycle = DateTime::constant(croner::YEAR_UPPER_LIMIT as i16 - 401, 1, 1, 0, 0, 0, 0);
    if cron.find_next_occurrence(&last_cycle, true).is_err() {
        return Err("it never ticks, because none of its months has such a day".to_owned());
    }
    Ok(cron)
}

/// Never reads the machine's own rules: replicas on different machines must agree on each tick.
fn find_zone(name: &str) -> Result<TimeZone, Error> {
    match TimeZoneDatabase::bundled().get(name) {
        Ok(zone) if !zone.is_unknown() => Ok(zone),
        _ => Err(Error::invalid(
            "time zone",
            format!("{name:?} is not an IANA name, such as \"Europe/Berlin\" or \"UTC\""),
        )),
    }
}
