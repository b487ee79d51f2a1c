//! `embed`: slides to feature files.

use std::fs::File;
use std::path::PathBuf;

use super::for_each_case;
use super::tile::Tiled;
use crate::cohort::{self, Case, Supplements};
use crate::context::Context;
use crate::error::{Error, FileContext, Result};
use crate::features::extract::Extractor;
use crate::features::weights;
use crate::{Recipe, files};

/// Writes `<id>.h5`, with the features and the position of each tissue tile, for every slide or image.
#[derive(Clone, Debug)]
pub struct Embed {
    /// Files, folders or sheets.
    pub inputs: Vec<PathBuf>,
    /// The folder to write to.
    pub output: PathBuf,
    /// Sets the tiling and the encoder.
    pub recipe: Recipe,
    /// Scales that the files lack.
    pub supplements: Supplements,
}

impl Embed {
    /// Tells `done` of each case in turn. Fails only if nothing can start.
    pub fn run(&self, context: &Context, mut done: impl FnMut(Result<Tiled>)) -> Result<()> {
        let cases = cohort::gather_slides(&self.inputs, &self.output, &self.supplements, context)?;
        let extractor = Extractor::new(&self.recipe, weights::identify(&self.recipe.encoder, context)?, context)?;
        let stage = format!("Encoding at {}", extractor.encoder.precision());
        for_each_case(&stage, &cases, context, |case| self.embed(case, &extractor), |_, result| done(result));
        Ok(())
    }

    fn embed(&self, case: &Case, extractor: &Extractor) -> Result<Tiled> {
        let bag = extractor.bag(case)?;
        let path = self.output.join(format!("{}.h5", case.id));
        let mut cached = File::open(&bag.path).reading(&bag.path)?;
        files::write_with(&path, |out| std::io::copy(&mut cached, out).map(drop))?;
        let origin = bag.origin.ok_or_else(|| Error::file(&bag.path, "is not from this program. Delete it"))?;
        Ok(Tiled::new(case, path, bag.tiles, origin.slide))
    }
}
