//! Spreadsheets. The table is on the worksheet that has the best header.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use calamine::{Data, DataRef, Reader, Sheets, Xlsx, XlsxError};
use itertools::Itertools;

use super::{COLUMN_LIMIT, Row, Spellings, TITLE_ROWS, first_best, header_row, no_header};
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;

const LIMIT_MB: u64 = 50;
const UNPACKED_LIMIT_MB: u128 = 500;

/// The header and the rows under it, of which there is at most one past the limit.
pub(super) fn rows(path: &Path, wanted: &[Spellings], row_limit: usize) -> Result<Vec<Row>> {
    files::check_size(path, LIMIT_MB)?;
    let unpacked = zip::ZipArchive::new(File::open(path).reading(path)?).ok().and_then(|all| all.decompressed_size());
    if unpacked.is_some_and(|bytes| bytes > UNPACKED_LIMIT_MB << 20) {
        return Err(Error::file(
            path,
            format!("unpacks to over {UNPACKED_LIMIT_MB} MB, the limit. Save the table alone, as CSV"),
        ));
    }
    let mut book = calamine::open_workbook_auto(path).reading(path)?;
    let names = book.sheet_names();
    let mut read = |name: &str, most| match &mut book {
        Sheets::Xlsx(book) => stream_rows(book, name, most).reading(path),
        book => book.worksheet_range(name).reading(path).map(|range| {
            let lines = u64::from(range.start().unwrap_or_default().0) + 1..;
            let row = |(cells, line): (&[Data], _)| row_of(line, &cells.iter().map(Data::to_string).collect_vec());
            range.rows().zip(lines).filter_map(row).take(most).collect()
        }),
    };
    // A chart, or a damaged worksheet, need not stand in the way of another.
    let (tops, mut faults): (Vec<_>, Vec<_>) =
        names.iter().map(|name| read(name, TITLE_ROWS).map(|top| (name, header_row(&top, wanted)))).partition_result();
    let best = first_best(tops, |(_, (_, named))| *named).filter(|(_, (_, named))| *named > 0);
    let (name, (titles, _)) = best.ok_or_else(|| faults.pop().unwrap_or_else(|| no_header(path, wanted)))?;
    Ok(read(name, titles + row_limit + 2)?.into_iter().skip(titles).collect())
}

/// The first filled rows, cell by cell. As a whole range, one stray cell in a far corner would take gigabytes.
fn stream_rows(book: &mut Xlsx<impl Read + Seek>, name: &str, most: usize) -> Result<Vec<Row>, XlsxError> {
    let mut reader = book.worksheet_cells_reader(name)?;
    let mut rows = Vec::new();
    let mut line = 0;
    let mut cells = Vec::new();
    while rows.len() < most {
        let Some(cell) = reader.next_cell()? else { break };
        let (row, column) = cell.get_position();
        if u64::from(row) + 1 != line {
            rows.extend(row_of(line, &cells));
            line = u64::from(row) + 1;
            cells.clear();
        }
        if *cell.get_value() != DataRef::Empty && (column as usize) < COLUMN_LIMIT {
            cells.resize(cells.len().max(column as usize + 1), String::new());
            cells[column as usize] = Data::from(cell.get_value().clone()).to_string();
        }
    }
    if rows.len() < most {
        rows.extend(row_of(line, &cells));
    }
    Ok(rows)
}

fn row_of(line: u64, cells: &[String]) -> Option<Row> {
    Row::new(line, cells.iter().map(String::as_str))
}
