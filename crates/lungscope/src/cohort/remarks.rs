//! Columns that no model sees, but that the report analyses: groups such as specimen type, and human readers.

use super::other_columns::OtherCells;
use crate::base::table::{Row, Spellings, Table, key};

/// The report always gives metrics for each value of this column.
const SPECIMEN: [&str; 2] = ["specimen", "specimentype"];
/// It does the same for this one, and also tests it as a confounder.
pub(crate) const PREPARATION: Spellings = &["preparation", "preservation", "preservationmethod"];

/// One case's cells in those columns, each with its column's name. Blank cells are empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct Remarks {
    pub groups: Vec<(String, String)>,
    pub ratings: Vec<(String, String)>,
    /// Every column that might confound the label.
    pub others: OtherCells,
}

impl Remarks {
    pub fn specimen(&self) -> Option<&str> {
        self.groups.iter().find(|(name, _)| SPECIMEN.contains(&key(name).as_str())).map(|(_, value)| value.as_str())
    }

    pub fn preparation(&self) -> Option<&str> {
        self.groups.iter().find(|(name, _)| PREPARATION.contains(&key(name).as_str())).map(|(_, value)| value.as_str())
    }

    pub fn set_specimen(&mut self, specimen: &str) {
        self.groups.insert(0, (SPECIMEN[0].into(), specimen.into()));
    }
}

/// Where those columns are in one table.
pub(crate) struct RemarkColumns<'a> {
    groups: Vec<(usize, &'a str)>,
    pub readers: Vec<(usize, &'a str)>,
}

impl<'a> RemarkColumns<'a> {
    /// `by` names further columns to group by.
    pub fn of(table: &'a Table, by: &[String]) -> Self {
        let is_wanted = |header: &str| {
            SPECIMEN.iter().chain(PREPARATION).any(|spelling| *spelling == key(header))
                || by.iter().any(|name| key(name) == key(header))
        };
        let groups = table.headers.iter().map(String::as_str).enumerate().filter(|(_, header)| is_wanted(header));
        Self { groups: groups.collect(), readers: table.prefixed("reader_") }
    }

    pub fn has(&self, column: usize) -> bool {
        self.groups.iter().chain(&self.readers).any(|(known, _)| *known == column)
    }

    pub fn is_reader(&self, column: usize) -> bool {
        self.readers.iter().any(|(known, _)| *known == column)
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.readers.is_empty()
    }

    /// Adds a row's cells, but none under a name that `remarks` has already.
    pub fn read(&self, row: &Row, remarks: &mut Remarks) {
        for (columns, cells) in [(&self.groups, &mut remarks.groups), (&self.readers, &mut remarks.ratings)] {
            for &(column, name) in columns {
                if !cells.iter().any(|(known, _)| key(known) == key(name)) {
                    cells.push((name.into(), row.class(column).unwrap_or_default().into()));
                }
            }
        }
    }
}
