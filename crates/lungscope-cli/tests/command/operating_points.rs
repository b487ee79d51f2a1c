//! `calibrate`: other error rates and confidences, and screens.

use crate::lab::{Lab, QUICK, metric};
use crate::trust::overlapping;

fn with_model(labels: &[(&str, usize)]) -> Lab {
    let lab = Lab::new();
    overlapping(&lab, "own.csv", labels, 0);
    lab.run(&format!("train own.csv -o run {QUICK} --set train.learners=5"));
    lab
}

#[test]
fn a_calibrated_model_calls_as_one_that_was_trained_at_that_point() {
    let labels = [("benign", 60), ("ADC", 60), ("SCC", 60)];
    let lab = with_model(&labels);
    overlapping(&lab, "new.csv", &labels, 1000);
    lab.run("calibrate run --error-rate 0.2 --confidence 0.6 -o relaxed");
    let point = "--set trust.error_rate=0.2 --set trust.confidence=0.6";
    lab.run(&format!("train own.csv -o trained {QUICK} --set train.learners=5 {point}"));
    let [original, relaxed, trained] = ["run", "relaxed", "trained"].map(|model| {
        lab.run(&format!("evaluate {model} new.csv -o test"));
        (lab.metrics("test")["statuses"]["confident"].as_u64(), lab.text("test/predictions.csv"))
    });
    assert!(relaxed == trained && relaxed.0 > original.0);
    lab.expect(2, "evaluate relaxed own.csv -o test").says(&["180 patients"]);

    lab.expect(2, "calibrate run -o other").says(&["--error-rate"]);
    lab.expect(2, "calibrate run --error-rate 5 -o other").says(&["a share from 0.001 to 0.5"]);
    lab.expect(2, "calibrate run --sensitivity 0.9 -o other").says(&["a screen needs two"]);
    lab.expect(2, "calibrate run --confidence 0.8 -o run --overwrite").says(&["Give another folder"]);
}

#[test]
fn a_screen_reaches_its_goal_in_new_patients() {
    let lab = with_model(&[("ADC", 300), ("SCC", 300)]);
    overlapping(&lab, "new.csv", &[("ADC", 500), ("SCC", 500)], 1000);
    for (goal, class_at_goal) in [("sensitivity", 1), ("specificity", 0)] {
        let described = lab.run(&format!("calibrate run --{goal} 0.97 --positive squamous -o {goal}")).results;
        assert!(described.contains(&format!("set for a {goal} of 97%")), "{described}");
        lab.run(&format!("evaluate {goal} new.csv -o test"));
        let recalls = [0, 1].map(|class| metric(&lab.metrics("test")["classes"][class], "recall"));
        assert!((0.945..0.995).contains(&recalls[class_at_goal]), "{recalls:?}");
        assert!((0.4..0.9).contains(&recalls[1 - class_at_goal]), "{recalls:?}");
    }
    assert!(lab.run("diagnose sensitivity 1999.npy --json").objects()[0]["screen_positive"].is_boolean());
    lab.expect(2, "calibrate run --sensitivity 0.9 -o other").says(&["--positive"]);
    lab.expect(2, "calibrate run --sensitivity 0.999 --positive SCC -o other")
        .says(&["300 patients", "requires 999 patients"]);
}

#[test]
fn an_earlier_model_takes_another_confidence_and_says_why_no_other_error_rate() {
    let lab = Lab::new();
    for name in ["model.safetensors", "case.npy"] {
        lab.write(name, crate::stored::stored(&format!("format-3/{name}")));
    }
    lab.run("calibrate model.safetensors --confidence 0.7 -o changed");
    let [old, new] =
        ["model.safetensors", "changed"].map(|model| lab.run(&format!("diagnose {model} case.npy --json")).objects());
    assert_eq!(old[0]["probabilities"], new[0]["probabilities"]);
    lab.expect(2, "calibrate changed --error-rate 0.1 -o other").says(&["Train it again"]);
}
