//! Plain images.

use image::DynamicImage;
use lungscope_slide::{DropReason, Format, MicronsPerPixel, Slide, TilePlan, TissueMode};
use tiff::tags::Tag;

use crate::support::*;

fn png(width: u32, height: u32, paint: impl Fn(u32, u32) -> Rgb) -> Saved {
    Saved::by("a.png", |path| picture(width, height, paint).save(path).unwrap())
}

#[test]
fn a_picture_no_larger_than_a_tile_is_one_tile() {
    for (width, height) in [(224, 224), (256, 256), (200, 90), (1, 1)] {
        let read = png(width, height, section).read(&tiling(TissueMode::Section)).unwrap();
        assert_eq!(read.tiles.values().map(Vec::len).collect::<Vec<_>>(), [256 * 256 * 3]);
        assert!(read.plan.scale_assumed() && read.plan.achieved_mpp().0 == 0.5);
    }
}

#[test]
fn only_glass_or_black_drops_a_picture_that_is_one_tile() {
    let outcome = |paint: fn(u32, u32) -> Rgb| {
        png(224, 224, paint).read(&tiling(TissueMode::Section)).unwrap().counts.cells().next().unwrap().2
    };
    assert_eq!(outcome(|_, _| GLASS), Err(DropReason::Glass));
    assert_eq!(outcome(|_, _| [214, 210, 196]), Err(DropReason::Glass));
    assert_eq!(outcome(|_, _| [0; 3]), Err(DropReason::Black));
    assert_eq!(outcome(|x, y| if x < 12 { section(x, y) } else { GLASS }), Ok(()));
    assert_eq!(outcome(|_, _| [200, 40, 50]), Ok(()));
}

#[test]
fn a_larger_picture_gets_overlapping_tiles_for_a_wide_remainder_only() {
    let file = png(500, 600, section);
    let read = file.read(&tiling(TissueMode::Section)).unwrap();
    assert_eq!(read.tiles.keys().copied().collect::<Vec<_>>(), [(0, 0), (0, 256), (244, 0), (244, 256)]);
    assert!(read.tiles[&(244, 256)] == *picture(256, 256, |x, y| section(244 + x, 256 + y)).as_raw());

    let scaled = Slide::open(&file.0, Some(MicronsPerPixel(1.0))).unwrap();
    let plan = TilePlan::new(&scaled, &tiling(TissueMode::Section)).unwrap();
    assert_eq!((plan.side_level0(), plan.scale_assumed()), (128, false));
}

#[test]
fn sixteen_bit_rgba_and_grey_pictures_are_read_whatever_their_extension() {
    let colour = DynamicImage::from(picture(256, 256, section));
    let kinds = [colour.to_rgb16().into(), colour.to_rgba8().into(), colour.to_luma16().into(), colour.grayscale()];
    for (kind, format) in [(image::ImageFormat::Png, Format::Png), (image::ImageFormat::Tiff, Format::StrippedTiff)] {
        for image in &kinds {
            let file = Saved::by("misnamed.jpg", |path| image.save_with_format(path, kind).unwrap());
            assert_eq!(file.open().info().format, format);
            assert!(file.read(&tiling(TissueMode::Section)).unwrap().tiles[&(0, 0)] == *image.to_rgb8().as_raw());
        }
    }
}

#[test]
fn transparent_areas_are_dropped_whatever_colour_they_hide() {
    let image = image::RgbaImage::from_fn(768, 256, |x, y| {
        let [r, g, b] = if x < 512 { section(x, y) } else { [0; 3] };
        [r, g, b, if x < 256 { 255 } else { 0 }].into()
    });
    let counts =
        Saved::by("a.png", |path| image.save(path).unwrap()).read(&tiling(TissueMode::Section)).unwrap().counts;
    assert_eq!((counts.kept(), counts.dropped()), (1, [(DropReason::Transparent, 2)].into()));
}

#[test]
fn a_scale_in_exif_data_is_read() {
    let mut tags = Directory::default();
    tags.number(Tag::ResolutionUnit, 3).set(Tag::XResolution, Value::Ratio(40_000, 1));
    let mut bytes = Vec::new();
    let mut encoder = jpeg_encoder::Encoder::new(&mut bytes, 85);
    encoder.add_exif_metadata(&tiff(&[tags])).unwrap();
    encoder.encode(&picture(16, 16, section), 16, 16, jpeg_encoder::ColorType::Rgb).unwrap();
    assert_eq!(Saved::bytes("a.jpg", &bytes).open().info().stated_mpp, Some(MicronsPerPixel(0.25)));
}
