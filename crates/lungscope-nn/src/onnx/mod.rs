//! Writes ONNX. An [`OnnxGraph`] gathers operators, `translate` adds a whole network to it, and `file` lays it out.

mod file;
mod proto;
mod translate;

use half::f16;
use half::slice::HalfFloatSliceExt;

pub use file::{OnnxFile, OnnxWeights};
pub use translate::{AttentionForm, OnnxAttention};

/// The name of a value in an [`OnnxGraph`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OnnxValue(String);

/// The type of a tensor's numbers, with ONNX's code for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnnxElement {
    /// 32-bit floats.
    F32 = 1,
    /// Bytes.
    U8 = 2,
    /// 64-bit integers.
    I64 = 7,
    /// 16-bit floats.
    F16 = 10,
}

/// A setting of an operator.
#[derive(Clone, Copy, Debug)]
pub enum OnnxAttribute<'a> {
    /// One integer.
    Int(i64),
    /// Several.
    Ints(&'a [i64]),
    /// One number.
    Float(f32),
}

/// Operators, each after those that it reads.
#[derive(Default)]
pub struct OnnxGraph {
    graph: proto::Graph,
    /// How many values have been named.
    values: usize,
}

/// The domain of ONNX Runtime's own operators.
const RUNTIME_DOMAIN: &str = "com.microsoft";

impl OnnxGraph {
    /// Declares an input. A dimension of `None` is the number of tiles.
    pub fn input(&mut self, name: &str, element: OnnxElement, shape: &[Option<usize>]) -> OnnxValue {
        self.graph.input.push(describe(name, element, shape));
        OnnxValue(name.into())
    }

    /// Declares a `value` in f32 to be an output.
    pub fn output(&mut self, name: &str, value: &OnnxValue, shape: &[Option<usize>]) {
        self.push("Identity", &[value], &[], &[OnnxValue(name.into())]);
        self.graph.output.push(describe(name, OnnxElement::F32, shape));
    }

    /// Adds an operator that has no attributes.
    pub fn op(&mut self, operator: &str, inputs: &[&OnnxValue]) -> OnnxValue {
        self.op_with(operator, inputs, &[])
    }

    /// Adds an operator.
    pub fn op_with(
        &mut self,
        operator: &str,
        inputs: &[&OnnxValue],
        attributes: &[(&str, OnnxAttribute)],
    ) -> OnnxValue {
        let output = self.new_value(operator);
        self.push(operator, inputs, attributes, std::slice::from_ref(&output));
        output
    }

    /// Adds an operator whose second input is one number in f32.
    pub fn with_scalar(&mut self, operator: &str, x: &OnnxValue, scalar: f64) -> OnnxValue {
        let scalar = self.constant(&[], &[scalar as f32]);
        self.op(operator, &[x, &scalar])
    }

    /// Adds an operator that works along one `axis`, such as `Softmax` or `Concat`.
    pub fn along(&mut self, operator: &str, inputs: &[&OnnxValue], axis: i64) -> OnnxValue {
        self.op_with(operator, inputs, &[("axis", OnnxAttribute::Int(axis))])
    }

    /// Adds a reduction such as `ReduceSum`, which leaves the `axis` with a length of one.
    pub fn reduce(&mut self, operator: &str, x: &OnnxValue, axis: i64) -> OnnxValue {
        let axes = self.integers(&[axis]);
        self.op(operator, &[x, &axes])
    }

    /// The mean of values of one shape, in f32. Panics if there are none.
    pub fn mean_of(&mut self, values: &[OnnxValue]) -> OnnxValue {
        let sum = values[1..].iter().fold(values[0].clone(), |sum, value| self.op("Add", &[&sum, value]));
        self.with_scalar("Div", &sum, values.len() as f64)
    }

    /// A `range` of one `axis`.
    pub fn slice(&mut self, x: &OnnxValue, axis: i64, range: std::ops::Range<usize>) -> OnnxValue {
        let [start, end, axis] = [range.start as i64, range.end as i64, axis].map(|number| self.integers(&[number]));
        self.op("Slice", &[x, &start, &end, &axis])
    }

    /// Converts the numbers.
    pub fn cast(&mut self, x: &OnnxValue, to: OnnxElement) -> OnnxValue {
        self.op_with("Cast", &[x], &[("to", OnnxAttribute::Int(to as i64))])
    }

