//! The public interface, on generated slides.

mod damage;
mod geometry;
mod pictures;
mod reading;
mod support;
mod tissue;
