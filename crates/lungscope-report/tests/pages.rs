//! What the pages say, and where the maps put each tile.

mod samples;

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use lungscope_report::{
    AucScope, CaseReport, ClassMap, CohortReport, Evidence, MarkerEffect, PlotKind, RenderError, Status, TellingTile,
    TileLayout,
};

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).and_then(|(_, rest)| rest.split_once(end)).expect(start).0
}

#[test]
fn every_page_is_self_contained_and_names_its_use_once() {
    let cohorts = samples::cohorts().into_iter().map(|(name, report)| (name, report.synthetic, report.render()));
    let cases = samples::cases().into_iter().map(|(name, report)| (name, report.synthetic, report.render()));
    let comparisons =
        samples::comparisons().into_iter().map(|(name, report)| (name, report.synthetic, report.render()));
    for (name, synthetic, page) in cohorts.chain(cases).chain(comparisons) {
        let page = page.unwrap().html;
        assert!(page.len() < 1_000_000, "{name} takes {} bytes", page.len());
        assert_eq!(page.matches("research use").count(), 1, "{name}");
        assert_eq!(page.contains("Model trained on synthetic data"), synthetic, "{name}");
        for address in page.split("href=\"").skip(1).chain(page.split("src=\"").skip(1)) {
            assert!(address.starts_with("data:image/") || address.starts_with('#'), "{name}");
        }
        let words: Vec<&str> = page.split('"').filter(|part| !part.starts_with("data:")).collect();
        for stray in ["<script", "url(", "NaN", "None", ">none<"] {
            assert!(!words.iter().any(|part| part.contains(stray)), "{name} has {stray}");
        }
    }
}

#[test]
fn the_cohort_page_shows_each_metric_with_its_interval() {
    let report = samples::cohort(&["LUAD", "LUSC"], 45);
    let page = report.render().unwrap().html;
    let unseen = report.sites.unwrap().unseen.unwrap();
    for (row, auc) in [("All cases", report.overall.macro_auc), ("Unseen sites", unseen.macro_auc)] {
        let [value, low, high] = [auc.value, auc.low, auc.high].map(Option::unwrap);
        assert!(
            between(&page, row, "</tr>").contains(&format!("{value:.3}</span> <small>{low:.3}–{high:.3}")),
            "{row}"
        );
    }
    for text in ["The site predicts the label", "Site 0<", "Site 44<", "181,204 tiles", "1 case left out", "CEA"] {
        assert!(page.contains(text), "{text}");
    }
}

#[test]
fn users_text_stays_text() {
    const TEXT: &str = "<q>\"&";
    let text = || TEXT.to_owned();
    let mut cohort = samples::cohort(&[TEXT, "b"], 2);
    cohort.title = text();
    cohort.subtitle = text();
    cohort.decisions[0].0 = text();
    cohort.cautions = vec![text()];
    cohort.facts = vec![(text(), text())];
    cohort.left_out = vec![(text(), text())];
    cohort.sites.as_mut().unwrap().names[0] = text();
    cohort.readers.as_mut().unwrap().readers[0].name = text();
    cohort.subgroups[0].column = text();
    cohort.subgroups[0].values[0].0 = text();
    cohort.ablations[0].name = text();
    cohort.ablations[0].variants[1] = text();
    cohort.decision_readers[0].0 = text();
    cohort.clinical.last_mut().unwrap().counts[0].0 = text();
    let mut case = samples::on_site_case();
    case.markers[1].text = Some(text());
    case.read_progress.as_mut().unwrap().classes[1] = text();
    case.marker_effect = Some(MarkerEffect { call_without: Some(TEXT.repeat(2)), classes: vec![(text(), 0.1, 0.2)] });
    case.case = text();
    case.call = Some(text());
    case.explanation = text();
    case.notes = vec![text()];
    case.tree[1].children[0].name = text();
    case.markers[0].name = text();
    case.markers[0].unit = text();
    case.evidence[0].name = text();
    case.evidence[0].telling[0].caption = text();
    cohort.learning = samples::tile_cohort(&["a", "b"]).learning;
    cohort.learning[0].name = text();
    case.class_map = samples::tile_case([24_000, 17_000], 448).class_map;
    case.class_map.as_mut().unwrap().classes[0] = text();
    let comparison = samples::comparison(&[TEXT, "b"], &[TEXT, "b"]);
    for page in [cohort.render(), case.render(), comparison.render()].map(|page| page.unwrap().html) {
        assert!(page.contains("&lt;q&gt;&quot;&amp;") && !page.contains("<q>") && !page.contains("&amp;lt;"));
    }
}

