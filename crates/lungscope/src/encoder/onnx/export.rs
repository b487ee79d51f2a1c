//! Writes an encoder as an ONNX file, with what `import` needs to prepare its tiles in the same way.

use std::io::Write;
use std::path::Path;

use lungscope_nn::{AttentionForm, OnnxElement, OnnxFile, OnnxGraph, OnnxValue, Precision, Preprocessing, Weights};

use crate::base::error::Result;
use crate::base::files;
use crate::encoder::prepared::cannot_run;
use crate::encoder::{EncoderIdentity, spec};

/// The side in pixels of the tiles that an encoder's file takes.
pub(crate) fn side_of(identity: &EncoderIdentity) -> usize {
    spec(identity.architecture, identity.input, Precision::F32).network_side()
}

/// Declares the input of tiles for an encoder.
pub(crate) fn tiles_input(identity: &EncoderIdentity, graph: &mut OnnxGraph) -> OnnxValue {
    let side = Some(side_of(identity));
    graph.input("tiles", OnnxElement::U8, &[None, side, side, Some(3)])
}

/// Names the encoder, and says how a tile is brought to its side.
pub(crate) fn metadata(identity: &EncoderIdentity) -> Vec<(&'static str, String)> {
    let mut metadata = vec![("encoder", identity.name.clone()), ("weights_sha256", identity.sha256.clone())];
    if let Some(Preprocessing { resized, interpolation, margin, .. }) = identity.architecture.preprocessing() {
        let interpolation = format!("{interpolation:?}").to_lowercase();
        metadata.extend([
            ("resize", resized.to_string()),
            ("interpolation", interpolation),
            ("margin", margin.to_string()),
        ]);
    }
    metadata
}

pub(crate) fn write_encoder(
    identity: &EncoderIdentity,
    weights: &Weights,
    precision: Precision,
    form: AttentionForm,
    path: &Path,
) -> Result<()> {
    let mut graph = OnnxGraph::default();
    let tiles = tiles_input(identity, &mut graph);
    let spec = spec(identity.architecture, identity.input, precision);
    let features = graph.encoder(&spec, weights, form, &tiles).map_err(|cause| cannot_run(identity, cause))?;
    graph.output("features", &features, &[None, Some(identity.architecture.features())]);
    write(graph, "Turns tiles of RGB bytes into features. Its normalisation is inside.", metadata(identity), path)
}

/// Weights that one file cannot hold go beside it, under its name with `.data` added.
pub(crate) fn write(graph: OnnxGraph, description: &str, metadata: Vec<(&str, String)>, path: &Path) -> Result<()> {
    let data_name = format!("{}.data", path.file_name().unwrap_or_default().to_string_lossy());
    let OnnxFile { model, external_data } = graph.into_file(description, metadata, &data_name);
    // The data comes first, so that a file that exists is whole.
    if !external_data.is_empty() {
        files::write_with(&path.with_file_name(data_name), |out| {
            external_data.iter().try_for_each(|part| out.write_all(part))
        })?;
    }
    files::write(path, model)
}
