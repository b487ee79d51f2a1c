//! Results as lines of text.

use itertools::Itertools;
use lungscope::{Assessment, Compared, Diagnosis, Estimate, SYNTHETIC_MODEL, Tiled};
use serde::Serialize;
use serde_json::Value;

const UNDEFINED: &str = "–";

pub fn assessment(assessment: &Assessment) -> String {
    let report = &assessment.report;
    let overall = &assessment.report.overall;
    let unseen = report.sites.as_ref().and_then(|sites| sites.unseen.as_ref());
    let metrics = [
        ("Accuracy", Some(overall.accuracy)),
        ("Macro AUC", Some(overall.macro_auc)),
        ("Macro F1", Some(overall.macro_f1)),
        ("Kappa", Some(overall.kappa.estimate)),
        ("Accuracy by tile", report.by_tile.as_ref().map(|tiles| tiles.accuracy)),
        ("AUC by tile", report.by_tile.as_ref().map(|tiles| tiles.macro_auc)),
        ("Readers' kappa", report.readers.as_ref().map(|readers| readers.fleiss_kappa.estimate)),
        ("AUC, unseen sites", unseen.map(|unseen| unseen.macro_auc)),
    ];
    let metrics =
        metrics.into_iter().filter_map(|(name, estimate)| Some(format!("  {name:<18}{}\n", interval(estimate?)?)));
    let metrics = metrics.format("");
    let comparisons = one_vs_rest(assessment);
    let title = &report.title;
    let path = assessment.report_path.display();
    let caution = if report.synthetic { format!("  {SYNTHETIC_MODEL}\n") } else { String::new() };
    let size = format!("{} cases, {} patients", overall.cases, overall.patients);
    format!("{title}: {size}\n{metrics}{comparisons}{caution}  Report: {path}")
}

/// For each class that has several candidate models, the AUC of each against the other classes.
fn one_vs_rest(assessment: &Assessment) -> String {
    let mut text = String::new();
    for class in assessment.report.one_vs_rest.iter().filter(|class| class.candidates.len() > 1) {
        text += &format!("  AUC of {}\n", class.name);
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
    let show = |value: Option<f64>| value.map_or(UNDEFINED.into(), |value| format!("{value:.3}"));
    let mut lines = Vec::new();
    for level in &compared.report.levels {
        lines.push(format!("By {}", format!("{:?}", level.unit).to_lowercase()));
        for (run, summary) in level.runs.iter().zip(&level.comparison.summaries) {
            lines.push(format!(
                "  {run:<24} accuracy {}, macro AUC {}",
                show(summary.accuracy.value),
                show(summary.macro_auc.value)
            ));
        }
        for pair in &level.comparison.pairs {
            let [first, second] = pair.runs.map(|run| &level.runs[run]);
            let test = pair.macro_auc;
            lines.push(format!(
                "  {first} less {second}: AUC {}, Holm's p {}",
                show(test.difference.value),
                test.holm_p_value.map_or(UNDEFINED.into(), p_value)
            ));
        }
    }
    if compared.report.synthetic {
        lines.push("At least one of these models was trained on synthetic data.".into());
    }
    format!("{}\nReport: {}", lines.join("\n"), compared.report_path.display())
}

pub fn diagnosis(diagnosis: &Diagnosis) -> String {
    let Diagnosis { case, status, call, explanation, notes, report_path, .. } = diagnosis;
    let headline = format!("{case}: {} ({status})", call.as_deref().unwrap_or("no call"));
    let report = report_path.as_ref().map(|path| format!("Report: {}", path.display()));
    let growth = diagnosis.growth.as_ref().filter(|growth| growth.predominant.is_some()).map(|growth| {
        let shares = growth.patterns.iter().filter(|(_, share)| *share >= 0.005);
        let shares = shares.map(|(name, share)| format!("{name} {:.0}%", 100.0 * share)).join(", ");
        let borderline = if growth.grade_is_borderline { " (borderline)" } else { "" };
        format!(
            "Patterns: {shares}{}",
            growth.grade.map(|grade| format!("; IASLC grade {grade}{borderline}")).unwrap_or_default()
        )
    });
    let caution = diagnosis.is_from_synthetic_model().then(|| SYNTHETIC_MODEL.to_owned());
    [&headline, explanation].into_iter().chain(&growth).chain(&caution).chain(notes).chain(&report).join("\n  ")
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

fn inline(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            let items = items.iter().map(inline).collect_vec();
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
