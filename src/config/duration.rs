//! Durations as people type them, in a file or an environment variable.

use std::time::Duration;

pub(super) const DURATION_EXAMPLE: &str = "a duration such as 9s, 1.5s or 500ms";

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for (text, millis) in [
            ("9s", 9_000),
            ("500ms", 500),
            ("1.5s", 1_500),
            (" 9 S\r\n", 9_000),
            ("1m30s", 90_000),
            ("1M", 60_000),
            ("20 seconds", 20_000),
            ("0", 0),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text:?}");
        }
    }

    #[test]
    fn a_bad_duration_is_refused_with_its_cause() {
        for (text, cause) in [
            ("9", "unit needed"),
            ("-1s", "negative"),
            ("\"9s\"", "quotes"),
            ("9 parsecs", "unknown time unit"),
            ("soon", "expected number"),
            ("99999999999999999999s", "too large"),
        ] {
            let error = parse_duration(text).unwrap_err();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
