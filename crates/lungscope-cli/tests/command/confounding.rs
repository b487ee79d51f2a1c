//! Confounders, and what the terminal and `compare` say of them.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;
use serde_json::Value;

use crate::lab::{Lab, QUICK, WIDTH, metric, signal_of};

const CLASSES: [&str; 2] = ["ADC", "SCC"];

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "\"{part}\" is not in:\n{text}");
    }
}

/// The terminal's text and the metrics for a table.
fn score(lab: &Lab, table: &str) -> (String, Value) {
    lab.write("table.csv", table);
    let printed = lab.run("score table.csv -o scores").results;
    (printed, lab.metrics("scores"))
}

/// A table with so many ADC and SCC patients at each site. Its scores follow the site's share of SCC, and nothing else.
fn scored_by_site(sites: &[[usize; 2]]) -> String {
    let mut random = Pcg32::seed_from_u64(1);
    let mut table = String::from("label,p_SCC,site\n");
    for (site, counts) in sites.iter().enumerate() {
        let share = counts[1] as f64 / (counts[0] + counts[1]) as f64;
        for (label, &count) in CLASSES.iter().zip(counts) {
            for _ in 0..count {
                table += &format!("{label},{:.4},site {site}\n", 0.8 * share + random.random_range(0.0..0.2));
            }
        }
    }
    table
}

/// Two hospitals, each with a look of its own and mostly one label. The labels themselves look alike.
fn two_hospitals(lab: &Lab, name: &str, first: usize) {
    let mut sheet = String::from("path,label,patient,site\n");
    for patient in first..first + 160 {
        let site = patient % 2;
        let class = if patient / 2 % 5 == 0 { 1 - site } else { site };
        lab.bag(&format!("{patient}.npy"), 12, &signal_of(site), patient as u64);
        sheet += &format!("{patient}.npy,{},{patient},{}\n", CLASSES[class], ["north", "south"][site]);
    }
    lab.write(name, sheet);
}

#[test]
fn a_model_that_knows_only_the_hospital_is_at_chance_in_train_evaluate_score_and_compare() {
    let lab = Lab::new();
    two_hospitals(&lab, "own.csv", 0);
    two_hospitals(&lab, "new.csv", 1000);
    let options = "--set train.site_shift=0 --set clinical.baselines=age";
    let trained = lab.run(&format!("train own.csv -o run {QUICK} {options}")).results;
    let evaluated = lab.run("evaluate run new.csv -o test").results;
    let scored = lab.run("score run/predictions.csv -o scores").results;
    for (folder, printed) in [("run", &trained), ("test", &evaluated), ("scores", &scored)] {
        let metrics = lab.metrics(folder);
        let sites = &metrics["sites"];
        assert!(metric(&metrics, "macro_auc") > 0.7 && metric(&sites["within"], "macro_auc") < 0.62, "{printed}");
        assert_eq!((&sites["scope"], &sites["by_site"][1]["name"]), (&"within_site".into(), &"south".into()));
        assert_has(printed, &["AUC within a site", "at north", "Macro AUC, pooled", "within-site AUC's interval"]);
        assert_has(&lab.text(&format!("{folder}/report.html")), &[": not significantly better than chance"]);
    }
    let metrics = lab.metrics("run");
    let model = &metrics["contests"][0]["contenders"][0];
    assert!(model["predictive"] == false && metric(model, "pooled_auc") > 0.7);
    assert_eq!(metrics["sites"]["within"], lab.metrics("scores")["sites"]["within"]);

    let unseen = metric(&metrics["sites"]["unseen"], "macro_auc");
    let each = [0, 1].map(|site| metric(&metrics["sites"]["unseen_by_site"][site], "macro_auc"));
    assert!((unseen - (each[0] + each[1]) / 2.0).abs() < 1e-9, "both sites have as many pairs");
    lab.run("diagnose run 1000.npy -o reports");
    let expected = format!("{unseen:.2} (95% interval");
    assert_has(
        &lab.text("reports/1000.html"),
        &["its AUC within sites was", &expected, "Expect similar performance at a new hospital"],
    );

    lab.run("train own.csv -o mean --splits run --set head.kind=mean");
    let printed = lab.run("compare run mean -o both").results;
    assert_has(&printed, &["attention head", "mean head", "stored features", "On unseen sites, AUC within a site"]);
    assert!(!printed.contains("resnet"), "{printed}");
    let comparison = lab.json("both/comparison.json");
    for (level, expected) in [("unseen_sites", "unseen"), ("within_sites", "within")] {
        let level = &comparison[level]["comparison"];
        assert_eq!(metric(&level["summaries"][0], "macro_auc"), metric(&metrics["sites"][expected], "macro_auc"));
        assert!(level["pairs"][0]["macro_auc"]["p_value"].as_f64().unwrap() > 0.05);
    }
    lab.run("train own.csv -o short --set head.kind=mean --set split.by_site=false");
    lab.run("diagnose short 1000.npy -o short-reports");
    assert_has(&lab.text("short-reports/1000.html"), &["Its within-site AUC was"]);
    lab.run("evaluate mean new.csv -o other-test");
    assert_has(
        &lab.run("compare test other-test -o tests").results,
        &["mean head", "pooled comparison is confounded by site"],
    );
}

