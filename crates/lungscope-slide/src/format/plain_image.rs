//! PNG, JPEG and stripped TIFF. These have no tiles, so they are decoded whole, once, on first use.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::sync::{Arc, OnceLock};

use image::{DynamicImage, ImageError, ImageFormat, ImageReader};

use super::SlideContents;
use super::tiff_file::TiffFile;
use crate::codec::{BitDepth, jpeg, jpeg_markers};
use crate::level::{Decoded, Level, TileStore};
use crate::pixels::{Pixels, WHITE};
use crate::{Format, LevelInfo, MicronsPerPixel, SlideProblem, scale};

const MAX_PIXELS: u64 = 50_000_000;
const MAX_STACK_PIXELS: u64 = 250_000_000;
const MAX_JPEG_BYTES: u64 = 200 << 20;
/// Enough of a JPEG file for its EXIF data and the segments that may come before it.
const JPEG_HEAD_BYTES: u64 = 1 << 17;
/// Film scanners and editors write up to 9,600 dpi, or 2.6 µm/px, into EXIF. A microscope's scale is finer.
const COARSEST_EXIF_MPP: f64 = 2.6;
/// The picture is served in squares of this side, like any other level.
const TILE: usize = 256;

pub(super) fn open_png(file: File) -> Result<SlideContents, SlideProblem> {
    let reader = png::Decoder::new(BufReader::new(&file)).read_info().map_err(SlideProblem::damaged)?;
    let (width, height) = reader.info().size();
    let stated = reader.info().pixel_dims.filter(|dims| dims.unit == png::Unit::Meter);
    let resolution = stated.map_or([0, 0], |dims| [dims.xppu, dims.yppu]);
    let scale = resolution.map(|pixels| scale::from_resolution(pixels.into(), scale::MICRONS_PER_METRE));
    let size = checked_size([width, height])?;
    let level = level(size, "deflate", move || decode(&file, ImageFormat::Png));
    Ok(SlideContents::new(Format::Png, vec![level], scale))
}

pub(super) fn open_jpeg(file: File) -> Result<SlideContents, SlideProblem> {
    let file = Arc::new(file);
    let head = read_start(&file, JPEG_HEAD_BYTES)?;
    let mut scale = jfif_scale(&head);
    if scale[0].is_none() {
        scale = exif_scale(&file, &head).unwrap_or_default();
    }
    let size = checked_size(jpeg::size(from_start(&file)?).map_err(SlideProblem::damaged)?)?;
    let load = move || {
        let mut pixels = Pixels::default();
        let bytes = read_start(&file, MAX_JPEG_BYTES)?;
        jpeg::decode(&bytes, size.map(|side| side as usize), 1, &mut pixels).map_err(SlideProblem::Damaged)?;
        Ok(pixels)
    };
    Ok(SlideContents::new(Format::Jpeg, vec![level(size, "JPEG", load)], scale))
}

fn jfif_scale(head: &[u8]) -> [Option<MicronsPerPixel>; 2] {
    match *head {
        [_, _, 0xFF, 0xE0, _, _, b'J', b'F', b'I', b'F', 0, _, _, unit @ (1 | 2), x0, x1, y0, y1, ..] => {
            let unit = if unit == 1 { scale::MICRONS_PER_INCH } else { scale::MICRONS_PER_CENTIMETRE };
            [[x0, x1], [y0, y1]].map(|density| scale::from_resolution(u16::from_be_bytes(density).into(), unit))
        }
        _ => [None; 2],
    }
}

fn exif_scale(file: &Arc<File>, head: &[u8]) -> Option<[Option<MicronsPerPixel>; 2]> {
    let scale = TiffFile::embedded(file, head, jpeg_markers::exif_start(head)?)?.first().ok()?.scale().ok()?;
    scale[0].is_some_and(|scale| scale.0 < COARSEST_EXIF_MPP).then_some(scale)
}

/// A TIFF in strips whose samples our own codecs lack: CMYK, floating point, one bit or lossless YCbCr.
pub(super) fn other_tiff(file: File, size: [u32; 2]) -> Result<Level, SlideProblem> {
    let load = move || {
        let mut decoder = tiff::decoder::Decoder::new(from_start(&file)?)?;
        if !matches!(decoder.colortype(), Ok(tiff::ColorType::YCbCr(8))) {
            return decode(&file, ImageFormat::Tiff);
        }
        let mut pixels = Pixels::default();
        pixels.reshape(size[0] as usize, size[1] as usize);
        decoder.read_image_bytes(pixels.rgb.as_flattened_mut())?;
        pixels.convert_from_ycbcr();
        Ok(pixels)
    };
    Ok(level(size, "strips", load))
}

