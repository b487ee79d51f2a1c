//! The report on one case: the call and its evidence.

use image::RgbImage;
use minijinja::value::Serde;
use minijinja::{Value, context};
use serde::Serialize;

use crate::frame::Frame;
use crate::{ClassMap, Page, ReadProgress, RenderError, Status, attention, overlay, page, picture};

/// Vermilion, out of Okabe and Ito's colours.
const SUSPICIOUS: [u8; 3] = [213, 94, 0];
const SUSPICIOUS_OPACITY: u8 = 140;
/// The colour of the tiles that were read closely, on maps.
pub const READ_CLOSELY_COLOUR: [u8; 3] = [0, 60, 130];
/// The tiles that were only screened are pale.
const READING: [[u8; 3]; 2] = [[190, 222, 245], READ_CLOSELY_COLOUR];
const READING_OPACITY: u8 = 190;

/// The content of a case's report. A part that is empty or `None` is left off the page.
#[derive(Clone, Debug, Default)]
pub struct CaseReport {
    /// The case's id.
    pub case: String,
    /// How far the result can be relied on. An inadequate or out-of-scope case shows no call, whatever `call` holds.
    pub status: Status,
    /// What the model stands behind: a leaf, an inner node, an estimate in words, or nothing.
    pub call: Option<String>,
    /// A sentence or two beneath the call.
    pub explanation: String,
    /// Whether the case or its model was generated; the page then opens with a banner.
    pub synthetic: bool,
    /// How much of the tissue looks malignant.
    pub tumour: Option<crate::TumourArea>,
    /// The top level of the label tree.
    pub tree: Vec<TreeNode>,
    /// The markers that the model uses.
    pub markers: Vec<MarkerValue>,
    /// Growth patterns, by this model or by one that followed it.
    pub patterns: Option<crate::Patterns>,
    /// What the markers changed. An inadequate or out-of-scope case does not show it.
    pub marker_effect: Option<MarkerEffect>,
    /// How much of the slide was read.
    pub read_progress: Option<ReadProgress>,
    /// Things that the reader should know about this result.
    pub notes: Vec<String>,
    /// Names and values that describe the run: model, scale, tiles.
    pub facts: Vec<(String, String)>,
    /// The slide and where its tiles lie.
    pub layout: TileLayout,
    /// The class of each tile. It names classes, so an inadequate or out-of-scope case does not show it.
    pub class_map: Option<ClassMap>,
    /// The tiles that look malignant. They are shown whatever the answer.
    pub suspicious: Option<Suspicious>,
    /// Which tiles were read closely, if not all were.
    pub close_reading: Option<CloseReading>,
    /// The evidence for each decision.
    pub evidence: Vec<Evidence>,
    /// Where a CT seed lies.
    pub chest: Vec<crate::ChestView>,
    /// A lesion's crops or a slide's telling tiles, with any Grad-CAM.
    pub closeups: Option<crate::Closeups>,
}

/// A node of the label tree.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TreeNode {
    /// The class or group of classes.
    pub name: String,
    /// Its probability out of the whole tree, so that children add up to their parent.
    pub probability: f64,
    /// Whether it lies on the path of likeliest branches.
    pub followed: bool,
    /// Whether it is a class that has not been ruled out. If no class is, the page says nothing of ruling out.
    pub possible: bool,
    /// The nodes beneath it.
    pub children: Vec<TreeNode>,
}

/// A serum marker, or another clinical variable.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MarkerValue {
    /// Its name.
    pub name: String,
    /// Its value, if that is a number.
    pub value: Option<f64>,
    /// Its value, if that is a category. A marker with neither is missing.
    pub text: Option<String>,
    /// Its unit.
    pub unit: String,
}

/// The model's answer without the markers, beside that with them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MarkerEffect {
    /// What the model would stand behind without the markers.
    pub call_without: Option<String>,
    /// Each class's name, its probability from the slide alone, and its probability with the markers.
    pub classes: Vec<(String, f64, f64)>,
}

