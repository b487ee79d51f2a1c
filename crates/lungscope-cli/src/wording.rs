//! Results as lines of text.

use std::path::Path;

use itertools::Itertools;
use lungscope::{
    Assessment, AucScope, Compared, Demo, Diagnosis, Estimate, PatientAnswer, PatientDiagnosis, RegressionReport,
    SYNTHETIC_MODEL, SiteMetrics, Status, TargetResults, Tiled,
};
use serde::Serialize;
use serde_json::Value;

const UNDEFINED: &str = "–";
/// A report lists its gravest cautions first.
const CAUTIONS_SHOWN: usize = 6;
/// A line for each site would bury the rest in a cohort of many.
const SITES_SHOWN: usize = 6;

pub fn assessment(assessment: &Assessment) -> String {
    let report = &assessment.report;
    let declined = Declined::of(assessment);
    let mut lines = Vec::from_iter(declined.as_ref().map(|declined| ("Declined".to_owned(), declined.describe())));
    let are_guesses = declined.is_some_and(|declined| declined.is_most());
    for (name, estimate) in metrics(assessment, are_guesses) {
        lines.extend(interval(estimate).map(|interval| (name, interval)));
    }
    lines.extend(retraining(assessment));
    let lines = aligned(&lines);
    let added_value = report.added_value.iter().map(|added| format!("  {}\n", added.conclusion)).join("");
    let comparisons = adaptation(assessment) + &one_vs_rest(assessment) + &added_value;
    let cautions = cautions(&report.cautions);
    let title = &report.title;
    let path = assessment.report_path.display();
    let synthetic = if report.synthetic { format!("  {SYNTHETIC_MODEL}\n") } else { String::new() };
    let size = format!("{} cases, {} patients", report.overall.cases, report.overall.patients);
    format!("{title}: {size}\n{lines}{comparisons}{cautions}{synthetic}  Report: {path}")
}

/// A line for each name and its text.
fn aligned(lines: &[(String, String)]) -> String {
    let width = lines.iter().map(|(name, _)| name.chars().count() + 1).fold(18, usize::max);
    lines.iter().map(|(name, text)| format!("  {name:<width$}{text}\n")).join("")
}

pub fn regression(report: &RegressionReport, path: &Path) -> String {
    let groups = report.risk_groups.as_ref();
    let adjusted = groups
        .and_then(|groups| groups.adjusted_hazard_ratio)
        .map(|ratio| ("Adjusted hazard ratio".into(), ratio.effect));
    let baselines =
        report.baselines.iter().map(|baseline| (format!("C-index, {}", baseline.name), baseline.metrics.c_index));
    let metrics = report.main_metrics().into_iter().chain(baselines).chain(adjusted);
    let mut lines = metrics.filter_map(|(name, estimate)| Some((name, interval(estimate)?))).collect_vec();
    lines.extend(
        groups
            .and_then(|groups| groups.log_rank_p_value)
            .map(|p| ("Log-rank test".into(), format!("p {}", p_value(p)))),
    );
    let RegressionReport { title, cases, patients, added_value, .. } = report;
    let synthetic = if report.synthetic_model { format!("  {SYNTHETIC_MODEL}\n") } else { String::new() };
    let findings =
        format!("{}  {}\n{}{synthetic}", aligned(&lines), added_value.conclusion, cautions(&report.cautions));
    format!("{title}: {cases} cases, {patients} patients\n{findings}  Report: {}", path.display())
}

pub fn targets(results: &TargetResults) -> String {
    let lines = results.targets.iter().map(|(summary, _)| {
        let estimate = interval(summary.estimate).unwrap_or(UNDEFINED.into());
        let corrected = summary.holm_p_value.map_or(UNDEFINED.into(), p_value);
        (summary.target.clone(), format!("{} {estimate}, Holm's p {corrected}", summary.metric))
    });
    format!("All targets\n{}  Report: {}", aligned(&lines.collect_vec()), results.report_path.display())
}

/// How many of a cohort's cases got no call.
struct Declined {
    cases: usize,
    out_of_scope: usize,
    inadequate: usize,
}

