//! The codecs of converters, in tiles and in strips. JPEG 2000 is compared with its encoders in `reference/`.

use lungscope_slide::Slide;
use tiff::tags::Tag;

use crate::support::*;

type Encode = fn(&[u8], [u32; 2]) -> Vec<u8>;

fn webp(rgb: &[u8], [width, height]: [u32; 2]) -> Vec<u8> {
    let mut bytes = Vec::new();
    image_webp::WebPEncoder::new(&mut bytes).encode(rgb, width, height, image_webp::ColorType::Rgb8).unwrap();
    bytes
}

fn zstd(rgb: &[u8], _: [u32; 2]) -> Vec<u8> {
    ruzstd::encoding::compress_to_vec(rgb, ruzstd::encoding::CompressionLevel::Fastest)
}

fn pack_bits(rgb: &[u8], _: [u32; 2]) -> Vec<u8> {
    let pack = |chunk: &[u8]| match chunk {
        [first, rest @ ..] if rest.iter().all(|value| value == first) => {
            vec![128, (rest.len() as u8).wrapping_neg(), *first]
        }
        _ => [&[chunk.len() as u8 - 1], chunk].concat(),
    };
    rgb.chunks(24).flat_map(pack).collect()
}

const CODECS: [(u32, Encode); 3] = [(50001, webp), (50000, zstd), (32773, pack_bits)];

fn paint(x: u32, y: u32) -> Rgb {
    if x < 16 { [240; 3] } else { section(x, y) }
}

fn tiled(code: u32, encode: Encode) -> Directory {
    let mut directory = Directory::raw(40, 24, 16, paint);
    directory.number(Tag::Compression, code).tiles.iter_mut().for_each(|tile| *tile = encode(tile, [16; 2]));
    directory
}

#[test]
fn tiles_and_strips_give_the_picture() {
    let expected = picture(40, 24, paint);
    for (code, encode) in CODECS {
        assert!(pixels(&tiled(code, encode).save().open()) == expected, "{code}");
        // The last strip is short.
        let mut strips = tiled(code, encode).describe("").in_strips(10);
        strips.tiles = expected.chunks(3 * 40 * 10).map(|rgb| encode(rgb, [40, rgb.len() as u32 / 120])).collect();
        assert!(pixels(&strips.save().open()) == expected, "{code}");
    }
}

#[test]
fn a_slide_whose_last_tile_is_cut_short_is_not_whole_in_any_codec() {
    for (code, encode) in CODECS {
        let mut directory = tiled(code, encode);
        let last = directory.tiles.last_mut().unwrap();
        last.truncate(last.len() * 2 / 3);
        assert!(Slide::check_whole(&directory.save().0).is_err(), "{code}");
    }
}

#[test]
fn corrupt_tiles_and_strips_never_panic() {
    for (code, encode) in CODECS {
        let bytes = tiff(&[tiled(code, encode)]);
        mutate(&bytes, 8..bytes.len());
    }
    let bytes = tiff(&[Directory::raw(16, 16, 16, section).describe("").in_strips(16)]);
    mutate(&bytes, 8 + 768..bytes.len());
}
