//! Decides when a file in a watched folder is finished. It asks the disk each time, as network shares send no events.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use lungscope::Result;
use lungscope::replay::CaseFile;
use lungscope_slide::{Slide, slide_files};

use super::growth::{Sampled, ends_in_zeros};

/// A slide must be whole, and unchanged for this long.
const STILL: Duration = Duration::from_secs(2);
/// A whole slide may yet be unfinished if its coarsest level is still large, or if its file ends in zeros.
const STILL_IF_DOUBTFUL: Duration = Duration::from_secs(30);
const LARGE_SIDE: u32 = 8192;
/// A file that stays unfinished for this long is shown as a failure, though it is still watched.
const STALLED: Duration = Duration::from_secs(60);

/// When a slide was first seen, and the date of its newest file.
pub(super) type ArrivalOrder = (Instant, Option<SystemTime>);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Stage {
    /// With what it lacks, once that is known.
    Arriving(Option<String>),
    Queued,
    Done,
    /// It is tried again at `retry`, since a share that dropped out may be back.
    Failed {
        cause: String,
        retry: Instant,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Arrival {
    pub file: CaseFile,
    pub stage: Stage,
    /// The size and date of each of the slide's files.
    pub stamps: Vec<(u64, Option<SystemTime>)>,
    /// A copy may be given its size and date before its bytes, so these are hashed too. Empty until they have been.
    pub content_ids: Vec<String>,
    /// Why it failed last time, if it is being tried again.
    pub earlier_failure: Option<String>,
    /// The content of an earlier, shorter state of this file, whose diagnosis this one replaces.
    pub grown_from: Option<String>,
    /// The case that has its content, if it arrived as a copy of a slide that had been diagnosed.
    pub repeats: Option<String>,
    /// Taken when it was queued.
    sampled: Option<Sampled>,
    /// When it was last seen to change.
    pub changed: Instant,
    /// When its sizes and dates were first seen.
    appeared: Instant,
    /// When it was last opened.
    checked: Option<Instant>,
}

impl Arrival {
    /// What has become of the file by `now`, given what it was `before`.
    pub fn after(before: Option<Self>, file: CaseFile, now: Instant) -> Self {
        let stamp = |path: PathBuf| fs::metadata(path).ok().map(|metadata| (metadata.len(), metadata.modified().ok()));
        let stamps: Vec<_> = slide_files(file.path()).into_iter().filter_map(stamp).collect();
        let mut arrival = match before {
            Some(before) if before.stamps == stamps => before,
            before => return Self::changed(before, file, stamps, now),
        };
        // Its id may have changed with the arrival of a namesake.
        arrival.file = file;
        match arrival.stage {
            Stage::Failed { retry, ref cause } if retry <= now => {
                arrival.earlier_failure = Some(cause.clone());
                arrival.stage = Stage::Queued;
            }
            Stage::Arriving(_) if arrival.checked.is_none_or(|checked| now >= checked + STILL) => {
                arrival.checked = Some(now);
                arrival.stage =
                    arrival.check(now).unwrap_or_else(|error| Stage::Arriving(Some(error.without_folder())));
            }
            _ => {}
        }
        arrival
    }

    /// A file that is new or has changed. One that has only grown keeps its place in the order of arrival.
    fn changed(before: Option<Self>, file: CaseFile, stamps: Vec<(u64, Option<SystemTime>)>, now: Instant) -> Self {
        let shorter =
            before.filter(|before| before.sampled.as_ref().is_some_and(|sampled| sampled.has_grown(file.path())));
        let diagnosed = |before: &Self| {
            before.content_ids.first().filter(|_| matches!(before.stage, Stage::Done | Stage::Queued)).cloned()
        };
        Self {
            file,
            stage: Stage::Arriving(None),
            stamps,
            content_ids: Vec::new(),
            earlier_failure: None,
            grown_from: shorter.as_ref().and_then(|before| diagnosed(before).or(before.grown_from.clone())),
            repeats: None,
            changed: now,
            appeared: shorter.as_ref().map_or(now, |before| before.appeared),
            checked: None,
            sampled: shorter.and_then(|before| before.sampled),
        }
    }

    fn check(&mut self, now: Instant) -> Result<Stage> {
        let content_ids = self.file.content_ids()?;
        if content_ids != self.content_ids {
            self.content_ids = content_ids;
            self.changed = now;
            return Ok(Stage::Arriving(None));
        }
        Slide::check_whole(self.file.path())?;
        let slide = self.file.open_slide()?;
        let lacks_pyramid = slide.info().levels.iter().all(|level| level.width.max(level.height) > LARGE_SIDE);
        if (lacks_pyramid || ends_in_zeros(self.file.path())) && now < self.changed + STILL_IF_DOUBTFUL {
            return Ok(Stage::Arriving(None));
        }
        self.sampled = Sampled::of(self.file.path());
        Ok(Stage::Queued)
    }

    /// Its place in the order of arrival. Dates only settle ties, as a copy may keep an old one.
    pub fn order(&self) -> ArrivalOrder {
        (self.appeared, self.stamps.iter().filter_map(|(_, date)| *date).max())
    }

    /// Why it has no answer and none is on the way.
    pub fn failure(&self, now: Instant) -> Option<&str> {
        match &self.stage {
            Stage::Arriving(cause) if now >= self.changed + STALLED => cause.as_deref(),
            Stage::Failed { cause, .. } => Some(cause),
            Stage::Queued => self.earlier_failure.as_deref(),
            Stage::Arriving(_) | Stage::Done => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use lungscope_slide::{MicronsPerPixel, write_svs};

    use super::*;

    #[test]
    fn a_slide_is_queued_only_when_whole_and_still_however_long_its_writer_pauses() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("slide.svs");
        write_svs(&path, 1500, 600, MicronsPerPixel(0.5), |x, _, rgb| rgb.fill((x / 8) as u8)).unwrap();
        let whole = fs::read(&path).unwrap();
        let mut now = Instant::now();
        let mut arrival = None;
        let mut after = |seconds: u32| {
            for _ in 0..seconds {
                now += Duration::from_secs(1);
                arrival = Some(Arrival::after(arrival.take(), CaseFile::slide_at(&path), now));
            }
            let latest = arrival.as_ref().unwrap();
            (latest.stage == Stage::Queued, latest.failure(now).is_some())
        };
        for length in [0, 7, whole.len() / 2, whole.len() - 40] {
            fs::write(&path, &whole[..length]).unwrap();
            assert_eq!(after(10), (false, false), "cut at {length}");
            fs::write(&path, [&whole[..length / 2], &vec![0; whole.len() - length / 2]].concat()).unwrap();
            assert_eq!(after(10), (false, false), "zeros from {}", length / 2);
        }
        for zeros in [100, 300, 3000] {
            fs::write(&path, [&whole[..whole.len() - zeros], &vec![0; zeros]].concat()).unwrap();
            assert_eq!(after(20), (false, false), "{zeros} zeros at the end");
        }
        fs::write(&path, [&whole[..whole.len() / 2], &vec![0; whole.len() - whole.len() / 2]].concat()).unwrap();
        assert_eq!(after(70), (false, true));

        // The rest comes without a change of size or date.
        let date = fs::metadata(&path).unwrap().modified().unwrap();
        fs::write(&path, &whole).unwrap();
        File::options().write(true).open(&path).unwrap().set_modified(date).unwrap();
        assert_eq!(after(2), (false, false));
        assert_eq!(after(2), (true, false));
    }
}