impl Declined {
    /// Nothing for a table without statuses.
    fn of(assessment: &Assessment) -> Option<Self> {
        let counts = assessment.metrics.statuses.as_ref()?;
        let count = |status| counts.get(&status).copied().unwrap_or(0);
        let cases = counts.values().sum();
        Some(Self { cases, out_of_scope: count(Status::OutOfScope), inadequate: count(Status::Inadequate) })
    }

    fn count(&self) -> usize {
        self.out_of_scope + self.inadequate
    }

    fn is_most(&self) -> bool {
        2 * self.count() > self.cases
    }

    fn describe(&self) -> String {
        let reasons = [(self.out_of_scope, "out of scope"), (self.inadequate, "inadequate")];
        let reasons =
            reasons.iter().filter(|(count, _)| *count > 0).map(|(count, why)| format!("{count} {why}")).join(", ");
        let reasons = if reasons.is_empty() { reasons } else { format!(" ({reasons})") };
        format!("{} of {} cases{reasons}", self.count(), self.cases)
    }
}

/// Each metric after its name, the one to quote first. They `are_guesses` if the model declined most of the cases.
fn metrics(assessment: &Assessment, are_guesses: bool) -> Vec<(String, Estimate)> {
    let report = &assessment.report;
    let overall = &report.overall;
    let scope = report.auc_scope();
    let guess = if are_guesses { " of best guesses" } else { "" };
    let pooled = if scope == AucScope::AllCases { "" } else { ", pooled" };
    let name = |metric: &str| format!("{metric}{guess}{pooled}");
    let mut usual = vec![
        (name("Accuracy"), overall.accuracy),
        (name("Macro AUC"), overall.macro_auc),
        (name("Macro F1"), overall.macro_f1),
        (name("Kappa"), overall.kappa.estimate),
    ];
    if let Some(tiles) = &report.by_tile {
        usual.extend([(name("Accuracy by tile"), tiles.accuracy), (name("AUC by tile"), tiles.macro_auc)]);
    }
    usual.extend(report.readers.as_ref().map(|readers| ("Readers' kappa".into(), readers.fleiss_kappa.estimate)));
    let Some(sites) = &report.sites else { return usual };

    let mut by_site = Vec::new();
    let mut add = |name: String, auc: Estimate, each: &[SiteMetrics]| {
        by_site.push((name, auc));
        if (2..=SITES_SHOWN).contains(&each.len()) && auc.value.is_some() {
            by_site.extend(each.iter().map(|site| (format!("  at {}", site.name), site.macro_auc)));
        }
    };
    if scope == AucScope::WithinSite {
        add(format!("AUC{guess} within a site"), report.headline_auc(), &sites.by_site);
    }
    if let Some(unseen) = &sites.unseen {
        let pooled = if sites.unseen_scope == AucScope::WithinSite { "" } else { ", pooled" };
        add(format!("AUC, unseen sites{pooled}"), unseen.macro_auc, &sites.unseen_by_site);
    }
    if scope == AucScope::WithinSite { [by_site, usual].concat() } else { [usual, by_site].concat() }
}

/// A name and a line for what each further training showed.
fn retraining(assessment: &Assessment) -> Vec<(String, String)> {
    let retraining = &assessment.metrics.retraining;
    let mut lines = Vec::new();
    if let Some(repeats) = &retraining.repeats {
        for metric in &repeats.metrics {
            let spread = format!("mean {:.3}, standard deviation {:.3}", metric.mean, metric.standard_deviation);
            lines.push((format!("{} repeats", repeats.count), format!("{}: {spread}", metric.name)));
        }
    }
    if let Some(test) = &retraining.permutation_test {
        let text = format!("p {}, from {} permutations of the labels", p_value(test.p_value), test.permuted.len());
        lines.push(("Permutation test".into(), text));
    }
    if let Some(search) = &retraining.search {
        lines.push(("The search chose".into(), search.candidates[search.chosen].settings.join(", ")));
    }
    lines
}

fn cautions(all: &[String]) -> String {
    let mut text = all.iter().take(CAUTIONS_SHOWN).map(|caution| format!("  Caution: {caution}\n")).join("");
    if all.len() > CAUTIONS_SHOWN {
        text += &format!("  The report has these cautions and {} more.\n", all.len() - CAUTIONS_SHOWN);
    }
    text
}

