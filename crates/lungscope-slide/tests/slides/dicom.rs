//! DICOM slides, from a writer that will write anything.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lungscope_dicom::{Tag, tags, uids};
use lungscope_slide::{MicronsPerPixel, Slide, is_dicom_slide, one_per_slide, slide_files};

use crate::support::*;

fn element(Tag(group, number): Tag, vr: &str, value: &[u8]) -> Vec<u8> {
    let length = value.len().next_multiple_of(2);
    let header = match vr {
        "" => (length as u32).to_le_bytes().to_vec(),
        "SQ" | "OB" | "OV" => [vr.as_bytes(), &[0, 0], &(length as u32).to_le_bytes()].concat(),
        _ => [vr.as_bytes(), &(length as u16).to_le_bytes()].concat(),
    };
    [&group.to_le_bytes()[..], &number.to_le_bytes(), &header, value, &[0][..length - value.len()]].concat()
}

fn item(value: &[u8]) -> Vec<u8> {
    element(Tag(0xFFFE, 0xE000), "", value)
}

#[derive(Clone, Copy, PartialEq)]
enum Table {
    Empty,
    Basic,
    Extended,
}

#[derive(Clone)]
struct Instance {
    elements: BTreeMap<Tag, Vec<u8>>,
    frames: Vec<Vec<u8>>,
    /// How frames are found, if they are JPEG. Each is in two fragments.
    table: Option<Table>,
}

impl Instance {
    /// An uncompressed level in tiles of 16 px.
    fn level(width: u32, height: u32, mpp: f64) -> Self {
        let frames = Directory::raw(width, height, 16, section).tiles;
        let mut level = Self { elements: BTreeMap::new(), frames, table: None };
        level
            .text(tags::IMAGE_TYPE, if mpp == 0.5 { r"ORIGINAL\PRIMARY\VOLUME\NONE" } else { r"D\P\VOLUME\RESAMPLED" });
        level.text(tags::SOP_CLASS_UID, uids::VL_WHOLE_SLIDE_MICROSCOPY_IMAGE_STORAGE);
        level.text(tags::PATIENT_NAME, "Secret").text(tags::SERIES_INSTANCE_UID, "1.2");
        level.text(tags::DIMENSION_ORGANIZATION_TYPE, "TILED_FULL").text(tags::PHOTOMETRIC_INTERPRETATION, "RGB");
        level.number(tags::ROWS, 16).number(tags::COLUMNS, 16).number(tags::SAMPLES_PER_PIXEL, 3);
        level.number(tags::TOTAL_PIXEL_MATRIX_COLUMNS, width).number(tags::TOTAL_PIXEL_MATRIX_ROWS, height);
        let spacing = element(tags::PIXEL_SPACING, "DS", format!(r"{0}\{0}", mpp / 1000.0).as_bytes());
        let measures = element(tags::PIXEL_MEASURES_SEQUENCE, "SQ", &item(&spacing));
        level.number(tags::BITS_ALLOCATED, 8).set(tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE, "SQ", &item(&measures));
        level
    }

    fn jpeg(mut self, table: Table) -> Self {
        for frame in &mut self.frames {
            *frame = jpeg(&image::RgbImage::from_raw(16, 16, frame.clone()).unwrap());
        }
        self.text(tags::PHOTOMETRIC_INTERPRETATION, "YBR_FULL_422").table = Some(table);
        self
    }

    /// Keeps the frames at these pixels, counted from 1, in this order.
    fn sparse(mut self, columns: i32, positions: &[[i32; 2]]) -> Self {
        let frame = |[x, y]: &[i32; 2]| self.frames[(y / 16 * columns + x / 16) as usize % self.frames.len()].clone();
        self.frames = positions.iter().map(frame).collect();
        let group = |[x, y]: &[i32; 2]| {
            let column = element(tags::COLUMN_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX, "SL", &x.to_le_bytes());
            let row = element(tags::ROW_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX, "SL", &y.to_le_bytes());
            item(&element(tags::PLANE_POSITION_SLIDE_SEQUENCE, "SQ", &item(&[column, row].concat())))
        };
        let groups: Vec<u8> = positions.iter().flat_map(group).collect();
        self.set(tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE, "SQ", &groups);
        self.with(tags::DIMENSION_ORGANIZATION_TYPE, "TILED_SPARSE")
    }

