//! `--label`, `--value` and `--survival`, the tumour's area, and doubtful labels.

use rand::{Rng, SeedableRng};
use rand_distr::Exp1;
use rand_pcg::Pcg32;

use crate::lab::{Lab, QUICK, metric};

const MEAN: &str = "--set head.kind=mean";

/// Writes `<name>.csv`, its bags and `<name>-clinical.csv`. The first feature sets the purity, the gene and the hazard.
fn cohort(lab: &Lab, name: &str, patients: u64) {
    let mut random = Pcg32::seed_from_u64(patients);
    let mut sheet = String::from("path,patient,site\n");
    let mut clinical = String::from("Patient ID,purity,noise,gene,coin,days,died,age\n");
    for patient in 0..patients {
        let signal: f32 = random.random_range(-1.0..1.0);
        lab.bag_of(&format!("{name}/{patient}.npy"), &vec![vec![2.0 * signal]; 16], 1000 * patients + patient);
        sheet += &format!("{name}/{patient}.npy,{name}-{patient},{}\n", patient % 3);
        let purity = if patient < 5 { "NA".into() } else { format!("{:.0}%", 50.0 + 40.0 * signal) };
        let gene = if signal > 0.2 { "L858R" } else { "None" };
        let coin = random.random_range(0..2);
        let days = 500.0 * random.sample::<f32, _>(Exp1) * (-2.0 * signal).exp();
        let died = if days < 900.0 { "Dead" } else { "Alive" };
        let [noise, age] = [(); 2].map(|()| random.random_range(40..80));
        clinical += &format!("{name}-{patient},{purity},{noise},{gene},{coin},{:.0},{died},{age}\n", days.min(900.0));
    }
    lab.write(&format!("{name}.csv"), sheet);
    lab.write(&format!("{name}-clinical.csv"), clinical);
}

#[test]
fn a_number_and_survival_are_learnt_by_both_heads_and_hold_on_new_patients() {
    let lab = Lab::new();
    cohort(&lab, "own", 150);
    cohort(&lab, "new", 100);
    for (run, head) in [("mean", MEAN), ("attention", QUICK)] {
        lab.run(&format!(
            "train own.csv --clinical own-clinical.csv --value Purity --survival days,died -o {run} {head}"
        ));
        lab.run(&format!("evaluate {run} new.csv --clinical new-clinical.csv -o {run}-test"));
        for folder in [run.to_owned(), format!("{run}-test")] {
            let purity = lab.json(&format!("{folder}/Purity/metrics.json"));
            assert!(metric(&purity, "r2") > 0.85 && metric(&purity, "interval_coverage") > 0.88, "{purity}");
            assert_eq!(purity["blank_targets"], 5);
            let survival = lab.json(&format!("{folder}/survival-days/metrics.json"));
            assert!(metric(&survival, "c_index") > 0.7, "{}", survival["c_index"]);
            assert!(survival["risk_groups"]["adjusted_hazard_ratio"]["low"].as_f64().unwrap() > 1.0);
            assert!(
                survival["added_value"]["conclusion"]
                    .as_str()
                    .unwrap()
                    .starts_with("The images add information beyond age")
            );
        }
        let tested = &lab.rows(&format!("{run}-test/Purity/predictions.csv"))[0];
        let answer = lab.run(&format!("diagnose {run}/Purity new/5.npy --json -o {run}-out")).objects().remove(0);
        assert_eq!(answer["estimate"]["value"].as_f64(), tested["estimate"].parse().ok());
        assert!(answer["status"] == "estimated" && answer["prediction"].is_null());
        assert_eq!(lab.rows(&format!("{run}-out/predictions.csv"))[0]["low"], tested["low"]);
        for page in
            [format!("{run}-out/5.html"), format!("{run}/Purity/report.html"), format!("{run}/Purity/model-card.html")]
        {
            assert!(!lab.text(&page).contains("stratum"), "{page}");
        }
    }
    lab.bag_of("alien.npy", &vec![vec![0.0, 30.0]; 16], 0);
    let alien = lab.run("diagnose mean/Purity alien.npy --json").objects().remove(0);
    assert!(alien["status"] == "out_of_scope" && alien.get("estimate").is_none(), "{alien}");
    lab.expect(2, "diagnose mean alien.npy").says(&["several targets"]);
    lab.expect(2, "calibrate mean/Purity --error-rate 0.1 -o other").says(&["number or survival"]);
    lab.expect(2, "evaluate mean own.csv --clinical own-clinical.csv -o again").says(&["overlaps"]);
}

