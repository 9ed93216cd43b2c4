//! Durations as people type them, in a file or an environment variable.

use std::time::Duration;

pub(crate) const DURATION_EXAMPLE: &str = "a duration such as 9s, 1.5s or 500ms";

pub(crate) fn parse_duration(value: &str) -> Result<Duration, String> {
    // Lower case also keeps `1M` from meaning a month.
    let text = value.trim().to_lowercase();
    if text.starts_with('-') {
        Err("a duration cannot be negative".into())
    } else if text.starts_with(['"', '\'']) {
        Err("the quotes are part of the value: remove them".into())
    } else {
        humantime::parse_duration(&text)
            .map_err(|error| format!("{error} (write {DURATION_EXAMPLE})"))
    }
}
