//! Writes a bag as one bare PyTorch tensor, as CLAM does.

use std::io::Write;
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::bag::Bag;
use super::provenance::Provenance;
use crate::base::error::{FileContext, Result};
use crate::base::files::Draft;
use crate::input::feature_file::pt::PROVENANCE_ENTRY;

/// Writes the bag as one float32 tensor, which loads with `weights_only=True`.
pub(super) fn write(path: &Path, bag: &Bag, provenance: &Provenance) -> Result<()> {
    let mut draft = Draft::of(path)?;
    let mut archive = ZipWriter::new(draft.file.as_file_mut());
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).with_alignment(64);
    for (name, bytes) in [
        ("archive/data.pkl", &tensor_pickle(bag.tiles as u64, bag.width as u64)[..]),
        ("archive/byteorder", b"little"),
        ("archive/version", b"3\n"),
        (PROVENANCE_ENTRY, provenance.json().as_bytes()),
    ] {
        archive.start_file(name, options).writing(path)?;
        archive.write_all(bytes).writing(path)?;
    }
    let is_large = bag.bytes_in_memory() >= u32::MAX as usize;
    archive.start_file("archive/data/0", options.large_file(is_large)).writing(path)?;
    bag.stream(|rows| archive.write_all(bytemuck::cast_slice(rows)).writing(path))?;
    archive.finish().writing(path)?;
    draft.publish()
}

/// `_rebuild_tensor_v2(("storage", FloatStorage, "0", "cpu", count), 0, shape, strides, False, OrderedDict())`.
fn tensor_pickle(tiles: u64, width: u64) -> Vec<u8> {
    let integer = |value: u64| [&[0x8a, 8][..], &value.to_le_bytes()].concat();
    let text = |text: &str| [&b"X"[..], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
    let pair = |first, second| [integer(first), integer(second), vec![0x86]].concat();
    let storage = [text("storage"), b"ctorch\nFloatStorage\n".into(), text("0"), text("cpu"), integer(tiles * width)];
    let start = b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n((";
    let end = b"\x89ccollections\nOrderedDict\n)RtR.";
    [start, &storage.concat()[..], b"tQ", &integer(0), &pair(tiles, width), &pair(width, 1), end].concat()
}
