//! Tells a slide that has grown, because its writer paused between levels, from another that took its name.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

const SAMPLES: u64 = 128;
const SAMPLE_BYTES: u64 = 4 << 10;
/// A file that ends in so many zeros may have been given its size before its bytes.
const BLANK_END: u64 = 64;

/// Samples from the middle of a file. A writer who adds a level changes only the header and the end.
#[derive(Clone, Debug)]
pub(super) struct Sampled {
    length: u64,
    hashes: Vec<u64>,
}

impl Sampled {
    /// Nothing if the samples repeat, as those of glass do, and so could be another slide's.
    pub fn of(path: &Path) -> Option<Self> {
        let length = path.metadata().ok()?.len();
        let hashes = hashes(path, length).ok()?;
        (2 * hashes.iter().collect::<HashSet<_>>().len() > hashes.len()).then_some(Self { length, hashes })
    }

    /// Whether the file is now longer, and still has these samples.
    pub fn has_grown(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| file.len() > self.length)
            && hashes(path, self.length).is_ok_and(|now| now == self.hashes)
    }
}

fn hashes(path: &Path, length: u64) -> io::Result<Vec<u64>> {
    let mut file = File::open(path)?;
    let step = length * 5 / 8 / SAMPLES;
    let hash = |sample| {
        let mut hasher = DefaultHasher::new();
        read_at(&mut file, length / 8 + sample * step, step.min(SAMPLE_BYTES))?.hash(&mut hasher);
        Ok(hasher.finish())
    };
    (0..SAMPLES).map(hash).collect()
}

pub(super) fn ends_in_zeros(path: &Path) -> bool {
    let end = File::open(path).and_then(|mut file| {
        let length = file.metadata()?.len();
        read_at(&mut file, length.saturating_sub(BLANK_END), BLANK_END)
    });
    end.is_ok_and(|end| end.iter().all(|&byte| byte == 0))
}

fn read_at(file: &mut File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_file_has_grown_only_if_its_middle_is_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("slide");
        let bytes = |step: u32, count: u32| Vec::from_iter((0..count).flat_map(|index| (index * step).to_le_bytes()));
        std::fs::write(&path, bytes(1, 10_000)).unwrap();
        let sampled = Sampled::of(&path).unwrap();
        for (content, has_grown) in [(bytes(1, 10_000), false), (bytes(1, 12_000), true), (bytes(3, 12_000), false)] {
            std::fs::write(&path, content).unwrap();
            assert_eq!(sampled.has_grown(&path), has_grown);
        }
        std::fs::write(&path, vec![255; 40_000]).unwrap();
        assert!(Sampled::of(&path).is_none());
    }
}
