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
        let file = match &self.file {
            Some(file) => file.clone(),
            None => markups_beside(scan)?,
        };
        let name = Some(self.name.as_str()).filter(|name| !name.is_empty());
        lungscope_ct::read_seed(&file, name)
            .map_err(|error| Error::Choice { path: error.path.clone(), cause: error.cause.to_string() })
    }

    /// Adds the command line's `options`, which are for all of so many `cases`. Fails if they give one seed point for
    /// several cases.
    pub(crate) fn merge_options(&mut self, options: &Self, cases: usize) -> Result<()> {
        if options.point.is_some() || options.file.is_some() {
            if cases > 1 {
                let cause = format!("a seed point is for one scan, and there are {cases}");
                return Err(Error::Request(format!("{cause}. Put the seeds in a sheet")));
            }
            self.point = options.point;
            self.file.clone_from(&options.file);
        }
        if self.name.is_empty() {
            self.name.clone_from(&options.name);
        }
        if self.series.is_empty() {
            self.series.clone_from(&options.series);
        }
        Ok(())
    }

    /// That of each row of a sheet in `folder`. Each faulty row adds to `problems`.
    pub(crate) fn read_columns(table: &Table, folder: &Path, problems: &mut Vec<String>) -> Result<Vec<Self>> {
        let file = table.column(FILE)?;
        let name = table.column(NAME)?;
        let series = table.column(SERIES)?;
        let axes: Vec<_> = AXES.into_iter().filter_map(|axis| table.column(axis).transpose()).try_collect()?;
        let earlier_problems = problems.len();
        let axes = axes.into_iter().map(|column| table.numbers(column, problems)).collect_vec();
        let has_faulty_numbers = problems.len() > earlier_problems;
        let seeding = |(index, row): (usize, &Row)| {
            let file = Some(known_text(row.text(file))).filter(|name| !name.is_empty());
            let point = match axes.iter().filter_map(|axis| axis[index]).collect_vec()[..] {
                [x, y, z] if file.is_none() => Some(Point { x, y, z }),
                // The `seed` column may hold X,Y,Z in place of a file.
                [] => file.and_then(|text| text.parse().ok()),
                [_, _, _] => {
                    problems.push(format!("row {}: there is both a seed point and a seed file. Keep one", row.line));
                    None
                }
                // A coordinate that is no number reads as blank, and has been listed already.
                _ if has_faulty_numbers => None,
                _ => {
                    let cause = "the seed needs all of seed_x, seed_y and seed_z. Fill them in";
                    problems.push(format!("row {}: {cause}", row.line));
                    None
                }
            };
            let file = if point.is_some() { None } else { file.map(|name| within(folder, name)) };
            let text = |column: Option<usize>| column.and_then(|column| row.class(column)).unwrap_or_default().into();
            Self { point, file, name: text(name), series: text(series) }
        };
        Ok(table.rows.iter().enumerate().map(seeding).collect())
    }
}

/// The one 3D Slicer markups file that has the scan's name.
fn markups_beside(scan: &Path) -> Result<PathBuf> {
    let candidates = ["mrk.json", "fcsv"].map(|kind| scan.with_file_name(format!("{}.{kind}", name_of(scan))));
    let cause = match candidates.into_iter().filter(|path| path.is_file()).at_most_one() {
        Ok(Some(file)) => return Ok(file),
        Ok(None) => "has no seed point",
        Err(_) => "has two markups files beside it",
    };
    let remedy = "In a sheet, give seed_x, seed_y and seed_z, or seed; for one scan, --seed-point X,Y,Z or --seed FILE";
    Err(Error::Choice { path: scan.into(), cause: format!("{cause}. {remedy}") })
}
