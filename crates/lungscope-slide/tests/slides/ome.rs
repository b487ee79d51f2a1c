//! OME-TIFF: which series is the slide, its scale and its colours.

use lungscope_slide::UnreadCause::OtherScan;
use lungscope_slide::{Format, MicronsPerPixel, Slide, TissueMode};
use tiff::tags::Tag;

use crate::support::*;

const HALF_MICRON: &str = "PhysicalSizeX='0.5' PhysicalSizeY='0.5'";

/// An `Image` of three colours whose first directory is `ifd`.
fn series(name: &str, [width, height]: [u32; 2], ifd: u32, attributes: &str, channels: &str) -> String {
    let pixels = format!("SizeX='{width}' SizeY='{height}' SizeC='3' {attributes} DimensionOrder='XYCZT'");
    format!("<Image Name='{name}'><Pixels {pixels}>{channels}<TiffData IFD='{ifd}'/></Pixels></Image>")
}

fn ome(series: &[String], directories: &[Directory]) -> Vec<u8> {
    let mut directories = directories.to_vec();
    for directory in &mut directories {
        directory.describe("");
    }
    directories[0].describe(&format!("<?xml version='1.0'?><OME Creator='Secret'>{}</OME>", series.concat()));
    tiff(&directories)
}

fn save(series: &[String], directories: &[Directory]) -> Saved {
    Saved::bytes("a.ome.tif", &ome(series, directories))
}

fn raw([width, height]: [u32; 2]) -> Directory {
    Directory::raw(width, height, 16, section)
}

/// One colour of a picture of 40 × 24 px.
fn grey(colour: usize, paint: fn(u32, u32) -> Rgb) -> Directory {
    let mut directory = Directory::raw(40, 24, 16, paint);
    for tile in &mut directory.tiles {
        *tile = tile.iter().copied().skip(colour).step_by(3).collect();
    }
    directory.number(Tag::SamplesPerPixel, 1).number(Tag::BitsPerSample, 8).number(Tag::PhotometricInterpretation, 1);
    directory
}

#[test]
fn the_scale_is_read_in_its_unit() {
    for (attributes, expected) in [
        ("PhysicalSizeX='0.25'", Some(0.25)),
        ("PhysicalSizeX='0.25' PhysicalSizeXUnit='&#181;m'", Some(0.25)),
        ("PhysicalSizeX='0,25' PhysicalSizeXUnit='μm'", Some(0.25)),
        ("PhysicalSizeX='250' PhysicalSizeXUnit='nm'", Some(0.25)),
        ("PhysicalSizeX='2.5E-4' PhysicalSizeXUnit='mm'", Some(0.25)),
        ("PhysicalSizeX='1' PhysicalSizeXUnit='pixel'", None),
        ("PhysicalSizeX='352.78'", None),
        ("PhysicalSizeX='NaN'", None),
        ("", None),
    ] {
        let slide = save(&[series("", [16, 16], 0, attributes, "")], &[raw([16, 16])]).open();
        let info = slide.info();
        assert_eq!((info.format, info.stated_mpp), (Format::OmeTiff, expected.map(MicronsPerPixel)), "{attributes}");
    }
}

#[test]
fn every_scan_is_read_and_the_label_is_never_a_level() {
    let all = [
        series("macro image", [200, 100], 0, "", ""),
        series("Label", [32, 16], 1, "", ""),
        series("label study.svs #1", [128, 64], 2, HALF_MICRON, ""),
        series("", [64, 32], 3, "", ""),
        series("second piece", [16, 8], 4, HALF_MICRON, ""),
    ];
    let label = |width, height| Directory::raw(width, height, 16, |_, _| [0; 3]);
    let slide = save(&all, &[label(200, 100), label(32, 16), raw([128, 64]), raw([64, 32]), raw([16, 8])]).open();
    assert_eq!(slide.info().levels.iter().map(|level| level.downsample).collect::<Vec<_>>(), [1.0, 2.0]);
    assert_eq!((slide.info().scans.len(), slide.info().unread_scans), (2, 0));
    let expected = |x, y| match (x, y) {
        (..128, _) => section(x, y),
        (512.., ..8) => section(x - 512, y),
        _ => [255; 3],
    };
    assert!(pixels(&slide) == picture(528, 64, expected));
}

#[test]
fn a_series_that_cannot_be_read_with_the_others_counts_as_unread() {
    let scan = series("", [256, 256], 0, HALF_MICRON, "");
    // One may be a label, and the other has too little detail.
    for attributes in ["", "PhysicalSizeX='1.9'"] {
        let file = save(&[scan.clone(), series("", [48, 16], 1, attributes, "")], &[raw([256, 256]), raw([48, 16])]);
        assert_eq!((file.open().info().width, file.open().info().unread_scans), (256, 1));
        let coverage = file.read(&tiling(TissueMode::Section)).unwrap().counts.coverage();
        assert_eq!((coverage.share_read(), coverage.unread_mm2.into_keys().collect()), (0.5, vec![OtherScan]));
    }
}

