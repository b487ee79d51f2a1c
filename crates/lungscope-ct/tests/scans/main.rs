//! Scans and seeds, on generated files. Real files and other readers are in `reference/test_ct_scans.py`.

mod damage;
mod exports;
mod geometry;
mod lungs;
mod seeds;
mod support;
mod values;
mod volumes;
