//! Refuses nesting that serde_json would write, but would not read.

use std::io::{self, Write};

use serde_json::ser::{CompactFormatter, Formatter};

/// serde_json's parser gives up at the 128th open array or object.
const MAX_DEPTH: u8 = 127;

/// Writes compact JSON, and counts the open arrays and objects.
pub(super) struct Nesting<'a> {
    depth: u8,
    /// Set if JSON was copied from a `RawValue`, whose brackets are not counted here.
    has_raw_json: &'a mut bool,
}

impl<'a> Nesting<'a> {
    pub(super) fn new(has_raw_json: &'a mut bool) -> Self {
        Self { depth: 0, has_raw_json }
    }

    #[inline]
    fn open(&mut self) -> io::Result<()> {
        if self.depth == MAX_DEPTH {
            return Err(io::Error::other(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        Ok(())
    }

    #[inline]
    fn close(&mut self) -> io::Result<()> {
        // serde_json closes a collection at once if its stated length is 0, and again if it then
        // gets an item. The result is not JSON.
        if self.depth == 0 {
            return Err(io::Error::other("a collection in it has items, but a stated length of 0"));
        }
        self.depth -= 1;
        Ok(())
    }
}

impl Formatter for Nesting<'_> {
    fn begin_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open()?;
        CompactFormatter.begin_array(writer)
    }

    fn end_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close()?;
        CompactFormatter.end_array(writer)
    }

    fn begin_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open()?;
        CompactFormatter.begin_object(writer)
    }

    fn end_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close()?;
        CompactFormatter.end_object(writer)
    }

    fn write_raw_fragment<W: Write + ?Sized>(
        &mut self,
        writer: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        *self.has_raw_json = true;
        CompactFormatter.write_raw_fragment(writer, fragment)
    }
}
