//! The affine map that places a patch in an image.

pub(super) type Matrix = [[f32; 2]; 2];

/// Takes a patch's coordinates, from -1 to 1, to pixels from the image's centre. The unit disc becomes an ellipse.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub matrix: Matrix,
    pub shift: [f32; 2],
}

impl Frame {
    pub const IDENTITY: Self = Self::linear([[1.0, 0.0], [0.0, 1.0]]);
    pub const FLIP: Self = Self::linear([[1.0, 0.0], [0.0, -1.0]]);

    pub const fn linear(matrix: Matrix) -> Self {
        Self { matrix, shift: [0.0; 2] }
    }

    pub fn rotation(angle: f32) -> Self {
        let (sine, cosine) = angle.sin_cos();
        Self::linear([[cosine, -sine], [sine, cosine]])
    }

    pub fn apply(&self, [x, y]: [f32; 2]) -> [f32; 2] {
        let [across, down] = self.matrix;
        [across[0] * x + across[1] * y + self.shift[0], down[0] * x + down[1] * y + self.shift[1]]
    }

    /// The map that applies `inner` first, and then this one.
    pub fn after(&self, inner: &Self) -> Self {
        let product =
            |row: [f32; 2]| [0, 1].map(|column| row[0] * inner.matrix[0][column] + row[1] * inner.matrix[1][column]);
        Self { matrix: self.matrix.map(product), shift: self.apply(inner.shift) }
    }

    pub fn scaled(&self, factor: f32) -> Self {
        Self { matrix: self.matrix.map(|row| row.map(|value| value * factor)), shift: self.shift }
    }

    pub fn transposed(&self) -> Self {
        Self::linear([0, 1].map(|column| self.matrix.map(|row| row[column])))
    }

    /// How far the ellipse extends from its centre along either axis of the image.
    pub fn reach(&self) -> f32 {
        self.matrix.iter().map(|row| row[0].hypot(row[1])).fold(0.0, f32::max)
    }
}
