//! The methods section for a numeric or survival target.

use lungscope_report::RegressionReport;

use crate::heads::methods::percent;
use crate::model::Model;

/// `split` says how patients were held out in training, and is nothing for an external test.
pub(crate) fn describe_methods(model: &Model, report: &RegressionReport, split: Option<&str>) -> Vec<String> {
    let facts = model.facts();
    let fact = |name: &str| facts.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value);
    let design = match split {
        Some(split) => format!("was validated on held-out patients ({split})"),
        None => "was tested, unchanged, on patients that it had not seen".into(),
    };
    let modelling = format!(
        "Features were extracted from each tile ({}). The target, {}, was predicted by {}. All penalties and weights were \
         chosen on validation patients within the training data. The model {design}: {} cases of {} patients.",
        fact("Encoder"),
        report.target,
        fact("Model"),
        report.cases,
        report.patients,
    );
    let metrics = if report.events.is_some() {
        "A patient's risk was the mean over their cases. Discrimination was measured by Harrell's C and by Uno's \
         time-dependent AUC. Risk groups were divided at the median out-of-sample risk of the training patients, and \
         compared by the log-rank test and by Cox regression with Breslow's method for ties."
            .to_owned()
    } else {
        format!(
            "Agreement was measured by the mean absolute error, R² and Spearman's correlation. Each case had a {} conformal \
             interval from the absolute residuals of validation patients.",
            percent(1.0 - model.recipe.trust.error_rate)
        )
    };
    let inflation = split.map_or("", |_| " Variances pooled over folds were inflated as by Nadeau and Bengio, “Inference for the Generalization Error”.");
    let statistics = format!(
        "{metrics} The score's added value was tested by Wald's test in a regression with the clinical variables and the \
         site; missing values were replaced by the mean. The metrics' 95% intervals came from a bootstrap of patients.{inflation}"
    );
    vec![modelling, statistics]
}
