//! A CT case: its `seed` point, the [`Lesion`] cut round it, and the `picture`s that show where that is.

pub(crate) mod picture;
pub(crate) mod seed;

use std::collections::BTreeMap;
use std::sync::Arc;

use image::GrayImage;
use image::imageops::{FilterType, resize};
use lungscope_ct::{Point, Scan, ScanDescription, SeedCheck};

use rand_distr::{Distribution, UnitSphere};

use super::Input;

use crate::base::error::Result;
use crate::base::seeds::Seed;
use crate::base::text::counted;
use crate::input::facts::SlideFacts;
use crate::recipe::{CtViews, Tiles};

/// How far apart two readers may place a seed. A model must not take that for another kind of case.
const SEED_SLIP_MM: f64 = 3.0;

/// What a scan shows round one seed point. It is small, so a whole cohort's stay in memory.
pub(crate) struct Lesion {
    pub seed: Point,
    /// Hounsfield units at the seed.
    pub hu: f32,
    /// Why the seed may be misplaced.
    pub doubt: Option<String>,
    /// Whether that doubt stops the case.
    pub is_refused: bool,
    /// Whether the seed is far from any lung, which stops the case whatever the recipe says.
    pub is_off_lung: bool,
    /// The scan's fingerprint, which does not depend on the seed.
    pub fingerprint: String,
    /// Each one's name and pixels. Those centred on the seed come first.
    pub views: Vec<(String, GrayImage)>,
    /// The largest share of a view that lies beyond the scan.
    pub outside: f32,
    /// The scan's slices, in words.
    pub slices: String,
    /// The scan's format and geometry.
    pub description: ScanDescription,
    /// For a training case, the same lesion as another reader might have seeded it.
    pub moved: Option<Arc<Lesion>>,
    /// Kept only for a case that is being reported on.
    pub scan: Option<Scan>,
}

impl std::fmt::Debug for Lesion {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "the lesion at {}", self.seed)
    }
}

impl Lesion {
    /// Opens a scan, checks its seed point and cuts the views round it. `settings` are those in `tiles`.
    pub fn read(input: Input, settings: &CtViews, tiles: &Tiles) -> Result<Self> {
        let scan = input.open_scan()?;
        let seed = input.seeding.point(input.path)?;
        let SeedCheck { hu, doubt, off_lung } = scan.check_seed(seed)?;
        let is_off_lung = off_lung.is_some();
        let is_refused = is_off_lung || (doubt.is_some() && settings.refuse_air);
        // Where there are two faults, the one that is given must be one that stops the case.
        let doubt = if settings.refuse_air { doubt.or(off_lung) } else { off_lung.or(doubt) };
        let unchecked = Self::cut(&scan, seed, tiles)?;
        Ok(Self { hu, doubt, is_refused, is_off_lung, scan: Some(scan), ..unchecked })
    }

    /// Cuts the views without checking the seed.
    fn cut(scan: &Scan, seed: Point, tiles: &Tiles) -> Result<Self> {
        let mut views = Vec::new();
        let mut outside = 0.0;
        if let Some(settings) = &tiles.ct {
            for (name, crop) in settings.crops(seed, tiles.size) {
                let section = scan.crop(&crop)?;
                outside = section.outside.max(outside);
                views.push((name, picture::grey(&section, settings)));
            }
        }
        let description = scan.description();
        let ScanDescription { format, slices, spacing_mm: [.., gap], .. } = description;
        Ok(Self {
            seed,
            hu: f32::NAN,
            doubt: None,
            is_refused: false,
            is_off_lung: false,
            fingerprint: scan.identity(),
            views,
            outside,
            slices: format!("{format}, {} {gap} mm apart", counted(slices, "slice")),
            description,
            moved: None,
            scan: None,
        })
    }

    /// Cuts the lesion again from a seed that is moved a little, in a direction that depends only on the lesion.
    pub fn add_moved_seed(&mut self, tiles: &Tiles) -> Result<()> {
        if let Some(scan) = &self.scan {
            let direction: [f64; 3] = UnitSphere.sample(&mut Seed(0).and(self.key()).generator());
            let seed = self.seed + Point::from(direction) * SEED_SLIP_MM;
            self.moved = Some(Arc::new(Self::cut(scan, seed, tiles)?));
        }
        Ok(())
    }

    /// Why the seed stops the case, if it does.
    pub fn refusal(&self) -> Option<&str> {
        if self.is_refused { self.doubt.as_deref() } else { None }
    }

    /// The view at this index, as an encoder takes it.
    pub fn rgb(&self, view: usize, side: u32) -> Vec<u8> {
        resize(&self.views[view].1, side, side, FilterType::Triangle).iter().flat_map(|&grey| [grey; 3]).collect()
    }

    /// The views that a model may read.
    pub fn usable_views(&self) -> usize {
        if self.is_refused { 0 } else { self.views.len() }
    }

    /// A view is described as a very small and very coarse slide.
    pub fn facts(tiles: &Tiles) -> SlideFacts {
        let side = tiles.size.into();
        let mpp = 1000.0 * tiles.ct.as_ref().map_or(0.0, |ct| ct.spacing);

        SlideFacts {
            width: side,
            height: side,
            origin: [0; 2],
            mpp,
            achieved_mpp: mpp,
            scale_assumed: false,
            unread: 0,
            dropped: BTreeMap::new(),
            coverage: None,
            edge: None,
        }
    }

    /// Changes with every view, and with whether an encoder is shown them.
    pub fn key(&self) -> String {
        let refusal = if self.is_refused { "refused" } else { "" };
        let pixels = self.views.iter().map(|(_, view)| &view.as_raw()[..]);
        let parts = [self.fingerprint.as_bytes(), refusal.as_bytes()].into_iter().chain(pixels);
        crate::base::files::sha256(parts.collect::<Vec<_>>().concat())
    }
}