#[test]
fn several_targets_share_a_split_and_only_the_real_one_survives_correction() {
    let lab = Lab::new();
    cohort(&lab, "own", 150);
    lab.run(&format!(
        "train own.csv --clinical own-clinical.csv --label gene --label coin --value noise -o run {MEAN}"
    ));
    assert_eq!(lab.text("run/gene/splits.csv"), lab.text("run/noise/splits.csv"));
    assert_eq!(lab.metrics("run/gene")["classes"][1]["name"], "None");
    let rows = lab.rows("run/targets.csv");
    let number = |row: usize, column: &str| rows[row][column].parse::<f64>().unwrap();
    assert!((number(0, "holm_p_value") / number(0, "p_value") - 3.0).abs() < 1e-9 && number(0, "holm_p_value") < 0.001);
    assert!(number(1, "holm_p_value") > 0.05 && number(2, "holm_p_value") > 0.05);
    assert!(lab.text("run/noise/report.html").contains("not significantly better than chance"));
    assert!(lab.text("run/coin/report.html").contains("do not add significant information"));
}

#[test]
fn a_target_that_could_be_misread_is_refused() {
    let lab = Lab::new();
    cohort(&lab, "own", 60);
    let clinical = lab.text("own-clinical.csv");
    lab.write("censored.csv", clinical.replace("died", "censorship").replace("Dead", "0").replace("Alive", "1"));
    lab.write("coded.csv", clinical.replace("Dead", "2").replace("Alive", "1"));
    lab.write("gdc.csv", clinical.replace("900,Alive", "'--,Alive"));
    lab.write("ticks.csv", clinical.replace("Alive", ""));
    lab.write("scales.csv", clinical.replace(",NA,", ",0.5,"));
    lab.write("twice.csv", clinical.clone() + "own-7,1,1,other,1,1,Dead,\n");
    for (options, cause) in [
        ("own-clinical.csv --label days", "--value COLUMN"),
        ("own-clinical.csv --label EGFR", "no table has \"EGFR\""),
        ("own-clinical.csv --value gene", "is not a number"),
        ("own-clinical.csv --survival days", "TIME,EVENT"),
        ("own-clinical.csv --value age --set clinical.columns=age", "both the target and an input"),
        ("own-clinical.csv --value age --set head.kind=classical", "head.kind=mean"),
        ("censored.csv --survival days,censorship", "either outcome"),
        ("coded.csv --survival days,died", "not an event status"),
        ("gdc.csv --survival days,died", "without the event lack a time"),
        ("ticks.csv --survival days,died", "without the event lack a time or a status"),
        ("scales.csv --value purity", "may be a fraction"),
        ("twice.csv --label gene", "differs from another row"),
    ] {
        lab.expect(2, &format!("train own.csv -o run --clinical {options}")).says(&[cause]);
    }
}

#[test]
fn a_stains_minus_is_a_class_and_a_value_below_a_limit_is_a_number() {
    let lab = Lab::new();
    cohort(&lab, "own", 60);
    lab.edit("own-clinical.csv", |table| table.replace("L858R", "+").replace("None", "-").replace(",NA,", ",<1%,"));
    lab.run(&format!("train own.csv --clinical own-clinical.csv --label gene --value purity -o run {MEAN}"));
    let gene = lab.json("run/gene/metrics.json");
    assert!(gene["cases"] == 60 && metric(&gene, "macro_auc") > 0.9, "{gene}");
    assert_eq!(lab.rows("run/purity/predictions.csv")[0]["value"].parse(), Ok(1.0));
}

