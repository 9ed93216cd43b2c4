//! The command `push`. The payload is checked, but stored as it was typed, so no number is rounded.

use std::io::{self, IsTerminal, Read};

use pool_factory::durable::{Error, MAX_PAYLOAD};
use serde_json::value::RawValue;

use crate::Queue;
use crate::arguments::NewTask;
use crate::failure::Failure;
use crate::text::note;

/// The longest payload in UTF-16, with room for white space around it.
const MAX_INPUT: usize = 3 * MAX_PAYLOAD;

pub fn read_payload(argument: Option<&str>) -> Result<Box<RawValue>, Failure> {
    let text = match argument {
        None | Some("-") => read_standard_input()?,
        Some(text) => text.to_owned(),
    };
    RawValue::from_string(text).map_err(|error| {
        let advice = r#"it must be one value, such as '{"id": 7}' or '"text"'"#;
        Failure::other(format!("the payload is not valid JSON: {error}; {advice}"))
    })
}

fn read_standard_input() -> Result<String, Failure> {
    if io::stdin().is_terminal() {
        note("Type the payload as JSON, and end it with Ctrl-D.");
    }
    let mut bytes = Vec::new();
    let mut input = io::stdin().take(MAX_INPUT as u64 + 1);
    input
        .read_to_end(&mut bytes)
        .map_err(|error| Failure::other(format!("cannot read standard input: {error}")))?;
    if bytes.len() > MAX_INPUT {
        return Err(Failure::other(format!(
            "the payload is over the limit of {MAX_PAYLOAD} bytes"
        )));
    }
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    if has_errors {
        return Err(Failure::other(format!("standard input is not valid {}", encoding.name())));
    }
    Ok(text.into_owned())
}

pub fn store(queue: &Queue, payload: Box<RawValue>, options: &NewTask) -> Result<(), Error> {
    let mut task = queue.task(&payload).priority(options.priority);
    if let Some(key) = &options.key {
        task = task.key(key);
    }
    if let Some(key) = &options.unique_key {
        task = task.unique_key(key);
    }
    if let Some(delay) = options.delay {
        task = task.delay(delay);
    }
    task.push()
}
