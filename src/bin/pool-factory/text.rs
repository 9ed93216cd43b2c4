//! Stored text, counts and times, as a person reads them.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Whether a terminal would obey it, or break or reorder the line for it.
pub fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        )
}

/// One line, with unsafe characters written like `\n` and `\u{1b}`.
pub fn escape(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// Writes a line to standard error. If that is closed, the work still goes on.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Like "1 task" and "2 tasks".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A duration in the largest unit of which it has at least two.
pub fn in_words(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let units = [(365 * 86_400, "year"), (86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "second"));
    counted(seconds / size, unit)
}

/// How long ago a time was, by this machine's clock.
pub fn age(time: SystemTime) -> String {
    in_words(time.elapsed().unwrap_or_default())
}

/// Like "3 minutes ago" and "in 2 hours".
pub fn relative(time: SystemTime) -> String {
    match time.elapsed() {
        Ok(past) => format!("{} ago", in_words(past)),
        Err(future) => format!("in {}", in_words(future.duration())),
    }
}

/// RFC 3339, in UTC. That ends with the year 9999, so a later time is shown as its last second.
pub fn timestamp(time: SystemTime) -> String {
    let last = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.min(last)).to_string()
}

/// Like "2030-01-02T03:04:05.678Z (3 minutes ago)".
pub fn timestamp_and_relative(time: SystemTime) -> String {
    format!("{} ({})", timestamp(time), relative(time))
}