fn from_start(mut file: &File) -> Result<BufReader<&File>, SlideProblem> {
    file.rewind()?;
    Ok(BufReader::new(file))
}

fn read_start(file: &File, limit: u64) -> Result<Vec<u8>, SlideProblem> {
    let mut bytes = Vec::new();
    from_start(file)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn decode(file: &File, format: ImageFormat) -> Result<Pixels, SlideProblem> {
    let image = ImageReader::with_format(from_start(file)?, format).decode().map_err(|error| match error {
        ImageError::Unsupported(feature) => SlideProblem::Unsupported(format!("this kind of image ({feature})")),
        other => SlideProblem::damaged(other),
    })?;
    let width = image.width() as usize;
    let height = image.height() as usize;
    let (samples, channels) = samples_of(image);
    let mut pixels = Pixels::default();
    pixels.set_samples(width, height, &samples, channels, false);
    Ok(pixels)
}

/// Interleaved 8-bit samples, and how many make a pixel.
fn samples_of(image: DynamicImage) -> (Vec<u8>, usize) {
    let channels = usize::from(image.color().channel_count());
    let has_alpha = image.color().has_alpha();
    match image.as_flat_samples_u16().map(|words| words.samples) {
        Some(words) => {
            let depth = BitDepth::holding(BitDepth::brightest(words, channels));
            (words.iter().map(|&word| depth.to_8_bits(word)).collect(), channels)
        }
        None if has_alpha => (image.into_rgba8().into_raw(), 4),
        None => (image.into_rgb8().into_raw(), 3),
    }
}

/// Fails for a picture that is too large to hold in memory.
pub(super) fn checked_size([width, height]: [u32; 2]) -> Result<[u32; 2], SlideProblem> {
    match u64::from(width) * u64::from(height) {
        0 => Err(SlideProblem::damaged("the image has no size")),
        1..=MAX_PIXELS => Ok([width, height]),
        _ => {
            let limit = MAX_PIXELS / 1_000_000;
            let cause =
                format!("the image is {width} × {height} px, and without tiles the limit is {limit} megapixels");
            Err(SlideProblem::TooLarge(cause))
        }
    }
}

/// Fails if so many channels and focal planes of a picture are too large to hold in memory.
pub(super) fn check_stack([width, height]: [u32; 2], planes: u32) -> Result<(), SlideProblem> {
    if planes > 1 && u64::from(width) * u64::from(height) * u64::from(planes) > MAX_STACK_PIXELS {
        let limit = MAX_STACK_PIXELS / 1_000_000;
        return Err(SlideProblem::TooLarge(format!(
            "its {planes} planes in strips have over {limit} megapixels together"
        )));
    }
    Ok(())
}

/// The picture that `load` gives, as a level.
pub(super) fn level(
    [width, height]: [u32; 2],
    codec: &'static str,
    load: impl Fn() -> Result<Pixels, SlideProblem> + Send + Sync + 'static,
) -> Level {
    let store = Box::new(WholeImage { load, codec, size: [width as usize, height as usize], pixels: OnceLock::new() });
    Level { info: LevelInfo { width, height, downsample: 1.0 }, tile: [TILE as u32; 2], halves_quickly: false, store }
}

struct WholeImage<Load> {
    load: Load,
    codec: &'static str,
    size: [usize; 2],
    pixels: OnceLock<Result<Pixels, SlideProblem>>,
}

impl<Load: Fn() -> Result<Pixels, SlideProblem> + Send + Sync> TileStore for WholeImage<Load> {
    fn codec(&self) -> &'static str {
        self.codec
    }

    fn check_whole(&self) -> Result<(), SlideProblem> {
        self.check_tile([0, 0])
    }

    fn decode(&self, at: [u32; 2], shrink: u32, _: &mut Vec<u8>, out: &mut Pixels) -> Result<Decoded, SlideProblem> {
        let whole = match self.pixels.get_or_init(&self.load) {
            Ok(whole) if [whole.width, whole.height] == self.size => whole,
            Ok(_) => return Err(SlideProblem::damaged("its size changed while it was read")),
            Err(SlideProblem::Unsupported(what)) => return Err(SlideProblem::Unsupported(what.clone())),
            Err(SlideProblem::Damaged(cause)) => return Err(SlideProblem::damaged(cause)),
            Err(other) => return Err(SlideProblem::damaged(other)),
        };
        let origin = at.map(|index| index as usize * TILE);
        let size = [0, 1].map(|axis| TILE.min(self.size[axis] - origin[axis]));
        out.fill(TILE, TILE, WHITE);
        out.paste([0, 0], whole, origin, size);
        out.shrink(shrink as usize);
        Ok(Ok(()))
    }
}
