//! The public interface, on generated slides.

mod budget;
mod codecs;
mod colours;
mod coverage;
mod damage;
mod dicom;
mod focus;
mod geometry;
mod jpeg2000;
mod ome;
mod pictures;
mod reading;
mod smears;
mod support;
mod tissue;
mod zoom;
