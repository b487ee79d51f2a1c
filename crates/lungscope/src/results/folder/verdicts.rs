//! Readers' verdicts: kept for good in `verdicts.jsonl`, and exported as the `reader_` columns that `score` reads.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use lungscope_report::{Cell, CsvWriter};
use serde::{Deserialize, Serialize};

use super::cases::{self, Job, StoredCase};
use super::{failures, journal};
use crate::base::error::{Error, Result};
use crate::base::files::{self, Lock};
use crate::base::table::key;
use crate::results::optional_columns::OptionalColumns;
use crate::results::predictions::{CLASS_SEPARATOR, NOT_RULED_OUT};

const JOURNAL: &str = "verdicts.jsonl";
const TABLE: &str = "predictions_with_readers.csv";
/// It follows a reader's name in the column of their blind readings.
pub(crate) const BLIND_SUFFIX: &str = " (blind)";
const LONGEST_NAME: usize = 60;

/// One line of the journal. It holds the label and not just "agree", so it stands when the case is diagnosed again.
#[derive(Serialize, Deserialize)]
struct Verdict {
    case: String,
    /// Tells the case from a later slide of the same name.
    content: Option<String>,
    reader: String,
    /// Nothing if the reader took their verdict back.
    label: Option<String>,
    /// Whether the reader had not seen the answer, the label or any other verdict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    blind: bool,
    /// Seconds since 1970.
    time: u64,
}

/// A name that can head a `reader_` column.
pub struct ReaderName(String);

impl ReaderName {
    /// Fails if the name is blank or too long.
    pub fn new(typed: &str) -> Result<Self> {
        let name = typed.split_whitespace().join(" ");
        if key(&name).is_empty() || name.chars().count() > LONGEST_NAME || name.contains(char::is_control) {
            let remedy = format!("give the reader's name or initials, in up to {LONGEST_NAME} characters");
            return Err(Error::Request(remedy));
        }
        if key(&name).ends_with(&key(BLIND_SUFFIX)) {
            return Err(Error::Request(
                "a name cannot end in “blind”, which marks blind readings. Use serve --blind".into(),
            ));
        }
        Ok(Self(name))
    }

    /// Whether two spellings name one reader.
    pub fn is_same(first: &str, second: &str) -> bool {
        key(first) == key(second)
    }
}

/// The verdicts of human readers on one folder's cases.
#[derive(Default)]
pub struct Verdicts {
    /// By case, oldest first.
    by_case: HashMap<String, Vec<Verdict>>,
    /// As each was first spelt.
    readers: Vec<String>,
}

impl Verdicts {
    /// A folder without a journal has none. Fails if the journal cannot be read.
    pub fn read(folder: &Path) -> Result<Self> {
        let all = journal::read::<Verdict>(&folder.join(JOURNAL))?;
        let readers = all.iter().map(|verdict| verdict.reader.clone()).unique_by(|reader| key(reader)).collect();
        Ok(Self { readers, by_case: all.into_iter().into_group_map_by(|verdict| verdict.case.clone()) })
    }

    /// Records that `reader` gives the case this `label`, or without one takes their verdict back.
    ///
    /// The verdict is on the disk when this returns. A failure to update the exported table is only passed to `warn`,
    /// because a spreadsheet may be holding that file open.
    pub fn record(
        case: &StoredCase,
        reader: ReaderName,
        label: Option<String>,
        blind: bool,
        warn: impl Fn(Error),
    ) -> Result<()> {
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let verdict =
            Verdict { case: case.id.clone(), content: case.content.clone(), reader: reader.0, label, blind, time };
        journal::append(&case.folder.join(JOURNAL), &verdict)?;
        write_table(&case.folder).unwrap_or_else(warn);
        Ok(())
    }

