//! `tile` for a scan: its views in Hounsfield units, and a picture of where they lie.

use crate::recipe::CtViews;
use hdf5_pure::{AttrValue, FileBuilder};
use lungscope_ct::Scan;

use super::output::Output;
use super::{Tile, Tiled};
use crate::base::context::Context;
use crate::base::error::Result;
use crate::cohort::Case;
use crate::input::scans::{Lesion, picture};

impl Tile {
    /// A doubtful seed is still cut, since the picture is how to find the fault.
    pub(super) fn crop_scan(
        &self,
        case: &Case,
        scan: &Scan,
        lesion: &Lesion,
        settings: &CtViews,
        context: &Context,
    ) -> Result<Tiled> {
        let tiles = &self.recipe.tiles;
        let output = Output::of(case, &self.output)?;
        if let Some(doubt) = &lesion.doubt {
            context.progress.note(&format!("{}: {doubt}", case.path.display()));
        }
        let mut hu = Vec::new();
        let mut centres = Vec::new();
        let mut names = Vec::new();
        for (name, crop) in settings.crops(lesion.seed, tiles.size) {
            hu.extend(scan.crop(&crop)?.hu);
            centres.extend([crop.centre.x, crop.centre.y, crop.centre.z]);
            names.push(name);
        }
        let views = names.len() as u64;
        let side = tiles.size.into();
        let mut file = FileBuilder::new();
        let dataset = file.create_dataset("hu").with_f32_data(&hu).with_shape(&[views, side, side]);
        dataset.set_attr("spacing_mm", AttrValue::F64(settings.spacing));
        dataset.set_attr("views", AttrValue::VarLenString(names.join(",")));
        file.create_dataset("coords").with_f64_data(&centres).with_shape(&[views, 3]);

        output.write(file, &picture::preview(scan, lesion, settings.spacing * f64::from(tiles.size))?, tiles)?;
        if self.images {
            for (name, view) in &lesion.views {
                output.add_picture(name, view, view.dimensions())?;
            }
        }
        context.progress.advance(case.weight());
        Ok(Tiled::new(case, output.h5, names.len(), Lesion::facts(tiles)))
    }
}
