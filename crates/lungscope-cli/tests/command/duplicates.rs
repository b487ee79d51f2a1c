//! Near-duplicate images under different patient ids.
