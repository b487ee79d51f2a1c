//! Whether a patient's site predicts their label. If it does, a model can score well by recognising the site.
//!
//! `stratified` measures a model without that advantage, and `paired` compares models in the same way.

mod paired;
pub(crate) mod stratified;

use rand::seq::SliceRandom;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::bootstrap::{generators, repeats};
use crate::comparison::holm;

pub use stratified::Stratified;

/// The association between site and label, over patients.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteTest {
    /// Cramér's V: 0 if every site has the same mix of labels, 1 if the site settles the label.
    pub cramers_v: f64,
    /// The mean V with the labels shuffled. Many small sites raise it well above 0.
    pub chance_v: f64,
    /// The share of shuffles, counting the data as one, with a V at least as large.
    pub p_value: f64,
    /// The accuracy of giving each patient the commonest label among the others at their site.
    pub site_accuracy: f64,
    /// The accuracy of giving every patient the commonest label.
    pub commonest_accuracy: f64,
}

impl SiteTest {
    /// Tests a table of patient counts with a row for each site and a column for each class.
    /// Gives `None` unless two sites and two classes have patients.
    ///
    /// # Panics
    /// If the rows differ in length.
    pub fn of(patients: &[Vec<usize>], seed: u64) -> Option<Self> {
        let sites: Vec<&Vec<usize>> = patients.iter().filter(|site| site.iter().any(|&count| count > 0)).collect();
        let classes = sites.first()?.len();
        assert!(sites.iter().all(|site| site.len() == classes), "one column a class");
        let class_sizes: Vec<usize> = (0..classes).map(|class| sites.iter().map(|site| site[class]).sum()).collect();
        let freedom = sites.len().min(class_sizes.iter().filter(|&&size| size > 0).count()) - 1;
        if freedom == 0 {
            return None;
        }
        let margins =
            Margins { site_sizes: sites.iter().map(|site| site.iter().sum()).collect(), class_sizes, freedom };
        let cells = sites.iter().flat_map(|site| site.iter().enumerate());
        let labels: Vec<usize> = cells.flat_map(|(class, &count)| std::iter::repeat_n(class, count)).collect();

        let cramers_v = margins.cramers_v(&labels);
        // Shuffling needs no minimum count in a cell, as the chi-squared distribution would.
        let shuffled: Vec<f64> = generators(seed, repeats(labels.len()) - 1)
            .map(|mut random| {
                let mut labels = labels.clone();
                labels.shuffle(&mut random);
                margins.cramers_v(&labels)
            })
            .collect();
        let as_large = shuffled.iter().filter(|&&v| v * v >= cramers_v * cramers_v - 1e-12).count();
        let guessed: f64 = sites.iter().map(|site| leave_one_out_correct(site, &margins.class_sizes)).sum();
        Some(Self {
            cramers_v,
            chance_v: shuffled.iter().sum::<f64>() / shuffled.len() as f64,
            p_value: (as_large + 1) as f64 / (shuffled.len() + 1) as f64,
            site_accuracy: guessed / labels.len() as f64,
            commonest_accuracy: *margins.class_sizes.iter().max()? as f64 / labels.len() as f64,
        })
    }
}

/// Holm's correction of `p_values` for their number, in the order given. It serves where many variables are tested as
/// confounders.
pub fn holm_p_values(p_values: &[f64]) -> Vec<f64> {
    let mut corrected = vec![1.0; p_values.len()];
    for (test, p_value) in holm(p_values.iter().copied().zip(0_usize..)) {
        corrected[test] = p_value;
    }
    corrected
}

/// What shuffling leaves unchanged.
struct Margins {
    site_sizes: Vec<usize>,
    class_sizes: Vec<usize>,
    freedom: usize,
}

impl Margins {
    /// `labels` lists the patients site by site.
    fn cramers_v(&self, labels: &[usize]) -> f64 {
        let mut labels = labels.iter();
        let mut counts = vec![0_usize; self.class_sizes.len()];
        let mut sum = 0.0;
        for &size in &self.site_sizes {
            counts.fill(0);
            labels.by_ref().take(size).for_each(|&label| counts[label] += 1);
            let cells = counts.iter().zip(&self.class_sizes).filter(|(count, _)| **count > 0);
            sum += cells.map(|(&count, &class)| (count as f64).powi(2) / class as f64).sum::<f64>() / size as f64;
        }
        ((sum - 1.0) / self.freedom as f64).clamp(0.0, 1.0).sqrt()
    }
}

/// How many of a site's patients are classified correctly by the majority label of the others there. A tie counts in
/// part, and a patient who is alone at a site gets the majority label of the whole cohort.
fn leave_one_out_correct(site: &[usize], cohort: &[usize]) -> f64 {
    let votes = if site.iter().sum::<usize>() > 1 { site } else { cohort };
    let right = |label: usize| {
        let others = || votes.iter().enumerate().map(|(class, &count)| count - usize::from(class == label));
        let votes_for_label = votes[label] - 1;
        let wins = others().all(|count| count <= votes_for_label);
        if wins { site[label] as f64 / others().filter(|&count| count == votes_for_label).count() as f64 } else { 0.0 }
    };
    (0..site.len()).filter(|&label| site[label] > 0).map(right).sum()
}