#[test]
fn results_are_called_pooled_where_no_or_few_patients_of_two_classes_share_a_site() {
    let lab = Lab::new();
    let (printed, metrics) = score(&lab, &scored_by_site(&[[40, 0], [0, 40], [30, 0], [0, 30]]));
    assert!(metrics["sites"]["within"].is_null() && metrics["sites"]["scope"] == "pooled_over_sites");
    assert_has(&printed, &["Macro AUC, pooled", "Every site has one class"]);
    assert_has(&lab.text("scores/report.html"), &["These metrics are pooled over sites"]);

    let (printed, metrics) = score(&lab, &scored_by_site(&[[40, 1], [2, 40], [30, 0], [0, 30]]));
    assert_eq!(metrics["sites"]["scope"], "pooled_over_sites");
    let within = &metrics["sites"]["within"]["macro_auc"];
    assert!(within["high"].as_f64().unwrap() - within["low"].as_f64().unwrap() > 0.5, "{within}");
    assert_has(&printed, &["Too few patients share a site to compare SCC with ADC"]);
}

#[test]
fn benign_cases_at_every_site_do_not_vouch_for_tumours_that_never_share_one() {
    let mut table = String::from("label,p_benign,p_ADC,p_SCC,site\n");
    for (label, probabilities, site) in [("ADC", "0.1,0.8,0.1", "a"), ("SCC", "0.1,0.1,0.8", "b")] {
        table += &format!("{label},{probabilities},{site}\nbenign,0.8,0.1,0.1,{site}\n").repeat(30);
    }
    let (printed, metrics) = score(&Lab::new(), &table);
    assert_eq!(metrics["sites"]["scope"], "pooled_over_sites");
    assert_has(&printed, &["to compare ADC with SCC, so the results are pooled"]);
}

#[test]
fn no_caution_contradicts_its_numbers() {
    let lab = Lab::new();
    // ADC is the commonest class at both sites, so the site alone is no more accurate than always naming it.
    let (printed, metrics) = score(&lab, &scored_by_site(&[[95, 5], [55, 45]]));
    assert_eq!(metrics["sites"]["scope"], "within_site");
    assert!(
        printed.contains("The class distribution differs between sites") && !printed.contains("correct for"),
        "{printed}"
    );

    let (printed, _) = score(&lab, &format!("label,p_SCC\n{}", "ADC,0.9\nSCC,0.1\n".repeat(30)));
    assert!(printed.contains("lies below 0.5") && !printed.contains("includes 0.5"), "{printed}");
}

#[test]
fn a_label_that_follows_the_files_gives_a_caution() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient\n");
    let mut table = String::from("path,label,p_SCC\n");
    for patient in 0..40 {
        let class = patient % 2;
        lab.bag(&format!("{patient}.npy"), 12 + 30 * class, &signal_of(class), patient as u64);
        sheet += &format!("{patient}.npy,{},{patient}\n", CLASSES[class]);
        table += &format!("{patient}.{},{},{class}\n", ["png", "jpg"][class], CLASSES[class]);
    }
    lab.write("own.csv", sheet);
    assert_has(&lab.run(&format!("train own.csv -o run {QUICK}")).results, &["The file size predicts the label"]);

    let (printed, metrics) = score(&lab, &table);
    assert_has(&printed, &["The file format predicts the label: alone it is correct for 100%", "Too few patients"]);
    assert!(metrics["confounders"][0]["auc_within"]["value"].is_null());
}

