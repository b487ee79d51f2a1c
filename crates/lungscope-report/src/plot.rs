//! A report's plots, on its page and as SVG files that stand alone, for a paper or a talk.
//!
//! A template draws a plot by calling `plot(kind=…, title=…, drawing=…, headings=…)`. That one call gives the `<svg>`
//! for the page and records the [`Plot`], so the two cannot disagree. `headings` say which part of the report it is
//! from, and with the title they name the file. The last of them is a caption, which may hold numbers or be empty,
//! and is not in the name.

use std::fmt::Write;

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind, State, Value};

use crate::file_name::file_names;

/// How every file starts. An editor that saves the file changes this, which marks it as the user's own work.
const START: &str = "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"lungscope\"";
const STYLE: &str = include_str!("../templates/style.css");
/// The height of a line of text, in the plots' units.
const LINE_HEIGHT: f64 = 9.0;
/// A generous width of a letter, in the same units.
const LETTER_WIDTH: f64 = 3.6;
/// The room for a line's sample in a legend.
const LEGEND_INDENT: f64 = 28.0;
/// A plot's square of 100 units is then 6 cm wide.
const MM_PER_UNIT: f64 = 0.6;

/// What a plot shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlotKind {
    /// Curves on a square: ROC, precision-recall or decision curves.
    Square,
    /// Counts or shares by label and prediction.
    ConfusionMatrix,
    /// Accuracy against predicted probability.
    Reliability,
    /// A loss or an accuracy by epoch.
    LearningCurve,
}

impl PlotKind {
    fn from_template(name: &str) -> Result<Self, Error> {
        match name {
            "square" => Ok(Self::Square),
            "confusion_matrix" => Ok(Self::ConfusionMatrix),
            "reliability" => Ok(Self::Reliability),
            "learning_curve" => Ok(Self::LearningCurve),
            _ => Err(Error::new(ErrorKind::InvalidOperation, format!("there is no plot of the kind {name}"))),
        }
    }

    /// The left, top, width and height of the drawing, with room for its axes' labels.
    fn view_box(self) -> [f64; 4] {
        match self {
            Self::Square | Self::ConfusionMatrix => [-25.0, -4.0, 132.0, 127.0],
            Self::Reliability => [-25.0, -13.0, 133.0, 136.0],
            Self::LearningCurve => [-27.0, -4.0, 183.0, 127.0],
        }
    }
}

/// One plot as a file, with its headings, legend and style.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plot {
    /// What it shows.
    pub kind: PlotKind,
    /// Its headings and title, such as `by-patient_roc-curves.svg`.
    pub file_name: String,
    /// The whole file.
    pub svg: String,
}

impl Plot {
    /// Whether a file is one of these, and not the user's own work.
    pub fn is_ours(svg: &str) -> bool {
        svg.starts_with(START)
    }
}

/// The plots that a template has drawn so far, in the order of the page.
#[derive(Default)]
pub(crate) struct DrawnPlots(pub Vec<Drawing>);

/// What a template says of one plot. All text but the subject is already escaped.
pub(crate) struct Drawing {
    kind: PlotKind,
    /// The headings and the title, which name the file.
    subject: Vec<String>,
    title: String,
    /// The left, top, width and height.
    view_box: [f64; 4],
    /// The CSS classes of the figure round it.
    classes: String,
    /// The SVG elements.
    body: String,
    /// The lines above it in its file: the title, the part of the report, and the caption.
    headings: Vec<String>,
    legend: Vec<LegendEntry>,
}

struct LegendEntry {
    /// SVG elements that show the line's style.
    sample: String,
    text: String,
}

/// The templates' function `plot`. `classes`, `view_box` and `legend`, a list of samples and texts, may be left out.
pub(crate) fn draw(state: &mut State, arguments: Kwargs) -> Result<Value, Error> {
    let title: Value = arguments.get("title")?;
    let mut parts: Vec<Value> = arguments.get::<Value>("headings")?.try_iter()?.collect();
    let caption = parts.pop().unwrap_or_default();
    let subject = parts.iter().chain([&title]).map(Value::to_string).collect();
    let title = on_one_line(&state.format(title)?);
    let parts = parts.into_iter().map(|part| state.format(part)).collect::<Result<Vec<_>, _>>()?;
    let mut headings = vec![title.clone(), on_one_line(&parts.join(": ")), on_one_line(&state.format(caption)?)];
    headings.retain(|line| !line.is_empty());
    let kind = PlotKind::from_template(arguments.get("kind")?)?;
    let view_box = arguments.get::<Option<Vec<f64>>>("view_box")?.and_then(|sides| sides.try_into().ok());
    let mut legend = Vec::new();
    for entry in arguments.get::<Option<Vec<Value>>>("legend")?.unwrap_or_default() {
        let sample = state.format(entry.get_item_by_index(0)?)?;
        let text = on_one_line(&state.format(entry.get_item_by_index(1)?)?);
        legend.push(LegendEntry { sample, text });
    }
    let drawing = Drawing {
        kind,
        subject,
        title,
        view_box: view_box.unwrap_or(kind.view_box()),
        classes: arguments.get::<Option<&str>>("classes")?.unwrap_or("roc").into(),
        body: state.format(arguments.get("drawing")?)?,
        headings,
        legend,
    };
    arguments.assert_all_used()?;
    let element = drawing.element();
    state.get_or_insert_extension_with(DrawnPlots::default).0.push(drawing);
    Ok(Value::from_safe_string(element))
}

