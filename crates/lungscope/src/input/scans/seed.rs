//! Where a case's seed point and series come from: the sheet, the command line, or a markups file beside the scan.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_ct::Point;

use crate::base::error::{Error, Result};
use crate::base::table::{Row, Spellings, Table, known_text, within};
use crate::input::paths::name_of;

const FILE: Spellings = &["seed", "seedfile", "markups", "mask", "maskpath", "segmentation"];
const NAME: Spellings = &["seedname"];
const SERIES: Spellings = &["series", "seriesinstanceuid", "seriesuid", "seriesnumber"];
const AXES: [Spellings; 3] = [
    &["seedx", "seedxmm", "seedxlps", "coordx"],
    &["seedy", "seedymm", "seedylps", "coordy"],
    &["seedz", "seedzmm", "seedzlps", "coordz"],
];
pub(crate) const COLUMNS: [Spellings; 6] = [FILE, NAME, SERIES, AXES[0], AXES[1], AXES[2]];

/// Which lesion of which series a CT case is about.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Seeding {
    /// The seed point, in LPS millimetres.
    pub point: Option<Point>,
    /// Or else a markups file, or a mask whose centre it is.
    pub file: Option<PathBuf>,
    /// The point or label to take, if that file has several.
    pub name: String,
    /// The series to take, if the folder has several: its number, UID or description.
    pub series: String,
}

impl Seeding {
    pub(crate) fn point(&self, scan: &Path) -> Result<Point> {
        if let Some(point) = self.point {
            return Ok(point);
        }
        let beside = ["mrk.json", "fcsv"].map(|kind| scan.with_file_name(format!("{}.{kind}", name_of(scan))));
        let found = beside.into_iter().filter(|path| path.is_file()).collect_vec();
        let file = match (&self.file, &found[..]) {
            (Some(file), _) | (None, [file]) => file,
            (None, found) => {
                let cause = if found.is_empty() { "has no seed point" } else { "has two markups files beside it" };
                let remedy = "In a sheet, give seed_x, seed_y and seed_z, or seed; for one scan, --seed-point X,Y,Z or --seed FILE";
                return Err(Error::Choice { path: scan.into(), cause: format!("{cause}. {remedy}") });
            }
        };
        let name = Some(self.name.as_str()).filter(|name| !name.is_empty());
        lungscope_ct::read_seed(file, name)
            .map_err(|error| Error::Choice { path: error.path.clone(), cause: error.cause.to_string() })
    }

    /// Takes what the user typed for all of so many `cases`. Fails if that names one lesion and there are several.
    pub(crate) fn adopt(&mut self, typed: &Self, cases: usize) -> Result<()> {
        if typed.point.is_some() || typed.file.is_some() {
            if cases > 1 {
                let cause = format!("a seed point is for one scan, and there are {cases}");
                return Err(Error::Request(format!("{cause}. Put the seeds in a sheet")));
            }
            (self.point, self.file) = (typed.point, typed.file.clone());
        }
        for (own, typed) in [(&mut self.name, &typed.name), (&mut self.series, &typed.series)] {
            if own.is_empty() {
                own.clone_from(typed);
            }
        }
        Ok(())
    }

    /// That of each row of a sheet in `folder`. Each faulty row adds to `problems`.
    pub(crate) fn read_columns(table: &Table, folder: &Path, problems: &mut Vec<String>) -> Result<Vec<Self>> {
        let [file, name, series] = [table.column(FILE)?, table.column(NAME)?, table.column(SERIES)?];
        let axes: Vec<_> = AXES.into_iter().filter_map(|axis| table.column(axis).transpose()).try_collect()?;
        let faults = problems.len();
        let axes = axes.into_iter().map(|column| table.numbers(column, problems)).collect_vec();
        let has_faults = problems.len() > faults;
        let seeding = |(at, row): (usize, &Row)| {
            let file = Some(known_text(row.text(file))).filter(|name| !name.is_empty());
            let point = match axes.iter().filter_map(|axis| axis[at]).collect_vec()[..] {
                [x, y, z] if file.is_none() => Some(Point { x, y, z }),
                [] => file.and_then(|text| text.parse().ok()),
                [_, _, _] => {
                    problems.push(format!("row {}: there is both a seed point and a seed file. Keep one", row.line));
                    None
                }
                _ => {
                    let cause =
                        format!("row {}: the seed needs all of seed_x, seed_y and seed_z. Fill them in", row.line);
                    problems.extend((!has_faults).then_some(cause));
                    None
                }
            };
            let text = |column: Option<usize>| column.and_then(|column| row.class(column)).unwrap_or_default().into();
            Self {
                point,
                file: file.filter(|_| point.is_none()).map(|name| within(folder, name)),
                name: text(name),
                series: text(series),
            }
        };
        Ok(table.rows.iter().enumerate().map(seeding).collect())
    }
}
