//! 3D Slicer's point lists.

use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Seed;
use crate::error::excerpt;
use crate::point::number;
use crate::{Cause, Point};

const MAX_MEGABYTES: u64 = 16;
const MAX_POINTS: usize = 10_000;
const MAX_LINE_BYTES: usize = 1 << 16;
/// The columns of a file that does not list them.
const COLUMNS: &str = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc";
/// Since version 5, Slicer writes each point's position status here, after the columns that its header lists.
const STATUS_COLUMN: usize = 14;
/// Undefined, being placed, and skipped. Such a point still has coordinates: zeros, or where it last was.
const UNPLACED_STATUSES: [f64; 3] = [0.0, 1.0, 3.0];

pub(super) fn read(path: &Path) -> Result<Vec<Seed>, Cause> {
    let unknown = || Cause::NoSeed("this is neither a point list nor a mask".into());
    match path.metadata()? {
        file if !file.is_file() => return Err(unknown()),
        file if file.len() > MAX_MEGABYTES << 20 => return Err(Cause::TooLarge(format!("{MAX_MEGABYTES} MB"))),
        _ => {}
    }
    let bytes = std::fs::read(path)?;
    let seeds = match encoding_rs::UTF_8.decode(&bytes).0.trim_start() {
        text if text.starts_with('{') => json(text),
        text if text.lines().take(10).any(|line| line.trim_start_matches(['"', ' ']).starts_with('#')) => fcsv(text),
        _ => Err(unknown()),
    }?;
    if seeds.is_empty() {
        return Err(Cause::NoSeed("it marks nothing (rulers, curves and points not yet placed do not count)".into()));
    }
    Ok(seeds)
}

fn too_many() -> Cause {
    Cause::TooLarge(format!("{MAX_POINTS} points"))
}

fn to_lps(point: Point, system: &str) -> Result<Point, Cause> {
    match &*system.trim().to_uppercase() {
        "LPS" | "1" => Ok(point),
        "RAS" | "0" => Ok(point.mirrored()),
        "" => Err(Cause::NoSeed("it does not say whether its points are LPS or RAS".into())),
        other => Err(Cause::NoSeed(format!("its coordinate system is `{}`, not LPS or RAS", excerpt(other)))),
    }
}

/// Comments that give the coordinate system and the columns, then a point a line. A spreadsheet that saves it again
/// may quote or pad the comments, and change the separator.
fn fcsv(text: &str) -> Result<Vec<Seed>, Cause> {
    const SEPARATORS: [char; 3] = [',', ';', '\t'];
    let is_padding = |letter: char| SEPARATORS.contains(&letter) || letter == '"' || letter.is_whitespace();
    let mut system = None;
    let mut columns = COLUMNS;
    let mut rows = Vec::new();
    for line in text.split(['\n', '\r']) {
        let bare = line.trim_matches(is_padding);
        match bare.strip_prefix('#').map(|comment| comment.split_once('=').unwrap_or_default()) {
            _ if line.len() > MAX_LINE_BYTES => {
                return Err(Cause::TooLarge(format!("{MAX_LINE_BYTES} bytes in a line")));
            }
            Some((name, value)) if name.trim().eq_ignore_ascii_case("CoordinateSystem") => system = Some(value),
            Some((name, value)) if name.trim().eq_ignore_ascii_case("columns") => columns = value,
            None if rows.len() == MAX_POINTS => return Err(too_many()),
            None if !bare.is_empty() => rows.push(line),
            _ => {}
        }
    }
    let columns: Vec<_> = columns.split(SEPARATORS).map(|name| name.trim_matches(is_padding).to_lowercase()).collect();
    let [x, y, z, label, description] =
        ["x", "y", "z", "label", "desc"].map(|name| columns.iter().position(|column| column == name));
    // A header that names that column may mean something else by it.
    let status = columns.get(STATUS_COLUMN).is_none_or(|name| is_status(name)).then_some(STATUS_COLUMN);

    let seed = |row: &str| {
        let separator = [b';', b'\t'].into_iter().find(|&mark| row.split(char::from(mark)).take(4).count() == 4);
        let mut reader = csv::ReaderBuilder::new();
        reader.has_headers(false).buffer_capacity(256).delimiter(separator.unwrap_or(b','));
        let cells = reader.from_reader(row.as_bytes()).into_records().next().and_then(Result::ok).unwrap_or_default();
        let cell = |column: Option<usize>| column.and_then(|column| cells.get(column)).unwrap_or_default();
        if number(cell(status)).is_some_and(|status| UNPLACED_STATUSES.contains(&status)) {
            return Ok(None);
        }
        let [Some(x), Some(y), Some(z)] = [x, y, z].map(|column| number(cell(column))) else {
            return Err(Cause::damaged(format!("the line `{}` has no x, y and z", excerpt(row))));
        };
        let point = to_lps(Point { x, y, z }, system.unwrap_or_default())?;
        Ok(Some(Seed { names: vec![cell(label).into(), cell(description).into()], point: Ok(point) }))
    };
    rows.into_iter().map(seed).filter_map(Result::transpose).collect()
}