/// A generous width of some text in a plot. The letters of East Asian scripts are about twice as wide as the rest.
pub(crate) fn text_width(text: &str) -> f64 {
    let letter_width = |letter: char| match letter {
        '\u{2e80}'.. => 1.9 * LETTER_WIDTH,
        _ if letter.is_uppercase() => 1.35 * LETTER_WIDTH,
        _ => LETTER_WIDTH,
    };
    text.chars().map(letter_width).sum::<f64>().ceil()
}

fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl DrawnPlots {
    pub fn files(&self) -> Vec<Plot> {
        let style = plot_style();
        let subjects: Vec<&[String]> = self.0.iter().map(|drawing| drawing.subject.as_slice()).collect();
        let file = |(drawing, file_name): (&Drawing, String)| Plot {
            kind: drawing.kind,
            file_name,
            svg: drawing.document(&style),
        };
        self.0.iter().zip(file_names(&subjects, "svg")).map(file).collect()
    }
}

impl Drawing {
    /// The `<svg>` element for the page.
    fn element(&self) -> String {
        let Self { title, body, .. } = self;
        let [left, top, width, height] = self.view_box;
        format!("<svg viewBox=\"{left} {top} {width} {height}\" role=\"img\" aria-label=\"{title}\">{body}</svg>")
    }

    /// The width that holds the drawing and every line of text.
    fn document_width(&self) -> f64 {
        let [_, _, width, _] = self.view_box;
        let line_width = |indent: f64, text: &str| 4.0 + indent + text_width(text);
        let headings = self.headings.iter().map(|heading| line_width(0.0, heading));
        let legend = self.legend.iter().map(|entry| line_width(LEGEND_INDENT, &entry.text));
        headings.chain(legend).fold(width + 4.0, f64::max)
    }

    /// A whole SVG file, with the headings above the drawing and the legend below it.
    fn document(&self, style: &str) -> String {
        let Self { title, classes, body, headings, legend, .. } = self;
        let [left, drawing_top, _, drawing_height] = self.view_box;
        let above = LINE_HEIGHT * headings.len() as f64 + 3.0;
        let below = LINE_HEIGHT * legend.len() as f64;
        let top = drawing_top - above;
        let width = self.document_width();
        let height = above + drawing_height + below;
        let margin = left + 2.0;
        let mut svg = format!(
            "{START} viewBox=\"{left} {top} {width:.0} {height}\" width=\"{:.0}mm\" height=\"{:.0}mm\" \
             font-family=\"Helvetica, Arial, sans-serif\">\n<title>{title}</title>\n<style>\n{style}</style>\n\
             <rect x=\"{left}\" y=\"{top}\" width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n<g class=\"{classes}\">{body}\n",
            width * MM_PER_UNIT,
            height * MM_PER_UNIT,
        );
        for (line, heading) in (1..).zip(headings) {
            let y = top + LINE_HEIGHT * f64::from(line);
            let weight = if line == 1 { "bold" } else { "normal" };
            writeln!(svg, "<text x=\"{margin}\" y=\"{y}\" font-weight=\"{weight}\">{heading}</text>").ok();
        }
        for (line, LegendEntry { sample, text }) in (0..).zip(legend) {
            let y = drawing_top + drawing_height + LINE_HEIGHT * f64::from(line);
            let text = format!("<text x=\"27\" y=\"4.5\">{text}</text>");
            writeln!(svg, "<g transform=\"translate({margin} {y})\">{sample}{text}</g>").ok();
        }
        svg.push_str("</g>\n</svg>\n");
        // XML, unlike HTML, allows no control characters.
        svg.replace(|letter: char| letter.is_control() && letter != '\n', " ")
    }
}

/// The page's rules for plots, with its colours written out, as drawing programs know no CSS variables.
fn plot_style() -> String {
    let is_for_plots = |rule: &&str| ["fill:", "stroke", "text {", ".cases {"].iter().any(|part| rule.contains(part));
    let is_plain = |rule: &&str| !["(.", ".slide", ".overlaid", "grid-"].iter().any(|part| rule.contains(part));
    let rules = STYLE.lines().filter(is_for_plots).filter(is_plain).fold(String::new(), |all, rule| all + rule + "\n");
    let colours = STYLE.lines().filter(|line| line.starts_with(":root")).flat_map(|line| line.split(['{', ';']));
    let colours = colours.filter_map(|colour| colour.trim().split_once(": "));
    colours.fold(rules, |rules, (name, colour)| rules.replace(&format!("var({name})"), colour))
}
