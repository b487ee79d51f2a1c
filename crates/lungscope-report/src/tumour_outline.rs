//! The tumour's tiles as one merged annotation that QuPath opens.

use std::io::{self, Write};

use i_overlay::core::fill_rule::FillRule;
use i_overlay::float::simplify::SimplifyShape;
use serde_json::json;

/// QuPath's own name and colour for the class.
const CLASS: &str = "Tumor";
const COLOUR: [u8; 3] = [200, 0, 0];

/// Writes the union of `tiles`, given by their top left corners and `side` in level-0 pixels, as GeoJSON.
///
/// # Errors
/// If writing fails.
pub fn write_tumour_outline(out: impl Write, tiles: &[[i64; 2]], side: f64) -> io::Result<()> {
    // Corners are whole pixels, so a shorter side would leave hairline gaps between neighbours.
    let side = side.ceil();
    let square = |corner: &[i64; 2]| {
        let [x, y] = corner.map(|coordinate| coordinate as f64);
        vec![[x, y], [x + side, y], [x + side, y + side], [x, y + side]]
    };
    let mut polygons = Vec::from_iter(tiles.iter().map(square)).simplify_shape(FillRule::NonZero);
    for ring in polygons.iter_mut().flatten() {
        ring.iter_mut().for_each(|point| *point = point.map(f64::round));
        ring.push(ring[0]);
    }
    let annotation = (!polygons.is_empty()).then(|| {
        json!({
            "type": "Feature",
            "geometry": {"type": "MultiPolygon", "coordinates": polygons},
            "properties": {"objectType": "annotation", "classification": {"name": CLASS, "color": COLOUR}},
        })
    });
    Ok(serde_json::to_writer(out, &json!({"type": "FeatureCollection", "features": Vec::from_iter(annotation)}))?)
}
