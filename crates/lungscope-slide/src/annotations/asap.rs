//! ASAP XML: a list of annotations, each in a group that may be in another.

use std::collections::HashMap;
use std::iter::successors;

use super::region::{Collector, Polygon, Region, Ring, check_limits, unless_numbered};
use super::{AnnotationProblem, damaged, xml};

const NO_GROUP: &str = "None";
/// How many enclosing groups lend their names. It also ends a loop of groups.
const GROUP_LEVELS: usize = 4;

struct AsapAnnotation {
    encloses: bool,
    name: String,
    group: String,
    /// Each point with its `Order`.
    points: Vec<(f64, [f64; 2])>,
}

pub(super) fn parse(text: &str) -> Result<Vec<Region>, AnnotationProblem> {
    let mut shapes = Vec::new();
    let mut parents = HashMap::<String, String>::new();
    let mut vertices = 0;
    xml::walk(text, |element, _| {
        match element.name() {
            "Annotation" => shapes.push(AsapAnnotation {
                encloses: !matches!(&*element.text("Type")?, "Dot" | "PointSet" | "Measurement"),
                name: element.label("Name")?,
                group: element.label("PartOfGroup")?,
                points: Vec::new(),
            }),
            "Coordinate" => {
                vertices += 1;
                let shape = shapes.last_mut().ok_or_else(|| damaged("a coordinate belongs to no annotation"))?;
                let order = if element.text("Order")?.is_empty() { 0.0 } else { element.number("Order")? };
                shape.points.push((order, element.point()?));
            }
            "Group" => drop(parents.insert(element.label("Name")?, element.label("PartOfGroup")?)),
            _ => {}
        }
        check_limits(shapes.len().max(parents.len()), vertices)
    })?;

    let mut collector = Collector::default();
    for mut shape in shapes.into_iter().filter(|shape| shape.encloses) {
        shape.points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let Some(outline) = Ring::new(shape.points.iter().map(|&(_, point)| point).collect())? else { continue };
        let groups = successors(Some(&shape.group), |&group| parents.get(group)).map(String::as_str);
        let groups = groups.take_while(|&group| group != NO_GROUP).take(GROUP_LEVELS);
        let names = groups.chain([unless_numbered(&shape.name, "Annotation")]);
        collector.add(names, vec![Polygon { outline, holes: Vec::new() }])?;
    }
    Ok(collector.regions)
}