    /// Each reader who has a verdict on the case, with their latest label and whether they gave it blind.
    pub fn on<'a>(&'a self, case: &'a StoredCase) -> impl Iterator<Item = (&'a str, &'a str, bool)> {
        self.readers.iter().filter_map(|reader| {
            let latest = self.history(case, reader).last()?;
            Some((reader.as_str(), latest.label.as_deref()?, latest.blind))
        })
    }

    /// Whether `reader` has ever given a verdict on the case, even one that they took back.
    pub fn has_read(&self, case: &StoredCase, reader: &str) -> bool {
        self.history(case, reader).next().is_some()
    }

    /// The predictions for `cases` as CSV, with a column for each reader. The verdicts of the reader `reference` take
    /// the place of the labels.
    ///
    /// Fails if `reference` has given no verdict.
    pub fn export(&self, cases: &[&StoredCase], reference: Option<&str>) -> Result<Vec<u8>> {
        if let Some(name) = reference
            && !self.readers.iter().any(|reader| key(reader) == key(name))
        {
            return Err(Error::Request(format!("“{name}” has given no verdict in this folder")));
        }
        let mut table = Vec::new();
        self.write_csv(cases, &[], reference, &mut table).expect("writing to memory cannot fail");
        Ok(table)
    }

    /// The reader's verdicts on the case, oldest first.
    fn history(&self, case: &StoredCase, reader: &str) -> impl Iterator<Item = &Verdict> {
        let reader = key(reader);
        self.by_case.get(&case.id).into_iter().flatten().filter(move |verdict| {
            let contents = verdict.content.as_ref().zip(case.content.as_ref());
            key(&verdict.reader) == reader && contents.is_none_or(|(then, now)| then == now)
        })
    }

    /// The reader's latest label, among those given `blind` or among the others. A blind reading is never taken back.
    fn label(&self, case: &StoredCase, reader: &str, blind: bool) -> Option<&str> {
        self.history(case, reader).filter(|verdict| verdict.blind == blind).last()?.label.as_deref()
    }

    /// Writes what [`Self::export`] gives. It has the classes of all the cases' models, and any further `classes`.
    pub(super) fn write_csv(
        &self,
        cases: &[&StoredCase],
        classes: &[String],
        reference: Option<&str>,
        out: impl Write,
    ) -> io::Result<()> {
        let classes = cases.iter().flat_map(|case| case.answer.probabilities.names()).chain(classes);
        let classes = classes.unique().collect_vec();
        let has_verdict =
            |&(reader, blind): &(&String, bool)| cases.iter().any(|case| self.label(case, reader, blind).is_some());
        let readers = self.readers.iter().filter(|reader| Some(key(reader)) != reference.map(key));
        let readers = readers.cartesian_product([true, false]).filter(has_verdict).collect_vec();

        let mut header = Vec::from(["case", "patient", "label", "prediction", "call", "status"].map(String::from));
        header.extend(classes.iter().map(|class| format!("p_{class}")));
        let passes_over_a_class = cases.iter().any(|case| !case.answer.not_ruled_out.is_empty());
        header.extend(passes_over_a_class.then(|| NOT_RULED_OUT.into()));
        let optional = OptionalColumns::of(cases.iter().map(|case| case.answer.optional_values()));
        header.extend(optional.names().map(String::from));
        header.extend(
            readers.iter().map(|(reader, blind)| format!("reader_{reader}{}", if *blind { BLIND_SUFFIX } else { "" })),
        );
        let mut table = CsvWriter::new(out);
        table.row(header.iter().map(|name| Cell::Text(name)))?;
        for case in cases {
            let answer = &case.answer;
            let latest_of = |reader| {
                self.history(case, reader).last().and_then(|verdict| verdict.label.as_deref()).unwrap_or_default()
            };
            let label = reference.map_or(case.label.as_str(), latest_of);
            let prediction = answer.prediction.as_deref().unwrap_or_default();
            let call = answer.call.as_deref().unwrap_or_default();
            let unanswered = if case.job == Job::Failed { failures::STATUS } else { "" };
            let status = answer.status.map_or(unanswered.into(), |status| status.to_string());
            let not_ruled_out = answer.not_ruled_out.join(CLASS_SEPARATOR);
            let mut cells = Vec::from([&case.name, &case.patient, label, prediction, call, &status].map(Cell::Text));
            cells.extend(classes.iter().map(|class| answer.probability(class).map_or(Cell::Text(""), Cell::Number)));
            cells.extend(passes_over_a_class.then_some(Cell::Text(&not_ruled_out)));
            cells.extend(optional.cells(answer.optional_values()));
            cells.extend(
                readers.iter().map(|(reader, blind)| Cell::Text(self.label(case, reader, *blind).unwrap_or_default())),
            );
            table.row(cells)?;
        }
        table.finish()
    }
}

/// Brings `predictions_with_readers.csv` up to date, if anyone has given a verdict in the folder.
pub(crate) fn write_table(folder: &Path) -> Result<()> {
    if !folder.join(JOURNAL).exists() {
        return Ok(());
    }
    // The table has a lock of its own, since a reader cannot wait for a job to release the folder. It is taken before
    // reading, so that the last to write the table has seen every verdict.
    let path = folder.join(TABLE);
    let _lock = Lock::file_when_free(&path)?;
    let verdicts = Verdicts::read(folder)?;
    let cases = cases::read_cases(folder)?;
    files::write_with(&path, |out| verdicts.write_csv(&cases.iter().collect_vec(), &[], None, out))
}
