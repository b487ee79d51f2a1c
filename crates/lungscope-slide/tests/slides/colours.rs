//! Files whose tags and data disagree on colour, and samples of more than 8 bits.

use image::{DynamicImage, ImageFormat, RgbImage};
use jpeg_encoder::{ColorType, Encoder, SamplingFactor};
use lungscope_slide::{DeepZoom, Slide};
use tiff::tags::Tag;

use crate::support::*;

const SIDE: u32 = 64;
const RGB: u32 = 2;
const YCBCR: u32 = 6;

fn ycbcr(colour: Rgb) -> Rgb {
    let [red, green, blue] = colour.map(f32::from);
    let luma = 0.299 * red + 0.587 * green + 0.114 * blue;
    [luma, 128.0 + 0.564 * (blue - luma), 128.0 + 0.713 * (red - luma)].map(|value| value.round() as u8)
}

/// A JFIF file of these very components.
fn jfif(components: &[u8], kind: ColorType, sampling: SamplingFactor) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes, 98);
    encoder.set_sampling_factor(sampling);
    encoder.encode(components, SIDE as u16, SIDE as u16, kind).unwrap();
    bytes
}

fn without_jfif_marker(file: &[u8]) -> Vec<u8> {
    assert_eq!(&file[6..10], b"JFIF");
    [&file[..2], &file[20..]].concat()
}

fn stored(tiles: Vec<Vec<u8>>, photometric: u32) -> Directory {
    let mut directory = Directory::raw(SIDE, SIDE, SIDE, section);
    directory.describe("").number(Tag::Compression, 7).number(Tag::PhotometricInterpretation, photometric);
    directory.tiles = tiles;
    directory
}

#[track_caller]
fn assert_shows(directory: &Directory, expected: &RgbImage, tolerance: f32) {
    for layout in [directory.clone(), directory.in_strips(SIDE)] {
        let error = mean_error(&pixels(&layout.save().open()), expected);
        assert!(error <= tolerance, "off by {error}");
    }
}

#[test]
fn jpeg_tagged_rgb_shows_its_colours_however_it_was_coded() {
    let brown = |x, y| cells(x, y, [110, 70, 40], [200, 205, 225]);
    for paint in [section, brown, |_, _| GLASS] {
        let expected = picture(SIDE, SIDE, paint);
        let transformed = picture(SIDE, SIDE, |x, y| ycbcr(paint(x, y)));
        let rgb_coded = jfif(&expected, ColorType::Ycbcr, SamplingFactor::F_1_1);
        let subsampled = jfif(&transformed, ColorType::Ycbcr, SamplingFactor::F_2_2);
        let full = jfif(&transformed, ColorType::Ycbcr, SamplingFactor::F_1_1);
        for tile in [without_jfif_marker(&rgb_coded), rgb_coded, without_jfif_marker(&subsampled), subsampled, full] {
            assert_shows(&stored(vec![tile], RGB), &expected, 4.0);
        }
    }
}

#[test]
fn the_viewer_is_given_a_jpeg_that_states_its_true_colours() {
    let expected = picture(TILE, TILE, section);
    let mut tile = Vec::new();
    let mut encoder = Encoder::new(&mut tile, 98);
    encoder.set_sampling_factor(SamplingFactor::F_1_1);
    encoder.encode(&expected, TILE as u16, TILE as u16, ColorType::Ycbcr).unwrap();
    let mut directory = Directory::raw(TILE, TILE, TILE, section);
    directory.number(Tag::Compression, 7).tiles = vec![tile];
    let slide = directory.save().open();
    let served = DeepZoom::new(slide).tile(8, [0, 0]).unwrap().unwrap();
    assert!(mean_error(&pixels(&Saved::bytes("a.jpg", &served).open()), &expected) < 4.0);
}

#[test]
fn a_broken_tile_does_not_decide_the_colour_space() {
    let expected = picture(SIDE, SIDE, section);
    let tile = jfif(&expected, ColorType::Ycbcr, SamplingFactor::F_1_1);
    let broken = [&tile[..tile.len() / 2], &vec![0; tile.len()]].concat();
    let slide = stored(vec![tile, broken], RGB).number(Tag::ImageWidth, 2 * SIDE).save().open();
    assert!(mean_error(&slide.read_region([0; 2], [SIDE; 2], [SIDE; 2]).unwrap(), &expected) < 4.0);
}

#[test]
fn pixels_that_could_be_either_colour_space_are_refused() {
    let components = picture(SIDE, SIDE, |x, _| [3 * x as u8, (100 + 9 * x / 10) as u8, (100 + 9 * x / 10) as u8]);
    let file = stored(vec![jfif(&components, ColorType::Ycbcr, SamplingFactor::F_1_1)], RGB).save();
    assert_unopened(&file.0, "disagree on RGB or YCbCr");
}

#[test]
fn separate_planes_tagged_ycbcr_may_be_either() {
    let expected = picture(SIDE, SIDE, section);
    for components in [expected.clone(), picture(SIDE, SIDE, |x, y| ycbcr(section(x, y)))] {
        let plane = |colour: usize| {
            let samples: Vec<u8> = components.pixels().map(|pixel| pixel[colour]).collect();
            jfif(&samples, ColorType::Luma, SamplingFactor::F_1_1)
        };
        assert_shows(stored((0..3).map(plane).collect(), YCBCR).number(Tag::PlanarConfiguration, 2), &expected, 2.0);
    }
}

#[test]
fn a_camera_may_use_only_some_of_16_bits() {
    let expected = picture(SIDE, SIDE, section);
    for bits in [8, 10, 12, 14, 16] {
        let widen = |&value: &u8| (u32::from(value) * ((1 << bits) - 1) / 255) as u16;
        let words: Vec<u16> = expected.iter().map(widen).collect();
        let mut directory = stored(vec![words.iter().flat_map(|word| word.to_le_bytes()).collect()], RGB);
        directory.number(Tag::Compression, 1).set(Tag::BitsPerSample, Value::Numbers(vec![16; 3]));
        assert_shows(&directory, &expected, 0.0);

        let colour = DynamicImage::ImageRgb16(image::ImageBuffer::from_raw(SIDE, SIDE, words).unwrap());
        for image in [colour.to_rgba16().into(), colour] {
            for format in [ImageFormat::Png, ImageFormat::Tiff] {
                let file = Saved::by("a", |path| image.save_with_format(path, format).unwrap());
                assert!(pixels(&file.open()) == expected, "{bits} bits in {format:?}");
            }
        }
    }
}

#[test]
fn a_valid_file_that_is_not_decoded_is_unsupported_and_not_damaged() {
    let mut jpeg_xl = stored(vec![vec![0xFF, 0x0A]], RGB);
    jpeg_xl.number(Tag::Compression, 50002);
    for layout in [jpeg_xl.clone(), jpeg_xl.in_strips(SIDE)] {
        let message = Slide::check_whole(&layout.save().0).unwrap_err().to_string();
        assert!(message.contains("cannot be read") && !message.contains("damaged"), "{message}");
    }
}
