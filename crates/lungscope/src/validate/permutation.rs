//! Permutes a cohort's labels so that only their link to the images is broken.
//!
//! Patients exchange labels, never single cases, since a patient's cases are alike. Where there are sites, they exchange
//! within their site, so that a model which only recognises the hospital does as well on permuted labels as on true ones.

use itertools::{Itertools, izip};
use lungscope_report::PermutationScheme;
use rand::Rng;
use rand::seq::SliceRandom;

use crate::cohort::split::{SplitAssignment, Subject};

pub(crate) fn scheme_for(subjects: &[Subject]) -> PermutationScheme {
    let labels_by_site = subjects.iter().map(|subject| (subject.site, subject.label)).unique().into_group_map();
    if labels_by_site.len() < 2 {
        PermutationScheme::Patients
    } else if labels_by_site.values().any(|labels| labels.len() > 1) {
        PermutationScheme::WithinSites
    } else {
        PermutationScheme::Sites
    }
}

/// If the split is `fixed`, patients exchange labels only within their part of it, which so keeps its classes.
pub(crate) fn permute(
    subjects: &[Subject],
    scheme: PermutationScheme,
    fixed: Option<&[SplitAssignment]>,
    random: &mut impl Rng,
) -> Vec<Subject> {
    let by_site = scheme == PermutationScheme::Sites;
    let unit_of = |&case: &usize| if by_site { subjects[case].site } else { Some(subjects[case].group) };
    let units = (0..subjects.len()).into_group_map_by(unit_of).into_values().sorted();
    let stratum_of = |cases: &Vec<usize>| {
        if by_site {
            return (None, None, 0);
        }
        // A patient whose cases have several labels can take only those of a patient with as many cases.
        let has_one_label = cases.iter().map(|&case| subjects[case].label).all_equal();
        (subjects[cases[0]].site, fixed.map(|split| split[cases[0]]), if has_one_label { 0 } else { cases.len() })
    };
    let mut permuted = subjects.to_vec();
    for (_, units) in units.into_group_map_by(stratum_of).into_iter().sorted() {
        let mut donors = units.clone();
        donors.shuffle(random);
        for (cases, mut donor) in izip!(units, donors) {
            donor.shuffle(random);
            izip!(cases, donor.into_iter().cycle())
                .for_each(|(case, from)| permuted[case].label = subjects[from].label);
        }
    }
    permuted
}

/// The true labelling counts as one of the permutations, so the p-value is never zero, and the test is exact.
pub(crate) fn p_value(observed: f64, permuted: &[f64]) -> f64 {
    (1 + permuted.iter().filter(|&&value| value >= observed).count()) as f64 / (1 + permuted.len()) as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::seeds::Seed;

    /// Sixty patients at six sites, of whom every third has two cases.
    fn cohort(label: impl Fn(usize) -> usize) -> Vec<Subject> {
        let cases = |group: usize| {
            vec![
                Subject { group, label: label(group), site: Some(group / 10), annotated: 0 };
                1 + usize::from(group.is_multiple_of(3))
            ]
        };
        (0..60).flat_map(cases).collect()
    }

    fn patients(subjects: &[Subject]) -> Vec<(Option<usize>, usize)> {
        let patients = subjects.iter().unique_by(|subject| (subject.group, subject.label));
        patients.map(|subject| (subject.site, subject.label)).collect()
    }

    #[test]
    fn each_site_keeps_its_labels_and_each_patient_has_one() {
        let subjects = cohort(|group| usize::from(group % 10 <= group / 10));
        assert_eq!(scheme_for(&subjects), PermutationScheme::WithinSites);
        for seed in 0..20 {
            let permuted = permute(&subjects, PermutationScheme::WithinSites, None, &mut Seed(seed).generator());
            assert_ne!(patients(&permuted), patients(&subjects));
            assert_eq!(patients(&permuted).into_iter().counts(), patients(&subjects).into_iter().counts());
        }
    }

    #[test]
    fn sites_of_one_label_exchange_it_whole() {
        let subjects = cohort(|group| group / 30);
        assert_eq!(scheme_for(&subjects), PermutationScheme::Sites);
        let labellings = (0..20).map(|seed| {
            let permuted = permute(&subjects, PermutationScheme::Sites, None, &mut Seed(seed).generator());
            patients(&permuted).into_iter().unique().collect_vec()
        });
        let labellings = labellings.unique().collect_vec();
        assert!(labellings.len() > 5 && labellings.iter().all(|sites| sites.len() == 6));
    }

    #[test]
    fn ties_count_against_the_model() {
        assert_eq!(p_value(0.8, &[0.5, 0.8, 0.9]), 0.75);
        assert_eq!(p_value(0.8, &[0.5; 19]), 0.05);
    }
}
