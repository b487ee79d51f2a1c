//! Which columns of a table a classical model relies on, by permutation on held-out cases.

use itertools::{Itertools, izip};
use lungscope_report::MetricTable;
use lungscope_stats::Estimate;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::predict::{CaseInputs, FoldModel};
use crate::base::probability::calibrated;
use crate::base::sampling::spread;
use crate::base::seeds::Seed;
use crate::recipe::Marker;

/// The most held-out cases of a fold, and the most columns, that are permuted.
const CASES: usize = 64;
const COLUMNS: usize = 256;
const SHOWN: usize = 20;

/// A fold's model, with its held-out cases and their classes.
pub(super) struct HeldOut<'a> {
    pub model: &'a FoldModel,
    pub cases: Vec<(CaseInputs<'a>, usize)>,
}

#[derive(Clone, Copy)]
enum Input {
    Column(usize),
    Marker(usize),
}

/// The inputs whose permutation moves the probabilities most.
pub(super) fn table(folds: &[HeldOut], columns: &[String], markers: &[Marker]) -> MetricTable {
    let loadings = folds.iter().map(|fold| fold.model.selection.loadings()).collect_vec();
    let loading = |column: usize| loadings.iter().map(|of_fold| of_fold[column]).sum::<f64>();
    let used = (0..columns.len()).filter(|&column| loading(column) > 0.0);
    let used = used.k_largest_by(COLUMNS, |&a, &b| loading(a).total_cmp(&loading(b)));
    let clinical = markers.iter().positions(|marker| !marker.baseline);
    let inputs = used.map(Input::Column).chain(clinical.map(Input::Marker)).collect_vec();
    let by_fold: Vec<_> =
        folds.par_iter().filter(|fold| fold.cases.len() > 1).map(|fold| fold.effects(&inputs)).collect();
    let rows = inputs.iter().enumerate().map(|(index, input)| {
        let name = match *input {
            Input::Column(column) => columns[column].clone(),
            Input::Marker(marker) => markers[marker].name.clone(),
        };
        (name, [0, 1].map(|effect| by_fold.iter().map(|fold| fold[index][effect]).sum::<f64>() / by_fold.len() as f64))
    });
    let rows = rows.k_largest_by(SHOWN, |a, b| a.1[0].total_cmp(&b.1[0]));
    MetricTable {
        title: "Feature importance".into(),
        note: "Each column was permuted among held-out cases. A change in the probabilities shows that the model \
               uses the column; a rise in the loss shows that the column improves its predictions. Correlated \
               columns share their importance."
            .into(),
        columns: vec!["Mean change in probability".into(), "Rise in log loss".into()],
        rows: rows
            .map(|(name, effects)| {
                (name, effects.map(|value| Estimate { value: Some(value), ..Estimate::default() }).into())
            })
            .collect(),
    }
}

impl HeldOut<'_> {
    /// For each input, the mean change in the true class's probability and the rise in the loss.
    fn effects(&self, inputs: &[Input]) -> Vec<[f64; 2]> {
        let (cases, classes): (Vec<_>, Vec<_>) = spread(self.cases.len(), CASES).map(|case| self.cases[case]).unzip();
        let of_true_class = |cases: &[CaseInputs]| {
            izip!(self.model.logits_of_all(cases), &classes)
                .map(|(logits, &class)| calibrated(&logits, self.model.temperature)[class].max(1e-12))
                .collect_vec()
        };
        let before = of_true_class(&cases);
        let effect = |&input: &Input| {
            let mut values = cases.iter().map(|case| (case.features.to_vec(), case.markers.to_vec())).collect_vec();
            let mut donors = cases.clone();
            donors.shuffle(&mut Seed(0).and("importance").generator());
            for ((features, markers), donor) in izip!(&mut values, donors) {
                match input {
                    Input::Column(column) => features[column] = donor.features[column],
                    Input::Marker(marker) => markers[marker] = donor.markers[marker],
                }
            }
            let after =
                of_true_class(&values.iter().map(|(features, markers)| CaseInputs { features, markers }).collect_vec());
            let mean = |of: fn(f64, f64) -> f64| {
                izip!(&before, &after).map(|(&before, &after)| of(before, after)).sum::<f64>() / cases.len() as f64
            };
            [mean(|before, after| (before - after).abs()), mean(|before, after| (before / after).ln())]
        };
        inputs.iter().map(effect).collect()
    }
}
