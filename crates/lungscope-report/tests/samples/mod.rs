//! Made-up results that span what the reports must cope with.

use lungscope_report::*;
use lungscope_stats::{
    Agreement, Balance, Comparison, Estimate, Outcomes, Quartiles, Readings, Reliability, SiteTest, Summary,
};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

const CYTOLOGY: [&str; 6] = ["Benign", "LUAD", "LUSC", "NSCLC-NOS", "SCLC", "Other malignancy"];
const BIOPSY: [&str; 5] = ["ADC", "LCNEC", "SCC", "SCLC", "non-tumour"];
const AWKWARD: [&str; 12] = [
    "Invasive non-mucinous adenocarcinoma, micropapillary predominant",
    "肺扁平上皮癌",
    "Мелкоклеточный рак лёгкого",
    "Large_cell_neuroendocrine_carcinoma_combined_with_adenocarcinoma",
    "سرطان غدي",
    "Καρκινοειδές",
    "Lepidic",
    "Acinar",
    "Papillary",
    "Solid",
    "Normal",
    "Never seen",
];

pub fn cohorts() -> Vec<(&'static str, CohortReport)> {
    let unscored = Outcomes { probabilities: None, ..outcomes(&["ADC", "SCC", "Benign"], 12, 9.0) };
    let bare =
        CohortReport { title: "predictions.csv".into(), overall: Summary::of(&unscored, 0), ..Default::default() };
    vec![
        ("two", cohort(&["LUAD", "LUSC"], 45)),
        ("six", CohortReport { synthetic: true, ..cohort(&CYTOLOGY, 4) }),
        ("twelve", cohort(&AWKWARD, 45)),
        ("tiles", tile_cohort(&BIOPSY)),
        ("bare", bare),
        ("empty", CohortReport::default()),
    ]
}

pub fn cases() -> Vec<(&'static str, CaseReport)> {
    let usual = case([24_000, 17_000], 448);
    let mut stored = CaseReport { status: Status::Uncertain, call: Some("NSCLC".into()), ..usual.clone() };
    stored.layout = TileLayout { overview: None, size: None, ..stored.layout };
    stored.evidence.iter_mut().flat_map(|one| &mut one.telling).for_each(|tile| tile.picture = None);
    let picture =
        TileLayout { overview: Some(tissue([224, 224], |_, _| true)), tiles: vec![[0, 0]], ..Default::default() };
    vec![
        ("out-of-scope", CaseReport { status: Status::OutOfScope, synthetic: true, ..case([2_200, 3_000], 256) }),
        ("one-tile", CaseReport { layout: picture, markers: Vec::new(), ..usual.clone() }),
        ("huge", case([150_000, 110_000], 224)),
        ("tiles", tile_case([24_000, 17_000], 448)),
        ("on-site", on_site_case()),
        ("stored", stored),
        ("confident", usual),
        ("empty", CaseReport { status: Status::Inadequate, ..Default::default() }),
    ]
}

pub fn comparisons() -> Vec<(&'static str, ComparisonReport)> {
    let five = ["biopsy-scratch-cnn", "biopsy-resnet152", "biopsy-vgg19", "biopsy-xception", "biopsy-nasnet-large"];
    vec![
        ("five", comparison(&five, &BIOPSY)),
        ("two", ComparisonReport { synthetic: true, ..comparison(&AWKWARD[..2], &AWKWARD) }),
        ("empty", ComparisonReport::default()),
    ]
}

pub fn comparison(runs: &[&str], classes: &[&str]) -> ComparisonReport {
    let level = |(unit, rows)| {
        let skills = [4.2, 2.0, 3.0, 4.15, 3.6].into_iter().take(runs.len());
        let all: Vec<_> = skills.map(|skill| outcomes(classes, rows, skill)).collect();
        ComparisonLevel { unit, runs: names(runs), comparison: Comparison::of(&all, 0) }
    };
    ComparisonReport {
        title: format!("Comparison of {} runs", runs.len()),
        subtitle: "All were tested on the same held-out patients.".into(),
        facts: runs.iter().map(|&run| (run.into(), "10 epochs".into())).collect(),
        cautions: names(&["LCNEC has few patients."]),
        levels: [(Unit::Tile, 2175), (Unit::Case, 60), (Unit::Patient, 9)].map(level).into(),
        ..Default::default()
    }
}

