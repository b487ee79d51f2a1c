//! The class of each tile, as a map over the slide.

use minijinja::{Value, context};

use crate::frame::Frame;
use crate::{RenderError, TileLayout, overlay};

/// Okabe and Ito's colours, which stay apart with any colour vision, and four of Paul Tol's. The first six, enough for
/// the growth patterns, all differ in hue.
const COLOURS: [[u8; 3]; 11] = [
    [213, 94, 0],
    [0, 114, 178],
    [240, 228, 66],
    [0, 158, 115],
    [204, 121, 167],
    [0, 0, 0],
    [136, 34, 85],
    [153, 153, 51],
    [230, 159, 0],
    [86, 180, 233],
    [51, 34, 136],
];
const BACKGROUND: [u8; 3] = [170, 205, 200];
/// Out of 255. More than attention's, since the tissue beneath must not turn one class's colour into another's.
const OPACITY: u8 = 200;

/// The class that a tile model gave each tile.
#[derive(Clone, Debug, Default)]
pub struct ClassMap {
    /// The classes' names. Colour follows their order, so give all the model's classes for every case.
    pub classes: Vec<String>,
    /// An index into `classes` for each of [`TileLayout::tiles`].
    pub tiles: Vec<usize>,
    /// Each class's share of the tissue, from 0 to 1.
    pub shares: Vec<f64>,
    /// A class to draw in a quiet colour so that the others stand out, such as non-tumour.
    pub background: Option<usize>,
}

impl ClassMap {
    pub(crate) fn check(&self, tiles: usize) -> Result<(), RenderError> {
        let classes = self.classes.len();
        let fits = self.tiles.len() == tiles && self.shares.len() == classes;
        let named = classes <= usize::from(u8::MAX) && self.tiles.iter().all(|&class| class < classes);
        if fits && named { Ok(()) } else { Err(RenderError::ClassMap { tiles, classes }) }
    }

    /// The colour of the class with this index.
    pub fn colour(&self, class: usize) -> [u8; 3] {
        match self.background {
            Some(background) if background == class => BACKGROUND,
            // The background takes none of the colours, so the classes after it move up by one.
            Some(background) if background < class => COLOURS[(class - 1) % COLOURS.len()],
            _ => COLOURS[class % COLOURS.len()],
        }
    }

    pub(crate) fn view(&self, layout: &TileLayout, frame: Frame) -> Result<Value, RenderError> {
        self.check(layout.tiles.len())?;
        let colours: Vec<_> = (0..self.classes.len()).map(|class| self.colour(class)).collect();
        let tiles = self.tiles.iter().enumerate().map(|(tile, &class)| (tile, class as u8));
        let entries = self.classes.iter().zip(&self.shares).zip(overlay::css(&colours, OPACITY));
        Ok(context! {
            map => overlay::draw(frame, layout, tiles, &colours, OPACITY)?,
            legend => Vec::from_iter(entries.map(|((name, &share), colour)| context! { name => name.as_str(), share, colour })),
        })
    }
}
