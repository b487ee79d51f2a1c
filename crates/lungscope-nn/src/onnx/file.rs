//! An ONNX file, and the external data beside it.

use std::collections::BTreeSet;

use prost::Message;

use super::{OnnxElement, OnnxGraph, RUNTIME_DOMAIN, proto};
use crate::Error;

/// The first with `Gelu`, and the last that DirectML has.
const OPERATOR_SET: i64 = 20;
const IR_VERSION: i64 = 9;
/// A protocol buffer holds 2 GiB. This leaves room for the operators.
const MOST_INLINE_BYTES: usize = 2_000_000_000;
/// External tensors start on a page, so that they can be mapped. Smaller ones, such as shapes, stay in the file.
const PAGE: usize = 4096;

/// What to write.
pub struct OnnxFile {
    /// The file itself.
    pub model: Vec<u8>,
    /// The parts of its external data, one after another. Empty if it needs none.
    pub external_data: Vec<Vec<u8>>,
}

impl OnnxGraph {
    /// `data_name` is what the external data will be called, if the weights need it.
    pub fn into_file(self, description: &str, metadata: Vec<(&str, String)>, data_name: &str) -> OnnxFile {
        let mut graph = proto::Graph { name: "lungscope".into(), ..self.graph };
        let weight_bytes: usize = graph.initializer.iter().flat_map(|tensor| &tensor.raw_data).map(Vec::len).sum();
        let external_data = if weight_bytes > MOST_INLINE_BYTES { move_out(&mut graph, data_name) } else { Vec::new() };
        let mut opset_import = vec![proto::OperatorSet { domain: String::new(), version: OPERATOR_SET }];
        if graph.node.iter().any(|node| node.domain == RUNTIME_DOMAIN) {
            opset_import.push(proto::OperatorSet { domain: RUNTIME_DOMAIN.into(), version: 1 });
        }
        let model = proto::Model {
            ir_version: IR_VERSION,
            producer_name: "lungscope".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            doc_string: description.into(),
            graph: Some(graph),
            opset_import,
            metadata_props: metadata.into_iter().map(entry).collect(),
        };
        OnnxFile { model: model.encode_to_vec(), external_data }
    }
}

fn entry((key, value): (&str, String)) -> proto::Entry {
    proto::Entry { key: key.into(), value }
}

fn move_out(graph: &mut proto::Graph, data_name: &str) -> Vec<Vec<u8>> {
    let mut parts = Vec::new();
    let mut offset = 0;
    for tensor in &mut graph.initializer {
        let Some(bytes) = tensor.raw_data.take_if(|bytes| bytes.len() >= PAGE) else { continue };
        let place =
            [("location", data_name.into()), ("offset", offset.to_string()), ("length", bytes.len().to_string())];
        tensor.external_data = place.map(entry).into();
        tensor.data_location = proto::Tensor::EXTERNAL;
        let padding = vec![0; bytes.len().next_multiple_of(PAGE) - bytes.len()];
        offset += bytes.len() + padding.len();
        parts.extend([bytes, padding]);
    }
    parts
}

/// How an ONNX file holds its weights.
pub struct OnnxWeights {
    /// The files of its external data, relative to itself.
    pub data_files: BTreeSet<String>,
    /// Whether any are in f16.
    pub has_f16: bool,
}

impl OnnxWeights {
    /// Fails if the bytes are not those of an ONNX `model`.
    pub fn of(model: &[u8]) -> Result<Self, Error> {
        let graph = proto::Model::decode(model).ok().and_then(|model| model.graph).ok_or(Error::NotOnnx)?;
        let in_constants =
            graph.node.into_iter().flat_map(|node| node.attribute).flat_map(|attribute| attribute.tensor);
        let tensors: Vec<_> = graph.initializer.into_iter().chain(in_constants).collect();
        let locations = tensors.iter().flat_map(|tensor| &tensor.external_data).filter(|entry| entry.key == "location");
        Ok(Self {
            data_files: locations.map(|entry| entry.value.clone()).collect(),
            has_f16: tensors.iter().any(|tensor| tensor.data_type == OnnxElement::F16 as i32),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn external_tensors_lie_where_the_file_says() {
        let mut onnx = OnnxGraph::default();
        let tensors = [vec![1.0; 1500], vec![2.0; 3], vec![3.0; 1024], vec![4.0; 5000]];
        tensors.iter().for_each(|values| drop(onnx.constant(&[values.len()], values)));
        let data = move_out(&mut onnx.graph, "weights").concat();
        for (tensor, values) in onnx.graph.initializer.iter().zip(&tensors) {
            let number = |at: usize| tensor.external_data[at].value.parse::<usize>().unwrap();
            let bytes = tensor.raw_data.as_deref().unwrap_or_else(|| &data[number(1)..][..number(2)]);
            assert_eq!(bytes, bytemuck::cast_slice::<f32, u8>(values));
            assert!(tensor.raw_data.is_some() == (values.len() == 3));
        }
        let file = onnx.into_file("", Vec::new(), "unused");
        assert_eq!(OnnxWeights::of(&file.model).unwrap().data_files, BTreeSet::from(["weights".to_owned()]));
    }
}
