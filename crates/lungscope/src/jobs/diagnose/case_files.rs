//! Writes one case's report, JSON and GeoJSON.

use std::path::{Path, PathBuf};

use lungscope_report::{write_geojson_with_highlights, write_tumour_outline};

use crate::base::error::{FileContext, Result};
use crate::base::files;
use crate::heads::tilewise::grad_cam::GradCam;
use crate::input::positions::Positions;
use crate::results::case::CaseResult;
use crate::results::diagnosis::Diagnosis;
use crate::results::folder::DiagnosisFile;
use crate::validate::tumour_area::malignant_tiles;

/// Gives the report's path. `pattern_result` is that of a model of growth patterns that read the case afterwards.
pub(super) fn write(
    folder: &Path,
    diagnosis: &Diagnosis,
    result: &CaseResult,
    grad_cam: Option<&GradCam>,
    pattern_result: Option<&CaseResult>,
) -> Result<PathBuf> {
    let path_of = |file: DiagnosisFile| file.path(folder, &diagnosis.case);
    let positions = write_tiles(&path_of(DiagnosisFile::Tiles), result)?;
    write_outline(&path_of(DiagnosisFile::TumourOutline), result, positions.as_ref())?;
    let mut report = result.report(&diagnosis.notes, positions.as_ref())?;
    report.synthetic = diagnosis.is_from_synthetic_model();
    if let Some(seed) = &diagnosis.seed {
        report.chest = result.chest(seed);
        report.closeups = result.crops(seed, grad_cam);
    } else if let Some(grad_cam) = grad_cam {
        report.closeups = result.telling_closeups(&report.evidence, grad_cam)?;
    }
    if let Some(pattern_result) = pattern_result {
        let positions = write_tiles(&path_of(DiagnosisFile::PatternTiles), pattern_result)?;
        report.patterns = pattern_result.patterns(&pattern_result.layout(positions.as_ref()));
        for (name, value) in pattern_result.model.facts() {
            report.facts.push((format!("Patterns: {}", name.to_lowercase()), value));
        }
    }

    let report_path = path_of(DiagnosisFile::Report);
    files::write(&report_path, report.render().writing(&report_path)?.html)?;
    let json_path = path_of(DiagnosisFile::Json);
    files::write(&json_path, serde_json::to_vec_pretty(diagnosis).writing(&json_path)?)?;
    Ok(report_path)
}

/// Writes the tiles as GeoJSON and gives their positions, if they have any.
fn write_tiles(path: &Path, result: &CaseResult) -> Result<Option<Positions>> {
    let Some(positions) = result.bag.positions()? else { return Ok(None) };
    let Positions { corners, side } = &positions;
    let measurements = result.measurements();
    let highlights = result.highlights(&positions)?;
    let classes = result.class_map();
    files::write_with(path, |out| {
        write_geojson_with_highlights(out, corners, *side, &measurements, classes.as_ref(), &highlights)
    })?;
    Ok(Some(positions))
}

/// Without a tumour area, it only removes the outline of an earlier run.
fn write_outline(path: &Path, result: &CaseResult, positions: Option<&Positions>) -> Result<()> {
    let Some(Positions { corners, side }) = positions.filter(|_| result.decision.tumour.is_some()) else {
        std::fs::remove_file(path).ok();
        return Ok(());
    };
    let tiles = malignant_tiles(result.tile_probabilities, &result.model.classes);
    let corners: Vec<_> = tiles.into_iter().map(|tile| corners[tile]).collect();
    files::write_with(path, |out| write_tumour_outline(out, &corners, *side))
}
