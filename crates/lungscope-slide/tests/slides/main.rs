//! The public interface, on generated slides.

mod damage;
mod geometry;
mod jpeg2000;
mod pictures;
mod reading;
mod support;
mod tissue;