#[test]
fn a_declined_case_has_no_diagnosis_and_no_marked_path() {
    let case = samples::case([2000, 2000], 256);
    for status in [Status::Confident, Status::Uncertain, Status::Inadequate, Status::OutOfScope] {
        assert_eq!(serde_json::json!(status), status.to_string());
        let page = CaseReport { status, ..case.clone() }.render().unwrap().html;
        let declined = matches!(status, Status::Inadequate | Status::OutOfScope);
        assert!(between(&page, "<h1>", "</h1>").starts_with(if declined { "No diagnosis" } else { "LUAD" }));
        assert_eq!(page.contains("Do not rely"), declined);
        assert_eq!(page.contains("Favours LUAD"), !declined);
        assert_eq!(page.matches("class=\"followed\"").count(), if declined { 0 } else { 3 });
    }
}

#[test]
fn one_tile_is_shown_as_a_picture_alone() {
    let page = samples::case([256, 256], 256).render().unwrap().html;
    assert_eq!((page.matches("data:image/jpeg").count(), page.matches("data:image/png").count()), (1, 0));
}

fn mapped(size: Option<[u64; 2]>, side: f64, tiles: Vec<[i64; 2]>, attention: Vec<f32>) -> CaseReport {
    let layout = TileLayout { size, side, tiles, ..Default::default() };
    CaseReport { layout, evidence: vec![Evidence { attention, ..Default::default() }], ..Default::default() }
}

/// The rows of a page's attention map: 0 where there is no tile, else the colour step from 1 to 10.
fn map_of(report: &CaseReport) -> Vec<Vec<u8>> {
    let bytes =
        BASE64_STANDARD.decode(between(&report.render().unwrap().html, "data:image/png;base64,", "\"")).unwrap();
    let mut reader = png::Decoder::new(Cursor::new(bytes)).read_info().unwrap();
    std::iter::from_fn(|| Some(reader.next_row().unwrap()?.data().to_vec())).collect()
}

#[test]
fn tiles_lie_at_their_own_coordinates_even_in_the_far_corner() {
    // Neither the slide nor a pixel of the map is a whole number of tiles.
    let size = [100_003_u64, 70_001];
    let side = 448.9;
    let tiles = vec![[0, 0], [50_117, 33_333], [99_554, 69_552]];
    let mut report = mapped(Some(size), side, tiles.clone(), vec![0.1, 0.2, 0.7]);
    let map = map_of(&report);
    for (row, steps) in map.iter().enumerate() {
        for (column, &step) in steps.iter().enumerate() {
            let x = (column as f64 + 0.5) * size[0] as f64 / steps.len() as f64;
            let y = (row as f64 + 0.5) * size[1] as f64 / map.len() as f64;
            let within = |start: i64, at: f64| (0.0..side).contains(&(at - start as f64));
            let tile = tiles.iter().position(|tile| within(tile[0], x) && within(tile[1], y));
            assert_eq!(step, tile.map_or(0, |tile| [1, 6, 10][tile]), "at {x}, {y}");
        }
    }
    report.evidence[0].telling = vec![TellingTile { position: Some(tiles[2]), ..Default::default() }];
    let page = report.render().unwrap().html;
    for (drawn, level0) in between(&page, "class=\"pin\" d=\"M", "h").split(' ').zip(tiles[2]) {
        assert!((drawn.parse::<f64>().unwrap() / 1000.0 * size[0] as f64 - level0 as f64).abs() < 0.5);
    }
}

