//! GeoJSON and CSV.

use lungscope_report::{
    Cell, ClassMap, CsvWriter, Measure, read_geojson, unguard, write_classified_geojson, write_geojson,
};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde_json::{Value, json};

fn csv_row(cells: &[Cell]) -> String {
    let mut bytes = Vec::new();
    let mut writer = CsvWriter::new(&mut bytes);
    writer.row(cells.iter().copied()).unwrap();
    writer.finish().unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn text_is_guarded_and_numbers_are_not() {
    let texts = ["=1+1", "-3", "007", "a,b", "'quoted'", ""].map(Cell::Text);
    assert_eq!(csv_row(&texts), "'=1+1,'-3,007,\"a,b\",'quoted',\n");
    let numbers = [-3.0, 100.0, 0.25, 1e-300, f64::NAN].map(Cell::Number);
    assert_eq!(csv_row(&numbers), "-3,100,0.25,1e-300,\n");
}

#[test]
fn any_text_comes_back_as_it_was_and_never_starts_a_formula() {
    const FORMULA: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];
    let alphabet = [&FORMULA[..], &['\'', '\'', '"', ',', '\n', 'a', '肺']].concat();
    let mut random = Pcg64Mcg::seed_from_u64(0);
    for _ in 0..1000 {
        let text: String = (0..random.random_range(0..5)).map(|_| alphabet.choose(&mut random).unwrap()).collect();
        let written = csv_row(&[Cell::Text(&text)]);
        let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(written.as_bytes());
        let row = reader.records().next().unwrap().unwrap();
        assert!(!row[0].starts_with(FORMULA), "{text:?}");
        assert_eq!(unguard(&row[0]), text);
    }
}

#[test]
fn tiles_become_qupath_objects() {
    let mut bytes = Vec::new();
    let measurements = [
        (Measure::Attention("a \"b\"".into()), vec![0.0, 0.1]),
        (Measure::Probability("gap".into()), vec![1.0, f32::NAN]),
    ];
    write_geojson(&mut bytes, &[[0, 0], [100, 200]], 50.5, &measurements).unwrap();
    let written: Value = serde_json::from_slice(&bytes).unwrap();
    let ring = [[100.0, 200.0], [150.5, 200.0], [150.5, 250.5], [100.0, 250.5], [100.0, 200.0]];
    let expected = json!({
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {"objectType": "tile", "measurements": {"Attention: a \"b\"": 0.1}},
    });
    assert_eq!(written["type"], "FeatureCollection");
    assert_eq!(written["features"].as_array().unwrap()[1..], [expected]);

    let read = read_geojson(&bytes[..]).unwrap();
    assert_eq!((read.corners, read.side), (vec![[0, 0], [100, 200]], 50.5));
    assert_eq!(read.measurements[0], measurements[0]);
    assert!(read.measurements[1].0 == measurements[1].0 && read.measurements[1].1[1].is_nan());
}

#[test]
fn a_mismatch_or_a_full_disk_is_an_error() {
    assert!(write_geojson(Vec::new(), &[[0, 0]], 1.0, &[(Measure::Attention("short".into()), Vec::new())]).is_err());
    assert!(write_geojson(Vec::new(), &[[0, 0]], f64::NAN, &[]).is_err());
    assert!(write_geojson(&mut [0_u8; 8][..], &[[0, 0]], 1.0, &[]).is_err());

    let mut full = [0_u8; 2];
    let mut writer = CsvWriter::new(&mut full[..]);
    writer.row([Cell::Text("header")]).unwrap();
    assert!(writer.row([Cell::Number(1.0), Cell::Number(2.0)]).is_err());
    assert!(writer.finish().is_err());
}

#[test]
fn tiles_carry_their_class_for_qupath() {
    let classes = vec!["normal".into(), "ADC".into()];
    let map = ClassMap { classes, tiles: vec![1, 0], shares: vec![0.5; 2], background: Some(0) };
    let mut bytes = Vec::new();
    write_classified_geojson(&mut bytes, &[[0, 0], [9, 0]], 9.0, &[], &map).unwrap();
    let written: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(written["features"][0]["properties"]["classification"], json!({"name": "ADC", "color": [213, 94, 0]}));
    assert!(write_classified_geojson(Vec::new(), &[[0, 0]], 9.0, &[], &map).is_err());
}
