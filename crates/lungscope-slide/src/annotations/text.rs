//! An annotation file as text. A large file is first checked in chunks, so that one over the limits is never loaded.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::UTF_8;
use memchr::memmem::find_iter;

use super::AnnotationProblem;
use super::region::check_limits;
use crate::SlideProblem;

const MAX_MEGABYTES: u64 = 256;
/// Whatever a file of up to this size holds, the parsers refuse it quickly enough.
const SMALL_BYTES: u64 = 16 << 20;
const CHUNK_BYTES: usize = 1 << 20;

pub(super) fn read(path: &Path) -> Result<String, SlideProblem> {
    let file = path.metadata()?;
    match file.len() {
        // Opening a pipe would wait for ever.
        _ if !file.is_file() => return Err(AnnotationProblem::NotAnnotations.into()),
        length if length > MAX_MEGABYTES << 20 => {
            return Err(AnnotationProblem::TooLarge(format!("{MAX_MEGABYTES} MB")).into());
        }
        length if length > SMALL_BYTES => check_limits_by_streaming(path)?,
        _ => {}
    }
    Ok(opening(path, file.len())?)
}

/// Up to `limit` bytes of a file as text: UTF-8, unless a byte-order mark says otherwise.
pub(super) fn opening(path: &Path, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(limit as usize);
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(match UTF_8.decode(&bytes).0 {
        Cow::Borrowed(text) if text.len() == bytes.len() => String::from_utf8(bytes).expect("it decoded as it stands"),
        text => text.into_owned(),
    })
}

/// Counts the words that stand for a region or a vertex, as the three programs write them. The parsers count exactly.
fn check_limits_by_streaming(path: &Path) -> Result<(), SlideProblem> {
    let mut file = File::open(path)?;
    let mut decoder = UTF_8.new_decoder();
    let mut bytes = Vec::new();
    let mut text = String::with_capacity(4 * CHUNK_BYTES);
    let mut first = None;
    let mut regions = 0;
    let mut vertices = 0;
    let mut has_cells = false;
    while file.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut bytes)? > 0 {
        let _ = decoder.decode_to_string(&bytes, &mut text, false);
        // What follows the last separator may be half a word, and waits for the next chunk.
        let whole = text.rfind(['>', ',', ']']).filter(|&at| text.len() - at < 64).map_or(text.len(), |at| at + 1);
        let count = |words: &[&str]| -> usize {
            words.iter().map(|word| find_iter(&text.as_bytes()[..whole], word).count()).sum()
        };
        first = first.or(text.trim_start().chars().next());
        match first {
            Some('<') => {
                regions += count(&["<Region ", "<Annotation Name"]);
                vertices += count(&["<Vertex ", "<V ", "<Coordinate "]);
            }
            Some('{' | '[') => {
                regions += count(&["Polygon\""]);
                vertices += text.as_bytes()[..whole].iter().filter(|&&byte| byte == b'[').count();
                has_cells |=
                    count(&["\"tile\"", "\"cell\"", "\"detection\"", "Object\""]) > count(&["AnnotationObject\""]);
            }
            Some(_) => return Err(AnnotationProblem::NotAnnotations.into()),
            None => {}
        }
        bytes.clear();
        text.drain(..whole);
    }
    // A polygon and its outer ring each open a list that is not a vertex. Detected cells do not count towards the
    // limit, but only the parser can tell which vertices are theirs.
    let vertices = if first == Some('<') { vertices } else { vertices.saturating_sub(2 * regions + 1) };
    Ok(if has_cells { Ok(()) } else { check_limits(regions, vertices) }?)
}