#[test]
fn a_stage_is_a_baseline_as_tcga_writes_it() {
    let lab = Lab::new();
    cohort(&lab, "own", 60);
    let stages = ["Stage IA", "Stage IIB", "Stage IV", "Stage I", "Stage IIIA", "Stage II", "[Not Available]"];
    let cells = ["stage", "Stage X", "[Discrepancy]"].into_iter().chain(stages.into_iter().cycle());
    lab.edit("own-clinical.csv", |table| {
        table.lines().zip(cells.clone()).map(|(row, cell)| format!("{row},{cell}\n")).collect()
    });
    lab.run(&format!("train own.csv --clinical own-clinical.csv --survival days,died -o run {MEAN}"));
    assert_eq!(lab.json("run/metrics.json")["baselines"][0]["name"], "stage alone");
}

#[test]
fn planted_label_errors_rank_first() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 80);
    lab.edit("own.csv", |sheet| sheet.replace("ADC,own-002", "SCC,own-002").replace("SCC,own-051", "ADC,own-051"));
    lab.run(&format!("train own.csv -o run {QUICK}"));
    let rows = lab.rows("run/doubtful_labels.csv");
    let mut first = [&rows[0]["patient"], &rows[1]["patient"]];
    first.sort();
    assert_eq!((first, rows.len()), ([&"own-002".into(), &"own-051".into()], 100));
}

#[test]
fn a_classical_head_uses_a_clinical_column_and_names_what_mattered() {
    let lab = Lab::new();
    let mut random = Pcg32::seed_from_u64(0);
    let mut table = String::from("patient,label,f_signal,f_noise,smoking\n");
    for patient in 0..200 {
        let [signal, noise]: [f32; 2] = random.random();
        let smokes = random.random_bool(0.5);
        let label = if signal + f32::from(smokes) / 2.0 > 0.75 { "SCC" } else { "ADC" };
        table += &format!("p{patient},{label},{signal},{noise},{}\n", if smokes { "yes" } else { "no" });
    }
    lab.write("table.csv", table);
    let train = "train table.csv --recipe ct-radiomics --set head.classifiers=logistic";
    lab.run(&format!("{train} -o without"));
    lab.run(&format!("{train} -o with --set clinical.columns=smoking"));
    let [without, with] = ["without", "with"].map(|run| lab.metrics(run));
    assert!(metric(&with, "macro_auc") > metric(&without, "macro_auc") + 0.05);
    let names: Vec<_> =
        with["figures"][0]["rows"].as_array().unwrap().iter().map(|row| row[0].as_str().unwrap()).collect();
    assert!(names[..2].contains(&"f_signal") && names[..2].contains(&"smoking"), "{names:?}");
    lab.write("new.csv", "patient,f_signal,f_noise,smoking\na,0.5,0.5,yes\nb,0.5,0.5,no\n");
    let answers = lab.run("diagnose with new.csv --json").objects();
    assert!(answers[0]["prediction"] == "SCC" && answers[1]["prediction"] == "ADC");
}

#[test]
fn the_tumour_has_an_area_and_one_merged_outline() {
    let lab = Lab::new();
    crate::selection::train_on_slides(&lab, "--encoder seeded");
    let is_tumour = |x, y| x < 768 && y < 768 && (x, y) != (256, 256);
    lab.painted("ring.svs", 1536, |x, y| {
        Some(if is_tumour(x, y) { crate::selection::TUMOUR } else { crate::selection::BENIGN })
    });
    lab.run("diagnose run ring.svs -o out");
    let row = &lab.rows("out/predictions.csv")[0];
    let tile_mm2 = 0.128 * 0.128;
    for (column, expected) in
        [("tissue_mm2", 36.0 * tile_mm2), ("tumour_mm2", 8.0 * tile_mm2), ("tumour_share", 8.0 / 36.0)]
    {
        assert!((row[column].parse::<f64>().unwrap() / expected - 1.0).abs() < 0.02, "{row:?}");
    }
    assert!(lab.text("out/ring.html").contains("a share of area, not of cells"));
    let outline = lab.json("out/ring.tumour.geojson");
    let [polygon] = &outline["features"][0]["geometry"]["coordinates"].as_array().unwrap()[..] else {
        panic!("{outline}")
    };
    let corners: Vec<_> = polygon.as_array().unwrap().iter().map(|ring| ring.as_array().unwrap().len() - 1).collect();
    assert_eq!(corners, [4, 4]);
}
