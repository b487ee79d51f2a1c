//! The geometry of convolution and pooling.

#[derive(Clone, Copy)]
enum Padding {
    None,
    Half,
    /// TensorFlow's: just enough to cover the image, with any odd pixel at the end.
    Same,
    /// Starts one pixel in, and runs one pixel over.
    Shifted,
}

/// A window as an architecture states it, before the size of the image is known.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub size: [usize; 2],
    stride: usize,
    padding: Padding,
}

impl Kernel {
    /// With no padding.
    pub const fn valid(size: usize, stride: usize) -> Self {
        Self { size: [size; 2], stride, padding: Padding::None }
    }

    /// Padded by half its size all round, as is usual in PyTorch.
    pub const fn padded(size: usize, stride: usize) -> Self {
        Self { size: [size; 2], stride, padding: Padding::Half }
    }

    /// Padded as TensorFlow's "same".
    pub const fn same(size: usize, stride: usize) -> Self {
        Self { size: [size; 2], stride, padding: Padding::Same }
    }

    /// Padded to keep the size of the image.
    pub const fn oblong(height: usize, width: usize) -> Self {
        Self { size: [height, width], stride: 1, padding: Padding::Half }
    }

    /// The pixels of odd lines and columns, which a 1×1 kernel of stride 2 misses.
    pub const ODD_PIXELS: Self = Self { size: [1; 2], stride: 2, padding: Padding::Shifted };

    /// The window on an image of one `side`, and the side of its output.
    pub(super) fn place(self, side: usize) -> (Window, usize) {
        let Self { size, stride, padding } = self;
        let outputs = if let Padding::None = padding { (side - size[0]) / stride + 1 } else { side.div_ceil(stride) };
        let padding = size.map(|size| match padding {
            Padding::None => 0,
            Padding::Half => size as isize / 2,
            Padding::Same => ((outputs - 1) * stride + size).saturating_sub(side) as isize / 2,
            Padding::Shifted => -1,
        });
        (Window { size, stride, padding }, outputs)
    }
}

/// A window that slides over an image. Pairs are for the vertical axis, then the horizontal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub size: [usize; 2],
    pub stride: usize,
    /// How far before the image the first window starts.
    pub padding: [isize; 2],
}

impl Window {
    /// That of a dense layer.
    pub const POINT: Self = Self { size: [1; 2], stride: 1, padding: [0; 2] };

    /// Where a `tap` falls along an `axis` for one `output` position, which may be outside the image.
    pub fn position(self, axis: usize, output: usize, tap: usize) -> isize {
        (output * self.stride + tap) as isize - self.padding[axis]
    }
}
