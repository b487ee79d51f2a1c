//! Painted specimens, and a TIFF writer that will write anything, right or wrong.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use image::RgbImage;
use lungscope_slide::{
    MicronsPerPixel, Slide, SlideError, SlideInfo, TileCounts, TilePlan, Tiling, TissueMode, TissueRule,
};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use tempfile::TempDir;
use tiff::tags::Tag;

pub type Rgb = [u8; 3];
pub const GLASS: Rgb = [243, 242, 244];
pub const TILE: u32 = 256;

/// A repeatable number from 0 to 1 for each place.
pub fn noise(x: u32, y: u32, salt: u32) -> f32 {
    let mixed = (u64::from(x) << 40 ^ u64::from(y) << 16 ^ u64::from(salt)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed ^ mixed >> 31).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 40) as f32 / (1 << 24) as f32
}

pub fn mix(a: Rgb, b: Rgb, share_of_b: f32) -> Rgb {
    [0, 1, 2].map(|at| (f32::from(a[at]) * (1.0 - share_of_b) + f32::from(b[at]) * share_of_b).round() as u8)
}

/// A colour seen through ink, or under a tinted lamp.
pub fn through(filter: Rgb, colour: Rgb) -> Rgb {
    [0, 1, 2].map(|at| (u16::from(filter[at]) * u16::from(colour[at]) / 255) as u8)
}

/// Whether a pixel is in one of the discs that lie about `pitch` apart.
pub fn in_cell(x: u32, y: u32, pitch: u32, radius: f32) -> bool {
    let centre = |salt| radius + noise(x / pitch, y / pitch, salt) * (pitch as f32 - 2.0 * radius);
    ((x % pitch) as f32 - centre(1)).hypot((y % pitch) as f32 - centre(2)) < radius
}

/// Nuclei in grainy cytoplasm.
pub fn cells(x: u32, y: u32, nucleus: Rgb, cytoplasm: Rgb) -> Rgb {
    let colour = if in_cell(x, y, 23, 7.0) { nucleus } else { cytoplasm };
    mix(colour, GLASS, 0.2 * noise(x / 3, y / 3, 0))
}

pub fn section(x: u32, y: u32) -> Rgb {
    cells(x, y, [80, 40, 130], [225, 130, 180])
}

/// The section out of focus.
pub fn blurred(x: u32, y: u32) -> Rgb {
    let around = (0..49).map(|at| section((x + at % 7).saturating_sub(3), (y + at / 7).saturating_sub(3)));
    around.fold([0; 3], |sum, pixel| [0, 1, 2].map(|at| sum[at] + u32::from(pixel[at]))).map(|sum| (sum / 49) as u8)
}

pub fn mean_error(a: &RgbImage, b: &RgbImage) -> f32 {
    assert_eq!(a.dimensions(), b.dimensions());
    a.iter().zip(b.iter()).map(|(a, b)| f32::from(a.abs_diff(*b))).sum::<f32>() / a.len() as f32
}

pub fn picture(width: u32, height: u32, paint: impl Fn(u32, u32) -> Rgb) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| paint(x, y).into())
}

pub fn tiling(mode: TissueMode) -> Tiling {
    Tiling {
        mpp: MicronsPerPixel(0.5),
        size: TILE,
        output_size: TILE,
        tissue: TissueRule { mode, ..Default::default() },
    }
}

pub fn jpeg(picture: &RgbImage) -> Vec<u8> {
    let mut bytes = Vec::new();
    let width = picture.width() as u16;
    let height = picture.height() as u16;
    jpeg_encoder::Encoder::new(&mut bytes, 85).encode(picture, width, height, jpeg_encoder::ColorType::Rgb).unwrap();
    bytes
}

