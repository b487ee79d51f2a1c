//! What a case's report shows of a CT lesion, and of where a tile model's networks looked.

use image::RgbImage;
use itertools::Itertools;
use lungscope_ct::Plane;
use lungscope_report::{ChestView, Closeup, Closeups, Evidence};
use lungscope_slide::StainNormalisation;
use rayon::prelude::*;

use super::CaseResult;
use crate::base::error::Result;
use crate::heads::tilewise::grad_cam::GradCam;
use crate::input::scans::{Lesion, picture};
use crate::input::slide::TiledSlide;
use crate::recipe::CtViews;
use crate::results::diagnosis::{CropHeat, SeedFindings};

const CROP_SIDE: u32 = 256;
/// A corner of a crop may well leave a scan that was trimmed to the lungs.
const NOTABLY_OUTSIDE: f32 = 0.1;

impl CaseResult<'_> {
    fn lesion(&self) -> Option<(&Lesion, &CtViews)> {
        self.case.lesion().zip(self.model.recipe.tiles.ct.as_ref())
    }

    /// The class that Grad-CAM explains. A declined case has none.
    fn explained_class(&self) -> Option<usize> {
        if self.decision.is_declined() { None } else { self.decision.prediction }
    }

    pub fn seed(&self, grad_cam: Option<&GradCam>) -> Option<SeedFindings> {
        let (lesion, settings) = self.lesion()?;
        let recipe = &self.model.recipe;
        let heat = |(view, plane): (usize, &Plane)| {
            let heat = grad_cam?.heat(&lesion.rgb(view, recipe.encoder.input), self.explained_class()?);
            Some(CropHeat { plane: plane.to_string(), side: heat.side, values: heat.values })
        };
        Some(SeedFindings {
            point: [lesion.seed.x, lesion.seed.y, lesion.seed.z],
            hu: lesion.hu,
            side_mm: settings.spacing * f64::from(recipe.tiles.size),
            grad_cam: settings.planes.par_iter().enumerate().filter_map(heat).collect(),
        })
    }

    pub(super) fn lesion_notes(&self) -> Vec<String> {
        let Some((lesion, _)) = self.lesion() else { return Vec::new() };
        let mut notes = Vec::new();
        // The doubt about a scan that was refused is its explanation already.
        if !lesion.is_refused {
            notes.extend(lesion.doubt.clone());
        }
        if lesion.outside > NOTABLY_OUTSIDE {
            let percent = 100.0 * lesion.outside;
            notes.push(format!("Up to {percent:.0}% of a crop lies beyond the scan, and was read as air."));
        }
        notes
    }

    pub(super) fn lesion_facts(&self) -> Option<Vec<(String, String)>> {
        let (lesion, _) = self.lesion()?;
        let seed = format!("{:.1}, {:.1}, {:.1} mm (LPS)", lesion.seed.x, lesion.seed.y, lesion.seed.z);
        // A series' UID or description may identify the patient.
        let is_number = |series: &&String| series.trim_end_matches(char::is_alphabetic).parse::<u16>().is_ok();
        let series = Some(&self.case.seeding.series).filter(is_number).map(|series| format!("; series {series}"));
        let facts = [
            ("Scan", format!("{}{}", lesion.slices, series.unwrap_or_default())),
            ("Seed", seed),
            ("At the seed", format!("{:.0} HU", lesion.hu)),
            ("Views read", self.bag.tiles.to_string()),
        ];
        Some(facts.map(|(name, value)| (name.into(), value)).into())
    }

    /// The axial and the coronal plane through the seed.
    pub fn chest(&self, seed: &SeedFindings) -> Vec<ChestView> {
        let Some((lesion, _)) = self.lesion() else { return Vec::new() };
        let Some(scan) = &lesion.scan else { return Vec::new() };
        // A damaged slice far from the lesion only loses this picture; the diagnosis stands.
        let view = |plane| picture::chest(scan, lesion, plane, seed.side_mm).ok();
        [Plane::Axial, Plane::Coronal].into_iter().filter_map(view).collect()
    }

    /// The crops that are centred on the seed.
    pub fn crops(&self, seed: &SeedFindings, grad_cam: Option<&GradCam>) -> Option<Closeups> {
        let (lesion, CtViews { planes, lowest_hu, highest_hu, .. }) = self.lesion()?;
        let closeup = |view: usize| Closeup {
            caption: if seed.grad_cam.get(view).is_some_and(|heat| heat.values.iter().all(|&value| value == 0.0)) {
                format!(
                    "{}: no region supports the class, so the prediction is based on the absence of features",
                    lesion.views[view].0
                )
            } else {
                lesion.views[view].0.clone()
            },
            picture: square(CROP_SIDE, lesion.rgb(view, CROP_SIDE)),
            heat: seed.grad_cam.get(view).map(|heat| heat.values.clone()).unwrap_or_default(),
        };
        let note =
            format!("{} mm round the seed, from {lowest_hu} HU in black to {highest_hu} in white.", seed.side_mm);
        Some(Closeups {
            title: "What the model saw".into(),
            note: [note].into_iter().chain(grad_cam.and_then(|grad_cam| self.grad_cam_note(grad_cam))).join(" "),
            pictures: (0..planes.len()).map(closeup).collect(),
        })
    }

    /// Grad-CAM over a slide's most telling tiles.
    pub fn telling_closeups(&self, evidence: &[Evidence], grad_cam: &GradCam) -> Result<Option<Closeups>> {
        let Some(class) = self.explained_class() else { return Ok(None) };
        let Some(evidence) = evidence.first() else { return Ok(None) };
        let recipe = &self.model.recipe;
        // The network saw normalised tiles, while the report's pictures have the slide's colours.
        let normalised = if recipe.tiles.stain == StainNormalisation::None {
            None
        } else {
            Some(TiledSlide::new(self.case.open_slide()?, &recipe.tiles, recipe.encoder.input)?)
        };
        let pictures = evidence.telling.par_iter().enumerate().filter_map(|(index, tile)| {
            let picture = match &normalised {
                Some(slide) => square(recipe.encoder.input, slide.read_at(tile.position?)?),
                None => tile.picture.clone()?,
            };
            Some(Closeup {
                caption: format!("Tile {}", index + 1),
                heat: grad_cam.heat(&picture, class).values,
                picture,
            })
        });
        let title = "Within the tiles".into();
        let pictures = pictures.collect();
        Ok(self.grad_cam_note(grad_cam).map(|note| Closeups { title, note, pictures }))
    }

    fn grad_cam_note(&self, GradCam { layer, .. }: &GradCam) -> Option<String> {
        let class = &self.model.classes.names()[self.explained_class()?];
        Some(format!(
            "Grad-CAM at the layer {layer} marks the regions that support {class} against the other classes. It is coarse, and is not a segmentation of the tumour."
        ))
    }
}

fn square(side: u32, rgb: Vec<u8>) -> RgbImage {
    RgbImage::from_vec(side, side, rgb).expect("a view fills its square")
}
