//! Decides when a file in a watched folder is finished. It asks the disk each time, as network shares send no events.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use lungscope::Result;
use lungscope::replay::CaseFile;
use lungscope_slide::{Slide, slide_files};

/// A slide must be whole, and unchanged for this long.
const STILL: Duration = Duration::from_secs(2);
/// A large slide of one level may be one whose writer has paused before the pyramid.
const STILL_WITHOUT_PYRAMID: Duration = Duration::from_secs(30);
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
        let Some(mut arrival) = before.filter(|before| before.stamps == stamps) else {
            return Self {
                file,
                stage: Stage::Arriving(None),
                stamps,
                content_ids: Vec::new(),
                changed: now,
                appeared: now,
                checked: None,
            };
        };
        // Its id may have changed with the arrival of a namesake.
        arrival.file = file;
        match arrival.stage {
            Stage::Failed { retry, .. } if retry <= now => arrival.stage = Stage::Queued,
            Stage::Arriving(_) if arrival.checked.is_none_or(|checked| now >= checked + STILL) => {
                arrival.checked = Some(now);
                arrival.stage =
                    arrival.check(now).unwrap_or_else(|error| Stage::Arriving(Some(error.without_folder())));
            }
            _ => {}
        }
        arrival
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
        let lacks_pyramid = slide.info().levels.len() == 1 && slide.info().width.max(slide.info().height) > LARGE_SIDE;
        Ok(if lacks_pyramid && now < self.changed + STILL_WITHOUT_PYRAMID {
            Stage::Arriving(None)
        } else {
            Stage::Queued
        })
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
            Stage::Arriving(_) | Stage::Queued | Stage::Done => None,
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
        assert_eq!(after(60), (false, true));

        // The rest comes without a change of size or date.
        let date = fs::metadata(&path).unwrap().modified().unwrap();
        fs::write(&path, &whole).unwrap();
        File::options().write(true).open(&path).unwrap().set_modified(date).unwrap();
        assert_eq!(after(2), (false, false));
        assert_eq!(after(2), (true, false));
    }
}
