//! QuPath GeoJSON: a feature collection, an array of features or one feature.
//!
//! Parts stay raw text until they are wanted, so that an export full of cells costs little memory.

use std::fmt;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::region::{Collector, Part, Region, Ring, check_limits};
use super::{AnnotationProblem, damaged};

/// Any GeoJSON object: a collection, a feature or a geometry.
#[derive(Deserialize)]
struct Object<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow, alias = "geometries")]
    features: Option<&'a RawValue>,
    #[serde(borrow)]
    geometry: Option<&'a RawValue>,
    #[serde(borrow)]
    coordinates: Option<&'a RawValue>,
    #[serde(borrow)]
    properties: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Properties {
    #[serde(rename = "objectType", alias = "object_type")]
    object_type: Option<String>,
    classification: Option<Classification>,
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a classification is neither a name nor an object with one")]
enum Classification {
    Name(String),
    /// A derived class has `names`, broadest first.
    Object {
        name: Option<String>,
        names: Option<Vec<String>>,
    },
}

/// x and y, less any height that follows.
struct Position([f64; 2]);

pub(super) fn parse(text: &str) -> Result<Vec<Region>, AnnotationProblem> {
    if !["Feature", "Polygon"].iter().any(|word| text.contains(word)) {
        return Err(AnnotationProblem::NotAnnotations);
    }
    // A measurement that could not be made may be written as a bare NaN, which JSON does not allow.
    let text = &text.replace("\": NaN", "\": null").replace("\":NaN", "\":null");
    let whole: &RawValue = serde_json::from_str(text).map_err(damaged)?;
    let objects = if text.starts_with('[') { members(Some(whole))? } else { vec![whole] };
    let first = objects.first().and_then(|first| serde_json::from_str::<Object>(first.get()).ok());
    let objects = match first {
        Some(first) if first.kind == "FeatureCollection" && objects.len() == 1 => members(first.features)?,
        Some(first) if first.kind == "Feature" || first.coordinates.is_some() || first.features.is_some() => objects,
        _ => return Err(AnnotationProblem::NotAnnotations),
    };
    let (mut collector, mut any) = (Collector::default(), false);
    for (index, object) in objects.into_iter().enumerate() {
        any |= add(object, &mut collector).map_err(|problem| match problem {
            AnnotationProblem::Damaged(cause) => damaged(format!("feature {}: {cause}", index + 1)),
            other => other,
        })?;
    }
    if any { Ok(collector.regions) } else { Err(AnnotationProblem::NoAnnotationObjects) }
}

fn read<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Result<T, AnnotationProblem> {
    // The line that the library gives is counted from the start of this part, and would mislead.
    let cause = |error: serde_json::Error| {
        damaged(format!("{:.120}", error.to_string().split(" at line").next().unwrap_or("")))
    };
    serde_json::from_str(raw.get()).map_err(cause)
}

fn members(list: Option<&RawValue>) -> Result<Vec<&RawValue>, AnnotationProblem> {
    read(list.ok_or_else(|| damaged("a collection has no members"))?)
}

/// Tells whether the object is an annotation, as opposed to a tile, a cell or the like.
fn add(raw: &RawValue, collector: &mut Collector) -> Result<bool, AnnotationProblem> {
    let object: Object = read(raw)?;
    let properties: Properties = object.properties.map(read).transpose()?.unwrap_or_default();
    // Before version 0.3 the kind of object was its id.
    let old_kind = object.id.and_then(|id| id.get().strip_prefix("\"Path")?.strip_suffix("Object\""));
    if properties.object_type.as_deref().or(old_kind).is_some_and(|kind| !kind.eq_ignore_ascii_case("annotation")) {
        return Ok(false);
    }
    let geometry = if object.kind == "Feature" { object.geometry.map(read).transpose()? } else { Some(object) };
    let geometries = match geometry {
        Some(all) if all.kind == "GeometryCollection" => {
            members(all.features)?.into_iter().map(read).collect::<Result<_, _>>()?
        }
        single => Vec::from_iter(single),
    };
    let mut parts = Vec::new();
    for polygon in geometries.iter().map(polygons).collect::<Result<Vec<_>, _>>()?.into_iter().flatten() {
        let mut rings = polygon.into_iter().map(|ring| Ring::new(ring.into_iter().map(|point| point.0).collect()));
        let Some(outline) = rings.next().transpose()?.flatten() else { continue };
        parts.push(Part { outline, holes: rings.filter_map(Result::transpose).collect::<Result<_, _>>()? });
    }

    let class = match properties.classification {
        Some(Classification::Name(name) | Classification::Object { name: Some(name), .. }) => name,
        Some(Classification::Object { names: Some(names), .. }) => names.join(": "),
        _ => String::new(),
    };
    let names = [class.as_str()].into_iter().chain(class.rsplit(": ")).chain(properties.name.as_deref());
    collector.add(names, parts).map(|()| true)
}

fn polygons(geometry: &Object) -> Result<Vec<Vec<Vec<Position>>>, AnnotationProblem> {
    let coordinates = || {
        let raw = geometry.coordinates.ok_or_else(|| damaged("a polygon has no coordinates"))?;
        check_limits(0, raw.get().matches('[').count()).map(|()| raw)
    };
    match geometry.kind.as_str() {
        "Polygon" => Ok(vec![read(coordinates()?)?]),
        "MultiPolygon" => read(coordinates()?),
        "Point" | "MultiPoint" | "LineString" | "MultiLineString" => Ok(Vec::new()),
        other => Err(damaged(format!("a geometry of type \"{other:.40}\" is not expected here"))),
    }
}

impl<'de> Deserialize<'de> for Position {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self([0.0; 2]))
    }
}

impl<'de> Visitor<'de> for Position {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a position as [x, y]")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut numbers: A) -> Result<Self, A::Error> {
        for axis in 0..2 {
            self.0[axis] = numbers.next_element()?.ok_or_else(|| serde::de::Error::invalid_length(axis, &self))?;
        }
        while numbers.next_element::<IgnoredAny>()?.is_some() {}
        Ok(self)
    }
}