    /// Lies so many millimetres along the glass.
    fn at(mut self, millimetres: f64) -> Self {
        let offset = element(tags::X_OFFSET_IN_SLIDE_COORDINATE_SYSTEM, "DS", millimetres.to_string().as_bytes());
        self.set(tags::TOTAL_PIXEL_MATRIX_ORIGIN_SEQUENCE, "SQ", &item(&offset));
        self
    }

    fn painted(mut self, colour: Rgb) -> Self {
        self.frames.fill(colour.repeat(16 * 16));
        self
    }

    fn set(&mut self, tag: Tag, vr: &str, value: &[u8]) -> &mut Self {
        self.elements.insert(tag, element(tag, vr, value));
        self
    }

    fn text(&mut self, tag: Tag, text: &str) -> &mut Self {
        self.set(tag, "LO", text.as_bytes())
    }

    fn number(&mut self, tag: Tag, number: u32) -> &mut Self {
        self.set(tag, "UL", &number.to_le_bytes())
    }

    fn with(&self, tag: Tag, text: &str) -> Self {
        self.clone().text(tag, text).clone()
    }

    fn bytes(&self) -> Vec<u8> {
        let syntax = if self.table.is_some() { uids::JPEG_BASELINE8_BIT } else { uids::EXPLICIT_VR_LITTLE_ENDIAN };
        let mut all = self.clone();
        all.set(tags::TRANSFER_SYNTAX_UID, "UI", syntax.as_bytes());
        all.text(tags::NUMBER_OF_FRAMES, &self.frames.len().to_string());
        let mut pixels = element(tags::PIXEL_DATA, "OB", &self.frames.concat());
        if let Some(table) = self.table {
            let mut offsets = Vec::new();
            let mut fragments = Vec::new();
            for frame in &self.frames {
                offsets.extend(&(fragments.len() as u64).to_le_bytes()[..if table == Table::Basic { 4 } else { 8 }]);
                fragments.extend([item(&frame[..100]), item(&frame[100..])].concat());
            }
            if table == Table::Extended {
                all.set(tags::EXTENDED_OFFSET_TABLE, "OV", &offsets);
            }
            let basic = item(if table == Table::Basic { &offsets } else { &[] });
            pixels = [&pixels[..8], &[255; 4], &basic, &fragments, &element(Tag(0xFFFE, 0xE0DD), "", &[])].concat();
        }
        [vec![0; 128], b"DICM".to_vec(), all.elements.into_values().flatten().collect(), pixels].concat()
    }
}

/// A folder of files named 0, 1, 2 and so on.
fn folder(instances: &[Instance]) -> Saved {
    Saved::by("case", |folder| {
        std::fs::create_dir(folder).unwrap();
        for (name, instance) in instances.iter().enumerate() {
            std::fs::write(folder.join(name.to_string()), instance.bytes()).unwrap();
        }
    })
}

fn label() -> Instance {
    Instance::level(96, 80, 0.25).with(tags::IMAGE_TYPE, r"ORIGINAL\PRIMARY\LABEL\NONE")
}

fn downsamples(path: &Path) -> Vec<f64> {
    Slide::open(path, None).unwrap().info().levels.iter().map(|level| level.downsample).collect()
}

#[test]
fn a_folder_or_any_file_of_its_series_is_the_same_slide() {
    // The last level is padded to whole tiles.
    let all = [Instance::level(24, 20, 1.0), label(), Instance::level(48, 40, 0.5), Instance::level(16, 16, 2.0)];
    let saved = folder(&all);
    let files: Vec<PathBuf> = (0..4).map(|name| saved.0.join(name.to_string())).collect();
    for path in files.iter().chain([&saved.0]) {
        let slide = Slide::open(path, None).unwrap();
        assert_eq!((downsamples(path), slide.info().stated_mpp), (vec![1.0, 2.0, 4.0], Some(MicronsPerPixel(0.5))));
        assert!(pixels(&slide) == picture(48, 40, section));
        assert_eq!(slide_files(path), [2, 0, 3].map(|at| files[at].clone()));
    }
    assert_eq!(one_per_slide(files), std::slice::from_ref(&saved.0));
}

