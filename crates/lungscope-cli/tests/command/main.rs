//! Runs the real binary in scratch folders, as a user would.

mod classical;
mod coverage;
mod ct;
mod encoders;
mod faults;
mod feature_files;
mod help;
mod identity;
mod lab;
mod manual;
mod networks;
mod other_tools;
mod patterns;
mod privacy;
mod remedies;
mod results;
mod scoring;
mod shards;
mod slides;
mod small;
mod small_tumours;
mod stored;
mod training;
mod trust;
mod typed;