#[test]
fn a_column_that_explains_the_scores_is_found_and_identifiers_are_not() {
    let mut random = Pcg32::seed_from_u64(2);
    let mut table =
        String::from("label,p_SCC,patient,stain,scanned,sex,,serial,Lab No,block,surname,note,relative,review\n");
    // The rows are sorted by label, so every kind of numbering follows it.
    for row in 0..200 {
        let class = row / 100;
        let stain = if row % 5 == 0 { 1 - class } else { class };
        let probability = 0.8 * stain as f64 + random.random_range(0.0..0.2);
        let scanned = format!("202{stain}-{:02}-{:02}", 1 + row % 12, 1 + row % 28);
        let sex = ["F", "M"][row / 2 % 2];
        let note = ["seen again with her daughter at the clinic", "no remarks"][row / 4 % 2];
        table +=
            &format!("{},{probability:.4},person-{row},{},{scanned},{sex},", CLASSES[class], ["pink", "purple"][stain]);
        table += &format!("{row},{},{}.5,B{row},Surname{row},{note},", 7 * row, 1000 + row);
        table += &format!("person-{},{}\n", row / 8 % 2, CLASSES[class]);
    }
    let lab = Lab::new();
    let (printed, metrics) = score(&lab, &table);
    let confounders = metrics["confounders"].as_array().unwrap();
    let names = |is_associated: bool| {
        let chosen = confounders.iter().filter(|confounder| confounder["is_associated"] == is_associated);
        let mut names: Vec<_> = chosen.map(|confounder| confounder["name"].as_str().unwrap()).collect();
        names.sort_unstable();
        names
    };
    assert_eq!((names(true), names(false)), (vec!["scanned", "stain"], vec!["note", "relative", "sex"]));
    let stain = confounders.iter().find(|confounder| confounder["name"] == "stain").unwrap();
    assert!(metric(&metrics, "macro_auc") > 0.75 && metric(stain, "auc_within") < 0.6);
    assert_has(&printed, &["The column “stain” predicts the label: alone it is correct for 80%"]);
    let written = format!("{confounders:?}{}", lab.text("scores/report.html"));
    for private in ["person-", "Surname", "daughter", "2021-"] {
        assert!(!written.contains(private), "{private}");
    }
}

#[test]
fn a_column_that_goes_with_the_label_but_not_with_the_errors_gets_a_short_caution() {
    let mut table = String::from("label,p_SCC,smoker\n");
    for (label, probability, usual, other) in [("ADC", 0.1, "no", "yes"), ("SCC", 0.9, "yes", "no")] {
        table += &format!("{label},{probability},{usual}\n").repeat(60);
        table += &format!("{label},{probability},{other}\n").repeat(20);
    }
    let (printed, _) = score(&Lab::new(), &table);
    assert_has(&printed, &["The label is associated with smoker. Within the strata of each, the AUC is at least 1.00"]);
}

#[test]
fn many_cases_of_one_patient_are_one_piece_of_evidence_for_a_confounder() {
    let mut table = String::from("label,p_SCC,patient,batch\n");
    for patient in 0..20 {
        let batch = ["early", "late"][usize::from([0, 1, 2, 3, 10, 11, 12, 13, 14, 15].contains(&patient))];
        table += &format!("{},0.5,{patient},{batch}\n", CLASSES[patient / 10]).repeat(50);
    }
    let (_, metrics) = score(&Lab::new(), &table);
    assert!(metrics["confounders"][0]["p_value"].as_f64().unwrap() > 0.3);
}

#[test]
fn a_cohort_that_was_declined_has_no_plain_accuracy_and_no_coverage() {
    let lab = Lab::new();
    lab.cohort("own", &CLASSES, 60);
    assert_has(&lab.run(&format!("train own.csv -o run {QUICK}")).results, &["Declined", "Accuracy  "]);
    let mut sheet = String::from("path,label,patient\n");
    for patient in 0..20 {
        lab.bag_of(&format!("odd/{patient}.npy"), &vec![vec![40.0; WIDTH]; 15], patient as u64);
        sheet += &format!("odd/{patient}.npy,{},odd-{patient}\n", CLASSES[patient % 2]);
    }
    lab.write("odd.csv", sheet);
    let printed = lab.run("evaluate run odd.csv -o test").results;
    assert_has(
        &printed,
        &["20 of 20 cases (20 out of scope)", "Accuracy of best guesses", "Caution: The model declined"],
    );
    assert!(lab.metrics("test")["coverage"]["classes"][0]["covered"]["value"].is_null());
    assert_has(&lab.text("test/report.html"), &["The model declined 20 of 20 cases.", "no case answered"]);
}
