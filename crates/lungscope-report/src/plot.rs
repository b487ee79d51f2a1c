//! A report's plots, on its page and as SVG files that stand alone, for a paper or a talk.
//!
//! A template draws a plot by calling `plot(kind=…, title=…, drawing=…, headings=…)`. That one call gives the `<svg>`
//! for the page and records the [`Plot`], so the two cannot disagree.

use std::fmt::Write;

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind, State, Value};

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
const LONGEST_SUBJECT: usize = 60;

/// What a plot shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlotKind {
    /// One or more ROC curves.
    Roc,
    /// Accuracy against predicted probability.
    Reliability,
    /// A loss or an accuracy by epoch.
    LearningCurve,
}

impl PlotKind {
    fn from_template(name: &str) -> Result<Self, Error> {
        match name {
            "roc" => Ok(Self::Roc),
            "reliability" => Ok(Self::Reliability),
            "learning_curve" => Ok(Self::LearningCurve),
            _ => Err(Error::new(ErrorKind::InvalidOperation, format!("there is no plot of the kind {name}"))),
        }
    }

    /// The left, top, width and height of the drawing, with room for its axes' labels.
    fn view_box(self) -> [f64; 4] {
        match self {
            Self::Roc => [-25.0, -4.0, 131.0, 127.0],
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
    /// Its number in the report and its subject, such as `03-roc-curve-adc.svg`.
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

/// What a template says of one plot. All text is already escaped.
pub(crate) struct Drawing {
    kind: PlotKind,
    title: String,
    /// The CSS classes of the figure round it.
    classes: String,
    /// The SVG elements.
    body: String,
    /// The headings above it on the page, from the outermost, and then its caption.
    headings: Vec<String>,
    legend: Vec<LegendEntry>,
}

struct LegendEntry {
    /// SVG elements that show the line's style.
    sample: String,
    text: String,
}

/// The templates' function `plot`. `classes` and `legend`, a list of samples and texts, may be left out.
pub(crate) fn draw(state: &mut State, arguments: Kwargs) -> Result<Value, Error> {
    let mut headings = Vec::new();
    for heading in arguments.get::<Vec<Value>>("headings")? {
        headings.push(on_one_line(&state.format(heading)?));
    }
    let mut legend = Vec::new();
    for entry in arguments.get::<Option<Vec<Value>>>("legend")?.unwrap_or_default() {
        let sample = state.format(entry.get_item_by_index(0)?)?;
        let text = on_one_line(&state.format(entry.get_item_by_index(1)?)?);
        legend.push(LegendEntry { sample, text });
    }
    let drawing = Drawing {
        kind: PlotKind::from_template(arguments.get("kind")?)?,
        title: state.format(arguments.get("title")?)?,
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

fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl DrawnPlots {
    pub fn files(&self) -> Vec<Plot> {
        let style = plot_style();
        let file = |(number, drawing): (usize, &Drawing)| Plot {
            kind: drawing.kind,
            file_name: format!("{number:02}{}.svg", drawing.subject()),
            svg: drawing.document(&style),
        };
        (1..).zip(&self.0).map(file).collect()
    }
}

impl Drawing {
    /// The `<svg>` element for the page.
    fn element(&self) -> String {
        let Self { title, body, .. } = self;
        let [left, top, width, height] = self.kind.view_box();
        format!("<svg viewBox=\"{left} {top} {width} {height}\" role=\"img\" aria-label=\"{title}\">{body}</svg>")
    }

    /// The title as part of a file's name, with a hyphen before each word.
    fn subject(&self) -> String {
        let title = self.title.to_ascii_lowercase();
        let words = title.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        words.flat_map(|word| "-".chars().chain(word.chars())).take(LONGEST_SUBJECT).collect()
    }

    /// The width that holds the drawing and every line of text.
    fn document_width(&self) -> f64 {
        let [_, _, width, _] = self.kind.view_box();
        let line_width = |indent: f64, text: &str| 4.0 + indent + LETTER_WIDTH * text.chars().count() as f64;
        let headings = self.headings.iter().map(|heading| line_width(0.0, heading));
        let legend = self.legend.iter().map(|entry| line_width(LEGEND_INDENT, &entry.text));
        headings.chain(legend).fold(width + 4.0, f64::max)
    }

    /// A whole SVG file, with the headings above the drawing and the legend below it.
    fn document(&self, style: &str) -> String {
        let Self { title, classes, body, headings, legend, .. } = self;
        let [left, drawing_top, _, drawing_height] = self.kind.view_box();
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
