//! A CT case: its `seed` point, the [`Lesion`] cut round it, and the `picture`s that show where that is.

pub(crate) mod picture;
pub(crate) mod seed;

use std::borrow::Cow;
use std::sync::Arc;

use image::GrayImage;
use image::imageops::{FilterType, resize};
use lungscope_ct::{Point, Scan, ScanDescription, SeedCheck};
use lungscope_nn::Precision;
use rand_distr::{Distribution, UnitSphere};

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::seeds::Seed;
use crate::cohort::{Case, checks};
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::features::provenance::SlideFacts;
use crate::recipe::Tiles;

/// How far apart two readers may place a seed. A model must not take that for another kind of case.
const SEED_SLIP_MM: f64 = 3.0;

/// What a scan shows round one seed point. It is small, so a whole cohort's stay in memory.
pub(crate) struct Lesion {
    pub seed: Point,
    /// At the seed.
    pub hu: f32,
    /// Why the seed may be misplaced.
    pub doubt: Option<String>,
    /// Whether that doubt stops the case.
    pub is_refused: bool,
    /// Whether the seed is far from any lung, which stops the case whatever the recipe says.
    pub is_off_lung: bool,
    /// The scan's, whatever the seed.
    pub fingerprint: String,
    /// Each one's name and pixels. Those centred on the seed come first.
    pub views: Vec<(String, GrayImage)>,
    /// The largest share of a view that lies beyond the scan.
    pub outside: f32,
    /// The scan's slices, in words.
    pub slices: String,
    /// For a training case, the same lesion as another hand might have seeded it.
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
    /// The views alone, with nothing said of the seed.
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
        let ScanDescription { format, slices, spacing_mm: [.., gap], .. } = scan.description();
        let slices = format!("{format}, {} {gap} mm apart", crate::base::text::counted(slices, "slice"));
        let fingerprint = scan.identity();
        let doubt = None;
        let moved = None;
        let scan = None;
        Ok(Self {
            seed,
            hu: f32::NAN,
            doubt,
            is_refused: false,
            is_off_lung: false,
            fingerprint,
            views,
            outside,
            slices,
            moved,
            scan,
        })
    }

    /// Lets go of the scan, after cutting the lesion again from a seed that is moved a little, if it is to `teach`.
    fn detached(mut self, tiles: &Tiles, teach: bool) -> Result<Arc<Self>> {
        let slip: [f64; 3] = UnitSphere.sample(&mut Seed(0).and(self.key()).generator());
        let cut = |scan| Self::cut(&scan, self.seed + Point::from(slip) * SEED_SLIP_MM, tiles).map(Arc::new);
        let moved = self.scan.take().filter(|_| teach).map(cut).transpose()?;
        Ok(Arc::new(Self { moved, ..self }))
    }

    /// The view at this place, as an encoder takes it.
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
        let dropped = Default::default();
        SlideFacts {
            width: side,
            height: side,
            origin: [0; 2],
            mpp,
            achieved_mpp: mpp,
            scale_assumed: false,
            unread: 0,
            dropped,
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

impl Case {
    /// Whether it is read as a scan by a recipe with these `tiles`.
    pub fn is_scan(&self, tiles: &Tiles) -> bool {
        tiles.ct.is_some() && !self.is_stored_features()
    }

    /// The case with its lesion, if it is a scan.
    pub fn opened(&self, tiles: &Tiles) -> Result<Cow<'_, Self>> {
        Ok(match self.lesion.is_none().then(|| self.cut_lesion(tiles)).transpose()?.flatten() {
            Some(lesion) => Cow::Owned(Self { lesion: Some(Arc::new(lesion)), ..self.clone() }),
            None => Cow::Borrowed(self),
        })
    }

    pub fn open_scan(&self) -> Result<Scan> {
        Ok(Scan::open(&self.path, Some(self.seeding.series.as_str()).filter(|series| !series.is_empty()))?)
    }

    fn cut_lesion(&self, tiles: &Tiles) -> Result<Option<Lesion>> {
        let Some(settings) = tiles.ct.as_ref().filter(|_| self.is_scan(tiles)) else { return Ok(None) };
        let scan = self.open_scan()?;
        let seed = self.seeding.point(&self.path)?;
        let SeedCheck { hu, doubt, off_lung } = scan.check_seed(seed)?;
        let is_off_lung = off_lung.is_some();
        let is_refused = is_off_lung || (doubt.is_some() && settings.refuse_air);
        // Where there are two faults, the one that is given must be one that stops the case.
        let doubt = if settings.refuse_air { doubt.or(off_lung) } else { off_lung.or(doubt) };
        let views = Lesion::cut(&scan, seed, tiles)?;
        Ok(Some(Lesion { hu, doubt, is_refused, is_off_lung, scan: Some(scan), ..views }))
    }
}

impl Extractor<'_> {
    /// The case's bag, with that of a moved seed where there is one, for a model's scope to be fitted on.
    pub fn scope_bag(&self, case: &Case, weight: u64) -> Result<Bag> {
        let mut bag = self.bag(case, weight)?;
        let lesion = case.lesion.as_ref().and_then(|own| own.moved.clone());
        bag.moved =
            lesion.map(|own| self.bag(&Case { lesion: Some(own), ..case.clone() }, 0)).transpose()?.map(Box::new);
        Ok(bag)
    }
}

/// Gives each scan of a cohort its lesion. Returns what the sheet must mend, and the id and error of each scan that
/// cannot be read. Missing files are left for the sheet's own checks.
pub(crate) fn open_all(
    cases: &mut Vec<Case>,
    tiles: &Tiles,
    teach: bool,
    context: &Context,
) -> (Vec<String>, Vec<(String, Error)>) {
    let mut problems = Vec::new();
    let mut failures = Vec::new();
    let mut opened = Vec::new();
    if tiles.ct.is_none() {
        return (problems, failures);
    }
    let cut = |case: &Case| {
        let lesion = case.cut_lesion(tiles).and_then(|lesion| lesion.map(|own| own.detached(tiles, teach)).transpose());
        context.progress.advance(case.weight());
        lesion
    };
    context.for_each_case("Reading scans", cases, cut, |case, lesion| {
        let lesion = match lesion {
            Ok(lesion) => lesion,
            Err(_) if !case.path.exists() => None,
            Err(error) if error.needs_choice() => {
                problems.push(format!("{}: {error}", checks::rows([case])));
                None
            }
            Err(error) => return failures.push((case.id.clone(), error)),
        };
        if let Some(Lesion { is_refused: true, doubt: Some(doubt), is_off_lung, .. }) = lesion.as_deref() {
            let remedy = if *is_off_lung {
                "If it marks no lung tumour, remove the row"
            } else {
                "If the seed is right, give --set tiles.ct.refuse_air=false to `train`"
            };
            problems.push(format!("{}: {}. {remedy}", checks::rows([case]), doubt.trim_end_matches('.')));
        }
        opened.push(Case { lesion, ..case.clone() });
    });
    *cases = opened;
    (problems, failures)
}

/// The scales of int8 are set on stained tissue, and a few small views take no time in any case.
pub(crate) fn with_fitting_precision<'a>(context: &Context<'a>, tiles: &Tiles) -> Context<'a> {
    let is_open = tiles.ct.is_some() && context.precision == Precision::Auto;
    let precision = match context.device.precisions().contains(&Precision::Bf16) {
        _ if !is_open => context.precision,
        true => Precision::Bf16,
        false => Precision::F32,
    };
    Context { precision, ..context.clone() }
}
