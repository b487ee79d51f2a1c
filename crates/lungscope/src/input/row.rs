//! One row of a table of precomputed features.

use std::sync::Arc;

use itertools::Itertools;

use crate::base::files;

/// Two rows that share this many non-integer values are the same case, whatever their names.
const IDENTIFYING_VALUES: usize = 8;

/// One case's features.
#[derive(Clone, Debug)]
pub(crate) struct FeatureRow {
    /// Safe as a file's name.
    pub name: String,
    /// The headers, which all rows share.
    pub columns: Arc<[String]>,
    /// NaN where a cell is blank.
    pub values: Vec<f32>,
    /// The table's other headers, which all rows share.
    pub left_out: Arc<[(LeftOut, String)]>,
}

/// Why a column is no feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LeftOut {
    Outcome,
    Diagnosis,
    Text,
    Baseline,
    Descriptive,
}

impl LeftOut {
    fn heading(self) -> &'static str {
        match self {
            Self::Outcome => "outcomes",
            Self::Diagnosis => "codes of the diagnosis",
            Self::Text => "text",
            Self::Baseline => "clinical baselines",
            Self::Descriptive => "identifiers and other details of the case",
        }
    }
}

impl FeatureRow {
    /// It does not depend on the order of the columns.
    pub fn fingerprint(&self) -> String {
        let mut bytes = self.values.iter().map(|value| value.to_le_bytes()).sorted().collect_vec().concat();
        if self.is_known_by_name() {
            bytes.extend(self.name.bytes());
        }
        files::sha256(bytes)
    }

    /// The columns that are no features, grouped by the reason.
    pub fn describe_left_out(&self) -> String {
        let groups = self.left_out.iter().sorted_by_key(|(reason, _)| *reason).chunk_by(|(reason, _)| *reason);
        let mut groups = groups.into_iter().map(|(reason, columns)| {
            let mut names = columns.map(|(_, name)| if name.is_empty() { "(no header)" } else { name });
            format!("{} ({})", names.join(", "), reason.heading())
        });
        groups.join("; ")
    }

    /// Whether its values alone do not identify it. Two patients may well agree in a few grades or counts.
    pub fn is_known_by_name(&self) -> bool {
        self.values.iter().filter(|value| value.fract().abs() > 0.0).count() < IDENTIFYING_VALUES
    }
}
