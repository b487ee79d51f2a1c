//! Gives each case its one vector: a table's row, or the mean over its tiles of an encoder's or a layer's features.

use std::sync::Arc;

use itertools::{Itertools, izip};

use super::ClassicalConfig;
use super::fit::ClassicalTrainer;
use super::predict::layer_extractor;
use crate::base::error::{Error, Result};
use crate::cohort::training::TrainingCohort;
use crate::features::bag::Bag;
use crate::features::provenance::FeatureSpec;
use crate::heads::shared::bags::{self, Bags, no_tissue};
use crate::heads::shared::ood_encoder;
use crate::heads::tilewise::{NetworkEncoder, TilePredictor};
use crate::heads::{CaseSize, CohortBags, Dataset, Predictor, Setup, Task, Trainer};

pub(super) struct ClassicalDataset {
    pub config: ClassicalConfig,
    /// The networks whose named layer gives the features. Empty if no layer is read.
    pub networks: Vec<NetworkEncoder>,
    /// The cases in the features of each of those networks, or else in just one kind. A row is a bag of one tile.
    pub features: Vec<Bags>,
    /// Nothing for a table, whose columns are scaled anew for each fold.
    pub ood_bags: Option<CohortBags>,
}

impl ClassicalDataset {
    pub fn read(config: &ClassicalConfig, cohort: &mut TrainingCohort, setup: &Setup) -> Result<Self> {
        let config = config.clone();
        let cases = cohort.cases.iter().map(|entry| &entry.case).collect_vec();
        let rows = cases.iter().map(|case| case.row().map(|row| Bag::of_row(&case.path, row.values.clone())));
        if let Some(rows) = rows.collect() {
            return Ok(Self { config, networks: Vec::new(), features: vec![Bags::new(rows)?], ood_bags: None });
        }
        match setup.feature_spec {
            Some(spec) if config.reads_layer(&cases, setup.init_model.is_some()) => {
                Self::read_layer(config, spec, cohort, setup)
            }
            _ => {
                let bags = Bags::read(cohort, setup)?;
                Ok(Self { config, networks: Vec::new(), ood_bags: Some(bags.bags.clone()), features: vec![bags] })
            }
        }
    }

    fn read_layer(
        config: ClassicalConfig,
        spec: &FeatureSpec,
        cohort: &mut TrainingCohort,
        setup: &Setup,
    ) -> Result<Self> {
        if spec.screen.is_some() {
            return Err(Error::Request("head.layer reads every tile. Leave out tiles.select".into()));
        }
        let context = setup.context;
        let networks = match setup.init_model.and_then(|model| model.predictor_as::<TilePredictor>()) {
            Some(predictor) => encoders_by_fold(predictor),
            None => vec![NetworkEncoder { spec: spec.clone(), weights: None }],
        };
        let ood = ood_encoder::extractor(spec, context)?;
        let extractors: Vec<_> =
            networks.iter().map(|network| layer_extractor(network, &config.layer, context)).try_collect()?;
        let of_cases = cohort.read_each("Reading cases", context, |entry| {
            let case = &entry.case;
            let ood_bag = ood.ood_bag(case, 0)?;
            if ood_bag.tiles == 0 {
                return Err(no_tissue(&case.path, &ood_bag.why_inadequate(1)));
            }
            let weight = case.weight() / extractors.len() as u64;
            let layer_bags: Vec<_> = extractors.iter().map(|extractor| extractor.bag(case, weight)).try_collect()?;
            Ok::<_, Error>((ood_bag, layer_bags))
        });
        let mut ood_bags = Vec::new();
        let mut by_network = networks.iter().map(|_| Vec::new()).collect_vec();
        for (ood_bag, layer_bags) in of_cases {
            ood_bags.push(ood_bag);
            izip!(&mut by_network, layer_bags).for_each(|(bags, bag)| bags.push(bag));
        }
        let features = by_network.into_iter().map(Bags::new).try_collect()?;
        Ok(Self { config, networks, features, ood_bags: Some(Arc::new(ood_bags)) })
    }
}

/// The encoder of each fold's first member, or just one if all folds have the same.
fn encoders_by_fold(predictor: &TilePredictor) -> Vec<NetworkEncoder> {
    let folds = if predictor.encoders().count() == 1 { 1 } else { predictor.folds() };
    (0..folds).map(|fold| predictor.encoder_of_fold(fold).clone()).collect()
}

impl Dataset for ClassicalDataset {
    fn sizes(&self) -> Vec<CaseSize> {
        bags::sizes(self.ood_bags.as_ref().unwrap_or(&self.features[0].bags))
    }

    fn trainer<'a>(&'a self, task: &'a Task<'a>) -> Result<Box<dyn Trainer + 'a>> {
        Ok(Box::new(ClassicalTrainer { dataset: self, task }))
    }
}
