//! Entropy decoding: bits to the coefficients of one block.

use super::header::HuffmanSpec;
use super::idct::Batch;

/// How many bits one look-up sees.
const PEEK: u32 = 11;
/// The end of a block, as a step along the zigzag that no run of zeros can make.
const END: u8 = 128;
const LAST: u8 = 63;

/// Reads a scan from which stuffed bytes and markers have been removed. It must end in eight bytes of padding.
#[derive(Clone, Copy)]
pub(super) struct Bits<'a> {
    data: &'a [u8],
    next: u32,
    /// The next bits, from the top.
    buffer: u64,
    count: u32,
}

impl<'a> Bits<'a> {
    pub fn new(data: &'a [u8], start: usize) -> Self {
        let mut bits = Self { data, next: start as u32, buffer: 0, count: 0 };
        bits.refill();
        bits
    }

    /// How many bytes have been read, in part or whole.
    pub fn position(&self) -> usize {
        (self.next - self.count / 8) as usize
    }

    /// Tops up to at least 56 bits. No symbol takes over 31, so a look-up need not wait for this.
    #[inline(always)]
    fn refill(&mut self) {
        if let Some(bytes) = self.data.get(self.next as usize..self.next as usize + 8) {
            self.buffer |= u64::from_be_bytes(bytes.try_into().expect("the range is eight long")) >> self.count;
        }
        self.next += (self.count ^ 63) >> 3;
        self.count |= 56;
    }

    #[inline(always)]
    fn skip(&mut self, length: u8) {
        self.buffer <<= length;
        self.count -= u32::from(length);
    }
}

/// What the next bits mean: one or two AC symbols with their values. A lone symbol is given twice.
#[derive(Clone, Copy, Default)]
#[repr(align(8))]
struct Pair {
    /// The bits of both, or 0 if even the first is longer than a look-up.
    length: u8,
    first_length: u8,
    /// How far along the zigzag each lands, from the last coefficient.
    steps: [u8; 2],
    values: [i16; 2],
}

/// One Huffman code.
struct Code {
    /// Length and symbol by the next bits; length 0 for longer codes.
    short: [(u8, u8); 1 << PEEK],
    /// Each longer code as the 16-bit number that ends its range, with its length and symbol.
    long: Vec<(u32, u8, u8)>,
}

impl Code {
    fn new(spec: HuffmanSpec) -> Option<Self> {
        let mut code = Self { short: [(0, 0); _], long: Vec::new() };
        let lengths = (1..=16u8).zip(spec).flat_map(|(length, &count)| std::iter::repeat_n(length, count.into()));
        let mut start = 0u32;
        for (length, &symbol) in lengths.zip(&spec[16..]) {
            let end = start + (1 << (16 - length));
            if u32::from(length) <= PEEK {
                code.short
                    .get_mut((start >> (16 - PEEK)) as usize..(end >> (16 - PEEK)) as usize)?
                    .fill((length, symbol));
            } else {
                code.long.push((end, length, symbol));
            }
            start = end;
        }
        Some(code)
    }

    /// The symbol at the top of `buffer`, the value that follows it, and the bits of both.
    #[inline(always)]
    fn read(&self, buffer: u64) -> Option<(u8, i16, u8)> {
        let (length, symbol) = match self.short[(buffer >> (64 - PEEK)) as usize] {
            (0, _) => self.read_long((buffer >> 48) as u32)?,
            short => short,
        };
        let (size, rest) = (symbol & 15, buffer << length);
        // A leading 0 marks a negative value, stored as its complement.
        let negative = !(rest as i64 >> 63);
        let magnitude = ((rest ^ negative as u64) >> 1 >> (63 - size)) as i64;
        Some((symbol, ((magnitude ^ negative) - negative) as i16, length + size))
    }

    #[cold]
    fn read_long(&self, bits: u32) -> Option<(u8, u8)> {
        self.long.iter().find(|code| bits < code.0).map(|&(_, length, symbol)| (length, symbol))
    }

    #[inline(always)]
    fn read_ac(&self, buffer: u64) -> Option<Pair> {
        let (symbol, value, length) = self.read(buffer)?;
        let step = if symbol & 15 == 0 && symbol != 0xF0 { END } else { (symbol >> 4) + 1 };
        Some(Pair { length, first_length: length, steps: [step; 2], values: [value; 2] })
    }
}

/// The two codes of one component.
pub(super) struct Tables {
    specs: [Vec<u8>; 2],
    dc: Code,
    ac: Code,
    pairs: [Pair; 1 << PEEK],
}

impl Tables {
    pub fn new(dc_spec: HuffmanSpec, ac_spec: HuffmanSpec) -> Option<Self> {
        let (dc, ac) = (Code::new(dc_spec)?, Code::new(ac_spec)?);
        let pairs = std::array::from_fn(|index| {
            let buffer = (index as u64) << (64 - PEEK);
            let within = |used: u8| ac.read_ac(buffer << used).filter(|next| u32::from(used + next.length) <= PEEK);
            let Some(first) = within(0) else { return Pair::default() };
            within(first.length).filter(|_| first.steps[0] != END).map_or(first, |second| Pair {
                length: first.length + second.length,
                first_length: first.length,
                steps: [first.steps[0], first.steps[0] + second.steps[0]],
                values: [first.values[0], second.values[0]],
            })
        });
        Some(Self { specs: [dc_spec.to_vec(), ac_spec.to_vec()], dc, ac, pairs })
    }

    pub fn are(&self, dc_spec: HuffmanSpec, ac_spec: HuffmanSpec) -> bool {
        self.specs == [dc_spec, ac_spec]
    }

    /// Decodes one block into a lane of `batch`, which is zero there. `dc` is the last block's DC and becomes this
    /// one's. Returns `None` for bits that mean nothing.
    #[inline(always)]
    pub fn read_block(&self, bits: &mut Bits, dc: &mut i16, batch: &mut Batch, lane: usize) -> Option<()> {
        let (_, difference, length) = self.dc.read(bits.buffer)?;
        bits.refill();
        bits.skip(length);
        *dc = dc.wrapping_add(difference);
        batch.set(0, lane, *dc);
        let mut at = 0;
        loop {
            let mut pair = self.pairs[(bits.buffer >> (64 - PEEK)) as usize];
            bits.refill();
            if pair.length == 0 {
                pair = self.ac.read_ac(bits.buffer)?;
            }
            let first = at + pair.steps[0];
            at += pair.steps[1];
            // Whatever lands past the block falls in rows that nothing reads, which saves a branch.
            batch.set(first, lane, pair.values[0]);
            batch.set(at, lane, pair.values[1]);
            if at >= LAST {
                // A full block has no end mark, so what looked like a second symbol belongs to the next block.
                bits.skip(if first == LAST { pair.first_length } else { pair.length });
                let overran = |at: u8| at.wrapping_sub(LAST + 1) < END - LAST - 1;
                return (!(overran(first) | (first != LAST) & overran(at))).then_some(());
            }
            bits.skip(pair.length);
        }
    }
}
