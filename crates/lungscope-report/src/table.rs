//! CSV in which text never runs as a spreadsheet formula.

use std::io::{self, Write};

/// One cell of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    /// Text. If a spreadsheet would take it for a formula, it is written after an apostrophe.
    Text(&'a str),
    /// A number, with every digit needed to read it back. One that is not finite is left blank.
    Number(f64),
}

/// Writes rows of [`Cell`]s, through a buffer of its own.
#[derive(Debug)]
pub struct CsvWriter<W: Write>(csv::Writer<W>);

impl<W: Write> CsvWriter<W> {
    /// Starts a table. The header is a row like any other.
    pub fn new(out: W) -> Self {
        Self(csv::Writer::from_writer(out))
    }

    /// Adds a row.
    ///
    /// # Errors
    /// If its length differs from the first row's, or writing fails.
    pub fn row<'a>(&mut self, cells: impl IntoIterator<Item = Cell<'a>>) -> io::Result<()> {
        for cell in cells {
            match cell {
                Cell::Text(text) if needs_guard(text) => self.0.write_field(format!("'{text}")),
                Cell::Text(text) => self.0.write_field(text),
                Cell::Number(number) if !number.is_finite() => self.0.write_field(""),
                // The debug form takes an exponent where the plain one would run to hundreds of zeros.
                Cell::Number(number) => self.0.write_field(format!("{number:?}").trim_end_matches(".0")),
            }?;
        }
        Ok(self.0.write_record(None::<&[u8]>)?)
    }

    /// Writes out what is left in the buffer.
    ///
    /// # Errors
    /// If writing fails.
    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The text that [`CsvWriter`] was given, from the cell that it wrote.
pub fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_guard(text)).unwrap_or(cell)
}

/// Text that already looks guarded is guarded again, so that [`unguard`] is an exact inverse.
fn needs_guard(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r'])
}
