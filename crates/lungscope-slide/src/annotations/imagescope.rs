//! Aperio ImageScope XML: layers (`Annotation`) of regions, of which the negative ones are the layer's holes.

use std::f64::consts::TAU;

use super::region::{Collector, Polygon, Region, Ring, check_limits, unless_numbered};
use super::{AnnotationProblem, damaged, xml};

/// Enough to keep an ellipse's area within 0.01%.
const ELLIPSE_VERTICES: u32 = 360;
/// The name of the attribute that ImageScope gives every new layer.
const BLANK_ATTRIBUTE: &str = "Description";

#[derive(Default)]
struct ImageScopeLayer {
    name: String,
    /// The value and the name of its first attribute.
    attribute: Option<[String; 2]>,
    shapes: Vec<ImageScopeRegion>,
}

enum RegionType {
    Outline,
    Rectangle,
    Ellipse,
    /// An arrow, a ruler or a counted point.
    Mark,
}

struct ImageScopeRegion {
    kind: RegionType,
    negative: bool,
    text: String,
    /// The value of its first attribute, which ImageScope shows as a column beside `text`.
    description: Option<String>,
    points: Vec<[f64; 2]>,
}

pub(super) fn parse(text: &str) -> Result<Vec<Region>, AnnotationProblem> {
    let mut layers: Vec<ImageScopeLayer> = Vec::new();
    let mut shapes = 0;
    let mut vertices = 0;
    xml::walk(text, |element, depth| {
        match (element.name(), depth, layers.last_mut()) {
            ("Annotation", ..) => {
                layers.push(ImageScopeLayer { name: element.label("Name")?, ..ImageScopeLayer::default() })
            }
            ("Attribute", 3, Some(ImageScopeLayer { attribute: first @ None, .. })) => {
                *first = Some([element.label("Value")?, element.label("Name")?]);
            }
            ("Attribute", 5, Some(layer)) => {
                if let Some(shape) = layer.shapes.last_mut() {
                    shape.description.get_or_insert(element.label("Value")?);
                }
            }
            ("Region", _, Some(layer)) => {
                let shape = ImageScopeRegion::new(element)?;
                shapes += 1;
                vertices += if matches!(shape.kind, RegionType::Ellipse) { ELLIPSE_VERTICES as usize } else { 0 };
                layer.shapes.push(shape);
            }
            ("Vertex" | "V", _, layer) => {
                vertices += 1;
                let shape = layer.and_then(|layer| layer.shapes.last_mut());
                shape.ok_or_else(|| damaged("a vertex belongs to no region"))?.points.push(element.point()?);
            }
            _ => {}
        }
        check_limits(shapes.max(layers.len()), vertices)
    })?;

    let mut collector = Collector::default();
    for layer in layers {
        let [value, name] = layer.attribute.unwrap_or_default();
        let name = if name == BLANK_ATTRIBUTE { "" } else { &name };
        let (holes, shapes): (Vec<_>, Vec<_>) = layer.shapes.into_iter().partition(|shape| shape.negative);
        let holes: Vec<Ring> = holes.iter().filter_map(|hole| hole.ring().transpose()).collect::<Result<_, _>>()?;
        for shape in shapes {
            let Some(outline) = shape.ring()? else { continue };
            // Each region takes its own copy of the holes near it, so they are counted before they are copied.
            let near: Vec<&Ring> = holes.iter().filter(|hole| hole.is_near(&outline)).collect();
            collector.check_room(near.iter().map(|hole| hole.points().len()).sum())?;
            let holes = near.into_iter().cloned().collect();
            let description = shape.description.as_deref().unwrap_or("");
            let names = [&shape.text, unless_numbered(&layer.name, "Layer"), &value, name, description];
            collector.add(names, vec![Polygon { outline, holes }])?;
        }
    }
    Ok(collector.regions)
}

impl ImageScopeRegion {
    fn new(element: &xml::XmlElement) -> Result<Self, AnnotationProblem> {
        let kind = match element.text("Type")?.trim() {
            "1" => RegionType::Rectangle,
            "2" => RegionType::Ellipse,
            "3" | "4" | "5" => RegionType::Mark,
            _ => RegionType::Outline,
        };
        let negative = matches!(element.text("NegativeROA")?.trim(), "1" | "true" | "True");
        Ok(Self { kind, negative, text: element.label("Text")?, description: None, points: Vec::new() })
    }

    /// Two points are opposite corners of a box. An edited rectangle keeps its type, with any number of points.
    fn ring(&self) -> Result<Option<Ring>, AnnotationProblem> {
        Ring::new(match (&self.kind, &self.points[..]) {
            (RegionType::Mark, _) => return Ok(None),
            (RegionType::Rectangle, &[a, b]) => vec![a, [b[0], a[1]], b, [a[0], b[1]]],
            (RegionType::Ellipse, &[a, b]) => (0..ELLIPSE_VERTICES)
                .map(|step| (TAU * f64::from(step) / f64::from(ELLIPSE_VERTICES)).sin_cos())
                .map(|(sin, cos)| {
                    [(0, cos), (1, sin)].map(|(axis, at)| a[axis] + (b[axis] - a[axis]) * (1.0 + at) / 2.0)
                })
                .collect(),
            (_, points) => points.to_vec(),
        })
    }
}
