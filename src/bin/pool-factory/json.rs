//! The output for scripts: one JSON array, with an item on each line.

use std::io::{self, Write};

use serde::Serialize;

use crate::text::is_unsafe;

/// Writes each item as it comes. After an error the array stays open, so no script takes it for whole.
pub struct Array<W> {
    out: W,
    is_empty: bool,
}

impl<W: Write> Array<W> {
    pub fn new(out: W) -> Self {
        Self { out, is_empty: true }
    }

    pub fn add(&mut self, item: &impl Serialize) -> io::Result<()> {
        let before = if self.is_empty { "[" } else { "," };
        self.is_empty = false;
        write!(self.out, "{before}\n{}", safe_line(&serde_json::to_string(item)?))
    }

    pub fn finish(mut self) -> io::Result<()> {
        writeln!(self.out, "{}", if self.is_empty { "[]" } else { "\n]" })
    }
}

/// The same JSON value on one line, without the unsafe characters that JSON allows.
fn safe_line(json: &str) -> String {
    let mut line = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            // In valid JSON these can only be the white space of a payload.
            '\n' | '\r' | '\t' => line.push(' '),
            // And these can only be inside a string.
            _ if is_unsafe(character) => line += &format!("\\u{:04x}", u32::from(character)),
            _ => line.push(character),
        }
    }
    line
}
