//! Seed points. `markups` and `mask` read them from files, and `check` tests whether one can lie in a tumour.
//! `near_lung` is the part of that test which measures the distance to the lung, as segmented by `lung_mask`.

mod check;
mod lung_mask;
mod markups;
mod mask;
mod near_lung;

use std::path::Path;

use lungscope_dicom::Header;

pub use check::SeedCheck;
pub(crate) use mask::has_only_labels;

use crate::error::{excerpt, list};
use crate::volume::Volume;
use crate::{Cause, CtError, Point};

/// A point of a list, or the centre of a mask's label.
struct Seed {
    /// The names by which it can be chosen, its label first.
    names: Vec<String>,
    /// An error here is reported only if this seed is chosen.
    point: Result<Point, Cause>,
}

/// Reads a 3D Slicer point list (`.fcsv` or `.mrk.json`), or the centre of a mask in NIfTI, NRRD or MetaImage. Where
/// there are several points or labels, `name` chooses one by its label, description or segment name. A mask may
/// keep overlapping segments in layers.
///
/// Fails if the file is of another kind, damaged or empty, if no one point is chosen, or if a point list has over
/// 16 MB or 10,000 points.
pub fn read_seed(file: &Path, name: Option<&str>) -> Result<Point, CtError> {
    let read = || match Volume::open(file)? {
        Some(mask) => mask::centres(&mask),
        None if is_dicom(file) => Err(Cause::NoSeed("DICOM segmentations and structure sets are unsupported".into())),
        None => markups::read(file),
    };
    read().and_then(|seeds| choose(seeds, name)).map_err(|cause| cause.at(file))
}

fn is_dicom(file: &Path) -> bool {
    file.is_file() && matches!(Header::read_start(file, &[]), Ok(Some(_)))
}

fn choose(seeds: Vec<Seed>, name: Option<&str>) -> Result<Point, Cause> {
    if seeds.is_empty() {
        return Err(Cause::NoSeed("it marks nothing".into()));
    }
    let name = name.map(str::trim).filter(|name| !name.is_empty());
    let wanted = name.map(str::to_lowercase);
    let rank = |seed: &Seed| match &wanted {
        Some(wanted) => seed.names.iter().position(|known| known.trim().to_lowercase() == *wanted),
        None => Some(0),
    };
    let best = seeds.iter().filter_map(rank).min();
    let (mut chosen, others): (Vec<_>, Vec<_>) =
        seeds.into_iter().partition(|seed| best.is_some() && rank(seed) == best);
    let listed = |seeds: &[Seed]| list(seeds.iter().map(Seed::summary));
    match (chosen.len(), excerpt(name.unwrap_or_default())) {
        (1, _) => chosen.swap_remove(0).point,
        (0, name) => Err(Cause::SeedName(format!("nothing in it is called `{name}`: it has {}", listed(&others)))),
        (count, _) => Err(Cause::SeedName(format!("{count} points could be the seed: {}", listed(&chosen)))),
    }
}

impl Seed {
    fn summary(&self) -> String {
        let names: Vec<_> = self.names.iter().filter(|name| !name.is_empty()).map(|name| excerpt(name)).collect();
        match &names[..] {
            [] => "one with no name".into(),
            [only] => format!("`{only}`"),
            [first, second, ..] => format!("`{first}` ({second})"),
        }
    }
}