#[test]
fn slides_that_share_a_folder_stay_apart() {
    let base = Instance::level(32, 32, 0.5);
    let reduced = Instance::level(16, 16, 1.0);
    let ct = base.with(tags::SOP_CLASS_UID, uids::CT_IMAGE_STORAGE);
    let saved = folder(&[reduced, base.clone(), base.with(tags::SERIES_INSTANCE_UID, "1.3"), ct]);
    let files: Vec<PathBuf> = (0..4).map(|name| saved.0.join(name.to_string())).collect();
    assert_eq!(files.iter().map(|file| is_dicom_slide(file)).collect::<Vec<_>>(), [true, true, true, false]);
    assert_eq!(one_per_slide(files.clone()), files[1..]);
    assert_eq!([downsamples(&files[0]), downsamples(&files[2])], [vec![1.0, 2.0], vec![1.0]]);
    assert_unopened(&saved.0, "several DICOM slides");
    assert_unopened(&files[3], "not a slide");
}

#[test]
fn frames_are_found_with_either_table_or_none() {
    let read = |table| pixels(&folder(&[Instance::level(48, 40, 0.5).jpeg(table)]).open());
    let found = read(Table::Empty);
    let expected = picture(48, 40, section);
    assert!(
        found.iter().zip(expected.iter()).map(|(a, b)| usize::from(a.abs_diff(*b))).sum::<usize>() < 10 * found.len()
    );
    assert!(read(Table::Basic) == found && read(Table::Extended) == found);
}

#[test]
fn sparse_tiles_lie_where_they_say_and_the_rest_is_glass() {
    let slide = folder(&[Instance::level(48, 32, 0.5).sparse(3, &[[33, 17], [1, 17], [17, 1]])]).open();
    assert!(
        pixels(&slide) == picture(48, 32, |x, y| if (x / 16 + y / 16) % 2 == 1 { section(x, y) } else { [255; 3] })
    );
}

#[test]
fn the_far_corner_of_a_very_large_slide_is_read() {
    let mut level = Instance::level(16, 16, 0.5);
    level.number(tags::ROWS, 250).number(tags::COLUMNS, 250).frames = vec![picture(250, 250, section).into_raw()];
    level.number(tags::TOTAL_PIXEL_MATRIX_COLUMNS, 250_000).number(tags::TOTAL_PIXEL_MATRIX_ROWS, 250_000);
    let slide = folder(&[level.sparse(0, &[[249_751; 2]])]).open();
    assert!(slide.read_region([249_750; 2], [250; 2], [250; 2]).unwrap() == picture(250, 250, section));
}

#[test]
fn a_level_may_be_split_among_files_and_needs_them_all() {
    let part = |frames: std::ops::Range<usize>| {
        let mut part = Instance::level(48, 40, 0.5).with(tags::CONCATENATION_UID, "1.9");
        part.text(tags::SOP_INSTANCE_UID, &frames.start.to_string());
        part.number(tags::CONCATENATION_FRAME_OFFSET_NUMBER, frames.start as u32).frames =
            part.frames[frames.clone()].to_vec();
        part
    };
    assert!(pixels(&folder(&[part(4..9), part(0..4)]).open()) == picture(48, 40, section));
    assert_unopened(&folder(&[part(0..4)]).0, "lacks some of its tiles");
}

#[test]
fn sparse_files_of_one_level_are_joined_without_a_concatenation() {
    let part = |x| Instance::level(32, 16, 0.5).sparse(2, &[[x, 1]]);
    assert!(pixels(&folder(&[part(1), part(17)]).open()) == picture(32, 16, section));
}

