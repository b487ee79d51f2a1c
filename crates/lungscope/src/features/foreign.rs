//! What another tool's file says of how its features were made. It is less than a [`FeatureSpec`]: enough to tell that
//! two files differ, and never enough to make such features again.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::bag::Bag;
use super::provenance::FeatureSpec;
use crate::cohort::{Case, checks};
use crate::encoder::canonical_name;

/// Scanners that claim one magnification differ by almost this much.
const SCALE_TOLERANCE: f64 = 1.1;

/// Whether two lengths are the same but for the scanner.
pub(super) fn same_scale(first: f64, second: f64) -> bool {
    (first / second).max(second / first) <= SCALE_TOLERANCE
}

/// Each part is `None` where the file is silent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ForeignProvenance {
    pub encoder: Option<String>,
    /// A tile's side on the slide.
    pub tile_microns: Option<f64>,
}

impl fmt::Display for ForeignProvenance {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.encoder.as_deref().unwrap_or("an unnamed encoder"))?;
        self.tile_microns.map_or(Ok(()), |side| write!(out, " on tiles of {side:.0} µm"))
    }
}

impl ForeignProvenance {
    fn of(method: &FeatureSpec) -> Self {
        let tile_microns = Some(method.tiles.mpp * f64::from(method.tiles.size));
        Self { encoder: Some(method.encoder.name.clone()), tile_microns }
    }

    /// Says how the bag differs from the features that a model was trained on. Those are described by `method` if the
    /// model has one, and otherwise by `self`.
    ///
    /// Tools name one encoder differently. So if the user has `declared` that the method's encoder made the stored
    /// features, the bag's encoder is compared with the name in the training files, and not with the method's.
    pub fn misfit(&self, bag: &Bag, method: Option<&FeatureSpec>, declared: bool) -> Option<String> {
        let mut expected = method.map_or_else(|| self.clone(), Self::of);
        if declared {
            expected.encoder.clone_from(&self.encoder);
        }
        match (&bag.provenance, method) {
            (Some(provenance), Some(method)) => provenance.method.difference_from(method),
            (Some(provenance), None) => Self::of(&provenance.method).difference_from(&expected),
            (None, _) => bag.foreign.difference_from(&expected),
        }
    }

    /// What the stored features of a cohort state between them. Each way in which they differ adds to `problems`.
    pub fn agreed(stored: &[(&Case, Bag)], method: Option<&FeatureSpec>, problems: &mut Vec<String>) -> Self {
        let all = || stored.iter().filter(|(_, bag)| bag.provenance.is_none()).map(|(case, bag)| (&bag.foreign, *case));
        // The usual value is the one to keep, so that the odd files are the ones named.
        let names = all().filter_map(|(stated, _)| stated.encoder.as_ref()).into_group_map_by(|name| family(name));
        let usual = names.into_values().map(|names| (names.len(), names.into_iter().max())).max();
        let sides = all().filter_map(|(stated, _)| stated.tile_microns).sorted_by(f64::total_cmp).collect_vec();
        let agreed = Self {
            encoder: usual.and_then(|(_, name)| name.cloned()),
            tile_microns: sides.get(sides.len() / 2).copied(),
        };
        let tile_microns = method.map_or(agreed.tile_microns, |method| Self::of(method).tile_microns);
        let expected = Self { tile_microns, ..agreed.clone() };
        let differing = all().filter_map(|(stated, case)| Some((stated.difference_from(&expected)?, case)));
        for (difference, cases) in differing.into_group_map().into_iter().sorted_by_key(|(_, cases)| cases[0].line) {
            problems.push(format!(
                "{}: the file {difference}. Extract all features with the same encoder and settings",
                checks::rows(cases)
            ));
        }
        agreed
    }

    /// Says how `self` differs from `expected`, in what both state.
    pub fn difference_from(&self, expected: &Self) -> Option<String> {
        let encoders = self.encoder.as_ref().zip(expected.encoder.as_ref());
        let sides = self.tile_microns.zip(expected.tile_microns);
        let same = encoders.is_none_or(|(a, b)| family(a) == family(b)) && sides.is_none_or(|(a, b)| same_scale(a, b));
        (!same).then(|| format!("was made by {self}, not {expected}"))
    }
}

/// An encoder's canonical name, less its maker, a first version's number, and the hash of its own code that STAMP adds.
fn family(name: &str) -> String {
    let name = name.rsplit('/').next().unwrap_or(name);
    let is_hash = |end: &str| end.len() == 8 && end.bytes().all(|digit| digit.is_ascii_hexdigit());
    let name = name.rsplit_once('-').filter(|(_, end)| is_hash(end)).map_or(name, |(start, _)| start);
    canonical_name(name.trim_end_matches("_v1").trim_end_matches(".tv_in1k"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_encoder_is_known_under_each_tools_name_and_apart_from_its_successor() {
        assert!(["uni_v1", "uni-0a1b2c3d", "MahmoodLab/UNI"].iter().all(|name| family(name) == "uni"));
        assert_eq!(family("timm/resnet50.tv_in1k"), family("resnet50"));
        assert!(["uni_v2", "uni2", "MahmoodLab/UNI2-h"].iter().all(|name| family(name) != "uni"));
        let encoders = [
            &["uni_v2", "uni2", "mahmood-uni2-0a1b2c3d", "MahmoodLab/UNI2-h"][..],
            &["midnight12k", "kaiko-ai/midnight"],
            &["virchow-full", "virchow_full", "paige-ai/Virchow"],
            &["virchow2", "paige-ai/Virchow2"],
            &["hoptimus0", "h_optimus_0", "bioptimus/H-optimus-0"],
            &["conch_v1", "mahmood-conch", "MahmoodLab/CONCH"],
            &["conch_v15", "conch_v1_5", "conch1_5"],
            &["gigapath", "prov-gigapath/prov-gigapath"],
        ];
        assert!(encoders.iter().all(|names| names.iter().map(|name| family(name)).all_equal()));
        assert!(encoders.iter().map(|names| family(names[0])).all_unique());
    }
}