/// The adapted model beside the original and a local-only one.
fn adaptation(assessment: &Assessment) -> String {
    let Some(adaptation) = &assessment.report.adaptation else { return String::new() };
    let lines = adaptation.variants.iter().zip(&adaptation.overall.summaries).map(|(name, summary)| {
        let [balanced_accuracy, auc] =
            [summary.balanced_accuracy, summary.macro_auc].map(|estimate| number(estimate.value));
        format!("    {name:<16}balanced accuracy {balanced_accuracy}, macro AUC {auc}\n")
    });
    format!("  {}\n{}", adaptation.name, lines.format(""))
}

fn number(value: Option<f64>) -> String {
    value.map_or(UNDEFINED.into(), |value| format!("{value:.3}"))
}

/// For each class that has several candidate models, the AUC of each against the other classes.
fn one_vs_rest(assessment: &Assessment) -> String {
    let mut text = String::new();
    for class in assessment.report.one_vs_rest.iter().filter(|class| class.candidates.len() > 1) {
        let scope = match class.scope {
            AucScope::AllCases => "",
            AucScope::WithinSite => ", within a site",
            AucScope::PooledOverSites => ", pooled over sites",
        };
        text += &format!("  AUC of {}{scope}\n", class.name);
        for candidate in &class.candidates {
            let Some(auc) = interval(candidate.discrimination.auc) else { continue };
            let name = format!("{}{}", candidate.name, if candidate.is_baseline { " alone" } else { "" });
            text += &format!("    {name:<21} {auc}, p {}\n", p_value(candidate.discrimination.p_value));
        }
    }
    text
}

fn p_value(p: f64) -> String {
    if p < 0.001 { "< 0.001".into() } else { format!("{p:.3}") }
}

fn interval(Estimate { value, low, high }: Estimate) -> Option<String> {
    Some(format!("{:.3}  (95% interval {:.3} to {:.3})", value?, low?, high?))
}

pub fn comparison(compared: &Compared) -> String {
    let report = &compared.report;
    let mut lines = report.facts.iter().map(|(run, method)| format!("{run}: {method}")).collect_vec();
    let pooled = if report.within_sites.is_some() { ", pooled over sites" } else { "" };
    let levels = report.levels.iter().map(|level| {
        let unit = format!("{:?}", level.unit).to_lowercase();
        (format!("By {unit}{pooled}"), level)
    });
    let within = report.within_sites.iter().map(|level| ("AUC within a site".to_owned(), level));
    let scope = if report.unseen_scope == AucScope::WithinSite { "AUC within a site" } else { "pooled" };
    let unseen = report.unseen_sites.iter().map(|level| (format!("On unseen sites, {scope}"), level));
    for (heading, level) in within.chain(unseen).chain(levels) {
        lines.push(heading);
        for (run, summary) in level.runs.iter().zip(&level.comparison.summaries) {
            lines.push(format!(
                "  {run:<24} accuracy {}, macro AUC {}",
                number(summary.accuracy.value),
                number(summary.macro_auc.value)
            ));
        }
        for pair in &level.comparison.pairs {
            let [first, second] = pair.runs.map(|run| &level.runs[run]);
            let test = pair.macro_auc;
            lines.push(format!(
                "  {first} minus {second}: AUC {}, Holm's p {}",
                number(test.difference.value),
                test.holm_p_value.map_or(UNDEFINED.into(), p_value)
            ));
        }
    }
    lines.extend(report.cautions.iter().map(|caution| format!("Caution: {caution}")));
    if report.synthetic {
        lines.push("At least one of these models was trained on synthetic data.".into());
    }
    format!("{}\nReport: {}", lines.join("\n"), compared.report_path.display())
}

