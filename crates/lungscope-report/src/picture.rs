//! Pictures as data addresses, so that a page needs no other file.

use base64::prelude::{BASE64_STANDARD, Engine};
use image::RgbImage;
use image::imageops::thumbnail;
use jpeg_encoder::{ColorType, Encoder};
use minijinja::Value;

use crate::RenderError;

/// A larger picture is reduced: neither a screen nor A4 would show more.
const LONGEST_SIDE: u32 = 1600;
const JPEG_QUALITY: u8 = 90;

pub(crate) fn jpeg(picture: &RgbImage) -> Result<Value, RenderError> {
    let longer = picture.width().max(picture.height());
    let reduce = |side: u32| (u64::from(side) * u64::from(LONGEST_SIDE)).div_ceil(longer.into()) as u32;
    let reduced =
        (longer > LONGEST_SIDE).then(|| thumbnail(picture, reduce(picture.width()), reduce(picture.height())));
    let mut bytes = Vec::new();
    let shown = reduced.as_ref().unwrap_or(picture);
    Encoder::new(&mut bytes, JPEG_QUALITY).encode(
        shown,
        shown.width() as u16,
        shown.height() as u16,
        ColorType::Rgb,
    )?;
    Ok(address("jpeg", &bytes))
}

/// A picture of one byte a pixel, each an index into an RGBA `palette`.
pub(crate) fn indexed_png(size: [usize; 2], indices: &[u8], palette: &[[u8; 4]]) -> Result<Value, RenderError> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, size[0] as u32, size[1] as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(palette.iter().flat_map(|colour| &colour[..3]).copied().collect::<Vec<u8>>());
    encoder.set_trns(palette.iter().map(|colour| colour[3]).collect::<Vec<u8>>());
    encoder.set_deflate_compression(png::DeflateCompression::Level(2));
    encoder.set_filter(png::Filter::NoFilter);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(indices)?;
    writer.finish()?;
    Ok(address("png", &bytes))
}

/// Base64 holds nothing that needs escaping.
fn address(format: &str, bytes: &[u8]) -> Value {
    Value::from_safe_string(format!("data:image/{format};base64,{}", BASE64_STANDARD.encode(bytes)))
}