#[test]
fn colour_follows_rank_and_ties_share_one() {
    let steps = |attention: &[f32]| {
        let tiles = (0..attention.len() as i64).map(|index| [5000 + 100 * index, -300]).collect();
        let row = map_of(&mapped(None, 100.0, tiles, attention.to_vec())).remove(0);
        row.chunks(row.len() / attention.len()).map(|tile| tile[0]).collect::<Vec<_>>()
    };
    assert_eq!(steps(&[1e-9, 1e9, 2e-9, 3e-9]), [1, 10, 4, 7]);
    assert_eq!(steps(&[0.5, f32::NAN, 0.5]), [6, 0, 6]);
}

#[test]
fn a_tile_smaller_than_a_pixel_shows_and_one_off_the_slide_does_no_harm() {
    let tiles = vec![[125_010, 125_010], [125_020, 125_010], [-900, 0], [i64::MAX, i64::MIN]];
    let map = map_of(&mapped(Some([250_000, 250_000]), 10.0, tiles, vec![0.9, 0.3, 0.1, 0.2]));
    assert_eq!(map.concat().into_iter().filter(|&step| step > 0).collect::<Vec<_>>(), [10]);
}

#[test]
fn the_scale_bar_is_true_to_the_slide() {
    // The slide is 6 mm wide and is drawn 1000 wide.
    let page = samples::case([24_000, 12_000], 2000).render().unwrap().html;
    assert!(page.contains("width=\"166.66") && page.contains(">1 mm<"));
}

#[test]
fn a_class_map_colours_each_tile_and_gives_the_shares() {
    let mut report = mapped(Some([400, 100]), 100.0, vec![[300, 0], [0, 0], [100, 0]], Vec::new());
    let classes = ["a", "b", "c"].map(String::from).into();
    report.class_map =
        Some(ClassMap { classes, tiles: vec![2, 0, 2], shares: vec![0.3334, 0.0, 0.6666], background: None });
    assert_eq!(map_of(&report)[0].iter().step_by(32).collect::<Vec<_>>(), [&1, &3, &0, &3]);
    assert!(report.render().unwrap().html.contains("c</th><td>66.7%"));
    report.class_map.as_mut().unwrap().tiles[0] = 3;
    assert!(matches!(report.render(), Err(RenderError::ClassMap { tiles: 3, classes: 3 })));
}

#[test]
fn a_tile_model_shows_its_tiles_without_a_word_of_attention_and_no_class_when_declined() {
    let report = samples::tile_case([2000, 2000], 256);
    let page = report.render().unwrap().html;
    assert!(!page.contains("ttention") && page.contains("<h3>Most like ADC") && page.contains("class=\"pin\""));
    assert!(!CaseReport { status: Status::OutOfScope, ..report }.render().unwrap().html.contains(" ADC"));
}

#[test]
fn tiles_are_counted_as_tiles_and_the_kept_epoch_is_marked() {
    let page = samples::tile_cohort(&["a", "b"]).render().unwrap().html;
    assert!(between(&page, "By tile", "</tr>").contains("2,175 tiles, 46 patients"));
    assert!(between(&page, "<h2>By tile", "</table>").contains("<th>Tiles</th>"));
    // The sixth of ten epochs, across 150 units.
    assert!(between(&page, "kept epoch 6 of 10", "</svg>").contains("class=\"kept\" d=\"M82.5 0"));
}

#[test]
fn a_comparison_names_the_better_run_and_says_what_it_could_not_test() {
    let mut report = samples::comparison(&["good", "poor"], &["a", "b", "c"]);
    let page = report.render().unwrap().html;
    let lead = report.levels[0].comparison.pairs[0].macro_auc.difference.value.unwrap();
    let tests = between(&page, "Do the macro AUCs differ?", "</table>");
    assert!(tests.contains(&format!("+{lead:.4}")) && tests.contains("<b>good</b> is better"));
    assert_eq!(page.matches("Weighted mean").count(), 6);
    assert!(page.contains("LCNEC has few patients") && !page.contains("tested only if"));
    report.levels[0].comparison.pairs.clear();
    assert!(report.render().unwrap().html.contains("tested only if"));
}

