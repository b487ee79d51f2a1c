//! The fourth axis of a volume, along which a mask keeps segments that overlap.

use crate::Cause;

const MAX_LAYERS: usize = 255;

/// How many values each voxel has, and how they are ordered in the file.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Layers {
    pub count: usize,
    /// How many values of one layer follow one another: 1 where layers are interleaved.
    run: usize,
}

impl Layers {
    /// Splits a file's `sizes` into those of space and the layers. The axes of space come first, unless `layer_axis`
    /// lies before or among them.
    pub(super) fn split(sizes: &[f64], layer_axis: Option<usize>) -> Result<([usize; 3], Self), Cause> {
        if !sizes.iter().all(|&size| size >= 1.0 && size.fract() == 0.0) {
            return Err(Cause::damaged("its sizes are not counts"));
        }
        let unsupported = Cause::dimensions(sizes.len());
        let mut sizes: Vec<usize> = sizes.iter().map(|&size| size as usize).collect();
        let layer_axis = layer_axis.or_else(|| (3..sizes.len()).find(|&axis| sizes[axis] > 1));
        let layers = match layer_axis.filter(|&axis| axis < sizes.len()) {
            Some(axis) => {
                let run = sizes[..axis].iter().fold(1, |run: usize, &size| run.saturating_mul(size));
                Self { count: sizes.remove(axis), run }
            }
            None => Self { count: 1, run: 1 },
        };
        match sizes.split_first_chunk() {
            Some(_) if layers.count > MAX_LAYERS => Err(Cause::TooLarge(format!("{MAX_LAYERS} layers"))),
            Some((&space, more)) if more.iter().all(|&size| size == 1) => Ok((space, layers)),
            _ => Err(unsupported),
        }
    }

    /// The layer and the voxel of the value at this position in the file.
    pub fn locate(self, position: usize) -> (usize, usize) {
        let runs_before = position / self.run;
        let within_run = position % self.run;
        (runs_before % self.count, runs_before / self.count * self.run + within_run)
    }
}
