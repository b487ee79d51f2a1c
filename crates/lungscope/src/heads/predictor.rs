//! How a trained head scores a case. Cross-validation, `diagnose`, `--budget` and the viewer all go through here.

use std::any::Any;

use lungscope_nn::Weights;
use lungscope_report::CaseEstimate;

use super::shared::columns::Columns;
use super::shared::export::{ExportedScores, ModelExport};
use super::tilewise::grad_cam::GradCam;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::recipe::tree::{Classes, likeliest};

/// A trained head: the ensemble members of one or more folds.
pub(crate) trait Predictor: Any + Send + Sync {
    /// Starts on a case, with no tile yet.
    fn start(&self) -> Box<dyn RunningPrediction + '_>;

    /// How many folds its members come from.
    fn folds(&self) -> usize;

    /// The members of one fold alone.
    fn of_fold(&self, fold: usize) -> Box<dyn Predictor>;

    /// Adds its weights to `tensors`, and gives the rest of it for the model file's header.
    fn save(&self, tensors: &mut Weights) -> serde_json::Value;

    /// Adds the operators that give its probabilities for a whole case. Fails if it has no form in ONNX.
    fn export(&self, export: &mut ModelExport) -> Result<ExportedScores>;

    /// Names and values that describe it in reports, given the number of its training patients.
    fn describe(&self, patients: usize) -> Vec<(&'static str, String)>;

    /// Whether it has encoders of its own, in place of the frozen one whose features can be stored.
    fn has_own_encoders(&self) -> bool {
        false
    }

    /// Those encoders, in the order in which [`RunningPrediction::push`] numbers them.
    fn own_encoders<'a>(&self, _context: &'a Context) -> Result<Vec<Extractor<'a>>> {
        Ok(Vec::new())
    }

    /// Whether the model file holds the encoders' weights, so that none need be fetched.
    fn holds_encoder_weights(&self) -> bool {
        false
    }

    /// Whether it can read these bags, one from each encoder. Only a head that reads an inner layer of a network
    /// needs this, since the layer's width is not known when the model is loaded.
    fn accepts(&self, _bags: &[&Bag]) -> bool {
        true
    }

    /// The columns that it learnt from, if its cohort was a table of features.
    fn table_columns(&self) -> Option<&Columns> {
        None
    }

    /// Whether any decision uses the recipe's marker at this index.
    fn uses_marker(&self, _marker: usize) -> bool {
        false
    }

    /// Why it cannot answer from part of a slide, if it cannot.
    fn why_needs_whole_slide(&self) -> Option<&'static str> {
        None
    }

    /// Grad-CAM at the named layer, or at the usual one. Nothing if it has no convolutional network of its own.
    fn grad_cam(&self, layer: Option<&str>, _context: &Context) -> Result<Option<GradCam>> {
        let refusal = "--layer is for Grad-CAM, which needs a model that was trained on tiles. Leave it out";
        if layer.is_some() { Err(Error::Request(refusal.into())) } else { Ok(None) }
    }
}

/// A prediction that takes tiles as they come. Its scores can be read once every encoder has given it a tile.
pub(crate) trait RunningPrediction: Send + Sync {
    /// Adds tiles, as `rows` of `width` features from the encoder at this index.
    fn push(&mut self, encoder: usize, width: usize, rows: &[f32]);

    /// From the tiles so far and these marker values. A marker beyond the end of `markers` is missing.
    fn scores(&self, markers: &[Option<f64>]) -> Scores;

    /// What explains the scores.
    fn tile_view(&self) -> TileView {
        TileView::Nothing
    }
}

/// Reads all of a case, from one bag for each of the predictor's encoders. No bag may be empty.
pub(crate) fn predict<'a>(predictor: &'a dyn Predictor, bags: &[&Bag]) -> Result<Box<dyn RunningPrediction + 'a>> {
    if !predictor.accepts(bags) {
        return Err(Error::file(&bags[0].path, "gives other features than the model's. Train the model again"));
    }
    let mut running = predictor.start();
    for (encoder, bag) in bags.iter().enumerate() {
        bag.stream(|rows| {
            running.push(encoder, bag.width, rows);
            Ok(())
        })?;
    }
    Ok(running)
}

/// What an ensemble makes of a case, before any safeguard.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scores {
    /// Of each class.
    pub probabilities: Vec<f64>,
    /// Each member's class probabilities, if the members are bagged and so have a vote.
    pub members: Vec<Vec<f64>>,
    /// Tiles × classes: the probabilities of each tile by itself, without markers. Empty for a row of a table.
    pub tiles: Vec<f64>,
    /// For a numeric or survival target, in place of all the above.
    pub estimate: Option<CaseEstimate>,
}

/// What a head can show for each tile, beyond [`Scores::tiles`].
pub(crate) enum TileView {
    Nothing,
    /// For each decision, each tile's share of the attention.
    Attention(Vec<Vec<f32>>),
    /// Each tile's own probabilities explain the scores, though no tile is given a class.
    Probabilities,
    Classes(TileClasses),
    /// For a numeric or survival target, what each tile would get as a case by itself.
    Estimates(Vec<f32>),
}

/// The tiles of a slide as classified one by one.
#[derive(Default)]
pub(crate) struct TileClasses {
    /// Each tile's class: by vote if the members are bagged.
    pub classes: Vec<usize>,
    /// Tiles × classes: the mean over the members.
    pub probabilities: Vec<f64>,
    /// The same for each member.
    pub of_members: Vec<Vec<f64>>,
    pub is_bagged: bool,
}

/// The class that most `members` predict. Their `mean` probabilities settle a tie.
pub(crate) fn vote<'a>(members: impl Iterator<Item = &'a [f64]>, mean: &[f64], classes: &Classes) -> usize {
    // Halved, a probability is always worth less than one vote.
    let mut votes = mean.iter().map(|probability| probability / 2.0).collect::<Vec<_>>();
    members.for_each(|member| votes[classes.predict(member)] += 1.0);
    likeliest(&votes)
}
