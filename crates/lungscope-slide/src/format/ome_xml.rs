//! What the XML in an OME-TIFF says of its images.

use std::collections::HashSet;

use crate::annotations::xml::{self, XmlElement};
use crate::{AnnotationProblem, MicronsPerPixel, SlideProblem, scale};

/// Images, channels, runs of planes and objectives together.
const MAX_ITEMS: usize = 10_000;

/// One `Image`, which other programs call a series.
#[derive(Default)]
pub(super) struct OmeSeries {
    /// In lower case.
    pub name: String,
    pub size: [u32; 2],
    pub scale: [Option<MicronsPerPixel>; 2],
    pub magnification: Option<f64>,
    /// Colours in a pixel, whether stored together or apart.
    pub colours: u32,
    pub channels: Vec<Channel>,
    pub focal_planes: u32,
    times: u32,
    /// The axes after X and Y, the fastest first.
    order: String,
    /// The channel, the focal plane and the directory of each listed plane at the first time.
    planes: Vec<([u32; 2], u32)>,
    /// Whether its planes may be in another file.
    pub is_elsewhere: bool,
}

pub(super) struct Channel {
    /// In lower case.
    pub name: String,
    /// RGBA.
    pub colour: Option<u32>,
    pub says_fluorescence: bool,
    pub says_brightfield: bool,
}

impl OmeSeries {
    /// The number of the directory that holds a channel and focal plane at the first time. A directory holds `samples`
    /// of the colours.
    pub fn directory(&self, [channel, focal_plane]: [u32; 2], samples: u32) -> Option<usize> {
        let listed = |wanted| self.planes.iter().find(|plane| plane.0 == wanted).map(|plane| plane.1 as usize);
        let stride = |wanted: char| self.count_along(self.order.chars().take_while(|&axis| axis != wanted), samples);
        let steps =
            stride('C').saturating_mul(channel as usize).checked_add(stride('Z').saturating_mul(focal_plane as usize));
        listed([channel, focal_plane]).or_else(|| listed([0, 0])?.checked_add(steps?))
    }

    pub fn first_directory(&self) -> Option<usize> {
        self.directory([0, 0], 1)
    }

    /// Places the planes in order from this directory on, and gives how many directories they take.
    pub fn place_from(&mut self, directory: usize, samples: u32) -> usize {
        self.planes.push(([0, 0], directory as u32));
        self.count_along("CZT".chars(), samples)
    }

    /// How many directories there are along these axes together.
    fn count_along(&self, axes: impl Iterator<Item = char>, samples: u32) -> usize {
        let length = |axis| match axis {
            'C' => self.colours / samples.max(1),
            'Z' => self.focal_planes,
            _ => self.times,
        };
        axes.fold(1, |count, axis| count.saturating_mul(length(axis).max(1) as usize))
    }

    fn read_pixels(&mut self, pixels: &XmlElement) -> Result<(), AnnotationProblem> {
        let size = |axis: char| count(pixels, &format!("Size{axis}"), 1);
        self.size = [size('X')?, size('Y')?];
        self.colours = size('C')?;
        self.focal_planes = size('Z')?;
        self.times = size('T')?;
        self.order = pixels.text("DimensionOrder")?.get(2..5).unwrap_or("CZT").to_owned();
        for (scale, axis) in self.scale.iter_mut().zip(['X', 'Y']) {
            let unit = pixels.text(&format!("PhysicalSize{axis}Unit"))?;
            let unit = if unit.is_empty() { Some(1.0) } else { scale::microns_in(&unit) };
            let length = pixels.number(&format!("PhysicalSize{axis}")).ok();
            *scale = length.zip(unit).and_then(|(length, unit)| scale::from_length(length * unit));
        }
        Ok(())
    }
}

fn count(element: &XmlElement, key: &str, default: u32) -> Result<u32, AnnotationProblem> {
    if element.text(key)?.is_empty() { Ok(default) } else { Ok(element.number(key)? as u32) }
}

fn channel(element: &XmlElement) -> Result<Channel, AnnotationProblem> {
    let mut says_fluorescence = !element.text("Fluor")?.is_empty() || !element.text("ExcitationWavelength")?.is_empty();
    let mut says_brightfield = false;
    for key in ["IlluminationType", "ContrastMethod", "AcquisitionMode", "Name", "Fluor"] {
        let text = element.text(key)?.to_lowercase().replace([' ', '-'], "");
        says_fluorescence |= text.contains("fluorescence");
        says_brightfield |= text.contains("brightfield") || text == "transmitted";
    }
    let colour = element.number("Color").ok().map(|signed| signed as i64 as u32);
    Ok(Channel { name: element.text("Name")?.trim().to_lowercase(), colour, says_fluorescence, says_brightfield })
}

pub(super) fn parse(text: &str) -> Result<Vec<OmeSeries>, SlideProblem> {
    let mut all = Vec::<OmeSeries>::new();
    let mut objectives = Vec::new();
    let mut files = HashSet::new();
    let mut items = 0;
    let mut in_image = false;
    let walked = xml::walk(text, |element, depth| {
        if depth == 1 {
            in_image = element.name() == "Image";
        }
        let current_series = if in_image { all.last_mut() } else { None };
        match (depth, element.name(), current_series) {
            (1, "Image", _) => {
                all.push(OmeSeries { name: element.text("Name")?.to_lowercase(), ..OmeSeries::default() })
            }
            (2, "Objective", _) => {
                objectives.push((element.text("ID")?.into_owned(), element.number("NominalMagnification").ok()))
            }
            (2, "ObjectiveSettings", Some(series)) => {
                let id = element.text("ID")?;
                let power = objectives.iter().find(|objective| objective.0 == id).and_then(|objective| objective.1);
                series.magnification = power.filter(|power| power.is_normal() && *power > 0.0);
            }
            (2, "Pixels", Some(series)) => series.read_pixels(element)?,
            (3, "Channel", Some(series)) => series.channels.push(channel(element)?),
            (3, "TiffData", Some(series)) if count(element, "FirstT", 0)? == 0 => {
                let plane = [count(element, "FirstC", 0)?, count(element, "FirstZ", 0)?];
                series.planes.push((plane, count(element, "IFD", 0)?))
            }
            (4, "UUID", Some(_)) => drop(files.insert(element.text("FileName")?.into_owned())),
            _ => return Ok(()),
        }
        items += 1;
        if items > MAX_ITEMS { Err(AnnotationProblem::TooLarge(format!("{MAX_ITEMS} items"))) } else { Ok(()) }
    });
    match walked {
        Ok(()) => Ok(all.into_iter().map(|series| OmeSeries { is_elsewhere: files.len() > 1, ..series }).collect()),
        Err(AnnotationProblem::TooLarge(limit)) => Err(SlideProblem::TooLarge(format!("its OME-XML has over {limit}"))),
        // The parser's own message may quote the text, which may name the patient.
        Err(_) => Err(SlideProblem::damaged("its OME-XML is broken")),
    }
}
