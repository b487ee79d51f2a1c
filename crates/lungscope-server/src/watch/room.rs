//! What the room screen shows of a watched folder.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Instant;

use itertools::Itertools;
use lungscope::{Context, Result};
use lungscope_report::ReadProgress;
use serde::Serialize;

use super::arrivals::Stage;
use super::{State, Watch, root_diagnoses};
use crate::lock;
use crate::review::{AnswerWithTree, CaseSummary, Review};

const FINISHED_SHOWN: usize = 6;

/// The reply to `GET api/room`.
#[derive(Serialize)]
pub struct Room {
    reading: Option<SlideBeingRead>,
    waiting: Vec<WaitingSlide>,
    trouble: Option<String>,
    synthetic: bool,
    finished: Vec<FinishedSlide>,
}

#[derive(Serialize)]
struct SlideBeingRead {
    file: String,
    read: usize,
    tiles: usize,
    answer: Option<AnswerWithTree>,
}

#[derive(Serialize)]
struct WaitingSlide {
    file: String,
    stage: WaitingStage,
    cause: Option<String>,
    /// Whether it arrived after every slide that has an answer.
    is_newer: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum WaitingStage {
    Arriving,
    Queued,
    Failed,
    Repeated,
}

#[derive(Serialize)]
struct FinishedSlide {
    #[serde(flatten)]
    summary: CaseSummary,
    /// Its path, if it lies in a subfolder of the watched one.
    file: Option<String>,
    answer: AnswerWithTree,
    /// Whether it was answered at a second attempt, after a later slide had arrived.
    is_late: bool,
}

impl State {
    /// The slide being read, unless that is a second attempt, which must never take over the screen.
    fn first_reading(&self) -> Option<&(PathBuf, ReadProgress)> {
        let is_second = |path| {
            self.arrivals
                .get(path)
                .is_some_and(|arrival| arrival.earlier_failure.is_some() || arrival.grown_from.is_some())
        };
        self.reading.as_ref().filter(|(path, _)| !is_second(path))
    }
}

impl Watch {
    /// The slide being read with its answer so far, those that wait or have failed, and the last few answers.
    ///
    /// Fails if the results folder cannot be read.
    pub fn describe(&self, review: &Review, context: &Context) -> Result<Room> {
        let state = lock(&self.state);
        let mut room = Room {
            reading: state.first_reading().map(|(path, progress)| self.being_read(path, progress)),
            waiting: self.waiting(&state),
            trouble: state.trouble.clone(),
            synthetic: self.model.is_synthetic(),
            finished: Vec::new(),
        };
        let nested_paths = self.nested_paths(&state);
        let newest = state.arrivals.values().map(|arrival| arrival.order().0).max();
        let is_overtaken = |content: &&String| state.answered.get(*content).map(|order| order.0) < newest;
        let late: HashSet<_> = state.answered_late.iter().filter(is_overtaken).cloned().collect();
        drop(state);

        let all = review.listed_cases()?;
        for listed in root_diagnoses(&all).k_largest_by_key(FINISHED_SHOWN, |listed| listed.stored.time) {
            let stored = &listed.stored;
            room.synthetic |= stored.answer.is_from_synthetic_model();
            room.finished.push(FinishedSlide {
                summary: review.reviewed(listed).summary(context),
                file: stored.content.as_ref().and_then(|content| nested_paths.get(content)).cloned(),
                answer: AnswerWithTree::new(stored.answer.clone(), Some(&self.model)),
                is_late: stored.content.as_ref().is_some_and(|content| late.contains(content)),
            });
        }
        Ok(room)
    }

    fn being_read(&self, path: &Path, progress: &ReadProgress) -> SlideBeingRead {
        let answer = progress.steps.last().map(|(_, probabilities)| self.model.interim_answer(probabilities));
        SlideBeingRead {
            file: self.relative_path(path),
            read: progress.read,
            tiles: progress.tiles,
            answer: answer.map(|answer| AnswerWithTree::new(answer, Some(&self.model))),
        }
    }

    /// In order of arrival.
    fn waiting(&self, state: &State) -> Vec<WaitingSlide> {
        let now = Instant::now();
        let being_read = state.first_reading().map(|(path, _)| path);
        let latest_answered = state.answered.values().max();
        let mut waiting = Vec::new();
        for (path, arrival) in state.arrivals.iter().sorted_by_key(|(path, arrival)| (arrival.order(), *path)) {
            let is_newer = Some(&arrival.order()) > latest_answered && arrival.grown_from.is_none();
            let (stage, cause) = match (&arrival.stage, arrival.failure(now), &arrival.repeats) {
                (Stage::Done, _, Some(case)) if is_newer => {
                    (WaitingStage::Repeated, Some(format!("It is the same slide as {case}, so it was not read again")))
                }
                (Stage::Done, ..) => continue,
                _ if being_read == Some(path) => continue,
                (_, Some(cause), _) => (WaitingStage::Failed, Some(cause.into())),
                (Stage::Queued, ..) => (WaitingStage::Queued, None),
                _ => (WaitingStage::Arriving, None),
            };
            waiting.push(WaitingSlide { file: self.relative_path(path), stage, cause, is_newer });
        }
        waiting
    }

    /// The paths of the slides in subfolders, by content. With a folder for each patient, a name alone says nothing.
    fn nested_paths(&self, state: &State) -> HashMap<String, String> {
        let mut paths = HashMap::new();
        // A copy in another patient's folder is not the file that was read, so the first to arrive is taken.
        let originals = state.arrivals.iter().filter(|(_, arrival)| arrival.repeats.is_none());
        for (path, arrival) in originals.sorted_by_key(|(path, arrival)| (arrival.order(), *path)) {
            for id in &arrival.content_ids {
                paths.entry(id.clone()).or_insert(path);
            }
        }
        let nested = paths.into_iter().filter(|(_, path)| path.parent() != Some(&self.incoming));
        nested.map(|(id, path)| (id, self.relative_path(path))).collect()
    }

    pub(super) fn relative_path(&self, path: &Path) -> String {
        path.strip_prefix(&self.incoming).unwrap_or(path).to_string_lossy().into()
    }
}
