//! QuPath GeoJSON: a feature collection, an array of features or one feature.
//!
//! Parts stay raw text until they are wanted, so that an export full of cells costs little memory.

use std::fmt;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::region::{Collector, Polygon, Region, Ring, check_limits};
use super::{AnnotationProblem, damaged};

const MAX_CLASSIFICATION_BYTES: usize = 1 << 16;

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
struct Properties<'a> {
    #[serde(rename = "objectType", alias = "object_type")]
    object_type: Option<String>,
    #[serde(borrow)]
    classification: Option<&'a RawValue>,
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

pub(super) fn parse(mut text: String) -> Result<Vec<Region>, AnnotationProblem> {
    if !["Feature", "Polygon"].iter().any(|word| text.contains(word)) {
        return Err(AnnotationProblem::NotAnnotations);
    }
    replace_nans(&mut text);
    let mut collector = Collector::default();
    let mut count = 0;
    let mut has_annotations = false;
    let mut add_feature = |raw: &RawValue| {
        count += 1;
        has_annotations |= add(raw, &mut collector).map_err(|problem| match problem {
            AnnotationProblem::Damaged(cause) => damaged(format!("feature {count}: {cause}")),
            other => other,
        })?;
        Ok(())
    };
    let mut is_first = true;
    let mut add_outermost = |raw: &RawValue| {
        if !std::mem::take(&mut is_first) {
            return add_feature(raw);
        }
        match serde_json::from_str::<Object>(raw.get()) {
            Ok(all) if all.kind == "FeatureCollection" => for_each_member(all.features, &mut add_feature),
            Ok(one) if one.kind == "Feature" || one.coordinates.is_some() || one.features.is_some() => add_feature(raw),
            _ => Err(AnnotationProblem::NotAnnotations),
        }
    };
    let whole: &RawValue = serde_json::from_str(&text).map_err(damaged)?;
    if whole.get().starts_with('[') {
        for_each_member(Some(whole), add_outermost)?
    } else {
        add_outermost(whole)?
    }
    if has_annotations { Ok(collector.regions) } else { Err(AnnotationProblem::NoAnnotationObjects) }
}

/// A measurement that could not be made may be written as a bare NaN, which JSON does not allow.
fn replace_nans(text: &mut String) {
    let mut from = 0;
    while let Some(at) = text[from..].find("NaN").map(|found| from + found) {
        from = at + 3;
        if ["\":", "\": "].iter().any(|key_end| text[..at].ends_with(key_end)) {
            text.replace_range(at..from, "0.0");
        }
    }
}

fn read<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Result<T, AnnotationProblem> {
    // The line that the library gives is counted from the start of this part, and would mislead.
    let cause = |error: serde_json::Error| {
        damaged(format!("{:.120}", error.to_string().split(" at line").next().unwrap_or("")))
    };
    serde_json::from_str(raw.get()).map_err(cause)
}

/// Takes members one by one, as a list of them could be many times the size of its text.
fn for_each_member<'a>(
    list: Option<&'a RawValue>,
    visit: impl FnMut(&'a RawValue) -> Result<(), AnnotationProblem>,
) -> Result<(), AnnotationProblem> {
    struct MemberVisitor<F>(F);

    impl<'a, F: FnMut(&'a RawValue) -> Result<(), AnnotationProblem>> Visitor<'a> for MemberVisitor<F> {
        type Value = Result<(), AnnotationProblem>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'a>>(mut self, mut members: A) -> Result<Self::Value, A::Error> {
            let mut outcome = Ok(());
            while let Some(member) = members.next_element()? {
                outcome = outcome.and_then(|()| self.0(member));
            }
            Ok(outcome)
        }
    }

    let no_members = || damaged("a collection has no members");
    list.ok_or_else(no_members)?.deserialize_seq(MemberVisitor(visit)).map_err(|_| no_members())?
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
    let mut parts = Vec::new();
    let mut lists = 0;
    let mut add_parts = |geometry: Object| add_polygons(&geometry, &mut parts, &mut lists);
    match geometry {
        Some(all) if all.kind == "GeometryCollection" => for_each_member(all.features, |one| add_parts(read(one)?))?,
        single => single.into_iter().try_for_each(add_parts)?,
    }

    let class = class_name(&properties)?;
    let names = [class.as_str()].into_iter().chain(class.rsplit(": ")).chain(properties.name.as_deref());
    collector.add(names, parts).map(|()| true)
}

/// The name of an annotation's class. It is empty if there is none.
fn class_name(properties: &Properties) -> Result<String, AnnotationProblem> {
    if properties.classification.is_some_and(|raw| raw.get().len() > MAX_CLASSIFICATION_BYTES) {
        return Err(damaged("its classification is implausibly long"));
    }
    Ok(match properties.classification.map(read).transpose()? {
        Some(Classification::Name(name) | Classification::Object { name: Some(name), .. }) => name,
        Some(Classification::Object { names: Some(names), .. }) => names.join(": "),
        _ => String::new(),
    })
}

/// `lists` counts those that the feature has opened so far, nearly all of which are vertices.
fn add_polygons(geometry: &Object, parts: &mut Vec<Polygon>, lists: &mut usize) -> Result<(), AnnotationProblem> {
    let mut add_polygon = |raw: &RawValue| {
        let polygon: Vec<Vec<Position>> = read(raw)?;
        let mut rings = polygon.into_iter().map(|ring| Ring::new(ring.into_iter().map(|point| point.0).collect()));
        let Some(outline) = rings.next().transpose()?.flatten() else { return Ok(()) };
        parts.push(Polygon { outline, holes: rings.filter_map(Result::transpose).collect::<Result<_, _>>()? });
        Ok(())
    };
    let mut coordinates = || {
        let raw = geometry.coordinates.ok_or_else(|| damaged("a polygon has no coordinates"))?;
        *lists += raw.get().bytes().filter(|&byte| byte == b'[').count();
        check_limits(0, *lists).map(|()| raw)
    };
    match geometry.kind.as_str() {
        "Polygon" => add_polygon(coordinates()?),
        "MultiPolygon" => for_each_member(Some(coordinates()?), add_polygon),
        "Point" | "MultiPoint" | "LineString" | "MultiLineString" => Ok(()),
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