#[test]
fn scans_of_other_places_lie_side_by_side_each_with_its_own_levels() {
    let first = [200, 100, 150];
    let second = [90, 40, 130];
    let scan = |side, mpp, place, colour| Instance::level(side, side, mpp).at(place).painted(colour);
    for others in [
        vec![scan(64, 0.5, 15.0, second), scan(32, 1.0, 15.0, second)],
        vec![scan(64, 0.5, 15.0, second)],
        vec![scan(32, 1.0, 15.0, second).with(tags::IMAGE_TYPE, r"ORIGINAL\PRIMARY\VOLUME\NONE")],
    ] {
        let slide = folder(&[vec![scan(64, 0.5, 5.0, first)], others, vec![scan(32, 1.0, 5.0, first)]].concat()).open();
        let expected = |x| {
            if x < 64 {
                first
            } else if x < 512 {
                [255; 3]
            } else {
                second
            }
        };
        assert!(pixels(&slide) == picture(576, 64, |x, _| expected(x)));
        assert!(slide.overview(288).unwrap() == picture(288, 32, |x, _| expected(2 * x)));
    }
    // Another focal plane is no other place.
    let planes = folder(&[scan(64, 0.5, 5.0, first), scan(64, 0.5, 5.0, second)]).open();
    assert!(pixels(&planes) == picture(64, 64, |_, _| first));
}

#[test]
fn bad_series_are_refused() {
    let good = Instance::level(32, 32, 0.5);
    let sized = |side| good.with(tags::TOTAL_PIXEL_MATRIX_COLUMNS, side).with(tags::TOTAL_PIXEL_MATRIX_ROWS, side);
    let nested = (0..40).fold(Vec::new(), |inner, _| item(&element(tags::PIXEL_MEASURES_SEQUENCE, "SQ", &inner)));
    for (instance, expected) in [
        (label(), "no scan"),
        (good.with(tags::SAMPLES_PER_PIXEL, "1"), "fluorescence"),
        (good.with(tags::BITS_ALLOCATED, "16"), "8-bit"),
        (good.with(tags::PLANAR_CONFIGURATION, "1"), "cannot be read"),
        (good.with(tags::ROWS, "0"), "no size"),
        (good.with(tags::ROWS, "5000"), "the limit is 4096"),
        (good.with(tags::DIMENSION_ORGANIZATION_TYPE, "TILED_SPARSE"), "where each tile lies"),
        (good.clone().sparse(2, &[[1, 1], [15, 1]]), "off its grid"),
        (good.clone().set(tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE, "SQ", &nested).clone(), "32 deep"),
        (sized("64"), "lacks some of its tiles"),
        (sized("30000"), "the limit of 2500000"),
        (sized("1000001"), "the limit is 1000000"),
    ] {
        assert_unopened(&folder(&[instance]).0, expected);
    }
}

#[test]
fn a_series_is_whole_only_with_its_finest_level_and_all_its_bytes() {
    for table in [Table::Empty, Table::Basic] {
        let levels = [Instance::level(32, 32, 0.5).jpeg(table), Instance::level(16, 16, 1.0)];
        let saved = folder(&levels);
        let bytes = levels[0].bytes();
        assert!(Slide::check_whole(&saved.0).is_ok());
        for length in (0..bytes.len() - 12).step_by(23) {
            // Cut short, and then at its full length before it has its bytes.
            for padding in [0, bytes.len() - length] {
                overwrite(&saved.0.join("0"), &[&bytes[..length], &vec![0; padding]].concat());
                assert!(Slide::check_whole(&saved.0).is_err(), "{length} {padding}");
            }
        }
    }
}

#[test]
fn corrupt_files_never_panic() {
    let level = Instance::level(32, 16, 0.5);
    let sparse = level.clone().sparse(2, &[[17, 1], [1, 1]]);
    for instance in [sparse, level.clone().jpeg(Table::Basic), level.jpeg(Table::Extended)] {
        let bytes = instance.bytes();
        mutate(&bytes, 128..bytes.len() - instance.frames.concat().len() + 20);
    }
}

/// A level of 4 × 4 tiles, of which the file holds those with these numbers.
fn sparse_part(tiles: impl IntoIterator<Item = i32>) -> Instance {
    let positions: Vec<_> = tiles.into_iter().map(|tile| [tile % 4 * 16 + 1, tile / 4 * 16 + 1]).collect();
    Instance::level(64, 64, 0.5).sparse(4, &positions)
}

