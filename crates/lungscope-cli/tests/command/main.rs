//! Runs the real binary in scratch folders, as a user would.

mod classical;
mod coverage;
mod ct;
mod encoders;
mod faults;
mod help;
mod lab;
mod manual;
mod networks;
mod other_tools;
mod patterns;
mod privacy;
mod scoring;
mod shards;
mod slides;
mod small;
mod stored;
mod training;
mod trust;
mod typed;
