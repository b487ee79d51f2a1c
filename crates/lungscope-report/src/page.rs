//! The templates, built into the binary and compiled once.

use std::sync::LazyLock;

use minijinja::{Environment, Value};

use crate::figures;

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
    /// A picture could not be encoded, for instance because it is empty.
    #[error("a picture for the report could not be encoded: {0}")]
    Picture(#[from] jpeg_encoder::EncodingError),
    /// An attention map could not be encoded.
    #[error("an attention map could not be encoded: {0}")]
    Map(#[from] png::EncodingError),
    /// A built-in template is at fault.
    #[error("the report could not be laid out: {0}")]
    Template(#[from] minijinja::Error),
}

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    // Whatever a template named *.html prints is escaped, so users' text stays text.
    let mut templates = Environment::new();
    templates.set_loader(|name| Ok(source(name)));
    templates.add_filter("count", figures::count);
    templates.add_filter("decimal", figures::decimal);
    templates.add_filter("percent", figures::percent);
    templates.add_filter("probability", figures::probability);
    templates.add_filter("p_value", figures::p_value);
    templates.add_filter("measured", figures::measured);
    templates.add_filter("css_text", css_text);
    templates
});

/// Text for a CSS string, which names the case on every printed page. HTML's escapes do not apply there.
fn css_text(text: &str) -> String {
    text.chars().map(|letter| format!("\\{:06x}", u32::from(letter))).collect()
}

fn source(name: &str) -> Option<String> {
    let text = match name {
        "page.html" => include_str!("../templates/page.html"),
        "style.css" => include_str!("../templates/style.css"),
        "case.html" => include_str!("../templates/case.html"),
        "cohort.html" => include_str!("../templates/cohort.html"),
        "metrics.html" => include_str!("../templates/metrics.html"),
        "population.html" => include_str!("../templates/population.html"),
        _ => return None,
    };
    Some(text.to_owned())
}

pub(crate) fn render(name: &str, content: Value) -> Result<String, RenderError> {
    Ok(TEMPLATES.get_template(name)?.render(content)?)
}
