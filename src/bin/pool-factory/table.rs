//! Tables and lines that fit the terminal. All their text is escaped here.

use std::io::{self, Write};

use console::{Alignment, Term, measure_text_width, pad_str, truncate_str};

use crate::text::escape;

/// The width of output that does not go to a terminal.
const WIDTH_OF_A_PIPE: usize = 200;

/// A column that would be cut to less than this is left out.
const NARROWEST: usize = 10;

const GAP: &str = "  ";
const CUT: &str = "...";

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// Aligned to the right, and never cut.
    Number,
    /// Never cut.
    Whole,
    /// Cut to this width, or to the room that the columns before it have left. The column is left out if
    /// all its cells are empty.
    AtMost(usize),
}

pub struct Table<const N: usize> {
    layouts: [Layout; N],
    /// The first row has the headings.
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(columns: [(&str, Layout); N]) -> Self {
        Self { layouts: columns.map(|it| it.1), rows: vec![columns.map(|it| it.0.to_owned())] }
    }

    pub fn add(&mut self, row: [String; N]) {
        self.rows.push(row.map(|cell| escape(&cell)));
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let columns = self.visible_columns();
        for row in &self.rows {
            let mut cells = Vec::new();
            for &(column, width) in &columns {
                let is_number = self.layouts[column] == Layout::Number;
                let alignment = if is_number { Alignment::Right } else { Alignment::Left };
                let cell = truncate_str(&row[column], width, CUT);
                cells.push(pad_str(&cell, width, alignment, None).into_owned());
            }
            writeln!(out, "{}", cells.join(GAP).trim_end())?;
        }
        Ok(())
    }

    /// The index and the width of each.
    fn visible_columns(&self) -> Vec<(usize, usize)> {
        let (mut columns, mut room) = (Vec::new(), screen_width());
        for (column, layout) in self.layouts.into_iter().enumerate() {
            let widths = self.rows.iter().map(|row| measure_text_width(&row[column]));
            let mut width = widths.max().unwrap_or_default();
            if let Layout::AtMost(limit) = layout {
                let is_empty = self.rows[1..].iter().all(|row| row[column].is_empty());
                if is_empty || room < width.min(NARROWEST) {
                    continue;
                }
                width = width.min(limit).min(room);
            }
            columns.push((column, width));
            room = room.saturating_sub(width + GAP.len());
        }
        columns
    }
}

/// Writes a line that may wrap once on the screen, since an error's cause is often at its end.
pub fn write_line(out: &mut impl Write, text: &str) -> io::Result<()> {
    writeln!(out, "{}", truncate_str(&escape(text), 2 * screen_width(), CUT))
}

fn screen_width() -> usize {
    Term::stdout().size_checked().map_or(WIDTH_OF_A_PIPE, |(_, columns)| columns.into())
}