#[test]
fn colours_that_are_stored_apart_are_joined() {
    let expected = picture(40, 24, section);
    for (channels, order) in [
        ("", [0, 1, 2]),
        ("<Channel/><Channel Name='Channel 2'/><Channel Color='-1'/>", [0, 1, 2]),
        ("<Channel Name='Blue'/><Channel Name='Green'/><Channel Name='Red'/>", [2, 1, 0]),
        ("<Channel Color='16711935'/><Channel Color='65535'/><Channel Color='-16776961'/>", [1, 2, 0]),
    ] {
        let file = save(&[series("", [40, 24], 0, "", channels)], &order.map(|colour| grey(colour, section)));
        assert!(pixels(&file.open()) == expected, "{channels}");
    }
    let mut planar = raw([40, 24]);
    planar.number(Tag::PlanarConfiguration, 2).tiles = (0..3).flat_map(|colour| grey(colour, section).tiles).collect();
    assert!(pixels(&save(&[series("", [40, 24], 0, "", "")], &[planar]).open()) == expected);
}

#[test]
fn fluorescence_is_refused() {
    let bright = [0, 1, 2].map(|at| grey(at, section));
    let dark = [0, 1, 2].map(|at| grey(at, |_, _| [9, 30, 20]));
    for (channels, directories) in [
        ("<Channel Name='DAPI'/><Channel Name='FITC'/><Channel Name='Cy3'/>", &bright[..]),
        ("<Channel Name='Red' Fluor='Cy5'/><Channel Name='Green'/><Channel Name='Blue'/>", &bright),
        ("<Channel/>", &bright[..1]),
        ("", &dark),
        ("<Channel IlluminationType='Epifluorescence'/>", &[raw([40, 24])]),
    ] {
        assert_unopened(&save(&[series("", [40, 24], 0, "", channels)], directories).0, "fluorescence");
    }
}

#[test]
fn broken_or_endless_xml_is_refused() {
    let good = series("", [16, 16], 0, "", "");
    for (xml, expected) in [
        (good.replace("</Image>", "</Secret>"), "OME-XML is broken"),
        (good.replace("'16'", "'Secret'"), "OME-XML is broken"),
        (good.replace("IFD='0'", "IFD='1'"), "is missing"),
        ("<a>".repeat(40), "32 levels"),
        ("<Image/>".repeat(10_001), "10000 items"),
        (" ".repeat(16 << 20), "over 16 MB"),
    ] {
        assert_unopened(&save(&[xml], &[raw([16, 16])]).0, expected);
    }
}

#[test]
fn a_file_whose_xml_is_elsewhere_is_a_plain_tiled_tiff() {
    let file = save(&["<BinaryOnly MetadataFile='a.companion.ome'/>".into()], &[raw([16, 16])]);
    assert_eq!(Slide::open(&file.0, None).unwrap().info().format, Format::TiledTiff);
}

#[test]
fn corrupt_xml_never_panics() {
    let channels = "<Channel Name='R'/><Channel Color='16711935'/><Channel/><TiffData FirstC='2' IFD='2'/>";
    let all = [series("", [40, 24], 0, HALF_MICRON, channels), series("label", [20, 12], 3, "", "")];
    let bytes = ome(&all, &[grey(0, section), grey(1, section), grey(2, section), raw([20, 12])]);
    mutate(&bytes, 6 * 256..6 * 256 + all.concat().len() + 300);
}

#[test]
fn brightfield_may_name_a_dye_unless_its_pixels_are_dark() {
    let channel = "<Channel Name='TL Brightfield' Fluor='Dye1' IlluminationType='Transmitted'/>";
    let all = [series("", [40, 24], 0, "", channel)];
    assert!(pixels(&save(&all, &[raw([40, 24])]).open()) == picture(40, 24, section));
    assert_unopened(&save(&all, &[Directory::raw(40, 24, 16, |_, _| [9, 30, 20])]).0, "fluorescence");
}

#[test]
fn series_that_name_no_directory_lie_in_the_order_of_the_file() {
    let unplaced = |name, size, attributes| series(name, size, 0, attributes, "").replace("<TiffData IFD='0'/>", "");
    let all = [unplaced("label", [32, 32], ""), unplaced("", [40, 24], HALF_MICRON)];
    for scan in [vec![raw([40, 24])], (0..3).map(|colour| grey(colour, section)).collect()] {
        let slide = save(&all, &[vec![raw([32, 32])], scan].concat()).open();
        assert_eq!(slide.info().stated_mpp, Some(MicronsPerPixel(0.5)));
        assert!(pixels(&slide) == picture(40, 24, section));
    }
}

#[test]
fn one_file_of_several_has_the_scale_of_its_series() {
    let in_file = |name: &str| {
        let place = format!("<TiffData><UUID FileName='{name}'/></TiffData>");
        series("", [16, 16], 0, HALF_MICRON, "").replace("<TiffData IFD='0'/>", &place)
    };
    let slide = save(&[in_file("a.ome.tif"), in_file("b.ome.tif")], &[raw([16, 16])]).open();
    assert_eq!(slide.info().stated_mpp, Some(MicronsPerPixel(0.5)));
}

#[test]
fn the_sharpest_focal_plane_is_read_in_either_order_of_axes() {
    let stack = series("", [40, 24], 0, "SizeZ='2'", "");
    let paints = [blurred as fn(u32, u32) -> Rgb, section];
    let by_channel: Vec<_> = (0..6).map(|at| grey(at / 2, paints[at % 2])).collect();
    for (xml, directories) in [
        (stack.clone(), paints.map(|paint| Directory::raw(40, 24, 16, paint)).to_vec()),
        (stack.clone(), (0..6).map(|at| grey(at % 3, paints[at / 3])).collect()),
        (stack.replace("XYCZT", "XYZCT"), by_channel),
    ] {
        let found = pixels(&save(&[xml], &directories).open());
        assert!(mean_error(&found, &picture(40, 24, section)) < 1.0);
    }
}
