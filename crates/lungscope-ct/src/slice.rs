//! One decoded slice, and the kinds of number that files store.

/// How a file stores a voxel.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum VoxelType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
}

impl VoxelType {
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }
}

/// Turns a stored value into Hounsfield units.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Rescale {
    pub slope: f32,
    pub intercept: f32,
}

impl Rescale {
    pub const NONE: Self = Self { slope: 1.0, intercept: 0.0 };

    /// Writers put a slope of zero, or no number at all, where they mean none.
    pub fn new(slope: f64, intercept: f64) -> Self {
        let slope = slope as f32;
        let intercept = intercept as f32;
        if slope.is_normal() {
            Self { slope, intercept: if intercept.is_finite() { intercept } else { 0.0 } }
        } else {
            Self::NONE
        }
    }

    pub fn apply(self, stored: f32) -> f32 {
        stored * self.slope + self.intercept
    }
}

/// Air, which also stands for what lies beyond the scan.
pub(crate) const AIR_HU: f32 = -1000.0;
/// Conversion drops the tag that names a scanner's padding and keeps its value: -1,500, -2,000, -3,024 or -32,768, or
/// one of those read as unsigned. Values this far below air, or past the extended scale for metal, measure nothing.
const HIGHEST_LOW_PADDING: f32 = -1500.0;
const LOWEST_HIGH_PADDING: f32 = 31_744.0;

/// Sixteen bits hold nearly every scan, and let the cache keep twice as many slices.
enum Values {
    Short(Vec<i16>),
    Float(Vec<f32>),
}

pub(crate) struct Slice {
    values: Values,
    rescale: Rescale,
    /// For each pixel, whether the file marks it as padding. It is empty where the file marks none.
    stated_padding: Vec<bool>,
}

impl Slice {
    pub fn from_bytes(bytes: &[u8], voxel_type: VoxelType, big_endian: bool, rescale: Rescale) -> Self {
        macro_rules! floats {
            ($kind:ty) => {
                Values::Float(convert(bytes, big_endian, |word| <$kind>::from_le_bytes(word) as f32))
            };
        }
        let values = match voxel_type {
            VoxelType::U8 => Values::Short(bytes.iter().map(|&byte| byte.into()).collect()),
            VoxelType::I8 => Values::Short(bytes.iter().map(|&byte| byte.cast_signed().into()).collect()),
            VoxelType::I16 => Values::Short(convert(bytes, big_endian, i16::from_le_bytes)),
            VoxelType::U16 => {
                return Self::from_words(convert(bytes, big_endian, u16::from_le_bytes), 16, false, rescale);
            }
            VoxelType::U32 => floats!(u32),
            VoxelType::I32 => floats!(i32),
            VoxelType::U64 => floats!(u64),
            VoxelType::I64 => floats!(i64),
            VoxelType::F32 => floats!(f32),
            VoxelType::F64 => Values::Float(convert(bytes, big_endian, |word| f64::from_le_bytes(word) as f32)),
        };
        Self { values, rescale, stated_padding: Vec::new() }
    }

    /// From words whose low `bits`, 1 to 16, hold the value. Old scanners draw overlays in the rest.
    pub fn from_words(words: Vec<u16>, bits: u32, signed: bool, mut rescale: Rescale) -> Self {
        let words = words.into_iter();
        let unused = 16 - bits;
        let values = if signed {
            words.map(|word| (word << unused).cast_signed() >> unused).collect()
        } else {
            rescale.intercept += 32768.0 * rescale.slope;
            words.map(|word| ((word << unused >> unused) ^ 0x8000).cast_signed()).collect()
        };
        Self { values: Values::Short(values), rescale, stated_padding: Vec::new() }
    }

    pub fn with_padding(self, stated_padding: Vec<bool>) -> Self {
        Self { stated_padding, ..self }
    }

    pub fn memory(&self) -> usize {
        let values = match &self.values {
            Values::Short(values) => size_of_val(&values[..]),
            Values::Float(values) => size_of_val(&values[..]),
        };
        values + self.stated_padding.len()
    }

    /// A pixel's value, which may be padding or no number.
    pub fn value(&self, pixel: usize) -> f32 {
        let stored = match &self.values {
            Values::Short(values) => f32::from(values[pixel]),
            Values::Float(values) => values[pixel],
        };
        self.rescale.apply(stored)
    }

    pub fn is_stated_padding(&self, pixel: usize) -> bool {
        self.stated_padding.get(pixel) == Some(&true)
    }

    /// A pixel's Hounsfield units, unless it is padding or no number.
    pub fn hu(&self, pixel: usize) -> Option<f32> {
        let value = self.value(pixel);
        let is_measured = value > HIGHEST_LOW_PADDING && value < LOWEST_HIGH_PADDING;
        (is_measured && !self.is_stated_padding(pixel)).then_some(value)
    }

    /// Bilinear interpolation. Beyond the slice's edge it gives the value at the edge.
    pub fn interpolate(&self, [columns, rows]: [usize; 2], column: f32, row: f32) -> Option<f32> {
        let neighbours = |index: f32, count: usize| {
            let first = (index as usize).min(count - 1);
            (first, (first + 1).min(count - 1), (index - first as f32).max(0.0))
        };
        let (left, right, rightward) = neighbours(column, columns);
        let (top, bottom, downward) = neighbours(row, rows);
        let along = |row: usize| lerp(self.hu(row * columns + left), self.hu(row * columns + right), rightward);
        lerp(along(top), along(bottom), downward)
    }
}

/// Linear interpolation that never mixes padding in: if either end is padding, the nearer end is taken.
fn lerp(from: Option<f32>, to: Option<f32>, share: f32) -> Option<f32> {
    match (from, to) {
        (Some(from), Some(to)) => Some(from + (to - from) * share),
        _ if share < 0.5 => from,
        _ => to,
    }
}

pub(crate) fn convert<const N: usize, T>(bytes: &[u8], big_endian: bool, from_le: impl Fn([u8; N]) -> T) -> Vec<T> {
    let words = bytes.as_chunks::<N>().0.iter();
    if big_endian {
        words.map(|word| from_le(std::array::from_fn(|byte| word[N - 1 - byte]))).collect()
    } else {
        words.map(|&word| from_le(word)).collect()
    }
}
