//! Focal planes in TIFF. Those of DICOM and OME-TIFF are tested with their formats.

use crate::support::*;

#[test]
fn each_tile_comes_from_the_plane_in_which_it_is_sharpest() {
    let plane = |sharp_column| {
        Directory::raw(128, 64, 64, move |x, y| if x / 64 == sharp_column { section(x, y) } else { blurred(x, y) })
    };
    for description in ["Aperio|MPP = 0.5", ""] {
        let planes = [2, 1, 0].map(|column| plane(column).describe(description).clone());
        assert!(pixels(&save(&planes).open()) == picture(128, 64, section), "{description}");
    }
}

#[test]
fn a_sharper_page_of_another_picture_is_no_focal_plane() {
    let mask = Directory::raw(64, 64, 64, |x, y| [if in_cell(x, y, 23, 7.0) { 255 } else { 0 }; 3]);
    assert!(pixels(&save(&[Directory::raw(64, 64, 64, section), mask]).open()) == picture(64, 64, section));
}

#[test]
fn an_imagej_z_stack_is_one_picture() {
    let page = |paint| Directory::raw(256, 256, 256, paint).describe("ImageJ=1.54\nslices=2\nspacing=1").in_strips(256);
    let slide = save(&[page(blurred as fn(u32, u32) -> Rgb), page(section)]).open();
    assert!(pixels(&slide) == picture(256, 256, section) && slide.info().unread_scans == 0);
}
