//! One case's growth patterns, for its report and its JSON.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use lungscope_report::{Cell, CsvWriter, PatternShare, Patterns, TileLayout};
use serde::{Deserialize, Serialize};

use super::case_result::CaseResult;
use crate::base::error::Result;
use crate::base::files;
use crate::cohort::annotations::regions::Regions;
use crate::model::inference::TileView;
use crate::model::patterns::{Composition, HIGH_GRADE_SHARE, Share};

/// Patterns are recorded in steps of 5%, so less unread tissue than that cannot change one by a whole step.
const LEAST_READ_FOR_A_GRADE: f64 = 0.95;

/// The tumour's make-up. All is empty if no tumour was found, or the case was declined.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Growth {
    /// Each pattern and its share of the tumour, from 0 to 1, the largest first.
    #[serde(serialize_with = "super::as_object")]
    pub patterns: Vec<(String, f64)>,
    /// Each pattern and the least and the greatest share that any one learner gives it.
    #[serde(serialize_with = "super::as_object")]
    pub spread: Vec<(String, [f64; 2])>,
    /// The pattern with the largest share.
    pub predominant: Option<String>,
    /// The next, if it has 5% or more.
    pub secondary: Option<String>,
    /// The IASLC grade, for a resection only.
    pub grade: Option<u8>,
    /// Whether the learners fall on both sides of the line for grade 3.
    pub grade_is_borderline: bool,
}

/// What `patterns.csv` has of a [`Growth`], as it is read back from a diagnosis's JSON.
#[derive(Deserialize)]
pub(crate) struct GrowthRow {
    patterns: BTreeMap<String, f64>,
    predominant: Option<String>,
    secondary: Option<String>,
    grade: Option<u8>,
    grade_is_borderline: bool,
}

/// Writes `patterns.csv`, with a row for each case and its growth patterns, unless there is none.
pub(crate) fn write_table(folder: &Path, cases: &[(String, GrowthRow)]) -> Result<()> {
    let path = folder.join("patterns.csv");
    if cases.is_empty() {
        // Its last case has been diagnosed again without them.
        std::fs::remove_file(path).ok();
        return Ok(());
    }
    let names = cases
        .iter()
        .flat_map(|(_, growth)| &growth.patterns)
        .map(|(name, _)| name.as_str())
        .sorted()
        .dedup()
        .collect_vec();
    files::write_with(&path, |out| {
        let mut table = CsvWriter::new(out);
        let header = ["case", "predominant", "secondary", "grade", "grade_is_borderline"];
        table.row(header.iter().chain(&names).copied().map(Cell::Text))?;
        for (case, growth) in cases {
            let [first, second] =
                [&growth.predominant, &growth.secondary].map(|name| name.as_deref().unwrap_or_default());
            let grade = growth.grade.map_or(String::new(), |grade| grade.to_string());
            let flag = growth.grade_is_borderline.to_string();
            let texts = [case, first, second, &grade, &flag];
            let share = |name: &&str| growth.patterns.get(*name).map_or(Cell::Text(""), |share| Cell::Number(*share));
            table.row(texts.into_iter().map(Cell::Text).chain(names.iter().map(share)))?;
        }
        table.finish()
    })
}

