//! From level-0 pixels to a drawing of the slide: its extent, scale bar and numbered pins.

use std::f64::consts::{FRAC_PI_4, TAU};

use minijinja::{Value, context};
use serde::Serialize;

use crate::TileLayout;

/// The longer side of a drawing, in its tile_centre units. `templates/case.html` sizes text and lines to suit.
const VIEW_SIDE: f64 = 1000.0;
/// The radius of the disc that holds a tile's number, in the same units.
const PIN_RADIUS: f64 = 17.0;

/// The part of level 0 that a drawing shows.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub origin: [f64; 2],
    pub size: [f64; 2],
}

/// A tile's outline on a drawing, and the position of its number.
#[derive(Serialize)]
pub(crate) struct Pin {
    number: usize,
    centre: [f64; 2],
    side: f64,
    label: [f64; 2],
    /// Where the line from the number meets the outline.
    foot: [f64; 2],
    radius: f64,
}

impl Frame {
    pub fn whole(size: [u64; 2]) -> Self {
        Self { origin: [0.0; 2], size: size.map(|side| side.max(1) as f64) }
    }

    /// The whole slide, or where its size is unknown the box around the tiles.
    pub fn of(layout: &TileLayout) -> Option<Self> {
        layout.size.map(Self::whole).or_else(|| {
            let along = |axis: usize| layout.tiles.iter().map(move |tile| tile[axis]);
            let origin = [along(0).min()? as f64, along(1).min()? as f64];
            let last = [along(0).max()? as f64, along(1).max()? as f64];
            Some(Self { origin, size: [0, 1].map(|axis| last[axis] - origin[axis] + layout.side.max(1.0)) })
        })
    }

    pub fn longer_side(&self) -> f64 {
        self.size[0].max(self.size[1])
    }

    /// The drawing's width and height.
    pub fn view(&self) -> Vec<f64> {
        self.size.map(|side| self.in_view(side)).to_vec()
    }

    /// A line through level-0 pixels as SVG's `points`, less those too close to tell apart.
    pub fn points(&self, line: &[[f64; 2]]) -> String {
        let to_view =
            |point: &[f64; 2]| [0, 1].map(|axis| self.in_view(point[axis] - self.origin[axis]).round() as i64);
        let mut points: Vec<_> = line.iter().map(to_view).collect();
        points.dedup();
        points.iter().map(|[x, y]| format!("{x},{y}")).collect::<Vec<_>>().join(" ")
    }

    /// The longest round length within a quarter of the drawing's width.
    pub fn scale_bar(&self, mpp: f64) -> Option<Value> {
        let limit = self.size[0] * mpp / 4.0;
        let decade = 10_f64.powf(limit.log10().floor());
        let microns = [5.0, 2.0, 1.0].map(|step| step * decade).into_iter().find(|&length| length <= limit)?;
        microns.is_normal().then(|| context! { microns, length => self.in_view(microns / mpp) })
    }

    /// Numbers the tiles that have a position. Telling tiles are often neighbours, so each number moves out to the
    /// nearest place where it hides no such tile and no other number.
    pub fn pins(&self, positions: &[Option<[i64; 2]>], side: f64) -> Vec<Pin> {
        let centre =
            |tile: [i64; 2]| [0, 1].map(|axis| self.in_view(tile[axis] as f64 + side / 2.0 - self.origin[axis]));
        let side = self.in_view(side);
        let view = self.view();
        let clearance = side * 0.71 + PIN_RADIUS + 4.0;
        let mut pins: Vec<Pin> = Vec::new();
        for (index, tile_centre) in
            positions.iter().enumerate().filter_map(|(index, tile)| Some((index, centre((*tile)?))))
        {
            let is_free = |point: &[f64; 2]| {
                let distance = |other: [f64; 2]| (point[0] - other[0]).hypot(point[1] - other[1]);
                (0..2).all(|axis| point[axis] >= PIN_RADIUS && point[axis] <= view[axis] - PIN_RADIUS)
                    && positions.iter().flatten().all(|&tile| distance(centre(tile)) > clearance - 1.0)
                    && pins.iter().all(|pin| distance(pin.label) > 2.2 * PIN_RADIUS)
            };
            let mut around = (0..96).map(|step| {
                let reach = clearance + f64::from(step / 16) * PIN_RADIUS;
                let angle = f64::from(step) * TAU / 16.0 - FRAC_PI_4;
                [tile_centre[0] + reach * angle.cos(), tile_centre[1] + reach * angle.sin()]
            });
            // A large tile has room for its tile_centre number.
            let label = if side > 2.4 * PIN_RADIUS { tile_centre } else { around.find(is_free).unwrap_or(tile_centre) };
            let foot = [0, 1]
                .map(|axis| tile_centre[axis] + (label[axis] - tile_centre[axis]).max(-side / 2.0).min(side / 2.0));
            pins.push(Pin { number: index + 1, centre: tile_centre, side, label, foot, radius: PIN_RADIUS });
        }
        pins
    }

    fn in_view(&self, level0: f64) -> f64 {
        level0 * VIEW_SIDE / self.longer_side()
    }
}
