//! The values in a configuration file, read as people type them, or refused with the reason.

use std::fmt;
use std::time::Duration;

use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use super::duration::{DURATION_EXAMPLE, parse_duration};
use super::{Kind, OnShutdown, Overflow};

#[derive(Clone, Copy)]
pub(super) struct Count(pub(super) usize);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Asked for an integer, the `config` crate would round 2.6 to 3, and read "yes" as 1.
        deserializer.deserialize_any(Self(0))
    }
}

impl Visitor<'_> for Count {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number, with no sign, fraction or unit")
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Self, E> {
        Ok(Self(usize::try_from(number).unwrap_or(usize::MAX)))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Self, E> {
        match u64::try_from(number) {
            Ok(number) => self.visit_u64(number),
            Err(_) => Err(E::invalid_value(Unexpected::Signed(number), &self)),
        }
    }

    /// An environment variable arrives as text.
    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        match text.trim().parse() {
            Ok(number) => self.visit_u64(number),
            Err(_) => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}

pub(super) struct Time(pub(super) Duration);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Self(Duration::ZERO))
    }
}

impl Visitor<'_> for Time {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a string with {DURATION_EXAMPLE}")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        parse_duration(text).map(Self).map_err(E::custom)
    }
}

/// Reads an enum from one of its words, in any case and with or without separators.
macro_rules! from_words {
    ($type:ty: $($word:literal => $variant:ident),+) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                match letters(&text) {
                    $(typed if typed == letters($word) => Ok(Self::$variant),)+
                    _ => Err(D::Error::unknown_variant(&text, &[$($word),+])),
                }
            }
        }
    };
}

fn letters(text: &str) -> String {
    text.replace(['_', '-', ' '], "").to_lowercase()
}

from_words!(Kind: "elastic" => Elastic, "compute" => Compute);
from_words!(OnShutdown: "drain" => Drain, "discard" => Discard, "discard_delayed" => DiscardDelayed);
from_words!(Overflow:
    "block" => Block, "reject" => Reject, "caller_runs" => CallerRuns, "drop_oldest" => DropOldest);
