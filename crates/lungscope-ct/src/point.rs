//! Places and steps in the patient.

use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A place in the patient, or a step from one to another, in millimetres in DICOM's frame (LPS).
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// Towards the patient's left.
    pub x: f64,
    /// Towards the back.
    pub y: f64,
    /// Towards the head.
    pub z: f64,
}

impl Point {
    pub(crate) const X: Self = Self { x: 1.0, y: 0.0, z: 0.0 };
    pub(crate) const Y: Self = Self { x: 0.0, y: 1.0, z: 0.0 };
    pub(crate) const Z: Self = Self { x: 0.0, y: 0.0, z: 1.0 };

    /// The same numbers taken as RAS, which NIfTI stores and 3D Slicer shows.
    pub(crate) fn mirrored(self) -> Self {
        Self { x: -self.x, y: -self.y, ..self }
    }

    pub(crate) fn dot(self, other: Self) -> f64 {
        self.x * other.x + self.y * other.y + self.z * other.z
    }

    pub(crate) fn cross(self, Self { x, y, z }: Self) -> Self {
        Self { x: self.y * z - self.z * y, y: self.z * x - self.x * z, z: self.x * y - self.y * x }
    }

    pub(crate) fn length(self) -> f64 {
        self.dot(self).sqrt()
    }

    pub(crate) fn unit(self) -> Self {
        self * self.length().recip()
    }

    pub(crate) fn zip(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self { x: combine(self.x, other.x), y: combine(self.y, other.y), z: combine(self.z, other.z) }
    }
}

impl From<[f64; 3]> for Point {
    fn from([x, y, z]: [f64; 3]) -> Self {
        Self { x, y, z }
    }
}

impl From<Point> for [f64; 3] {
    fn from(point: Point) -> Self {
        [point.x, point.y, point.z]
    }
}

impl Add for Point {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, f64::add)
    }
}

impl Sub for Point {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, f64::sub)
    }
}

impl Mul<f64> for Point {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { x: self.x * factor, y: self.y * factor, z: self.z * factor }
    }
}

/// `X,Y,Z` to a hundredth of a millimetre, as it can be typed again.
impl fmt::Display for Point {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [x, y, z] = <[f64; 3]>::from(*self).map(hundredths);
        write!(out, "{x},{y},{z}")
    }
}

pub(crate) fn hundredths(mm: f64) -> f64 {
    // Adding zero turns -0 into 0.
    (mm * 100.0).round() / 100.0 + 0.0
}

/// Text that is not a point.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a point; give three numbers in LPS millimetres, as in -74.5,16.4,-18.7")]
pub struct ParsePointError(String);

/// Reads three numbers parted by commas, semicolons or spaces, with or without brackets. Decimal commas are read
/// where something else parts the numbers. Each may follow its direction, as 3D Slicer shows it: `R 74.5, P 16.4, I
/// 18.7`.
impl FromStr for Point {
    type Err = ParsePointError;

    fn from_str(text: &str) -> Result<Self, ParsePointError> {
        let plain = text.to_uppercase().replace("MM", " ").replace(['(', ')', '[', ']', '"', '\''], " ");
        let parted = |words: Vec<&str>| {
            let [x, y, z] = words.try_into().ok()?;
            Some(Self { x: coordinate(x, ['L', 'R'])?, y: coordinate(y, ['P', 'A'])?, z: coordinate(z, ['S', 'I'])? })
        };
        let spaced = plain.split_whitespace().map(|word| word.trim_matches(','));
        parted(plain.split(';').collect())
            .or_else(|| parted(spaced.filter(|word| !word.is_empty()).collect()))
            .or_else(|| parted(plain.split(',').collect()))
            .ok_or_else(|| ParsePointError(crate::error::excerpt(text)))
    }
}

fn coordinate(word: &str, [positive, negative]: [char; 2]) -> Option<f64> {
    let word = word.trim();
    let sign = if word.starts_with(negative) { -1.0 } else { 1.0 };
    Some(sign * number(word.trim_start_matches([positive, negative, ':']))?)
}

/// A finite number, with a decimal point or comma and any kind of minus.
pub(crate) fn number(word: &str) -> Option<f64> {
    word.trim().replace(',', ".").replace(['−', '–'], "-").parse().ok().filter(|number: &f64| number.is_finite())
}
