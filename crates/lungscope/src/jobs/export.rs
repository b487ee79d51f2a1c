//! `export`: an encoder or a trained model as an ONNX file.

use std::path::{Path, PathBuf};

use lungscope_nn::{Architecture, AttentionForm, Precision};
use serde_json::json;

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::encoder::{self, export};
use crate::heads::shared::export::{ExportedScores, ModelExport};
use crate::model::Model;
use crate::recipe::Recipe;

/// It is in the file too.
const WITHOUT_SAFEGUARDS: &str = "This file gives the model's probabilities without its safeguards. It never declines \
    a case that is unlike the training cases, rules no class out, and can miss a small tumour. For research use only.";

/// Writes ONNX in f32, or with the encoder in f16 if that precision is asked for.
#[derive(Clone, Debug, Default)]
pub struct Export {
    /// A model's file or folder, or the name of an encoder.
    pub source: String,
    /// The file to write.
    pub output: PathBuf,
    /// For an encoder, sets its side and pooling.
    pub recipe: Option<Recipe>,
    /// For a model, a local copy of the weights of its encoder.
    pub encoder: Option<String>,
    /// Whether to use only standard operators, and not ONNX Runtime's own attention.
    pub portable: bool,
    /// Whether to replace a file that exists.
    pub overwrite: bool,
}

impl Export {
    /// Gives what the file takes and gives, in words.
    ///
    /// Fails if the source is unknown, its weights cannot be had, or it has no form in ONNX.
    pub fn run(&self, context: &Context) -> Result<String> {
        if files::extension(&self.output) != "onnx" {
            return Err(Error::file(&self.output, "is not a valid name for an ONNX file. End it with .onnx"));
        }
        if self.output.exists() && !self.overwrite {
            return Err(Error::file(&self.output, "exists already. Give another file, or --overwrite"));
        }
        let precision = context.placement.precision;
        if ![Precision::Auto, Precision::F32, Precision::F16].contains(&precision) {
            return Err(Error::Request(format!("ONNX is written in f32 or f16, not {precision}. Change --precision")));
        }
        let form = if self.portable { AttentionForm::Standard } else { AttentionForm::Fused };
        match (Model::is_at(Path::new(&self.source)), &self.recipe, &self.encoder) {
            (true, Some(_), _) => {
                Err(Error::Request("a model has its own recipe. Leave out --recipe and --set".into()))
            }
            (true, ..) => self.write_model(form, context),
            (false, _, Some(_)) => {
                Err(Error::Request(format!("{} is not a trained model. Leave out --encoder", self.source)))
            }
            (false, ..) => self.write_encoder(form, context),
        }
    }

    fn write_encoder(&self, form: AttentionForm, context: &Context) -> Result<String> {
        let mut recipe = self.recipe.clone().map_or_else(|| Recipe::load("biopsy", &[]), Ok)?;
        recipe.encoder.name = self.source.clone();
        if encoder::names_onnx_file(&self.source) {
            return Err(Error::file(self.source.as_ref(), "is ONNX already. Use it as it is"));
        }
        let identity = encoder::identify(&recipe, context)?;
        let weights = encoder::fetch(&identity, context)?;
        export::write_encoder(&identity, &weights, context.placement.precision, form, &self.output)?;
        let side = export::side_of(&identity);
        Ok(format!(
            "It takes N × {side} × {side} × 3 bytes, and gives N × {} features.",
            identity.architecture.features()
        ))
    }

    fn write_model(&self, form: AttentionForm, context: &Context) -> Result<String> {
        let path = Path::new(&self.source);
        let model = Model::open(path, context.device)?;
        if !model.adaptations.is_empty() {
            let cause = "is adapted, and needs its safeguards to tell which lab a case is from. Use `diagnose`";
            return Err(Error::file(path, cause));
        }
        if let Some(name) = &self.encoder {
            model.adopt_weights(name, context)?;
        }
        let identity = model.feature_spec.as_ref().map(|spec| &spec.encoder);
        let width = identity.map_or(model.width(), |identity| identity.architecture.features());
        let identity = identity.filter(|identity| !matches!(identity.architecture, Architecture::Onnx(_)));
        let mut file = ModelExport::new(identity, width, model.recipe.markers.len(), form, context);
        if let Some(identity) = identity.filter(|_| !model.predictor.has_own_encoders()) {
            file.encode(identity, || encoder::fetch(identity, context))?;
        }
        let ExportedScores { case, tiles } = model.predictor.export(&mut file)?;

        let classes = model.classes.names();
        let mut outputs = Vec::new();
        if let Some(case) = case {
            let probabilities = file.graph.reshape(&case, &[-1]);
            file.graph.output("probabilities", &probabilities, &[Some(classes.len())]);
            outputs.push("the case's");
        }
        if let Some(tiles) = tiles {
            file.graph.output("tile_probabilities", &tiles, &[None, Some(classes.len())]);
            outputs.push("each tile's");
        }
        let mut metadata = vec![("classes", json!(classes).to_string())];
        metadata.extend(identity.into_iter().flat_map(export::metadata));
        metadata.extend(model.feature_spec.iter().map(|spec| ("made_for", spec.to_string())));
        metadata.extend(model.feature_spec.iter().map(|spec| ("tiles", json!(spec.tiles).to_string())));
        let mut input = match identity.map(export::side_of) {
            Some(side) => format!("N × {side} × {side} × 3 bytes"),
            None => format!("N × {width} features"),
        };
        if file.takes_markers() {
            metadata.push(("markers", json!(model.recipe.markers).to_string()));
            input += &format!(" and {} markers", model.recipe.markers.len());
        }
        export::write(file.graph, WITHOUT_SAFEGUARDS, metadata, &self.output)?;
        let (outputs, classes) = (outputs.join(" and "), classes.join(", "));
        context.progress.note(WITHOUT_SAFEGUARDS);
        Ok(format!("It takes one case as {input}, and gives {outputs} probabilities of {classes}."))
    }
}
