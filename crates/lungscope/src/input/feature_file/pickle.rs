//! Scans the pickle of one tensor or array as data. It is a flat list of names and numbers, and nothing in it is run.

/// What a pickle holds, in order.
#[derive(Default)]
pub(super) struct Contents<'a> {
    /// Its texts, and the names of its globals.
    pub words: Vec<&'a str>,
    pub numbers: Vec<u64>,
    /// Whether it refers back to something, as a second tensor does.
    pub has_repeats: bool,
    pub values: Option<ArrayValues>,
}

/// A NumPy array's values, which follow its header within the pickle.
pub(super) struct ArrayValues {
    pub start: u64,
    pub length: u64,
    /// Protocol 2 has no bytes, and stores each as the Latin-1 character of that number, in UTF-8.
    pub is_text: bool,
    pub is_fortran_order: bool,
}

/// Scans to the end, or to an array's values. Any opcode that neither a tensor nor an array has ends it with nothing.
pub(super) fn scan(whole: &[u8]) -> Option<Contents<'_>> {
    let mut pickle = whole;
    let mut contents = Contents::default();
    let mut has_dtype = false;
    let mut last_boolean = false;
    loop {
        match *pickle.split_off_first()? {
            b'.' => return Some(contents),
            b'c' => contents.words.push(line(&mut pickle).and(line(&mut pickle))?),
            b'K' => contents.numbers.push(integer(&mut pickle, 1)?),
            b'M' => contents.numbers.push(integer(&mut pickle, 2)?),
            b'J' => contents.numbers.push(integer(&mut pickle, 4)?),
            0x8a => {
                let bytes = integer(&mut pickle, 1).filter(|&bytes| bytes <= 8)?;
                contents.numbers.push(integer(&mut pickle, bytes as usize)?);
            }
            // Text and bytes, each with a length of one byte or of four.
            opcode @ (0x8c | b'X' | b'C' | b'B') => {
                let length = integer(&mut pickle, if matches!(opcode, 0x8c | b'C') { 1 } else { 4 })?;
                if has_dtype {
                    let start = (whole.len() - pickle.len()) as u64;
                    let is_text = matches!(opcode, 0x8c | b'X');
                    return Some(Contents {
                        values: Some(ArrayValues { start, length, is_text, is_fortran_order: last_boolean }),
                        ..contents
                    });
                }
                contents.words.push(str::from_utf8(pickle.split_off(..length as usize)?).ok()?);
            }
            // The first object to be given its state is the array's dtype.
            b'b' => has_dtype = true,
            opcode @ (0x88 | 0x89) => last_boolean = opcode == 0x88,
            b'h' => contents.has_repeats = pickle.split_off_first().is_some(),
            // The protocol's number and memo slots, and a frame's length.
            0x80 | b'q' => drop(pickle.split_off_first()?),
            0x95 => drop(pickle.split_off(..8)?),
            // Marks, tuples, None, the storage reference, calls, and protocol 4's globals and memo slots.
            b'(' | b')' | b't' | 0x85..=0x87 | b'N' | b'Q' | b'R' | 0x93 | 0x94 => {}
            _ => return None,
        }
    }
}

fn integer(pickle: &mut &[u8], bytes: usize) -> Option<u64> {
    Some(pickle.split_off(..bytes)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn line<'a>(pickle: &mut &'a [u8]) -> Option<&'a str> {
    let end = pickle.iter().position(|&byte| byte == b'\n')?;
    str::from_utf8(pickle.split_off(..=end)?).ok().map(str::trim_end)
}