    /// Puts the axes in this `order`.
    pub fn transpose(&mut self, x: &OnnxValue, order: &[i64]) -> OnnxValue {
        self.op_with("Transpose", &[x], &[("perm", OnnxAttribute::Ints(order))])
    }

    /// In the `shape`, 0 keeps a dimension and -1 takes what is left.
    pub fn reshape(&mut self, x: &OnnxValue, shape: &[i64]) -> OnnxValue {
        let shape = self.integers(shape);
        self.op("Reshape", &[x, &shape])
    }

    /// A constant in f32.
    pub fn constant(&mut self, shape: &[usize], values: &[f32]) -> OnnxValue {
        self.floats(OnnxElement::F32, shape, values)
    }

    fn floats(&mut self, element: OnnxElement, shape: &[usize], values: &[f32]) -> OnnxValue {
        let bytes = match element {
            OnnxElement::F16 => {
                let mut halves = vec![f16::ZERO; values.len()];
                halves.convert_from_f32_slice(values);
                bytemuck::cast_slice(halves.reinterpret_cast()).to_vec()
            }
            _ => bytemuck::cast_slice(values).to_vec(),
        };
        self.initializer(element, shape, bytes)
    }

    fn integers(&mut self, values: &[i64]) -> OnnxValue {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        self.initializer(OnnxElement::I64, &[values.len()], bytes)
    }

    fn initializer(&mut self, element: OnnxElement, shape: &[usize], bytes: Vec<u8>) -> OnnxValue {
        let value = self.new_value("constant");
        self.graph.initializer.push(proto::Tensor {
            dims: shape.iter().map(|&length| length as i64).collect(),
            data_type: element as i32,
            name: value.0.clone(),
            raw_data: Some(bytes),
            ..Default::default()
        });
        value
    }

    /// Cuts the last axis into equal parts.
    fn split<const PARTS: usize>(&mut self, x: &OnnxValue) -> [OnnxValue; PARTS] {
        let parts = [(); PARTS].map(|()| self.new_value("Split"));
        let attributes = [("axis", OnnxAttribute::Int(-1)), ("num_outputs", OnnxAttribute::Int(PARTS as i64))];
        self.push("Split", &[x], &attributes, &parts);
        parts
    }

    fn new_value(&mut self, kind: &str) -> OnnxValue {
        self.values += 1;
        OnnxValue(format!("{kind}_{}", self.values))
    }

    /// An `operator` outside the standard has its domain and a dot before it.
    fn push(
        &mut self,
        operator: &str,
        inputs: &[&OnnxValue],
        attributes: &[(&str, OnnxAttribute)],
        outputs: &[OnnxValue],
    ) {
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        self.graph.node.push(proto::Node {
            input: inputs.iter().map(|input| input.0.clone()).collect(),
            output: outputs.iter().map(|output| output.0.clone()).collect(),
            name: format!("to_{}", outputs[0].0),
            op_type: operator.into(),
            attribute: attributes.iter().map(|&(name, value)| attribute(name, value)).collect(),
            domain: domain.into(),
        });
    }
}

fn attribute(name: &str, value: OnnxAttribute) -> proto::Attribute {
    use proto::Attribute;
    let named = Attribute { name: name.into(), ..Default::default() };
    match value {
        OnnxAttribute::Int(int) => Attribute { int: Some(int), kind: Attribute::INT, ..named },
        OnnxAttribute::Ints(ints) => Attribute { ints: ints.into(), kind: Attribute::INTS, ..named },
        OnnxAttribute::Float(float) => Attribute { float: Some(float), kind: Attribute::FLOAT, ..named },
    }
}

fn describe(name: &str, element: OnnxElement, shape: &[Option<usize>]) -> proto::ValueInfo {
    let dimension = |length: &Option<usize>| proto::Dimension {
        value: length.map(|length| length as i64),
        name: length.is_none().then(|| "batch".into()),
    };
    let shape = proto::Shape { dim: shape.iter().map(dimension).collect() };
    let tensor_type = proto::TensorType { elem_type: element as i32, shape: Some(shape) };
    proto::ValueInfo { name: name.into(), kind: Some(proto::Type { tensor_type: Some(tensor_type) }) }
}
