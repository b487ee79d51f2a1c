//! Stored state carries the key it was made under and a checksum, so that no other bytes are taken for it.

use crate::Error;

/// Joins the `parts`, and appends the `key` and a CRC-32 of it all.
pub fn append(parts: &[&[u8]], key: &str) -> Vec<u8> {
    let mut bytes = [parts, &[key.as_bytes(), &[0; 4]]].concat().concat();
    let end = bytes.len() - 4;
    let sum = crc32fast::hash(&bytes[..end]);
    bytes[end..].copy_from_slice(&sum.to_le_bytes());
    bytes
}

/// The parts given to [`append`], joined. Fails with [`Error::Stale`] if the bytes are damaged or have another key.
pub fn verify<'a>(bytes: &'a [u8], key: &str) -> Result<&'a [u8], Error> {
    let whole = bytes.split_last_chunk().filter(|(bytes, sum)| crc32fast::hash(bytes).to_le_bytes() == **sum);
    whole.and_then(|(bytes, _)| bytes.strip_suffix(key.as_bytes())).ok_or(Error::Stale)
}
