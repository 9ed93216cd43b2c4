//! A payload's way to JSON and back. What could not come back is refused at the push, while the
//! caller can still do something about it.
//!
//! The checks are made while the JSON is written, so a payload is serialized only once.

mod finite;
mod nesting;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use super::{Error, MAX_PAYLOAD};
use finite::Finite;
use nesting::Nesting;

/// Gives the JSON to store.
pub(super) fn encode<T: Serialize + ?Sized>(payload: &T) -> Result<String, Error> {
    let mut json = Vec::with_capacity(128);
    let mut has_raw_json = false;
    let formatter = Nesting::new(&mut has_raw_json);
    let mut serializer = serde_json::Serializer::with_formatter(&mut json, formatter);
    payload.serialize(Finite(&mut serializer)).map_err(invalid)?;
    if json.len() > MAX_PAYLOAD {
        return Err(Error::TooLarge { bytes: json.len() });
    }
    if has_raw_json {
        // A `RawValue` is copied unread. It can hold deep nesting, `1e999` or half a surrogate pair.
        serde_json::from_slice::<serde_json::Value>(&json).map_err(invalid)?;
    }
    String::from_utf8(json).map_err(invalid)
}

fn invalid(reason: impl std::fmt::Display) -> Error {
    Error::invalid("payload", reason)
}

/// Why stored bytes are not a payload of the handler's type.
#[derive(Debug)]
pub(super) struct Undecodable {
    /// For logs. It holds nothing of the payload.
    pub(super) summary: String,
    /// For the stored error. It may quote the payload, at any length.
    pub(super) detail: String,
}

/// Reads a stored payload.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Undecodable> {
    serde_json::from_slice(bytes)
        .map_err(|error| Undecodable { summary: summarize(&error), detail: error.to_string() })
}

fn summarize(error: &serde_json::Error) -> String {
    let fault = match error.classify() {
        Category::Data => "the payload does not fit the handler's type",
        Category::Eof => "the payload ends too soon",
        Category::Syntax | Category::Io => "the payload is not valid JSON",
    };
    // Line 0 means that the place is not known, as when no variant of an untagged enum fits.
    if error.line() == 0 {
        return fault.to_owned();
    }
    format!("{fault}, at line {} column {}", error.line(), error.column())
}