/// A slide and its tiles, in level-0 pixels. Stored features may have none of this.
#[derive(Clone, Debug, Default)]
pub struct TileLayout {
    /// A small picture of exactly the area that `size` gives. Of an image with one tile, nothing else is shown.
    pub overview: Option<RgbImage>,
    /// The slide's width and height. Without them a map covers just the tiles, with no overview beneath it.
    pub size: Option<[u64; 2]>,
    /// Microns a pixel, for the scale bar.
    pub mpp: Option<f64>,
    /// The x and y of each tile's top left corner.
    pub tiles: Vec<[i64; 2]>,
    /// The side of a tile.
    pub side: f64,
}

/// What one decision looked at.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The decision: "Benign or malignant".
    pub name: String,
    /// A value for each of [`TileLayout::tiles`]. Only their order matters. Without any, the page shows where the telling
    /// tiles lie and says nothing of attention.
    pub attention: Vec<f32>,
    /// The most telling tiles, the first being numbered 1.
    pub telling: Vec<TellingTile>,
}

/// The tiles that look malignant by themselves.
#[derive(Clone, Debug, Default)]
pub struct Suspicious {
    /// A sentence or two above them.
    pub summary: String,
    /// The indices in [`TileLayout::tiles`] of all that are suspicious, to be marked on the map.
    pub tiles: Vec<usize>,
    /// The few that look most malignant, suspicious or not.
    pub most_malignant: Vec<TellingTile>,
}

/// The tiles that were selected, out of all that were screened.
#[derive(Clone, Debug, Default)]
pub struct CloseReading {
    /// A sentence or two above them.
    pub summary: String,
    /// Their indices in [`TileLayout::tiles`].
    pub tiles: Vec<usize>,
    /// A few tiles to show beside the map.
    pub pictured: Vec<TellingTile>,
}

/// A tile that weighed heavily in a decision.
#[derive(Clone, Debug, Default)]
pub struct TellingTile {
    /// Its pixels.
    pub picture: Option<RgbImage>,
    /// The x and y of its top left corner.
    pub position: Option<[i64; 2]>,
    /// A few words beneath it. They may name a class, so an inadequate or out-of-scope case does not show them.
    pub caption: String,
}

impl CaseReport {
    /// The report as one self-contained page.
    ///
    /// # Errors
    /// If there are tiles and a decision's attention or the class map does not match them, or a picture cannot be
    /// encoded.
    pub fn render(&self) -> Result<Page, RenderError> {
        let TileLayout { overview, size, mpp, tiles, .. } = &self.layout;
        let frame = Frame::of(&self.layout);
        let evidence = if tiles.len() == 1 { &[] } else { &self.evidence[..] };
        let evidence = evidence.iter().map(|decision| decision.view(&self.layout, frame));
        let evidence = evidence.collect::<Result<Vec<_>, _>>()?;
        let class_map = match (&self.class_map, frame) {
            (Some(map), Some(frame)) if tiles.len() > 1 => Some(map.view(&self.layout, frame)?),
            _ => None,
        };
        // A picture that is not known to cover the frame is shown alone, with no scale.
        let aligned = if overview.is_some() && size.is_some() { frame } else { None };
        let overview = overview.as_ref().or_else(|| self.only_tile());
        let picture_frame = overview.map(|picture| Frame::whole([picture.width().into(), picture.height().into()]));
        page::render(
            "case.html",
            context! {
                            case => self.case.as_str(),
                            status => self.status.to_string(),
                            call => self.call.as_deref(),
                            explanation => self.explanation.as_str(),
                            synthetic => self.synthetic,
                            tree => Serde(&self.tree), tumour => Serde(self.tumour),
                            markers => Serde(&self.markers),
                            marker_effect => Serde(&self.marker_effect),
                            read_progress => self.read_progress.as_ref().map(ReadProgress::view),
                            notes => Serde(&self.notes),
                            facts => Serde(&self.facts),
                            overview => overview.map(picture::jpeg).transpose()?,
                            overview_view => aligned.or(picture_frame).map(|frame| frame.view()),
                            aligned => aligned.is_some(),
                            view => frame.map(|frame| frame.view()),
                            scale_bar => frame.zip(*mpp).and_then(|(frame, mpp)| frame.scale_bar(mpp)),
                            legend => attention::legend(),
                            class_map,
                            chest => self.chest.iter().map(crate::ChestView::view).collect::<Result<Vec<_>, _>>()?,
                            closeups => self.closeups.as_ref().map(crate::Closeups::view).transpose()?,
                            patterns => self.patterns.as_ref().map(crate::Patterns::view).transpose()?,
                            suspicious => self.suspicious.as_ref().map(|tiles| tiles.view(&self.layout, frame)).transpose()?,
                            close_reading => self.close_reading.as_ref().map(|tiles| tiles.view(&self.layout, frame)).transpose()?,
            evidence, },
        )
    }

