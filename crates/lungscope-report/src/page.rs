//! The templates, built into the binary and compiled once.

use std::sync::LazyLock;

use minijinja::{Environment, Value};

use crate::plot::{self, DrawnPlots};
use crate::table_export::{self, ExportedTables};
use crate::{Plot, TableFile, numbers};

/// A report as one self-contained page, and each of its plots and tables as a file of its own.
#[derive(Clone, Debug)]
pub struct Page {
    /// The page.
    pub html: String,
    /// Its plots, in order.
    pub plots: Vec<Plot>,
    /// Its tables, in order.
    pub tables: Vec<TableFile>,
}

/// Why a report could not be drawn.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    /// A decision's attention does not match the tiles.
    #[error("the decision “{decision}” has {values} attention values for {tiles} tiles")]
    Attention {
        /// The decision's name.
        decision: String,
        /// How many values it has.
        values: usize,
        /// How many tiles there are.
        tiles: usize,
    },
    /// A class map does not match the tiles, or its list of classes.
    #[error(
        "a class map needs one of its {classes} classes (255 at most) for each of {tiles} tiles, and a share of each"
    )]
    ClassMap {
        /// How many tiles there are.
        tiles: usize,
        /// How many classes it names.
        classes: usize,
    },
    /// A picture could not be encoded, for instance because it is empty.
    #[error("a picture for the report could not be encoded: {0}")]
    Picture(#[from] jpeg_encoder::EncodingError),
    /// A map of the tiles could not be encoded.
    #[error("a map of the tiles could not be encoded: {0}")]
    Map(#[from] png::EncodingError),
    /// A built-in template is at fault.
    #[error("the report could not be laid out: {0}")]
    Template(#[from] minijinja::Error),
}

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    // Whatever a template named *.html prints is escaped, so users' text stays text.
    let mut templates = Environment::new();
    templates.set_loader(|name| Ok(source(name)));
    templates.add_filter("count", numbers::count);
    templates.add_filter("decimal", numbers::decimal);
    templates.add_filter("percent", numbers::percent);
    templates.add_filter("probability", numbers::probability);
    templates.add_filter("p_value", numbers::p_value);
    templates.add_filter("measured", numbers::measured);
    templates.add_filter("signed", numbers::signed);
    templates.add_filter("capital", capital);
    templates.add_filter("css_text", css_text);
    templates.add_filter("text_width", plot::text_width);
    templates.add_function("plot", plot::draw);
    templates.add_function("csv", table_export::export);
    templates.add_function("csv_row", table_export::export_row);
    templates
});

/// A heading starts with a capital, unless its first word has its own way with them, as "pT1" and "p40" do.
fn capital(text: &str) -> String {
    let word = text.split([' ', '-']).next().unwrap_or(text);
    let mut letters = text.chars();
    match letters.next() {
        Some(first) if !word.chars().any(|letter| letter.is_uppercase() || letter.is_numeric()) => {
            first.to_uppercase().chain(letters).collect()
        }
        _ => text.to_owned(),
    }
}

/// Text for a CSS string, which names the case on every printed page. HTML's escapes do not apply there.
fn css_text(text: &str) -> String {
    text.chars().map(|letter| format!("\\{:06x}", u32::from(letter))).collect()
}

fn source(name: &str) -> Option<String> {
    let text = match name {
        "page.html" => include_str!("../templates/page.html"),
        "style.css" => include_str!("../templates/style.css"),
        "analyses.html" => include_str!("../templates/analyses.html"),
        "added_value.html" => include_str!("../templates/added_value.html"),
        "regression.html" => include_str!("../templates/regression.html"),
        "targets.html" => include_str!("../templates/targets.html"),
        "axes.html" => include_str!("../templates/axes.html"),
        "case.html" => include_str!("../templates/case.html"),
        "cohort.html" => include_str!("../templates/cohort.html"),
        "cohort_tables.html" => include_str!("../templates/cohort_tables.html"),
        "comparison.html" => include_str!("../templates/comparison.html"),
        "confounding.html" => include_str!("../templates/confounding.html"),
        "confusion.html" => include_str!("../templates/confusion.html"),
        "headline.html" => include_str!("../templates/headline.html"),
        "model_card.html" => include_str!("../templates/model_card.html"),
        "patient.html" => include_str!("../templates/patient.html"),
        "one_vs_rest.html" => include_str!("../templates/one_vs_rest.html"),
        "probabilities.html" => include_str!("../templates/probabilities.html"),
        "publication.html" => include_str!("../templates/publication.html"),
        "retraining.html" => include_str!("../templates/retraining.html"),
        "scan.html" => include_str!("../templates/scan.html"),
        "learning.html" => include_str!("../templates/learning.html"),
        "metrics.html" => include_str!("../templates/metrics.html"),
        "population.html" => include_str!("../templates/population.html"),
        "trust.html" => include_str!("../templates/trust.html"),
        _ => return None,
    };
    Some(text.to_owned())
}

pub(crate) fn render(name: &str, content: Value) -> Result<Page, RenderError> {
    let rendered = TEMPLATES.get_template(name)?.render_captured(content)?;
    let plots = rendered.state().get_extension().map(DrawnPlots::files).unwrap_or_default();
    let tables = rendered.state().get_extension().map(ExportedTables::files).transpose()?.unwrap_or_default();
    Ok(Page { html: rendered.into_output(), plots, tables })
}