pub fn diagnosis(diagnosis: &Diagnosis) -> String {
    let Diagnosis { case, status, call, explanation, notes, report_path, .. } = diagnosis;
    let headline = match diagnosis.estimate {
        Some(estimate) => format!("{case}: {estimate}"),
        None => format!("{case}: {} ({status})", call.as_deref().unwrap_or("no call")),
    };
    let report = report_path.as_ref().map(|path| format!("Report: {}", path.display()));
    let growth = diagnosis.growth.as_ref().filter(|growth| growth.predominant.is_some()).map(|growth| {
        let shares = growth.patterns.iter().filter(|(_, share)| *share >= 0.005);
        let shares =
            shares.map(|(name, share)| format!("{name} {:.1}%", (1000.0 * share + 1e-9).floor() / 10.0)).join(", ");
        let borderline = if growth.grade_is_borderline { " (borderline)" } else { "" };
        format!(
            "Patterns: {shares}{}",
            growth.grade.map(|grade| format!("; IASLC grade {grade}{borderline}")).unwrap_or_default()
        )
    });
    let caution = diagnosis.is_from_synthetic_model().then(|| SYNTHETIC_MODEL.to_owned());
    [&headline, explanation].into_iter().chain(&growth).chain(&caution).chain(notes).chain(&report).join("\n  ")
}

pub fn patient(PatientDiagnosis { answer, report_path }: &PatientDiagnosis) -> String {
    let PatientAnswer { patient, status, call, explanation, .. } = answer;
    let headline = format!("Patient {patient}: {} ({status})", call.as_deref().unwrap_or("no call"));
    let report = report_path.as_ref().map(|path| format!("Report: {}", path.display()));
    [&headline, explanation].into_iter().chain(&report).join("\n  ")
}

/// What to run once the demo has ended.
pub fn after_demo(demo: &Demo) -> String {
    let folder = demo.output.to_string_lossy();
    let folder = shlex::try_quote(&folder).expect("a folder that was written to has no NUL in its name");
    let recipe = demo.recipe.to_lowercase();
    format!(
        "\nTo see these cases and their evidence in your browser:\n  lungscope serve {folder}\n\
         To train on your own cases, list them in a CSV file with the columns path, label and patient:\n  \
         lungscope train cohort.csv --recipe {recipe} -o run\n\
         In a clone, `cargo run --release --` stands for `lungscope`. docs/tutorial.md goes through a whole study."
    )
}

pub fn tiled(tiled: &Tiled) -> String {
    if let Some((seed, hu)) = tiled.seed {
        let views = if tiled.kept == 1 { "view" } else { "views" };
        return format!("{}: {} {views} round {seed}, where it reads {hu:.0} HU", tiled.path.display(), tiled.kept);
    }
    let scale = tiled.mpp.map_or("at an assumed scale".into(), |mpp| format!("at {mpp:.3} µm/px"));
    let dropped = tiled.dropped.iter().map(|(reason, count)| format!("{reason} {count}")).join(", ");
    let dropped = if dropped.is_empty() { dropped } else { format!(" (left out: {dropped})") };
    let tiles = if tiled.kept == 1 { "tile" } else { "tiles" };
    format!("{}: {} {tiles} {scale}{dropped}", tiled.path.display(), tiled.kept)
}

/// One line for each field, less those that hold nothing.
pub fn description(fields: &impl Serialize) -> String {
    let object = serde_json::json!(fields);
    let entries = object.as_object().into_iter().flatten().map(|(name, value)| (name.replace('_', " "), inline(value)));
    entries.filter(|(_, text)| !text.is_empty()).map(|(name, text)| format!("{name:<18}{text}")).join("\n")
}

fn list_item(item: &Value) -> String {
    let field = |key: &str| inline(&item[key]);
    if item.get("low").is_some() {
        format!("{}: {} (95% interval {} to {})", field("name"), field("value"), field("low"), field("high"))
    } else if item.get("patients").is_some() {
        format!("{}: {} patients, {} cases", field("name"), field("patients"), field("cases"))
    } else if item.get("validation").is_some() {
        description(item).replace('\n', &format!("\n{:18}", ""))
    } else {
        inline(item)
    }
}

fn inline(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            let items = items.iter().map(list_item).collect_vec();
            let needs_a_line_each = items.iter().any(|item| item.contains(", ") || item.len() > 40);
            items.join(&if needs_a_line_each { format!("\n{:18}", "") } else { ", ".into() })
        }

        Value::Object(entries) => {
            let entry = |(name, value): (&String, &Value)| match value {
                Value::Object(_) => format!("{name} ({})", inline(value)),
                _ => format!("{name} {}", inline(value)),
            };
            entries.iter().map(entry).join(", ")
        }
        other => other.to_string(),
    }
}