    /// The picture of a case that is a single tile.
    fn only_tile(&self) -> Option<&RgbImage> {
        if self.layout.tiles.len() != 1 {
            return None;
        }
        self.evidence.iter().flat_map(|decision| &decision.telling).find_map(|tile| tile.picture.as_ref())
    }
}

impl Evidence {
    fn view(&self, layout: &TileLayout, frame: Option<Frame>) -> Result<Value, RenderError> {
        let mapped = if self.attention.is_empty() || layout.tiles.is_empty() { None } else { frame };
        let values = self.attention.len();
        let tiles = layout.tiles.len();
        if mapped.is_some() && values != tiles {
            return Err(RenderError::Attention { decision: self.name.clone(), values, tiles });
        }
        Ok(context! {
            name => self.name.as_str(),
            attended => !self.attention.is_empty(),
            map => mapped.map(|frame| attention::overlay(frame, layout, &self.attention)).transpose()?,
            ..tiles_view(&self.telling, layout, frame)?
        })
    }
}

impl Suspicious {
    fn view(&self, layout: &TileLayout, frame: Option<Frame>) -> Result<Value, RenderError> {
        let marked = self.tiles.iter().filter(|&&tile| tile < layout.tiles.len()).map(|&tile| (tile, 0));
        let mapped = if marked.clone().next().is_some() { frame } else { None };
        Ok(context! {
            summary => self.summary.as_str(),
            map => mapped.map(|frame| overlay::draw(frame, layout, marked, &[SUSPICIOUS], SUSPICIOUS_OPACITY)).transpose()?,
            colour => overlay::css(&[SUSPICIOUS], SUSPICIOUS_OPACITY).remove(0),
            ..tiles_view(&self.most_malignant, layout, frame)?
        })
    }
}

impl CloseReading {
    fn view(&self, layout: &TileLayout, frame: Option<Frame>) -> Result<Value, RenderError> {
        let screened = (0..layout.tiles.len()).map(|tile| (tile, 0));
        let read = self.tiles.iter().filter(|&&tile| tile < layout.tiles.len()).map(|&tile| (tile, 1));
        let map = frame.map(|frame| overlay::draw(frame, layout, screened.chain(read), &READING, READING_OPACITY));
        Ok(context! {
        summary => self.summary.as_str(),
        map => map.transpose()?,
        colours => overlay::css(&READING, READING_OPACITY),
        ..tiles_view(&self.pictured, layout, frame)?
        })
    }
}

/// Some tiles' pictures, and their numbered pins on the map.
fn tiles_view(tiles: &[TellingTile], layout: &TileLayout, frame: Option<Frame>) -> Result<Value, RenderError> {
    let tile_view = |tile: &TellingTile| {
        Ok(context! {
            picture => tile.picture.as_ref().map(picture::jpeg).transpose()?,
            position => Serde(tile.position),
            caption => tile.caption.as_str(),
        })
    };
    let positions: Vec<_> = tiles.iter().map(|tile| tile.position).collect();
    Ok(context! {
        pins => frame.map(|frame| Serde(frame.pins(&positions, layout.side))),
        telling => tiles.iter().map(tile_view).collect::<Result<Vec<_>, RenderError>>()?,
    })
}
