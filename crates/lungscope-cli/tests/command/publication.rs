//! The parts of a report that are written for a paper.
