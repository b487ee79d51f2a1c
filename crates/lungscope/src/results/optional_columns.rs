//! The columns of `predictions.csv` that only some models fill: an estimate, and the tumour's area.

use itertools::Itertools;
use lungscope_report::{CaseEstimate, Cell, RiskGroup, TumourArea};

use crate::base::table::{Row, Table};

pub(crate) const NAMES: [&str; 7] =
    ["estimate", "low", "high", "risk_group", "tissue_mm2", "tumour_mm2", "tumour_share"];

/// One case's values.
#[derive(Clone, Copy)]
pub(crate) struct OptionalValues {
    pub estimate: Option<CaseEstimate>,
    pub tumour: Option<TumourArea>,
}

impl OptionalValues {
    /// In the order of [`NAMES`].
    fn cells(self) -> [Option<Cell<'static>>; 7] {
        let Self { estimate, tumour } = self;
        let interval = estimate.and_then(|estimate| estimate.interval);
        [
            estimate.map(|estimate| Cell::Number(estimate.value)),
            interval.map(|[low, _]| Cell::Number(low)),
            interval.map(|[_, high]| Cell::Number(high)),
            estimate.and_then(|estimate| estimate.risk_group).map(|group| Cell::Text(group.name())),
            tumour.and_then(|area| area.tissue_mm2).map(Cell::Number),
            tumour.and_then(|area| area.tumour_mm2).map(Cell::Number),
            tumour.map(|area| Cell::Number(area.tumour_share)),
        ]
    }

    /// The reverse of writing, for each row of a table that we wrote.
    pub fn reader(table: &Table) -> impl Fn(&Row) -> Self {
        let columns = NAMES.map(|name| table.headers.iter().position(|header| header == name));
        move |row| {
            let [value, low, high, _, tissue_mm2, tumour_mm2, share] =
                columns.map(|column| row.text(column).parse::<f64>().ok());
            let estimate = value.map(|value| CaseEstimate {
                value,
                interval: low.zip(high).map(Into::into),
                risk_group: row.filled(columns[3]).map(|_| RiskGroup::of(value)),
            });
            Self { estimate, tumour: share.map(|tumour_share| TumourArea { tumour_share, tissue_mm2, tumour_mm2 }) }
        }
    }
}

/// Those columns that some case of a table fills.
pub(crate) struct OptionalColumns(Vec<usize>);

impl OptionalColumns {
    pub fn of(cases: impl Iterator<Item = OptionalValues>) -> Self {
        Self(
            cases
                .flat_map(|case| case.cells().into_iter().positions(|cell| cell.is_some()))
                .unique()
                .sorted()
                .collect(),
        )
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|&column| NAMES[column])
    }

    pub fn cells<'a>(&self, case: OptionalValues) -> Vec<Cell<'a>> {
        let cells = case.cells();
        self.0.iter().map(|&column| cells[column].unwrap_or(Cell::Text(""))).collect()
    }
}
