//! The markers ahead of a baseline scan (ITU-T T.81, annex B).

/// A Huffman table as stored: how many codes there are of each length from 1 to 16, then their symbols.
pub(super) type HuffmanSpec<'a> = &'a [u8];

pub(super) struct Component<'a> {
    /// Blocks across and down in one MCU, the unit in which components take turns.
    pub blocks: [usize; 2],
    /// In zigzag order.
    pub quantisers: &'a [u8; 64],
    pub dc: HuffmanSpec<'a>,
    pub ac: HuffmanSpec<'a>,
}

pub(super) struct Header<'a> {
    pub size: [usize; 2],
    /// One or three. The first is at full resolution, and the others have one block an MCU.
    pub components: Vec<Component<'a>>,
    pub rgb_coded: bool,
    /// MCUs between restart markers, or 0 for none.
    pub restart_interval: usize,
    /// All that follows the header.
    pub scan: &'a [u8],
}

impl<'a> Header<'a> {
    /// `None` unless this is one 8-bit Huffman scan of whole MCUs in grey, 4:4:4, 4:2:2 or 4:2:0.
    pub fn of_baseline(bytes: &'a [u8]) -> Option<Self> {
        let (mut quantisers, mut huffman) = ([None; 4], [[None; 4]; 2]);
        let (mut frame, mut adobe_transform, mut restart_interval) = (None, None, 0);
        let number = |high: u8, low: u8| usize::from(u16::from_be_bytes([high, low]));
        let mut rest = bytes.strip_prefix(&super::START)?;
        let selectors = loop {
            let &[0xFF, marker, high, low] = rest.split_off(..4)? else { return None };
            let mut body = rest.split_off(..number(high, low).checked_sub(2)?)?;
            match (marker, body) {
                (0xC0 | 0xC1, &[8, h0, h1, w0, w1, count, ref list @ ..]) if list.len() == 3 * usize::from(count) => {
                    frame = Some(([number(w0, w1), number(h0, h1)], list.as_chunks::<3>().0));
                }
                (0xC4, _) => {
                    while let Some(&slot) = body.split_off_first() {
                        let symbols: usize = body.get(..16)?.iter().map(|&count| usize::from(count)).sum();
                        let class = huffman.get_mut(usize::from(slot >> 4))?;
                        *class.get_mut(usize::from(slot & 15))? = Some(body.split_off(..16 + symbols)?);
                    }
                }
                (0xDB, _) => {
                    while let Some(&slot) = body.split_off_first() {
                        *quantisers.get_mut(usize::from(slot))? = body.split_off(..64)?.first_chunk();
                    }
                }
                (0xDD, &[high, low]) => restart_interval = number(high, low),
                (0xEE, [b'A', b'd', b'o', b'b', b'e', .., transform]) => adobe_transform = Some(*transform),
                (0xE0..=0xEF | 0xFE, _) => {}
                (0xDA, [_, selectors @ .., 0, 63, 0]) => break selectors.as_chunks::<2>().0,
                _ => return None,
            }
        };
        let (size, listed) = frame?;
        let component = |(&[id, sampling, quantiser], &[selected, tables]): (&[u8; 3], &[u8; 2])| {
            (id == selected).then_some(Component {
                blocks: [sampling >> 4, sampling & 15].map(usize::from),
                quantisers: (*quantisers.get(usize::from(quantiser))?)?,
                dc: (*huffman[0].get(usize::from(tables >> 4))?)?,
                ac: (*huffman[1].get(usize::from(tables & 15))?)?,
            })
        };
        let components: Vec<_> = listed.iter().zip(selectors).map(component).collect::<Option<_>>()?;
        let layout: Vec<_> = components.iter().map(|component| component.blocks).collect();
        let usual = matches!(layout[..], [[1, 1]] | [[1, 1] | [2, 1] | [2, 2], [1, 1], [1, 1]])
            && listed.len() == selectors.len()
            && (0..2).all(|axis| size[axis].is_multiple_of(8 * layout[0][axis]));
        let rgb_coded =
            adobe_transform.map_or(listed.iter().map(|entry| entry[0]).eq(*b"RGB"), |transform| transform == 0);
        usual.then_some(Self { size, components, rgb_coded, restart_interval, scan: rest })
    }
}
