//! Pictures of a scan in radiological orientation: the crop, and where it lies in the chest.

use image::imageops::{FilterType, overlay, resize};
use image::{DynamicImage, GrayImage, Rgb, RgbImage};
use lungscope_ct::{Plane, Scan, Section};
use lungscope_report::ChestView;

use super::Lesion;
use crate::base::error::Result;
use crate::recipe::CtViews;

const CHEST_SIDE: usize = 512;
const MARK: Rgb<u8> = Rgb([255, 190, 40]);

pub(crate) fn grey(section: &Section, settings: &CtViews) -> GrayImage {
    let pixels = section.grey(settings.lowest_hu, settings.highest_hu);
    GrayImage::from_vec(section.width as u32, section.height as u32, pixels).expect("a section fills its size")
}

/// The whole scan in one plane through the seed. `side_mm` is that of the crop.
pub(crate) fn chest(scan: &Scan, lesion: &Lesion, plane: Plane, side_mm: f64) -> Result<ChestView> {
    let (section, view) = scan.overview(plane, lesion.seed, CHEST_SIDE)?;
    Ok(ChestView {
        plane: plane.to_string(),
        picture: DynamicImage::from(grey(&section, &CtViews::default())).into_rgb8(),
        seed: view.pixel(lesion.seed).map(|centre| centre + 0.5),
        side: side_mm / view.spacing_mm(),
        sides: match plane {
            Plane::Axial => ["R", "A", "L", "P"],
            Plane::Coronal => ["R", "S", "L", "I"],
            Plane::Sagittal => ["A", "S", "P", "I"],
        },
    })
}

/// The axial slice with the crop marked, beside the first view enlarged.
pub(crate) fn preview(scan: &Scan, lesion: &Lesion, side_mm: f64) -> Result<RgbImage> {
    let ChestView { picture, seed, side, .. } = chest(scan, lesion, Plane::Axial, side_mm)?;
    let (width, height) = picture.dimensions();
    let mut preview = RgbImage::from_fn(width + height, height, |x, y| {
        let reach = (f64::from(x) + 0.5 - seed[0]).abs().max((f64::from(y) + 0.5 - seed[1]).abs());
        let is_marked = reach < 1.5 || (reach - side / 2.0).abs() < 1.0;
        if is_marked { MARK } else { *picture.get_pixel_checked(x, y).unwrap_or(&MARK) }
    });
    let crop = DynamicImage::from(resize(&lesion.views[0].1, height, height, FilterType::Nearest));
    overlay(&mut preview, &crop.into_rgb8(), width.into(), 0);
    Ok(preview)
}