/// A file that is removed when dropped.
pub struct Saved(pub PathBuf, #[expect(dead_code, reason = "it is held for its drop")] TempDir);

impl Saved {
    pub fn by(name: &str, write: impl FnOnce(&Path)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        write(&path);
        Self(path, folder)
    }

    pub fn bytes(name: &str, bytes: &[u8]) -> Self {
        Self::by(name, |path| std::fs::write(path, bytes).unwrap())
    }

    pub fn open(&self) -> Slide {
        Slide::open(&self.0, None).unwrap()
    }

    pub fn read(&self, tiling: &Tiling) -> Result<Read, SlideError> {
        let slide = Slide::open(&self.0, None)?;
        let plan = TilePlan::new(&slide, tiling)?;
        let tiles = Mutex::new(BTreeMap::new());
        let counts = plan.read_tiles(&slide, |tile, pixels| {
            tiles.lock().unwrap().extend(pixels.map(|pixels| ((tile.x, tile.y), pixels.to_vec())));
            Ok::<_, SlideError>(())
        })?;
        Ok(Read { plan, counts, tiles: tiles.into_inner().unwrap() })
    }
}

/// The slide's whole level 0.
pub fn pixels(slide: &Slide) -> RgbImage {
    let size = [slide.info().width, slide.info().height];
    slide.read_region([0; 2], size, size).unwrap()
}

#[track_caller]
pub fn assert_unopened(path: &Path, expected: &str) {
    let message = Slide::open(path, None).err().unwrap_or_else(|| panic!("expected: {expected}")).to_string();
    assert!(message.contains(expected) && !message.contains("Secret"), "{message} lacks {expected}");
}

/// Some file systems wait for the disk whenever a file is emptied and written again.
pub fn overwrite(path: &Path, bytes: &[u8]) {
    let mut file = std::fs::File::options().write(true).open(path).unwrap();
    std::io::Write::write_all(&mut file, bytes).and_then(|()| file.set_len(bytes.len() as u64)).unwrap();
}

/// Changes a few bytes of a good file many times over. Some results must be refused, some read, and none may panic.
pub fn mutate(good: &[u8], within: std::ops::Range<usize>) {
    let mut rng = Pcg64::seed_from_u64(good.len() as u64);
    let file = Saved::bytes("a", b"");
    let mut refused = 0;
    let rounds = std::env::var("LUNGSCOPE_MUTATIONS").map_or(1000, |rounds| rounds.parse().unwrap());
    for _ in 0..rounds {
        let mut bytes = good.to_vec();
        for _ in 0..rng.random_range(1..4) {
            let at = rng.random_range(within.clone());
            let from = rng.random_range(within.clone());
            match rng.random_range(0..8) {
                0 => bytes[at..good.len().min(at + 4)].fill(255),
                1 => bytes.copy_within(from..from + 4.min(good.len() - at.max(from)), at),
                kind => bytes[at] = [0, 255, b'0', b'9', bytes[at] ^ 1, rng.random()][kind - 2],
            }
        }
        overwrite(&file.0, &bytes);
        let read = Slide::open(&file.0, None).and_then(|slide| {
            let SlideInfo { width, height, .. } = *slide.info();
            slide.read_region([width, height].map(|side| side.saturating_sub(40)), [40; 2], [40; 2])?;
            slide.read_region([0; 2], [64; 2], [7; 2])
        });
        refused += usize::from(read.and(Slide::check_whole(&file.0)).is_err());
    }
    assert!(0 < refused && refused < rounds, "{refused} of {rounds}");
}

pub struct Read {
    pub plan: TilePlan,
    pub counts: TileCounts,
    pub tiles: BTreeMap<(u32, u32), Vec<u8>>,
}

#[derive(Clone)]
pub enum Value {
    Numbers(Vec<u32>),
    Text(String),
    Ratio(u32, u32),
    /// The tag twice over, as tifffile writes descriptions.
    Texts([String; 2]),
}

/// One directory of a TIFF.
#[derive(Clone, Default)]
pub struct Directory {
    tags: BTreeMap<u16, Value>,
    pub tiles: Vec<Vec<u8>>,
}

impl Directory {
    /// An uncompressed Aperio level at 0.5 µm/px.
    pub fn raw(width: u32, height: u32, tile: u32, paint: impl Fn(u32, u32) -> Rgb) -> Self {
        let mut directory = Self::default();
        for (top, left) in (0..height.div_ceil(tile)).flat_map(|y| (0..width.div_ceil(tile)).map(move |x| (y, x))) {
            directory.tiles.push(picture(tile, tile, |x, y| paint(left * tile + x, top * tile + y)).into_raw());
        }
        directory.number(Tag::ImageWidth, width).number(Tag::ImageLength, height);
        directory.number(Tag::TileWidth, tile).number(Tag::TileLength, tile).number(Tag::PhotometricInterpretation, 2);
        directory.number(Tag::SamplesPerPixel, 3).set(Tag::BitsPerSample, Value::Numbers(vec![8; 3]));
        directory.describe("Aperio Image Library|AppMag = 20|Patient = Secret|MPP = 0.5");
        directory
    }

    /// The same in JPEG tiles of 256 px.
    pub fn jpeg(width: u32, height: u32, paint: impl Fn(u32, u32) -> Rgb) -> Self {
        let mut directory = Self::raw(width, height, TILE, paint);
        for tile in &mut directory.tiles {
            *tile = jpeg(&RgbImage::from_raw(TILE, TILE, tile.clone()).unwrap());
        }
        directory.number(Tag::Compression, 7).number(Tag::PhotometricInterpretation, 6);
        directory
    }

    /// The same directory, with its tiles taken as strips of so many rows.
    pub fn in_strips(&self, rows: u32) -> Self {
        let mut strips = self.clone();
        strips.tags.retain(|&tag, _| ![Tag::TileWidth, Tag::TileLength].map(|tag| tag.to_u16()).contains(&tag));
        strips.number(Tag::RowsPerStrip, rows);
        strips
    }

    pub fn set(&mut self, tag: Tag, value: Value) -> &mut Self {
        self.tags.insert(tag.to_u16(), value);
        self
    }

    pub fn number(&mut self, tag: Tag, number: u32) -> &mut Self {
        self.set(tag, Value::Numbers(vec![number]))
    }

    pub fn describe(&mut self, text: &str) -> &mut Self {
        self.set(Tag::ImageDescription, Value::Text(text.into()))
    }

    pub fn save(&self) -> Saved {
        save(std::slice::from_ref(self))
    }
}

pub fn save(directories: &[Directory]) -> Saved {
    Saved::bytes("slide.svs", &tiff(directories))
}

/// A little-endian TIFF that ends with the last directory's pointer to the next.
pub fn tiff(directories: &[Directory]) -> Vec<u8> {
    fn append(file: &mut Vec<u8>, bytes: &[u8]) -> u32 {
        file.extend(bytes);
        (file.len() - bytes.len()) as u32
    }
    let words = |numbers: &[u32]| numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>();
    let mut file = b"II*\0\0\0\0\0".to_vec();
    let mut link = 4;
    for directory in directories {
        let offsets = directory.tiles.iter().map(|tile| append(&mut file, tile)).collect();
        let lengths = directory.tiles.iter().map(|tile| tile.len() as u32).collect();
        let mut tags = directory.tags.clone();
        let lists = if tags.contains_key(&Tag::RowsPerStrip.to_u16()) {
            [Tag::StripOffsets, Tag::StripByteCounts]
        } else {
            [Tag::TileOffsets, Tag::TileByteCounts]
        };
        tags.entry(lists[0].to_u16()).or_insert(Value::Numbers(offsets));
        tags.entry(lists[1].to_u16()).or_insert(Value::Numbers(lengths));
        let each = |(tag, value)| match value {
            Value::Texts(texts) => texts.map(|text| (tag, Value::Text(text))).to_vec(),
            value => vec![(tag, value)],
        };
        let tags: Vec<_> = tags.into_iter().flat_map(each).collect();
        let mut entries = (tags.len() as u16).to_le_bytes().to_vec();
        for (tag, value) in tags {
            let (kind, count, mut bytes) = match value {
                Value::Numbers(numbers) => (4, numbers.len(), words(&numbers)),
                Value::Text(text) => (2, text.len() + 1, format!("{text}\0").into_bytes()),
                Value::Ratio(above, below) => (5, 1, words(&[above, below])),
                Value::Texts(_) => unreachable!(),
            };
            if bytes.len() > 4 {
                bytes = words(&[append(&mut file, &bytes)]);
            }
            bytes.resize(4, 0);
            entries.extend([words(&[u32::from(tag) | kind << 16, count as u32]), bytes].concat());
        }
        let start = append(&mut file, &entries);
        file[link..link + 4].copy_from_slice(&start.to_le_bytes());
        link = append(&mut file, &[0; 4]) as usize;
    }
    file
}