fn is_status(column: &str) -> bool {
    column.is_empty() || column.contains("status") || column == "defined"
}

#[derive(Deserialize)]
struct Document<'a> {
    #[serde(borrow)]
    markups: Vec<Markup<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Markup<'a> {
    r#type: Option<String>,
    coordinate_system: Option<String>,
    /// A unit's name, or a list that starts with it.
    coordinate_units: Option<&'a RawValue>,
    #[serde(default, borrow)]
    control_points: Vec<ControlPoint<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ControlPoint<'a> {
    label: Option<String>,
    description: Option<String>,
    /// Three numbers, or an empty text for a point that is not placed yet.
    #[serde(borrow)]
    position: Option<&'a RawValue>,
    position_status: Option<String>,
}

fn json(text: &str) -> Result<Vec<Seed>, Cause> {
    // Each point is an object, so this bounds the memory before any is taken.
    if text.matches('{').count() > 2 * MAX_POINTS {
        return Err(too_many());
    }
    let document: Document = serde_json::from_str(text).map_err(|error| {
        if text.contains("\"markups\"") {
            Cause::damaged(format!("line {} is not as 3D Slicer writes it", error.line()))
        } else {
            Cause::NoSeed("this JSON has no `markups`".into())
        }
    })?;
    let mut seeds = Vec::new();
    // A box's one point is its centre. The points of rulers, angles and curves lie on a tumour's edge.
    let marks_centres = |markup: &Markup| matches!(markup.r#type.as_deref(), None | Some("Fiducial" | "ROI"));
    for markup in document.markups.into_iter().filter(marks_centres) {
        let mm = match markup.coordinate_units.and_then(|units| units.get().split('"').nth(1)) {
            None | Some("mm") => 1.0,
            Some("um") => 0.001,
            Some(other) => return Err(Cause::NoSeed(format!("its unit is `{}`, not mm", excerpt(other)))),
        };
        for ControlPoint { label, description, position, position_status } in markup.control_points {
            let is_placed = position_status.is_none_or(|status| status == "defined");
            let Some(position) = position.map(RawValue::get).filter(|&position| is_placed && position != "\"\"") else {
                continue;
            };
            let position: [f64; 3] = serde_json::from_str(position)
                .map_err(|_| Cause::damaged(format!("the position `{}` is not three numbers", excerpt(position))))?;
            let point = to_lps(Point::from(position) * mm, markup.coordinate_system.as_deref().unwrap_or("LPS"))?;
            seeds.push(Seed { names: [label, description].map(Option::unwrap_or_default).into(), point: Ok(point) });
        }
    }
    if seeds.len() > MAX_POINTS { Err(too_many()) } else { Ok(seeds) }
}