impl CaseResult<'_> {
    fn composition(&self) -> Option<Composition> {
        let TileView::Classes(reading) = self.view else { return None };
        Composition::of(reading, self.model.recipe.patterns.as_ref()?, &self.model.classes)
    }

    /// A grade rests on shares of the whole tumour, which a small unread patch hardly moves.
    fn is_read_for_a_grade(&self) -> bool {
        let ran_out_of_time = self.bag.provenance.as_ref().is_some_and(|origin| origin.slide.unread > 0);
        !ran_out_of_time && self.share_examined() >= LEAST_READ_FOR_A_GRADE
    }

    /// Nothing unless the model is one of growth patterns.
    pub fn growth(&self) -> Option<Growth> {
        self.model.recipe.patterns.as_ref()?;
        let Some(composition) = self.composition().filter(|_| !self.decision.is_declined()) else {
            return Some(Growth::default());
        };
        let names = self.model.classes.names();
        let each = || composition.shares.iter().map(|(class, share)| (names[*class].clone(), *share));
        // Stray tiles on a slide that is normal as a whole have no predominant pattern.
        let stands = self.decision.prediction.is_some_and(|class| self.model.classes.is_tumour(class));
        let is_graded = stands && self.case.is_resection() && self.is_read_for_a_grade();
        Some(Growth {
            patterns: each().map(|(name, share)| (name, share.value)).collect(),
            spread: each().map(|(name, share)| (name, [share.low, share.high])).collect(),
            predominant: stands.then(|| names[composition.predominant()].clone()),
            secondary: composition.secondary().filter(|_| stands).map(|class| names[class].clone()),
            grade: is_graded.then_some(composition.grade),
            grade_is_borderline: is_graded && composition.is_borderline(),
        })
    }

    /// What limits the grade.
    pub fn grade_note(&self) -> Option<String> {
        let crate::model::Model { recipe, classes, .. } = self.model;
        let Growth { grade, .. } = self.growth().filter(|growth| growth.predominant.is_some())?;
        let Some(grade) = grade else {
            if self.case.is_resection() {
                return Some("There is no grade, as too much of the tissue was not read.".into());
            }
            let specimen = self.case.remarks.specimen()?;
            return Some(format!("There is no grade, as the specimen is “{specimen}” and not “resection”."));
        };
        let high = recipe.patterns.iter().flat_map(|patterns| &patterns.high_grade);
        let unlearnt =
            high.filter(|name| !classes.tree.find(name).is_some_and(|label| classes.covers(label))).join(", ");
        (grade < 3 && !unlearnt.is_empty())
            .then(|| format!("The model has no class for {unlearnt}, so it may undergrade."))
    }

    /// The report's section on growth patterns, drawn on `layout`.
    pub fn patterns(&self, layout: &TileLayout) -> Option<Patterns> {
        let Growth { predominant, secondary, grade, grade_is_borderline, .. } = self.growth()?;
        let (Some(predominant), Some(composition), Some(map)) = (predominant, self.composition(), self.class_map())
        else {
            let why = if self.decision.is_declined() {
                self.explanation()
            } else {
                "The pattern model finds no tumour.".into()
            };
            return Some(Patterns { summary: "Not assessed".into(), notes: vec![why], ..Patterns::default() });
        };
        let crate::model::Model { recipe, classes, .. } = self.model;
        let Share { value, low, high } = composition.high_grade;
        let high_grade = format!(
            "High-grade patterns make up {:.0}% ({:.0}–{:.0}% across learners).",
            100.0 * value,
            100.0 * low,
            100.0 * high
        );
        let notes = [
            Some(high_grade),
            grade
                .is_none()
                .then(|| "The IASLC grade is given only for a whole slide whose specimen is “resection”.".into()),
            grade.map(|_| "The grade applies to non-mucinous adenocarcinoma, and rests on this slide alone.".into()),
            grade_is_borderline.then(|| {
                format!(
                    "The {:.0}% line for grade 3 is within that spread: review the grade.",
                    100.0 * HIGH_GRADE_SHARE
                )
            }),
        ];
        // Outlines are a courtesy here, and a faulty file is no reason to withhold the result.
        let annotators = Regions::of(self.case, classes.tree.find(&self.case.label), &classes.tree, &recipe.outlines)
            .unwrap_or_default();
        let outlines = annotators.iter().flat_map(|own| own.annotations.regions().iter().zip(own.classes(classes).0));
        let outlines =
            outlines.flat_map(|(region, class)| region.rings().map(move |ring| (class, ring.points().to_vec())));
        let grade =
            grade.map(|grade| format!("IASLC grade {grade}{}", if grade_is_borderline { " (borderline)" } else { "" }));
        Some(Patterns {
            summary: [
                Some(format!("predominantly {predominant}")),
                secondary.map(|name| format!("secondary {name}")),
                grade,
            ]
            .into_iter()
            .flatten()
            .join("; "),
            shares: composition
                .shares
                .iter()
                .map(|&(class, Share { value, low, high })| PatternShare { class, value, low, high })
                .collect(),
            notes: notes.into_iter().flatten().collect(),
            annotations: outlines.collect(),
            layout: TileLayout { overview: None, ..layout.clone() },
            map,
        })
    }
}
