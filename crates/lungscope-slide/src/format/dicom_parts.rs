//! The files among which a DICOM level is split, and whether they are all there.

use lungscope_dicom::{Header, tags};

use super::dicom::downsample;
use super::dicom_series::size;
use crate::SlideProblem;

fn concatenation(header: &Header) -> Option<&str> {
    header.data.text(tags::CONCATENATION_UID)
}

/// How many frames the earlier parts of its concatenation hold.
pub(super) fn frames_before(header: &Header) -> usize {
    header.data.number(tags::CONCATENATION_FRAME_OFFSET_NUMBER).unwrap_or(0.0) as u32 as usize
}

fn frame_count(header: &Header) -> usize {
    header.data.number(tags::NUMBER_OF_FRAMES).unwrap_or(1.0) as u32 as usize
}

fn lacks_files() -> SlideProblem {
    SlideProblem::damaged("a level lacks some of its files")
}

/// The numbers of the files that hold tiles or focal planes of the same level as `member`. Usually that is the one
/// file. Fails if a concatenation is not all there.
pub(super) fn of_level(headers: &[Header], scan: &[usize], member: usize) -> Result<Vec<usize>, SlideProblem> {
    let geometry = |number: usize| (size(&headers[number].data), downsample(&headers[scan[0]], &headers[number]));
    let alike: Vec<usize> = scan.iter().copied().filter(|&other| geometry(other) == geometry(member)).collect();
    let mut parts = Vec::new();
    for &number in &alike {
        match concatenation(&headers[number]) {
            _ if parts.contains(&number) => {}
            None => parts.push(number),
            Some(uid) if parts.iter().any(|&part| concatenation(&headers[part]) == Some(uid)) => {}
            Some(uid) => parts.extend(concatenated(headers, uid)?),
        }
    }
    Ok(parts)
}

/// The parts of one concatenation in order, without copies.
fn concatenated(headers: &[Header], uid: &str) -> Result<Vec<usize>, SlideProblem> {
    let mut parts: Vec<_> = (0..headers.len()).filter(|&part| concatenation(&headers[part]) == Some(uid)).collect();
    let identity = |&part: &usize| (frames_before(&headers[part]), headers[part].data.text(tags::SOP_INSTANCE_UID));
    parts.sort_by_key(identity);
    parts.dedup_by_key(|part| identity(part));
    let mut frames = 0;
    for header in parts.iter().map(|&part| &headers[part]) {
        let counts = [tags::IN_CONCATENATION_TOTAL_NUMBER, tags::IN_CONCATENATION_NUMBER];
        let counts_more =
            counts.into_iter().filter_map(|tag| header.data.number(tag)).any(|count| count > parts.len() as f64);
        if counts_more || frames_before(header) > frames {
            return Err(lacks_files());
        }
        frames += frame_count(header);
    }
    Ok(parts)
}

/// The shape of the tiles in one file that lists their positions.
pub(super) struct SparsePart {
    tiles: usize,
    last_row: usize,
    /// Whether its tiles are one unbroken run of rows or of columns, or one block of a regular grid of blocks.
    is_solid: bool,
    /// Whether it is in a concatenation that does not say how many files it has.
    is_open_ended: bool,
    /// Whether it is in a concatenation that states its number of files, all of which were found.
    is_counted: bool,
}

impl SparsePart {
    /// `tiles` are numbered row by row in a grid of so many columns and rows.
    pub fn new(header: &Header, mut tiles: Vec<usize>, [columns, rows]: [usize; 2]) -> Self {
        tiles.sort_unstable();
        tiles.dedup();
        let extent = |coordinate: &dyn Fn(usize) -> usize| {
            let values = || tiles.iter().map(|&tile| coordinate(tile));
            values().min().unwrap_or(0)..values().max().map_or(0, |last| last + 1)
        };
        let by_rows = extent(&|tile| tile);
        let by_columns = extent(&|tile| tile % columns * rows + tile / columns);
        let block = [extent(&|tile| tile % columns), extent(&|tile| tile / columns)];
        let is_block = block[0].len() * block[1].len() == tiles.len()
            && block
                .iter()
                .zip([columns, rows])
                .all(|(side, all)| side.start.is_multiple_of(side.len()) || side.end == all);
        let is_concatenated = concatenation(header).is_some();
        let has_total = header.data.number(tags::IN_CONCATENATION_TOTAL_NUMBER).is_some();
        Self {
            tiles: tiles.len(),
            last_row: block[1].end.saturating_sub(1),
            is_solid: by_rows.len() == tiles.len() || by_columns.len() == tiles.len() || is_block,
            is_open_ended: is_concatenated && !has_total,
            is_counted: is_concatenated && has_total,
        }
    }
}

/// Checks a level in which only `covered` tiles have a frame. The gaps may be glass that the scanner skipped, or a lost
/// file. DICOM does not say which, so this decides by the shapes of the files that are present, and fails for a lost
/// one.
pub(super) fn check_gaps(
    parts: &[SparsePart],
    covered: usize,
    [columns, rows]: [usize; 2],
) -> Result<(), SlideProblem> {
    let (Some(first), Some(last)) = (parts.first(), parts.last()) else {
        return Err(SlideProblem::damaged("a level lacks some of its tiles"));
    };
    if parts.iter().all(|part| part.is_counted) {
        return Ok(());
    }
    // A concatenation has several parts, and is cut into equal ones with a shorter one at the end.
    let stops_early =
        last.is_open_ended && (parts.len() == 1 || (last.tiles == first.tiles && last.last_row + 1 < rows));
    // A writer that skips glass leaves ragged parts. Solid ones were cut from a whole level.
    let is_split = parts.iter().all(|part| part.tiles < covered);
    let could_be_a_file = columns * rows - covered >= first.tiles.min(columns).min(rows);
    if stops_early || (is_split && could_be_a_file && parts.iter().all(|part| part.is_solid)) {
        return Err(lacks_files());
    }
    Ok(())
}