pub fn tile_cohort(classes: &[&str]) -> CohortReport {
    let mut tiles = outcomes(classes, 2175, 3.5);
    tiles.patient = tiles.patient.iter().map(|patient| patient % 46).collect();
    let curve = |name: &str, epochs: usize, kept: Option<usize>| {
        let epoch = |at: usize| {
            let loss = 0.2 + 1.3 * (-4.0 * at as f64 / epochs as f64).exp();
            let wobble = 0.04 * (at as f64 * 2.0).sin();
            Epoch {
                training_loss: if at == 7 { f64::NAN } else { loss },
                validation_loss: kept
                    .map(|_| if at == 1 { 40.0 } else { loss + wobble + 0.5 * at as f64 / epochs as f64 }),
                validation_accuracy: kept.map(|_| 0.9 - loss / 3.0 - wobble / 2.0),
            }
        };
        LearningCurve { name: name.into(), epochs: (0..epochs).map(epoch).collect(), kept }
    };
    CohortReport {
        metric_tables: Vec::new(),
        title: "Validation of a biopsy-scratch-cnn model".into(),
        overall: Summary::of(&outcomes(classes, 51, 4.0), 0),
        by_tile: Some(Summary::of(&tiles, 0)),
        learning: vec![
            curve("Fold 1", 100, Some(58)),
            curve("Fold 2", 10, Some(6)),
            curve("Fold 3", 1, Some(1)),
            curve("All cases", 33, None),
        ],
        ..Default::default()
    }
}

pub fn on_site_case() -> CaseReport {
    let mut report = case([24_000, 17_000], 448);
    let alone = [0.004, 0.58, 0.31, 0.045, 0.06, 0.001];
    let fused = [0.004, 0.93, 0.03, 0.015, 0.02, 0.001];
    let classes = CYTOLOGY.iter().zip(alone).zip(fused).map(|((&name, alone), fused)| (name.into(), alone, fused));
    let step = |at: usize| {
        let doubt = (-(at as f64) / 5.0).exp() * (1.0 + 0.3 * (at as f64).sin());
        (64 * at, fused.map(|last| last + doubt * (1.0 / 6.0 - last)).into())
    };
    report.markers.push(MarkerValue { name: "Smoking".into(), text: Some("former".into()), ..Default::default() });
    CaseReport {
        marker_effect: Some(MarkerEffect { call_without: Some("NSCLC".into()), classes: classes.collect() }),
        read_progress: Some(ReadProgress {
            read: 1920,
            tiles: 150_000,
            classes: names(&CYTOLOGY),
            steps: (1..=30).map(step).collect(),
        }),
        ..report
    }
}

