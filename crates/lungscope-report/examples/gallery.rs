//! Writes reports of made-up results into a folder, for looking at while changing the templates.
//!
//! `cargo run --release -p lungscope-report --example gallery -- FOLDER`

#[path = "../tests/samples/mod.rs"]
mod samples;

use std::error::Error;
use std::fs;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name a folder to write into")?);
    fs::create_dir_all(&folder)?;
    for (name, report) in samples::cohorts() {
        fs::write(folder.join(format!("cohort-{name}.html")), report.render()?.html)?;
    }
    for (name, report) in samples::cases() {
        fs::write(folder.join(format!("case-{name}.html")), report.render()?.html)?;
    }
    for (name, report) in samples::comparisons() {
        fs::write(folder.join(format!("comparison-{name}.html")), report.render()?.html)?;
    }
    Ok(())
}
