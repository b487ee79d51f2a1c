//! What a case's result says about tissue that was not read.

use itertools::Itertools;

use super::case_report::Findings;

impl Findings<'_> {
    /// The share of the slide's tiles that there was time to look at.
    pub fn share_examined(&self) -> f64 {
        self.progress
            .filter(|progress| progress.tiles > 0)
            .map_or(1.0, |progress| progress.read as f64 / progress.tiles as f64)
    }

    pub(super) fn coverage_note(&self) -> Option<String> {
        let share = 100.0 * self.share_examined();
        self.bag.is_partly_read().then(|| {
            format!(
                "Only {share:.1}% of the tissue was examined in the time. A tumour in the rest cannot be ruled out."
            )
        })
    }

    /// Rows for the report's table of facts.
    pub(super) fn coverage_facts(&self) -> Vec<(String, String)> {
        let mut facts = vec![("Tiles read".to_owned(), self.bag.tiles.to_string())];
        if let Some(origin) = &self.bag.origin {
            let dropped = origin.slide.dropped.iter().map(|(reason, count)| format!("{reason} {count}")).join(", ");
            facts.extend((!dropped.is_empty()).then(|| ("Tiles left out".into(), dropped)));
        }
        facts
    }
}
