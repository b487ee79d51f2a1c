//! Parts that several kinds of head use.

pub(crate) mod bags;
pub(crate) mod columns;
pub(crate) mod descent;
pub(crate) mod discriminant;
pub(crate) mod export;
pub(crate) mod fusion;
pub(crate) mod linear_layer;
pub(crate) mod ood_encoder;
pub(crate) mod scaling;
