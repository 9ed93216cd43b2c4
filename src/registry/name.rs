//! What a pool may be called. A name goes into logs, labels and thread names as it is.

use crate::contain::{is_control, prefix};
use crate::error::Error;

const MAX_BYTES: usize = 255;

pub(super) fn check(name: &str) -> Result<(), Error> {
    let cause = match name.len() {
        0 => "is empty",
        1..=MAX_BYTES if !name.contains(is_control) => return Ok(()),
        1..=MAX_BYTES => "has a control character",
        _ => "is longer than 255 bytes",
    };
    Err(Error::InvalidName { name: shortened(name).to_owned(), cause })
}

pub(super) fn shortened(name: &str) -> &str {
    prefix(name, MAX_BYTES)
}
