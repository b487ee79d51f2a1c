//! A section of an adenocarcinoma: bands of growth patterns beside normal lung, with their annotations.

use std::path::Path;

use itertools::Itertools;
use lungscope_slide::{MicronsPerPixel, write_svs};
use rand::Rng;
use serde_json::json;

use super::section::{Pattern, STROMA};
use super::{Canvas, stain};
use crate::base::error::Result;
use crate::base::files;
use crate::base::seeds::Seed;

const WIDTH: u32 = 3584;
const HEIGHT: u32 = 1344;
/// Normal lung lies to the left of this.
const TUMOUR_STARTS: f32 = 700.0;
const PATTERNS: [(&str, Pattern); 5] = [
    ("lepidic", Pattern::LinedSpaces),
    ("acinar", Pattern::Glands),
    ("papillary", Pattern::Fronds),
    ("micropapillary", Pattern::Tufts),
    ("solid", Pattern::Sheets),
];

/// Patients take turns: one for each predominant pattern, and then one without a tumour.
pub(crate) const CLASSES: usize = PATTERNS.len() + 1;

pub(crate) fn has_tumour(patient: usize) -> bool {
    patient % CLASSES < PATTERNS.len()
}

/// Writes the slide, and beside it its annotations as QuPath would.
pub(crate) fn write(path: &Path, site: usize, patient: usize) -> Result<()> {
    let mut random = Seed(patient as u64).generator();
    let seed = random.random();
    let stain = stain(site, &mut random);
    let first = patient % CLASSES % PATTERNS.len();
    let step = random.random_range(1..PATTERNS.len());
    let border = TUMOUR_STARTS + random.random_range(0.6..0.8) * (WIDTH as f32 - TUMOUR_STARTS);
    let bands = [(first, TUMOUR_STARTS..border), ((first + step) % PATTERNS.len(), border..WIDTH as f32)]
        .map(|(at, span)| (PATTERNS[at], span));
    let bands = if has_tumour(patient) { &bands[..] } else { &[] };
    let normal_ends = if has_tumour(patient) { TUMOUR_STARTS } else { WIDTH as f32 };
    let paint = |x, y, rgb: &mut [u8]| {
        let mut canvas = Canvas::new([x, y], STROMA, seed);
        for ((_, pattern), span) in bands {
            canvas.fill(*pattern, |[x, _]| span.contains(&x));
        }
        canvas.fill(Pattern::Alveoli, |[x, _]| (0.0..normal_ends).contains(&x));
        canvas.render(stain, rgb);
    };
    write_svs(path, WIDTH, HEIGHT, MicronsPerPixel(1.0), paint)?;
    if bands.is_empty() {
        return Ok(());
    }
    let features = bands.iter().map(|((name, _), span)| {
        let ring = [(span.start, 0), (span.end, 0), (span.end, HEIGHT), (span.start, HEIGHT), (span.start, 0)];
        let properties = json!({"objectType": "annotation", "classification": {"name": name}});
        json!({"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties})
    });
    files::write(&path.with_extension("geojson"), json!(features.collect_vec()).to_string())
}
