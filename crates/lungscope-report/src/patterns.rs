//! Growth patterns in a case's report: their shares, and their map beneath an annotator's regions.

use minijinja::value::Serde;
use minijinja::{Value, context};

use crate::frame::Frame;
use crate::{ClassMap, RenderError, TileLayout};

/// The make-up of a tumour. Without `shares`, only the summary and the notes are shown.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    /// Such as "predominantly acinar; secondary solid".
    pub summary: String,
    /// The patterns, in the order to show them.
    pub shares: Vec<PatternShare>,
    /// Sentences beneath them.
    pub notes: Vec<String>,
    /// The pattern model's tiles, on the slide of [`CaseReport::layout`](crate::CaseReport::layout).
    pub layout: TileLayout,
    /// The class of each of those tiles.
    pub map: ClassMap,
    /// The annotated regions as closed lines in level-0 pixels, each with its class in `map` if it has one.
    pub annotations: Vec<(Option<usize>, Vec<[f64; 2]>)>,
}

/// One pattern's share of the tumour, from 0 to 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct PatternShare {
    /// Its index in [`ClassMap::classes`].
    pub class: usize,
    /// By the ensemble.
    pub value: f64,
    /// The least by any ensemble member.
    pub low: f64,
    /// The greatest by any ensemble member.
    pub high: f64,
}

impl Patterns {
    pub(crate) fn view(&self) -> Result<Value, RenderError> {
        let frame = if self.shares.is_empty() { None } else { Frame::of(&self.layout) };
        let map = frame.map(|frame| self.map.view(&self.layout, frame)).transpose()?;
        let shares =
            self.shares.iter().map(|&PatternShare { class, value, low, high }| context! { class, value, low, high });
        let annotations = frame.iter().flat_map(|frame| {
            self.annotations.iter().map(|(class, ring)| context! { class => *class, points => frame.points(ring) })
        });
        Ok(context! {
            summary => self.summary.as_str(),
            notes => Serde(&self.notes),
            shares => Vec::from_iter(shares),
            annotations => Vec::from_iter(annotations),
            background => self.map.background,
            map,
        })
    }
}