#[test]
fn a_level_that_was_cut_into_solid_parts_needs_every_one() {
    let by_rows: Vec<_> = (0..4).map(|row| sparse_part(4 * row..4 * row + 4)).collect();
    let by_columns: Vec<_> = (0..4).map(|column| sparse_part((column..16).step_by(4))).collect();
    let by_blocks: Vec<_> = [0, 2, 8, 10].map(|corner| sparse_part([0, 1, 4, 5].map(|tile| corner + tile))).into();
    for parts in [by_rows, by_columns, by_blocks] {
        assert!(pixels(&folder(&parts).open()) == picture(64, 64, section));
        for lost in 0..4 {
            assert_unopened(&folder(&[&parts[..lost], &parts[lost + 1..]].concat()).0, "lacks some of its files");
        }
    }
    // These leave out glass.
    for parts in [[sparse_part([1, 2, 5]), sparse_part([9, 10, 11, 14])], [sparse_part(1..8), sparse_part(8..16)]] {
        assert_eq!(pixels(&folder(&parts).open()).get_pixel(0, 0).0, [255; 3]);
    }
}

#[test]
fn a_sparse_concatenation_needs_every_part_though_it_states_no_total() {
    let part = |(number, tiles): (u32, &[i32])| {
        let mut part = sparse_part(tiles.iter().copied()).with(tags::CONCATENATION_UID, "1.9");
        part.number(tags::CONCATENATION_FRAME_OFFSET_NUMBER, 3 * number);
        part
    };
    let parts: Vec<_> = (0..).zip([&[0, 2, 5][..], &[6, 8, 11], &[13, 15]]).map(part).collect();
    assert_eq!(pixels(&folder(&parts).open()).get_pixel(63, 63).0, section(63, 63));
    for lost in 0..3 {
        assert_unopened(&folder(&[&parts[..lost], &parts[lost + 1..]].concat()).0, "lacks some of its files");
    }
    assert_unopened(&folder(&parts[..1]).0, "lacks some of its files");
}

#[test]
fn the_files_of_a_level_may_differ_in_their_coding() {
    let slide = folder(&[sparse_part(0..8), sparse_part(8..16).jpeg(Table::Basic)]).open();
    assert!(mean_error(&pixels(&slide), &picture(64, 64, section)) < 5.0);
}

#[test]
fn the_sharpest_focal_plane_is_read_from_one_file_or_several() {
    let sharp = Instance::level(32, 16, 0.5);
    let soft = Instance { frames: Directory::raw(32, 16, 16, blurred).tiles, ..sharp.clone() };
    let frames = [&soft, &sharp, &soft].map(|plane| plane.frames.clone()).concat();
    let full = Instance { frames: frames.clone(), ..sharp.clone() };
    let sparse = Instance { frames, ..sharp.clone().sparse(2, &[[1, 1], [17, 1]].repeat(3)) };
    for files in [vec![full], vec![sparse], vec![soft, sharp]] {
        assert!(pixels(&folder(&files).open()) == picture(32, 16, section));
    }
}

#[test]
fn the_scale_is_read_wherever_it_is_stated() {
    let mut bare = Instance::level(32, 32, 0.5);
    bare.elements.remove(&tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE);
    for level in [bare.with(tags::PIXEL_SPACING, r"0.00025\0.00025"), bare.with(tags::IMAGED_VOLUME_WIDTH, "0.008")] {
        assert_eq!(folder(&[level]).open().info().stated_mpp, Some(MicronsPerPixel(0.25)));
    }
}

#[test]
fn a_reduction_that_repeats_the_spacing_of_the_scan_is_no_second_scan() {
    let reduced = Instance::level(32, 32, 0.5).with(tags::IMAGE_TYPE, r"DERIVED\PRIMARY\VOLUME\RESAMPLED");
    let saved = folder(&[Instance::level(64, 64, 0.5), reduced]);
    assert_eq!((saved.open().info().width, downsamples(&saved.0)), (64, vec![1.0, 2.0]));
}

#[test]
fn without_an_image_type_only_tiled_images_are_levels() {
    let untyped = |level: Instance| level.with(tags::IMAGE_TYPE, "");
    let slide = folder(&[untyped(Instance::level(48, 32, 0.5)), untyped(Instance::level(16, 16, 0.5))]).open();
    assert!(pixels(&slide) == picture(48, 32, section));
}