#[test]
fn attention_for_other_tiles_is_refused() {
    let refusal = mapped(None, 10.0, vec![[0, 0], [10, 0]], vec![1.0]).render();
    assert!(matches!(refusal, Err(RenderError::Attention { values: 1, tiles: 2, .. })));
}

#[test]
fn coverage_says_where_the_promise_fails_or_was_never_made() {
    let page = samples::cohort(&["kept", "missed", "rare"], 2).render().unwrap().html;
    let table = between(&page, "<th>True class", "</table>");
    let says = |text| ["kept", "missed", "rare"].map(|class| between(table, class, "</tr>").contains(text));
    assert_eq!(
        ["95%</td>", "falls short", "too few"].map(says),
        [[true, true, false], [false, true, false], [false, false, true]]
    );
    assert!(page.contains("fewer than 19 patients has a lower nominal coverage") && page.contains("Calibration error"));
}

#[test]
fn readers_lie_at_their_own_points_and_none_hides_another() {
    let mut report = samples::cohort(&["a", "b"], 2);
    let class = &mut report.readers.as_mut().unwrap().readers[0].classes[1];
    class.sensitivity.value = Some(0.25);
    class.specificity.value = Some(0.875);
    let page = report.render().unwrap().html;
    assert!(between(&page, "ROC curve: b", "</svg>").contains(r#"cx="12.5" cy="75.0""#));
    for class in ["a", "Malignant"] {
        // The second and third readers agree on every case, and the sixth read none.
        let plot = between(&page, &format!("ROC curve: {class}"), "</svg>");
        let labels = plot.split("<g class=\"reader\">").skip(1).map(|reader| between(reader, "<text", "</text>"));
        let heights: Vec<f64> = labels.map(|label| between(label, " y=\"", "\"").parse().unwrap()).collect();
        assert!(heights.len() == 5 && heights.windows(2).all(|pair| pair[1] - pair[0] > 6.0), "{class}: {heights:?}");
    }
}

#[test]
fn variants_subgroups_and_splits_are_compared() {
    let report = samples::cohort(&["a", "b"], 2);
    assert_eq!(Vec::from_iter(report.ablations[0].overall.pairs.iter().map(|pair| pair.runs)), [[0, 1], [0, 2]]);
    let page = report.render().unwrap().html;
    let table = between(&page, "<h3>Slides and markers", "</table>");
    let [overall, decision] = ["All classes", "Benign or malignant"].map(|level| between(table, level, "</tbody>"));
    assert!(between(overall, "Markers alone", "</tr>").contains("Lower"));
    assert!(between(decision, "Markers alone", "</tr>").contains("Higher"));
    assert!(between(decision, "Slides alone", "</tr>").contains("No difference"));
    assert!(between(&page, "Brushing", "</tr>").contains("<td>26</td><td>23</td>"));
    let sex = between(&page, "<h3>Sex", "</table>");
    assert!(sex.contains("The splits differ</b> (chi-square") && sex.contains("female</small> 21"));
}

#[test]
fn a_partly_read_case_says_so_even_when_declined_and_shows_what_the_markers_changed() {
    let mut report = samples::on_site_case();
    for status in [Status::Confident, Status::OutOfScope] {
        let page = CaseReport { status, ..report.clone() }.render().unwrap().html;
        assert!(page.contains("1.3% of the slide was examined:</b> 1,920 of 150,000") && page.contains(">former<"));
        for text in ["would be <b>NSCLC", "<td>58%</td><td><b>↑ 93%", ">not ruled out", "</svg>LUAD"] {
            assert_eq!(page.contains(text), status == Status::Confident, "{text}");
        }
    }
    report.read_progress.as_mut().unwrap().tiles = 1920;
    assert!(!report.render().unwrap().html.contains("was examined"));
}

#[test]
fn every_plot_of_a_page_is_also_a_file_with_its_headings_and_legend() {
    let cohorts = samples::cohorts().into_iter().map(|(name, report)| (name, report.render()));
    let comparisons = samples::comparisons().into_iter().map(|(name, report)| (name, report.render()));
    for (name, page) in cohorts.chain(comparisons) {
        let page = page.unwrap();
        assert_eq!(page.plots.len(), page.html.matches("role=\"img\"").count(), "{name}");
    }
    let plots = samples::tile_cohort(&["a", "b"]).render().unwrap().plots;
    let curve = plots.iter().find(|plot| plot.kind == PlotKind::LearningCurve).unwrap();
    assert!(curve.file_name.contains("loss-by-epoch-"), "{}", curve.file_name);
    for text in [">Loss by epoch: ", "(kept epoch 58 of 100)<", ">Training<", ">The epoch kept<"] {
        assert!(curve.svg.contains(text), "{text}");
    }
}

#[test]
fn only_the_headline_and_the_cautions_are_not_folded_away() {
    let page = samples::cohort(&["a", "b"], 2).render().unwrap().html;
    let first_screen = between(&page, "<main>", "<details");
    assert_eq!((first_screen.matches("<table").count(), first_screen.matches("<svg").count()), (1, 0));
    assert!(first_screen.contains("What to distrust") && !page.contains("<details class=\"fold\" open"));
    assert!(!page.rsplit_once("</details>").unwrap().1.contains("<h2"));
    assert!(between(&page, "@media print", "</style>").contains("details-content { content-visibility: visible"));
    assert!(!CohortReport::default().render().unwrap().html.contains("<details"));
}

#[test]
fn the_tables_of_a_page_are_also_files_and_no_name_depends_on_their_order() {
    let cohorts = samples::cohorts().into_iter().map(|(name, report)| (name, report.render()));
    let comparisons = samples::comparisons().into_iter().map(|(name, report)| (name, report.render()));
    for (name, page) in cohorts.chain(comparisons) {
        let page = page.unwrap();
        let plots = page.plots.iter().map(|plot| &plot.file_name);
        for file in page.tables.iter().map(|table| &table.file_name).chain(plots) {
            assert_eq!(file.matches('.').count(), 1, "{name} has {file}");
        }
    }
    let tables = samples::cohort(&["a", "b"], 2).render().unwrap().tables;
    for (name, text) in [
        ("subgroups", "specimen type,Brushing,26,23,"),
        ("splits", "Fold 1,a,56,63,181204\n"),
        ("clinical-variables", "sex,Fold 1,a,female,21,,,\n"),
        ("statuses", "uncertain,180,,,\n"),
        ("conformal-coverage", "a,140,0.95,"),
        ("ablation_slides-and-markers", ",auc_of_first_less_this_low,"),
        ("decision_benign-or-malignant_readers", "\nF,0,,,,,,,\n"),
        ("excluded-cases", "case,reason\n0042,"),
    ] {
        let table = tables.iter().find(|table| table.file_name == format!("{name}.csv")).expect(name);
        assert!(table.csv.contains(text), "{name}: {}", table.csv);
    }
}

#[test]
fn a_confusion_matrix_has_true_classes_in_rows_and_no_shares_of_an_empty_one() {
    let mut report = samples::cohort(&["a", "b"], 2);
    report.overall.confusion = vec![vec![3, 1], vec![0, 0]];
    let plots = report.render().unwrap().plots;
    let cells = |name: &str| {
        let svg = &plots.iter().find(|plot| plot.file_name == name).expect(name).svg;
        Vec::from_iter(svg.split("class=\"cell\"/>").skip(1).map(|cell| between(cell, ">", "<")))
    };
    assert_eq!(cells("confusion-matrix.svg"), ["3", "1", "0", "0"]);
    assert_eq!(cells("normalised-confusion-matrix.svg"), ["75.0", "25.0", "–", "–"]);
}

#[test]
fn curves_say_so_when_they_are_pooled_over_sites_that_predict_the_label() {
    let mut report = samples::cohort(&["a", "b"], 2);
    for (scope, notes) in [(AucScope::AllCases, 0), (AucScope::PooledOverSites, 3)] {
        report.sites.as_mut().unwrap().scope = scope;
        assert_eq!(report.render().unwrap().html.matches("They are pooled over sites").count(), notes);
    }
}
