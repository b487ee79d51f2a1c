//! Walks a baseline scan, sixteen MCUs at a time, and fills one plane for each component.

use fearless_simd::{Level, dispatch};

use super::colour::Plane;
use super::header::{Component, Header};
use super::huffman::{Bits, Tables};
use super::idct::{Batch, LANES};

/// Tables kept from earlier tiles. It is at least the three that one tile may use.
const KEPT_TABLES: usize = 6;
/// As in libjpeg, a few bytes may go unread before a marker. More means that decoding lost its place.
const SPARE_BYTES: usize = 8;

#[derive(Default)]
pub(super) struct ScanDecoder {
    tables: Vec<Tables>,
    /// The scan without stuffed bytes or markers.
    data: Vec<u8>,
    /// Where in `data` each restart interval ends.
    ends: Vec<usize>,
    /// One for each block of an MCU.
    batches: Vec<Batch>,
}

/// One block of the MCU.
struct Slot<'a> {
    tables: &'a Tables,
    component: usize,
    /// Its component's blocks across an MCU, and its place among them.
    across: usize,
    column: usize,
    /// The first batch of its row of blocks.
    batch: usize,
}

impl ScanDecoder {
    /// Returns `None` if the scan is corrupt or cut short.
    pub fn decode(&mut self, header: &Header, shrink: usize, planes: &mut [Plane]) -> Option<()> {
        let level = Level::new();
        self.unstuff(header.scan)?;
        self.prepare_tables(&header.components)?;
        let mcu = header.components[0].blocks;
        let [columns, rows] = [0, 1].map(|axis| header.size[axis] / (8 * mcu[axis]));
        let (mut slots, mut outputs) = (Vec::new(), Vec::new());
        for (index, (component, plane)) in header.components.iter().zip(&mut *planes).enumerate() {
            let tables = self.tables.iter().find(|tables| tables.are(component.dc, component.ac))?;
            let ([across, down], first) = (component.blocks, slots.len());
            for (row, column) in (0..down).flat_map(|row| (0..across).map(move |column| (row, column))) {
                slots.push(Slot { tables, component: index, across, column, batch: first + row * across });
            }
            // A subsampled component shrinks less, and then needs no enlarging.
            let block = [0, 1].map(|axis| (8 * mcu[axis] / component.blocks[axis] / shrink).min(8));
            let stride = columns.next_multiple_of(LANES) * across * block[0];
            plane.reshape(columns * across * block[0], rows * down * block[1], stride);
            outputs.push((first, block, component.quantisers.map(i32::from)));
        }
        self.batches.clear();
        self.batches.resize(slots.len(), Batch::EMPTY);

        let interval = if header.restart_interval == 0 { usize::MAX } else { header.restart_interval };
        let (mut bits, mut dc, mut ends, mut to_restart) =
            (Bits::new(&self.data, 0), [0; 3], self.ends.iter(), interval);
        let mut finish =
            |bits: Bits| ends.next().filter(|&&end| (bits.position()..=bits.position() + SPARE_BYTES).contains(&end));
        for (row, left) in (0..rows).flat_map(|row| (0..columns).step_by(LANES).map(move |left| (row, left))) {
            let (mut done, count) = (0, LANES.min(columns - left));
            while done < count {
                if to_restart == 0 {
                    (bits, dc, to_restart) = (Bits::new(&self.data, *finish(bits)?), [0; 3], interval);
                }
                let mcus = done..done + to_restart.min(count - done);
                (done, to_restart) = (mcus.end, to_restart - mcus.len());
                // No vectors here, but the newer instruction sets also shift faster.
                bits = dispatch!(level, _ => read_mcus(bits, &mut dc, &slots, mcus, &mut self.batches))?;
            }
            for (slot, batch) in slots.iter().zip(&mut self.batches) {
                let (plane, (first, block, quantisers)) = (&mut planes[slot.component], &outputs[slot.component]);
                let y = row * header.components[slot.component].blocks[1] + (slot.batch - first) / slot.across;
                let start = y * block[1] * plane.stride + (left * slot.across + slot.column * LANES) * block[0];
                batch.drain(level, quantisers, *block, &mut plane.samples[start..], plane.stride);
            }
        }
        finish(bits).map(drop)
    }

    /// Returns `None` if the scan does not reach the end-of-image marker.
    fn unstuff(&mut self, mut scan: &[u8]) -> Option<()> {
        self.data.clear();
        self.ends.clear();
        loop {
            self.data.extend_from_slice(scan.split_off(..memchr::memchr(0xFF, scan)?)?);
            let padding = scan.iter().position(|&byte| byte != 0xFF)?;
            match scan.split_off(..=padding)?[padding] {
                0 => self.data.push(0xFF),
                marker if marker == 0xD0 + (self.ends.len() % 8) as u8 => self.ends.push(self.data.len()),
                0xD9 => break,
                _ => return None,
            }
        }
        self.ends.push(self.data.len());
        self.data.extend([0; 8]);
        Some(())
    }

    fn prepare_tables(&mut self, components: &[Component]) -> Option<()> {
        if self.tables.len() + components.len() > KEPT_TABLES {
            self.tables.clear();
        }
        for component in components {
            if !self.tables.iter().any(|tables| tables.are(component.dc, component.ac)) {
                self.tables.push(Tables::new(component.dc, component.ac)?);
            }
        }
        Some(())
    }
}

#[inline(always)]
fn read_mcus<'a>(
    mut bits: Bits<'a>,
    dc: &mut [i16; 3],
    slots: &[Slot],
    mcus: std::ops::Range<usize>,
    batches: &mut [Batch],
) -> Option<Bits<'a>> {
    for mcu in mcus {
        for slot in slots {
            let column = mcu * slot.across + slot.column;
            slot.tables.read_block(
                &mut bits,
                &mut dc[slot.component],
                &mut batches[slot.batch + column / LANES],
                column,
            )?;
        }
    }
    Some(bits)
}