pub fn tile_case(size: [u64; 2], side: usize) -> CaseReport {
    let mut report = case(size, side);
    let class = |(first, second): (&f32, &f32)| match (first, second) {
        (0.0.., _) => 0,
        (_, 0.1..) => 3,
        (_, 0.0..) => 2,
        _ => 4,
    };
    let tiles: Vec<usize> = report.evidence[0].attention.iter().zip(&report.evidence[1].attention).map(class).collect();
    let share = |class| tiles.iter().filter(|&&tile| tile == class).count() as f64 / tiles.len() as f64;
    let shares = (0..BIOPSY.len()).map(share).collect();
    report.class_map = Some(ClassMap { classes: names(&BIOPSY), tiles, shares, background: Some(4) });
    for (evidence, name) in report.evidence.iter_mut().zip(["most like ADC", "most like SCLC"]) {
        evidence.name = name.into();
        evidence.attention = Vec::new();
    }
    report
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

fn outcomes(classes: &[&str], cases: usize, skill: f64) -> Outcomes {
    let mut random = Pcg64Mcg::seed_from_u64(cases as u64);
    let mut outcomes = Outcomes { classes: names(classes), ..Default::default() };
    for case in 0..cases {
        let patient = case * 9 / 10;
        let truth = patient % 23 % classes.len().min(11);
        let mut odds =
            |class| (4.0 * (random.random::<f64>() + random.random::<f64>()) + skill * f64::from(class == truth)).exp();
        let row: Vec<f64> = (0..classes.len()).map(&mut odds).collect();
        outcomes.predicted.extend((0..row.len().min(11)).max_by(|&a, &b| row[a].total_cmp(&row[b])));
        outcomes.probabilities.get_or_insert_default().extend(row.iter().map(|odds| odds / row.iter().sum::<f64>()));
        outcomes.truth.push(truth);
        outcomes.patient.push(patient);
    }
    outcomes
}

fn readers(classes: &[&str]) -> Agreement {
    let read = outcomes(classes, 60, 4.0);
    let rate = |skill| outcomes(classes, 60, skill).predicted.into_iter().map(Some).collect();
    let rated = ["A", "B", "C", "D", "E"].map(String::from).into_iter().zip([3.0, 5.0, 5.0, 1.5, 2.2].map(rate));
    let readers = rated.chain([("F".into(), vec![None; 60])]).collect();
    let truth = read.truth.into_iter().map(Some).collect();
    Agreement::of(&Readings { classes: read.classes, truth, patient: read.patient, readers }, 0)
}

pub fn cohort(classes: &[&str], sites: usize) -> CohortReport {
    let summary = |classes: &[&str], cases, skill| Summary::of(&outcomes(classes, cases, skill), 0);
    let at_site =
        |site| (0..classes.len()).map(|class| usize::from((site + class) % 2 == 0) * (1 + site * 7 % 30)).collect();
    let patients: Vec<Vec<usize>> = (0..sites).map(at_site).collect();
    let groups =
        || (1..=5).flat_map(|fold| classes.iter().map(move |&class| (format!("Fold {fold}"), class.to_owned())));
    let variants = |classes: &[&str], skills: [f64; 3]| {
        Comparison::against_first(&skills.map(|skill| outcomes(classes, 626, skill)), 0)
    };
    let coverage = |(place, &name): (usize, &&str)| {
        let patients = [140, 61, 7][place % 3];
        let covered = (0..patients).map(|patient| (patients < 19 || patient % [25, 6][place % 3] > 0, patient));
        ClassCoverage {
            name: name.into(),
            patients,
            guaranteed: patients >= 19,
            error_rate: (patients >= 19).then_some(0.05),
            covered: Estimate::proportion(covered, 0),
        }
    };
    let sexes = groups().map(|(split, class)| {
        let counts = vec![("female".into(), 20 + class.len()), ("male".into(), 31)];
        ClinicalGroup { variable: "sex".into(), split, class, quartiles: None, counts }
    });
    let mistake = |rank: usize| Mistake {
        case: format!("LAB-27-{rank:04}-01Z-00-DX1.5f1c9a7e-77b2-4d0c-9f3e-0123456789ab"),
        label: classes[0].into(),
        prediction: classes[1].into(),
        probability: 0.999 - rank as f64 / 40.0,
        status: Some(Status::Confident),
    };
    CohortReport {
        added_value: None,
        blank_targets: None,
        adaptation: None,
        confounders: Vec::new(),
        publication: Default::default(),
        retraining: Default::default(),
        preparations: None,
        one_vs_rest: Vec::new(),
        label_spread: None,
        by_confidence: Vec::new(),
        metric_tables: Vec::new(),
        title: "Cross-validation of cohort.csv".into(),
        subtitle: "Five folds by patient; every metric is from held-out cases.".into(),
        synthetic: false,
        facts: vec![("Recipe".into(), "biopsy".into()), ("Encoder".into(), "timm/resnet50.tv_in1k to layer3".into())],
        cautions: names(&[
            "The site predicts the label, so the model may have learnt the hospital and not the disease. Rely on the \
             metrics for unseen sites.",
            "Two patients have cases with conflicting labels.",
        ]),
        overall: summary(classes, 626, 4.2),
        by_patient: Some(summary(classes, 563, 4.4)),
        by_tile: None,
        learning: Vec::new(),
        decisions: vec![
            ("benign or malignant".into(), summary(&["Benign", "Malignant"], 626, 5.0)),
            ("Kind of malignancy".into(), summary(&["NSCLC", "SCLC", "Other malignancy"], 9, 1.0)),
        ],
        sites: Some(Sites {
            names: (0..sites).map(|site| format!("Site {site}")).collect(),
            classes: names(classes),
            test: SiteTest::of(&patients, 0),
            patients,
            unseen: Some(summary(classes, 626, 2.5)),
            ..Default::default()
        }),
        statuses: Some(StatusCounts {
            counts: vec![
                (Status::Confident, 431),
                (Status::Uncertain, 180),
                (Status::Inadequate, 3),
                (Status::OutOfScope, 12),
            ],
            confident_accuracy: summary(classes, 431, 6.0).accuracy,
        }),
        reliability: Reliability::of(&outcomes(classes, 626, 4.2), 0),
        coverage: Some(ConformalCoverage {
            error_rate: 0.05,
            classes: classes.iter().enumerate().map(coverage).collect(),
        }),
        subgroups: [("specimen type", ["EBUS-TBNA", "Brushing"], [600, 26]), ("sex", ["female", "male"], [625, 1])]
            .map(|(column, values, cases)| Subgroups {
                column: column.into(),
                values: values
                    .into_iter()
                    .zip(cases)
                    .map(|(value, cases)| (value.into(), summary(classes, cases, 4.2)))
                    .collect(),
            })
            .into(),
        ablations: vec![Ablation {
            name: "slides and markers".into(),
            variants: names(&["slides and markers", "slides alone", "markers alone"]),
            overall: variants(classes, [4.2, 3.6, 1.5]),
            decisions: vec![("benign or malignant".into(), variants(&["Benign", "Malignant"], [5.0, 5.0, 6.5]))],
        }],
        splits: groups()
            .map(|(split, class)| SplitCount { split, class, patients: 56, cases: 63, tiles: Some(181_204) })
            .collect(),
        clinical: groups()
            .map(|(split, class)| {
                let quartiles = Quartiles::of(&[1.21, 3.4, 4.77, 18.0, 5902.4][class.len() % 6..]);
                ClinicalGroup { variable: "CEA (ng/mL)".into(), split, class, quartiles, counts: Vec::new() }
            })
            .chain(sexes)
            .collect(),
        balance: vec![
            ("CEA (ng/mL)".into(), Balance::of_values(&[vec![1.0, 5.0], vec![2.0, 4.0], vec![3.0, 9.0]]).unwrap()),
            ("sex".into(), Balance::of_counts(&[vec![30, 10], vec![12, 28]], 0).unwrap()),
        ],
        readers: Some(readers(classes)),
        decision_readers: vec![("benign or malignant".into(), readers(&["Benign", "Malignant"]))],
        left_out: vec![("0042".into(), "Over 20% of its tissue tiles are unreadable.".into())],
        mistakes: (0..5).map(mistake).collect(),
    }
}

fn tissue(size: [u32; 2], is_tissue: impl Fn(f64, f64) -> bool) -> RgbImage {
    RgbImage::from_fn(size[0], size[1], |x, y| {
        let x = f64::from(x);
        let y = f64::from(y);
        let nuclei = ((x / 3.0 + (y / 7.0).sin()).sin() * (y / 3.0 + (x / 9.0).cos()).sin()).max(0.0);
        let stained = [226.0 - 130.0 * nuclei, 160.0 - 110.0 * nuclei, 200.0 - 60.0 * nuclei];
        image::Rgb(if is_tissue(x / f64::from(size[0]), y / f64::from(size[1])) {
            stained.map(|v| v as u8)
        } else {
            [244; 3]
        })
    })
}

pub fn case(size: [u64; 2], side: usize) -> CaseReport {
    let is_tissue = |x: f64, y: f64| (x - 0.5).hypot(y - 0.5) < 0.39 + 0.07 * (9.0 * x).sin() * (7.0 * y).cos();
    let centre = |tile: [i64; 2]| [0, 1].map(|axis| (tile[axis] as f64 + side as f64 / 2.0) / size[axis] as f64);
    let along = |axis: usize| (0..size[axis] as i64).step_by(side);
    let grid = along(1).flat_map(|y| along(0).map(move |x| [x, y]));
    let tiles: Vec<[i64; 2]> = grid.filter(|&tile| is_tissue(centre(tile)[0], centre(tile)[1])).collect();
    let mut random = Pcg64Mcg::seed_from_u64(0);
    let mut evidence = |name: &str, focus: f64| {
        let weight = |[x, y]: [f64; 2]| (0.2 * random.random::<f64>() - (x - focus).hypot(y - focus)) as f32;
        let attention: Vec<f32> = tiles.iter().copied().map(centre).map(weight).collect();
        let mut order: Vec<usize> = (0..tiles.len()).collect();
        order.sort_by(|&a, &b| attention[b].total_cmp(&attention[a]));
        let picture = Some(tissue([224, 224], |_, _| true));
        let tile = |&index: &usize| TellingTile {
            picture: picture.clone(),
            position: Some(tiles[index]),
            caption: "Favours LUAD".into(),
        };
        Evidence { name: name.into(), telling: order.iter().take(6).map(tile).collect(), attention }
    };
    let evidence = vec![evidence("Benign or malignant", 0.35), evidence("Kind of NSCLC", 0.62)];
    let node = |name: &str, probability, children| TreeNode {
        name: name.into(),
        probability,
        followed: probability > 0.5,
        possible: name == "LUAD",
        children,
    };
    let leaf = |name, probability| node(name, probability, Vec::new());
    let nsclc = node("NSCLC", 0.975, vec![leaf("LUAD", 0.93), leaf("LUSC", 0.03), leaf("NSCLC-NOS", 0.015)]);
    let marker = |name: &str, value| MarkerValue { name: name.into(), value, text: None, unit: "ng/mL".into() };
    let overview = tissue(size.map(|side| (side * 900 / size[0].max(size[1])) as u32), is_tissue);
    CaseReport {
        tumour: None,
        close_reading: None,
        chest: Vec::new(),
        closeups: None,
        case: "LAB-27-0042".into(),
        status: Status::Confident,
        call: Some("LUAD".into()),
        explanation: "The calibrated probability of LUAD is 93%.".into(),
        synthetic: false,
        tree: vec![
            leaf("Benign", 0.004),
            node("Malignant", 0.996, vec![nsclc, leaf("SCLC", 0.02), leaf("Other malignancy", 0.001)]),
        ],
        markers: vec![marker("CEA", Some(18.4)), marker("CYFRA21-1", Some(3.12)), marker("NSE", None)],
        marker_effect: None,
        read_progress: None,
        notes: names(&["NSE is missing, so the model decided without it."]),
        facts: vec![("Model".into(), "run/model.safetensors".into()), ("Tiles".into(), tiles.len().to_string())],
        layout: TileLayout { overview: Some(overview), size: Some(size), mpp: Some(0.25), tiles, side: side as f64 },
        class_map: None,
        patterns: None,
        suspicious: None,
        evidence,
    }
}
