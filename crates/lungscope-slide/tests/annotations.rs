//! Annotation files: what is read from them, what is refused, which is found, and what they cover.

use std::f64::consts::PI;
use std::fs;

use lungscope_slide::{Annotations, Slide, SlideError, TilePlan, Tiling};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde_json::{Value, json};

fn try_read(content: impl AsRef<[u8]>) -> Result<Annotations, SlideError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("annotations.txt");
    fs::write(&path, content).unwrap();
    Annotations::read(&path)
}

fn read(content: impl AsRef<[u8]>) -> Annotations {
    try_read(content).unwrap()
}

fn square(x: f64, y: f64, side: f64) -> Vec<[f64; 2]> {
    vec![[x, y], [x + side, y], [x + side, y + side], [x, y + side]]
}

fn region(attributes: &str, points: &[[f64; 2]]) -> String {
    let vertices: String = points.iter().map(|[x, y]| format!(r#"<Vertex X="{x}" Y="{y}" Z="0"/>"#)).collect();
    format!("<Region {attributes}><Attributes/><Vertices>{vertices}</Vertices></Region>\n")
}

fn layer(name: &str, attribute: &str, regions: &[String]) -> String {
    let attributes = format!("<Attributes><Attribute {attribute}/></Attributes>");
    format!(r#"<Annotation Name="{name}">{attributes}<Regions>{}</Regions></Annotation>"#, regions.concat())
}

fn imagescope(layers: &[String]) -> String {
    format!("<Annotations>\n{}</Annotations>", layers.concat())
}

fn one_outline() -> String {
    imagescope(&[layer("Tumeur épidermoïde", "", &[region("", &square(0.0, 0.0, 10.0))])])
}

fn feature(kind: &str, coordinates: Value, properties: Value) -> Value {
    json!({"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties})
}

fn names(annotations: &Annotations) -> Vec<String> {
    annotations.regions().iter().map(|region| region.names.join("|")).collect()
}

/// The area of each region within 200 px of the origin, to the nearest ten square pixels.
fn areas(annotations: &Annotations) -> Vec<u32> {
    let tiles: Vec<_> = (0..400).map(|tile| [tile % 20 * 10, tile / 20 * 10]).collect();
    let classes: Vec<_> = (0..annotations.regions().len()).map(Some).collect();
    let coverage = annotations.overlap(&tiles, 10, &classes, classes.len(), 0.5);
    let area = |class| (0..tiles.len()).map(|tile| coverage.class_fractions(tile)[class]).sum::<f32>() * 100.0;
    (0..classes.len()).map(|class| (area(class) / 10.0).round() as u32 * 10).collect()
}

#[test]
fn imagescope_has_shapes_names_and_holes_in_their_own_layer() {
    let corners = [[100.0, 60.0], [0.0, 0.0]];
    let first = [
        region(r#"Type="0" NegativeROA="1" Text="hole""#, &square(90.0, 10.0, 30.0)),
        region(r#"Type="0" Text=" ADC &amp; SCC ""#, &square(0.0, 0.0, 100.0)),
        region(r#"Type="3""#, &corners),
        region(r#"Type="4""#, &square(0.0, 0.0, 9.0)),
        region(r#"Type="0""#, &[]),
    ];
    let annotations = read(imagescope(&[
        layer("Tumour", r#"Name="Grade" Value="high""#, &first),
        layer("Layer 2", r#"Name="Description" Value="""#, &[region(r#"Type="1""#, &corners)]),
        layer("", r#"Name="SCLC" Value="""#, &[region(r#"Type="2""#, &corners)]),
    ]));
    assert_eq!(names(&annotations), ["ADC & SCC|Tumour|high|Grade", "", "SCLC"]);
    assert_eq!(areas(&annotations), [9700, 6000, (PI * 150.0).round() as u32 * 10]);
}

#[test]
fn qupath_is_read_in_each_of_its_forms() {
    let outer = square(0.0, 0.0, 100.0);
    let hole = square(10.0, 10.0, 20.0);
    let mut old_cell = feature("Polygon", json!([outer]), json!(null));
    old_cell["id"] = json!("PathCellObject");
    let features = json!([
        feature("Polygon", json!([outer, hole]), json!({"classification": {"name": "ADC"}, "name": "first"})),
        feature("MultiPolygon", json!([[outer, hole], [square(15.0, 15.0, 10.0)]]), json!({"classification": null})),
        feature(
            "Polygon",
            json!([[[0, 0, 1], [40, 0, 1], [0, 40, 1]]]),
            json!({"classification": {"names": ["Tumor", "SCC"]}})
        ),
        feature("Point", json!([1, 2]), json!({})),
        feature("LineString", json!(outer), json!({})),
        feature("Polygon", json!([outer]), json!({"objectType": "tile"})),
        old_cell,
    ]);
    let annotations = read(features.to_string());
    assert_eq!(names(&annotations), ["ADC|first", "", "Tumor: SCC|SCC|Tumor"]);
    assert_eq!(areas(&annotations), [9600, 9700, 800]);
    assert_eq!(read(json!({"type": "FeatureCollection", "features": features}).to_string()), annotations);
    let unmeasured =
        features.to_string().replace(r#""name":"first""#, r#""name":"first","measurements":{"Area": NaN}"#);
    assert!(unmeasured.contains("NaN") && read(unmeasured) == annotations);
    assert_eq!(read(features[0].to_string()).regions(), &annotations.regions()[..1]);
}

#[test]
fn asap_has_groups_an_order_and_decimal_commas() {
    let points = r#"<Coordinates><Coordinate Order="0" X="0" Y="0"/><Coordinate Order="2" X="20,5" Y="20"/>
        <Coordinate Order="1" X="20.5" Y="0"/><Coordinate Order="3" X="0" Y="2e1"/></Coordinates></Annotation>"#;
    let annotations = read(format!(
        r#"<?xml version="1.0"?><ASAP_Annotations><Annotations>
        <Annotation Name="Annotation 0" Type="Rectangle" PartOfGroup="ADC">{points}
        <Annotation Name="Annotation 1" Type="Spline" PartOfGroup="None">{points}
        <Annotation Name="Annotation 2" Type="PointSet" PartOfGroup="ADC">{points}</Annotations><AnnotationGroups>
        <Group Name="ADC" PartOfGroup="Tumour"/><Group Name="Tumour" PartOfGroup="ADC"/>
        </AnnotationGroups></ASAP_Annotations>"#
    ));
    assert_eq!(names(&annotations), ["ADC|Tumour", ""]);
    assert_eq!(areas(&annotations), [410, 410]);
}

#[test]
fn byte_order_marks_are_followed() {
    let marked = format!("\u{feff}<?xml version=\"1.0\" encoding=\"UTF-16\"?>\r\n{}", one_outline());
    let wide = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    for bytes in [marked.clone().into_bytes(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
        assert_eq!(names(&read(bytes)), ["Tumeur épidermoïde"]);
    }
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    let polygon = |coordinates| feature("Polygon", coordinates, json!({})).to_string();
    let table = [
        (String::new(), "not an annotation file"),
        ("<html></html>".into(), "not an annotation file"),
        (r#"{"case": "Feature"}"#.into(), "not an annotation file"),
        (r#"{"type": "FeatureCollection", "features": []}"#.into(), "has no annotations"),
        (one_outline().replace("</Annotations>", ""), "ends too soon"),
        (one_outline().replace("X=\"10\"", "X=\"ten\""), "line 2: X=\"ten\" of a Vertex is not a number"),
        (one_outline().replace("X=\"10\"", "X=\"NaN\""), "on no slide"),
        (polygon(json!([square(1e300, 0.0, 1.0)])), "on no slide"),
        (polygon(json!([[[1], [2], [3]]])), "feature 1: invalid length 1"),
        (format!("<Annotations>{}", "<a>".repeat(100_000)), "32 levels"),
        (format!("{}\"Feature\"", "[".repeat(100_000)), "damaged"),
        (imagescope(&[layer("", "", &vec![region("", &[]); 50_001])]), "50000 regions"),
        (imagescope(&[layer("", "", &vec![region(r#"Type="2" NegativeROA="1""#, &[]); 14_000])]), "5000000 vertices"),
        (feature("Polygon", json!([]), json!({"classification": vec![0; 40_000]})).to_string(), "implausibly long"),
        (r#"{"type": "FeatureCollection", "features": {}}"#.into(), "has no members"),
        // Large files are refused before they are parsed, which would find these cut short.
        (format!("<Annotations>{}", "<V X='1' Y='2'/>".repeat(1 << 20) + &"<V ".repeat(4 << 20)), "5000000 vertices"),
        (format!("[\"Feature\",{}", "[1,2],".repeat(5_000_002)), "5000000 vertices"),
    ];
    for (content, cause) in table {
        let message = try_read(content).unwrap_err().to_string();
        assert!(message.contains("annotations.txt") && message.contains(cause), "{message}");
    }
    for whole in [one_outline(), polygon(json!([square(0.0, 0.0, 9.0)]))] {
        assert!((0..whole.len()).all(|end| try_read(&whole.as_bytes()[..end]).is_err()));
    }
}

#[test]
fn cells_do_not_count_towards_the_limits_of_a_large_file() {
    let cell =
        feature("Polygon", json!([square(0.0, 0.0, 1.0)]), json!({"objectType": "cell", "note": " ".repeat(200)}));
    let outline = feature("Polygon", json!([square(0.0, 0.0, 9.0)]), json!({"name": "Tumour"}));
    let text = format!("[{}{outline}]", format!("{cell},").repeat(51_000));
    assert!(text.len() > 16 << 20);
    assert_eq!(names(&read(text)), ["Tumour"]);
}

/// `MUTATIONS=100000 cargo test --release -p lungscope-slide --test annotations mutated` searches for longer.
#[test]
fn mutated_files_are_measured_or_refused() {
    let rounds = std::env::var("MUTATIONS").map_or(300, |rounds| rounds.parse().unwrap());
    let rings = [square(0.0, 0.0, 30.0), square(5.0, 5.0, 9.0)];
    let shapes = [region(r#"Type="0""#, &rings[0]), region(r#"Type="2" NegativeROA="1""#, &rings[1][1..3])];
    let corners =
        r#"<Coordinate Order="0" X="1" Y="1"/><Coordinate Order="2" X="9" Y="1,5"/><Coordinate X="5" Y="20"/>"#;
    let class = json!({"objectType": "annotation", "classification": {"names": ["Tumor", "é"]}});
    let files = [
        imagescope(&[layer("Tumeur épidermoïde", r#"Name="a" Value="b""#, &shapes)]),
        format!(
            r#"<ASAP_Annotations><Annotation Name="a" PartOfGroup="g">{corners}</Annotation><Group Name="g" PartOfGroup="g"/></ASAP_Annotations>"#
        ),
        json!({"type": "FeatureCollection", "features": [feature("MultiPolygon", json!([rings]), class)]}).to_string(),
    ];
    let odd = [
        "",
        "-1e8",
        "1e8",
        "1e-320",
        "1e999",
        "NaN",
        "null",
        "0",
        "2",
        "é",
        "&amp;",
        "&#0;",
        "[",
        "GeometryCollection",
    ];
    let mut random = Pcg64Mcg::seed_from_u64(rounds);
    for file in files {
        // Words and the marks between them are swapped, repeated and replaced whole, so that much still parses.
        let words = file.as_bytes().chunk_by(|a, b| [a, b].iter().all(|byte| !b"<>/=\" ,:[]{}".contains(byte)));
        let words: Vec<&[u8]> = words.collect();
        let mut measured = 0;
        for _ in 0..rounds {
            let mut words = words.clone();
            for _ in 0..random.random_range(1..4) {
                let [at, other] = [(); 2].map(|()| random.random_range(0..words.len()));
                match random.random_range(0..5) {
                    0 => words[at] = words[other],
                    1 => drop(words.splice(at..at, words[at.min(other)..at].to_vec())),
                    _ => words[at] = odd[other % odd.len()].as_bytes(),
                }
            }
            if let Ok(annotations) = try_read(words.concat()) {
                let classes = vec![Some(0); annotations.regions().len()];
                let coverage = annotations.overlap(&[[0, 0], [16, 0]], 16, &classes, 1, 0.5);
                assert!((0..2).all(|tile| (0.0..=1.0).contains(&coverage.class_fractions(tile)[0])));
                measured += 1;
            }
        }
        assert!((1..rounds).contains(&measured));
    }
}

#[test]
fn the_file_beside_a_slide_is_found_among_others() {
    let folder = tempfile::tempdir().unwrap();
    let put = |name: &str, content: String| fs::write(folder.path().join(name), content).unwrap();
    let beside = |slide: &str| Annotations::find_sidecar(&folder.path().join(slide));
    let tile = feature("Polygon", json!([square(0.0, 0.0, 9.0)]), json!({"objectType": "tile"}));
    put("a.1.geojson", json!({"type": "FeatureCollection", "features": [tile]}).to_string());
    put("a.1.json", json!({"case": "a.1", "notes": ["Features were stored"]}).to_string());
    put("a.1.svs.xml", "<OME/>".into());
    put("a.xml", one_outline());
    assert_eq!(beside("a.1.svs").unwrap(), None);
    assert_eq!(beside("a.ome.tiff").unwrap(), Some(folder.path().join("a.xml")));

    put("a.1.XmL", one_outline()[..60].into());
    assert_eq!(fs::read_to_string(beside("a.1.svs").unwrap().unwrap()).unwrap(), one_outline()[..60]);
    put("a.1.svs.GeoJSON", one_outline());
    let message = beside("a.1.svs").unwrap_err().to_string().to_lowercase();
    assert!(message.contains("a.1.svs.geojson, a.1.xml"), "{message}");
}

fn winds_round(ring: &[[f64; 2]], [x, y]: [f64; 2]) -> bool {
    let angle = |point: &[f64; 2]| (point[1] - y).atan2(point[0] - x);
    let turns =
        ring.iter().zip(ring.iter().cycle().skip(1)).map(|(a, b)| (angle(b) - angle(a) + 3.0 * PI) % (2.0 * PI) - PI);
    turns.sum::<f64>().abs() > PI
}

#[test]
fn fractions_of_self_crossing_annotations_match_counting_points() {
    for seed in 0..6 {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let mut ring = |points| (0..points).map(|_| [(); 2].map(|()| random.random_range(-40.0..240.0))).collect();
        let polygons: Vec<[Vec<[f64; 2]>; 3]> = [40, 7, 5, 6].map(|points| [ring(points), ring(3), ring(4)]).into();
        let features = polygons.iter().map(|rings| feature("Polygon", json!(rings), json!({})));
        // Some tiles share a row and overlap.
        let tiles: Vec<_> = (0..12).map(|_| [random.random_range(0..200), 37 * random.random_range(0..5)]).collect();
        let classes = [Some(1), Some(0), None, Some(1)];
        let coverage = read(Value::from_iter(features).to_string()).overlap(&tiles, 50, &classes, 2, 0.5);

        let share = |tile: [u32; 2], regions: &[usize]| {
            let place = |step: u32, axis: usize| f64::from(tile[axis]) + f64::from(step) + 0.5;
            let covered = |point: &[f64; 2]| {
                regions.iter().any(|&region| {
                    polygons[region].each_ref().map(|ring| winds_round(ring, *point)) == [true, false, false]
                })
            };
            (0..2500).map(|at| [place(at % 50, 0), place(at / 50, 1)]).filter(covered).count() as f32 / 2500.0
        };
        for (index, &tile) in tiles.iter().enumerate() {
            let expected = [share(tile, &[1]), share(tile, &[0, 3])];
            assert!(
                coverage.class_fractions(index).iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.02),
                "seed {seed}"
            );
        }
        let shares: Vec<f32> = tiles.iter().map(|&tile| share(tile, &[2])).collect();
        let [least, most] = [0.52, 0.48].map(|limit| shares.iter().filter(|&&share| share >= limit).count());
        assert!((least..=most).contains(&coverage.tiles_inside()[2]), "seed {seed}");
    }
}

#[test]
fn a_tile_that_fills_a_region_exactly_is_wholly_inside() {
    let annotations = read(feature("Polygon", json!([square(10.0, 10.0, 10.0)]), json!({})).to_string());
    let tiles: Vec<_> = (0..9).map(|tile| [tile % 3 * 10, tile / 3 * 10]).collect();
    let coverage = annotations.overlap(&tiles, 10, &[Some(0)], 1, 1.0);
    assert!((0..9).all(|tile| coverage.class_fractions(tile) == [f32::from(tile == 4)]));
    assert_eq!(coverage.tiles_inside(), [1]);
    assert_eq!(annotations.overlap(&[], 10, &[None], 0, 1.0).tiles_inside(), [0]);
}

#[test]
fn annotations_are_drawn_at_the_previews_scale() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("glass.png");
    image::RgbImage::from_pixel(3200, 200, image::Rgb([240; 3])).save(&path).unwrap();
    let slide = Slide::open(&path, None).unwrap();
    let tissue = serde_json::from_value(json!({"mode": "section"})).unwrap();
    let tiling = Tiling { mpp: lungscope_slide::MicronsPerPixel(0.5), size: 128, output_size: 128, tissue };
    let counts = TilePlan::new(&slide, &tiling).unwrap().read_tiles(&slide, |_, _| Ok::<_, SlideError>(())).unwrap();
    let preview = counts.preview(&slide).unwrap();
    let annotations = read(feature("Polygon", json!([square(3000.0, 100.0, 9e7)]), json!({})).to_string());
    let picture = annotations.draw_on(&preview, &slide, &[Some(0)], &["ADC".into()]);
    let changed = |(x, y)| picture.get_pixel(x, y) != preview.get_pixel(x, y);
    assert_eq!(
        [(1500, 80), (1590, 50), (1490, 80), (1550, 80), (1605, 50)].map(changed),
        [true, true, false, false, false]
    );
}
