//! Where a CT seed lies, and Grad-CAM over the pictures that a network saw.

use image::RgbImage;
use minijinja::value::Serde;
use minijinja::{Value, context};

use crate::{RenderError, overlay, picture};

/// From faint violet to strong yellow, which stands out on grey and on pink alike.
const RAMP: [[u8; 3]; 4] = [[70, 20, 120], [200, 40, 110], [250, 130, 20], [255, 240, 60]];
const STRONGEST: f32 = 165.0;

/// A section through the whole scan, with the crop marked.
#[derive(Clone, Debug, Default)]
pub struct ChestView {
    /// The plane: "axial".
    pub plane: String,
    /// Its pixels.
    pub picture: RgbImage,
    /// The seed's x and y, from the picture's top left corner.
    pub seed: [f64; 2],
    /// The crop's side, in the picture's pixels.
    pub side: f64,
    /// The patient's sides that lie at the left, the top, the right and the bottom: "R", "A", "L", "P".
    pub sides: [&'static str; 4],
}

/// Pictures as a model saw them, each with any Grad-CAM.
#[derive(Clone, Debug, Default)]
pub struct Closeups {
    /// The heading.
    pub title: String,
    /// A few sentences beneath it.
    pub note: String,
    /// The pictures.
    pub pictures: Vec<Closeup>,
}

/// One square picture.
#[derive(Clone, Debug, Default)]
pub struct Closeup {
    /// A few words beneath it.
    pub caption: String,
    /// Its pixels.
    pub picture: RgbImage,
    /// A square grid over it, row by row, from 0 to 1. Empty for none.
    pub heat: Vec<f32>,
}

impl ChestView {
    pub(crate) fn view(&self) -> Result<Value, RenderError> {
        Ok(context! {
            plane => self.plane.as_str(),
            picture => picture::jpeg(&self.picture)?,
            size => Serde([self.picture.width(), self.picture.height()]),
            seed => Serde(self.seed),
            side => self.side,
            sides => Serde(self.sides),
        })
    }
}

fn colour(heat: f32) -> [u8; 4] {
    let position = heat * (RAMP.len() - 1) as f32;
    let below = (position as usize).min(RAMP.len() - 2);
    let [red, green, blue] = [0, 1, 2].map(|channel| {
        let [low, high] = [below, below + 1].map(|stop| f32::from(RAMP[stop][channel]));
        (low + (high - low) * (position - below as f32)) as u8
    });
    [red, green, blue, (STRONGEST * heat.sqrt()) as u8]
}

impl Closeups {
    pub(crate) fn view(&self) -> Result<Value, RenderError> {
        let palette: Vec<_> = (0..=255).map(|level| colour(level as f32 / 255.0)).collect();
        let closeup = |Closeup { caption, picture, heat }: &Closeup| {
            let side = heat.len().isqrt() as u32;
            let grid = image::GrayImage::from_vec(side, side, heat.iter().map(|heat| (255.0 * heat) as u8).collect());
            // Enlarged before it is coloured, or the browser would blend colours that the ramp does not have.
            let enlarge = |grid| image::imageops::resize(&grid, 128, 128, image::imageops::FilterType::Triangle);
            let heat = match grid {
                Some(grid) if side > 0 => Some(picture::indexed_png([128; 2], &enlarge(grid), &palette)?),
                _ => None,
            };
            Ok(context! { caption => caption.as_str(), picture => picture::jpeg(picture)?, heat })
        };
        let legend = palette
            .iter()
            .step_by(28)
            .flat_map(|&[red, green, blue, alpha]| overlay::css(&[[red, green, blue]], alpha));
        Ok(context! {
            title => self.title.as_str(),
            note => self.note.as_str(),
            pictures => self.pictures.iter().map(closeup).collect::<Result<Vec<_>, RenderError>>()?,
            legend => legend.collect::<Vec<_>>(),
        })
    }
}
