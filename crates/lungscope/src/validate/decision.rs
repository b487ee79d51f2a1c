//! From probabilities to a status and a call: too few tiles, out of distribution, conformal set, rules for tiles.

use itertools::Itertools;
use lungscope_report::{CaseEstimate, Status, TumourArea};
use lungscope_stats::Conformal;

use super::safeguards::Safeguards;
use super::tile_rules::{CLEAR, Mixture, by_malignancy};
use super::tumour_area;
use crate::base::error::Result;
use crate::cohort::Case;
use crate::features::bag::Bag;
use crate::heads::{Scores, vote};
use crate::recipe::tree::{Branch, Classes, Node};

/// With this share of its tiles unlike the training tiles, a slide is not called benign.
const UNFAMILIAR_FOR_BENIGN: f64 = 0.1;
/// With this share it is out of scope.
const UNFAMILIAR_FOR_ANY_CALL: f64 = 0.25;

#[derive(Clone, Debug, Default)]
pub(crate) struct Decision {
    pub status: Status,
    /// The deepest node on the likeliest path that holds all the possible classes and reaches the confidence.
    pub call: Option<Node>,
    /// The class at the end of that path, or the one that bagged members or a screen choose. Nothing if no tile was read.
    pub prediction: Option<usize>,
    /// Of each class. Empty if no tile was read.
    pub probabilities: Vec<f64>,
    /// For each class, whether it has not been ruled out. Empty if the case was declined.
    pub possible: Vec<bool>,
    /// As [`Scores::members`].
    pub members: Vec<Vec<f64>>,
    /// How many tiles look too malignant for a benign slide of this size.
    pub suspicious: usize,
    /// What is known of the tiles that were screened but not read closely.
    pub screened: ScreenedTiles,
    /// Whether `probabilities` are those of the clearly malignant tiles, which the rest had outvoted.
    pub is_overruled: bool,
    /// The two subtypes of a tumour that seems to have two.
    pub mixture: Option<Mixture>,
    /// The part of the slide that is unlike the training tiles, if it limits the answer.
    pub unfamiliar: Option<Unfamiliar>,
    /// For a case without a tile, the reason in a sentence or two.
    pub why_empty: Option<String>,
    /// The case's distance from the training cases, as a multiple of the limit. 0 if it was not measured.
    pub distance: f64,
    /// The same for its colour and texture, if that is past the limit. It then gets no call.
    pub unusual_appearance: Option<f64>,
    /// Possible classes that the call passes over, since they had too few patients ever to be ruled out.
    pub set_aside: Vec<usize>,
    /// Whether the model's screen is positive, if it has one and the case was not declined.
    pub screen: Option<bool>,
    /// Which of the model's adaptations decided it, if any.
    pub adaptation: Option<usize>,
    /// For a numeric or survival target, in place of a prediction.
    pub estimate: Option<CaseEstimate>,
    /// If the model tells tumour from benign, and the case is a slide that it did not decline.
    pub tumour: Option<TumourArea>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unfamiliar {
    /// This share of all the tissue.
    Share(f64),
    /// Most of the tiles that speak for a tumour.
    Tumour,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum ScreenedTiles {
    /// There are none, none is suspicious, or the model has no benign class.
    #[default]
    Clear,
    /// These look malignant in the screening features, the most malignant first.
    Suspicious(Vec<usize>),
    /// The bag lacks its screening features, or the model cannot score them.
    Unchecked,
}

impl ScreenedTiles {
    fn of(bag: &Bag, classes: &Classes, safeguards: &Safeguards) -> Result<Self> {
        if bag.stored_rows() == bag.tiles || !classes.has_benign_and_tumour() {
            return Ok(Self::Clear);
        }
        let Some(guard) = &safeguards.detectors.screening else { return Ok(Self::Unchecked) };
        Ok(match guard.suspicious(bag, classes)? {
            None => Self::Unchecked,
            Some(tiles) if tiles.is_empty() => Self::Clear,
            Some(tiles) => Self::Suspicious(tiles),
        })
    }
}

/// In a sentence or two, why the case's `bag` is too little for a model that needs so many tiles.
pub(crate) fn why_inadequate(case: &Case, bag: &Bag, needed: usize) -> String {
    case.source.why_empty().unwrap_or_else(|| format!("{} This is not a benign result.", bag.why_inadequate(needed)))
}

impl Decision {
    /// For a case whose `bag` has no tile.
    pub fn inadequate(case: &Case, bag: &Bag) -> Self {
        Self { status: Status::Inadequate, why_empty: Some(why_inadequate(case, bag, 1)), ..Self::default() }
    }

    /// For a case with these `scores`, whose `bag` is in the features of the out-of-distribution detector.
    pub fn new(scores: &Scores, bag: &Bag, classes: &Classes, safeguards: &Safeguards) -> Result<Self> {
        let mut decision = Self::unchecked(scores, bag, classes, safeguards);
        if bag.tiles < safeguards.detectors.ood.fewest_tiles {
            return Ok(Self { status: Status::Inadequate, ..decision });
        }
        if !decision.check_scope(scores, bag, classes, safeguards)? {
            return Ok(Self { status: Status::OutOfScope, ..decision });
        }
        decision.unusual_appearance = safeguards.detectors.appearance_distance(bag).filter(|&distance| distance > 1.0);
        if decision.estimate.is_some() {
            // An estimate cannot be widened as a call can, so a slide that looks unusual gets none.
            let status = if decision.unusual_appearance.is_some() { Status::OutOfScope } else { Status::Estimated };
            return Ok(Self { status, ..decision });
        }
        decision.tumour = tumour_area::of(&scores.tiles, bag, classes).filter(|_| safeguards.tile_rules.is_some());
        decision.screened = ScreenedTiles::of(bag, classes, safeguards)?;
        // Benign is a claim about the whole slide.
        let may_hide_tumour = decision.suspicious > 0
            || decision.unfamiliar.is_some()
            || bag.is_partly_read()
            || decision.screened != ScreenedTiles::Clear;
        if let Some(screen) = &safeguards.screen {
            let seeks_tumour = classes.is_tumour(screen.positive) && classes.has_benign_and_tumour();
            let is_positive = screen.is_positive(&decision.probabilities) || (seeks_tumour && may_hide_tumour);
            decision.screen = Some(is_positive);
            decision.prediction = Some(screen.class(is_positive));
        }
        let likeliest = classes.predict(&decision.probabilities);
        let prediction = decision.prediction.unwrap_or(likeliest);
        decision.possible =
            safeguards.conformal().set_keeping_branches(&decision.probabilities, &[prediction, likeliest]);
        decision.set_aside = set_aside(&decision.possible, prediction, classes, safeguards.conformal());
        decision.keep_possible([prediction, likeliest]);

        if classes.is_tumour(prediction) && classes.is_tumour(likeliest) {
            let rule = safeguards.tile_rules.as_ref().and_then(|rules| rules.mixture.as_ref());
            decision.mixture = rule.and_then(|rule| rule.find(&scores.tiles, prediction, classes));
            decision.keep_possible(decision.mixture.into_iter().flatten().map(|(class, _)| class));
        } else if may_hide_tumour {
            decision.keep_possible(0..classes.leaves.len());
        }
        if decision.unusual_appearance.is_some() {
            // The calibration holds only for slides like the training slides.
            decision.keep_possible(0..classes.leaves.len());
            return Ok(Self { mixture: None, screen: None, ..decision });
        }
        Ok(decision.with_call(classes, safeguards.confidence))
    }

    fn keep_possible(&mut self, classes: impl IntoIterator<Item = usize>) {
        for class in classes {
            self.possible[class] = true;
            self.set_aside.retain(|&other| other != class);
        }
    }

    /// The probabilities, the prediction and the suspicious tiles, which even a declined case has.
    fn unchecked(scores: &Scores, bag: &Bag, classes: &Classes, safeguards: &Safeguards) -> Self {
        let Scores { probabilities, members, tiles, estimate } = scores;
        if estimate.is_some() {
            return Self { estimate: *estimate, ..Self::default() };
        }
        let mut decision = Self { probabilities: probabilities.clone(), members: members.clone(), ..Self::default() };
        if let Some(guard) = safeguards.tile_rules.as_ref().and_then(|rules| rules.guard.as_ref()) {
            let ranked = by_malignancy(tiles, classes);
            decision.suspicious = guard.suspicious(&ranked);
            if classes.tumour_probability(probabilities) < CLEAR
                && let Some(of_tumour) = guard.overruling(&ranked, tiles, bag)
            {
                decision.probabilities = of_tumour;
                decision.is_overruled = true;
            }
        }
        decision.prediction = Some(if members.is_empty() || decision.is_overruled {
            classes.predict(&decision.probabilities)
        } else {
            vote(members.iter().map(Vec::as_slice), probabilities, classes)
        });
        decision
    }

    /// Whether the case is in scope. Notes any unfamiliar part of it that limits the answer.
    fn check_scope(&mut self, scores: &Scores, bag: &Bag, classes: &Classes, safeguards: &Safeguards) -> Result<bool> {
        let ood = &safeguards.detectors.ood;
        let distances = ood.distances(bag)?;
        self.distance = ood.relative_distance(&distances);
        if self.distance > 1.0 {
            return Ok(false);
        }
        if safeguards.tile_rules.is_none() {
            return Ok(true);
        }
        let share = ood.unfamiliar_share(&distances);
        let is_tumour = self.estimate.is_some() || self.prediction.is_some_and(|class| classes.is_tumour(class));
        if share >= if is_tumour { UNFAMILIAR_FOR_ANY_CALL } else { UNFAMILIAR_FOR_BENIGN } {
            self.unfamiliar = Some(Unfamiliar::Share(share));
            return Ok(share < UNFAMILIAR_FOR_ANY_CALL);
        }
        // A few tiles can make a slide malignant, and another organ's often look it. A network that reads tiles at
        // another size than the detector does may keep other ones, and the two cannot then be matched.
        let tiles = scores.tiles.len() / classes.leaves.len();
        if is_tumour && classes.has_benign_and_tumour() && tiles == bag.tiles {
            let malignant = tumour_area::malignant_tiles(&scores.tiles, classes);
            if ood.is_mostly_unfamiliar(bag, &malignant)? {
                self.unfamiliar = Some(Unfamiliar::Tumour);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// With the call and the status that the possible classes allow.
    fn with_call(self, classes: &Classes, confidence: f64) -> Self {
        let possible = self.possible.iter().positions(|&possible| possible);
        let possible = possible.filter(|class| !self.set_aside.contains(class)).collect_vec();
        let holds_all = |branch: &Branch| possible.iter().all(|class| branch.leaves.contains(class));
        let path = classes.likeliest_path(&self.probabilities).into_iter();
        let sure = path.take_while(|(branch, probability)| *probability >= confidence && holds_all(branch)).last();
        let is_leaf = sure.is_some_and(|(branch, _)| branch.next.is_none());
        let mut call = sure.map(|(branch, _)| branch.shown);
        if self.mixture.is_some() {
            // Both subtypes were seen, so their parent is named even if the model knows nothing else beside it.
            let is_sure = |&parent: &Node| classes.probability_within(parent, &self.probabilities) >= confidence;
            call = classes.common_parent(&possible).filter(is_sure).or(call);
        }
        Self { status: if is_leaf { Status::Confident } else { Status::Uncertain }, call, ..self }
    }

    /// The classes that the call passes over, though they have not been ruled out.
    pub fn not_ruled_out(&self, classes: &Classes) -> Vec<String> {
        let is_outside =
            |&&class: &&usize| self.call.is_some_and(|call| !classes.tree.is_within(classes.leaves[class], call));
        self.set_aside.iter().filter(is_outside).map(|&class| classes.tree.name(classes.leaves[class]).into()).collect()
    }

    pub fn is_declined(&self) -> bool {
        matches!(self.status, Status::Inadequate | Status::OutOfScope)
    }
}

/// The `possible` classes that had too few patients to calibrate on, if a call may be made among the others.
///
/// That takes two calibrated classes, of which the `prediction` is one. A benign call never passes over a tumour.
fn set_aside(possible: &[bool], prediction: usize, classes: &Classes, conformal: &Conformal) -> Vec<usize> {
    let is_calibrated = |class: usize| conformal.error_rate_of(class).is_some();
    if !is_calibrated(prediction) || (0..possible.len()).filter(|&class| is_calibrated(class)).count() < 2 {
        return Vec::new();
    }
    let uncalibrated = (0..possible.len()).filter(|&class| conformal.is_relaxed(class) && !is_calibrated(class));
    // A lab that gave no rival of the prediction has not tested the model's last choice at all.
    let last_choice =
        classes.decisions.iter().find(|node| node.branches.iter().any(|branch| branch.leaves == [prediction]));
    let rivals = last_choice.into_iter().flat_map(|node| &node.branches).flat_map(|branch| &branch.leaves);
    let rivals = rivals.filter(|&&class| class != prediction).collect_vec();
    let is_untested = rivals.iter().all(|&&class| conformal.classes()[class].patients == 0);
    let may_pass_over = |class: usize| {
        (classes.is_tumour(prediction) || !classes.is_tumour(class)) && !(is_untested && rivals.contains(&&class))
    };
    uncalibrated.filter(|&class| possible[class] && may_pass_over(class)).collect()
}
