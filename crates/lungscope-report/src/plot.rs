//! A report's plots as SVG files that stand alone, for a paper or a talk.
//!
//! They are cut from the finished page, so that the two cannot disagree. Users' text is escaped there, so every `<`
//! and `"` is the template's own. A plot is an `<svg>` with an `aria-label`; one without is an entry of the key to its
//! section's plots.

use std::fmt::Write;

/// How every file starts. An editor that saves it changes that.
const START: &str = "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"lungscope\"";
const STYLE: &str = include_str!("../templates/style.css");
/// The height of a line of text, and a generous width of a letter, in the plots' units.
const LINE: f64 = 9.0;
const LETTER: f64 = 3.6;
/// A plot's square of 100 units is then 6 cm wide.
const MM_A_UNIT: f64 = 0.6;

/// One plot, with its headings, key and style.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plot {
    /// Its number in the report and its subject, such as `03-roc-curve-adc.svg`.
    pub file_name: String,
    /// The whole file.
    pub svg: String,
}

impl Plot {
    /// The plots of a page from [`CohortReport::html`](crate::CohortReport::html) or
    /// [`ComparisonReport::html`](crate::ComparisonReport::html), in order.
    pub fn all_in(html: &str) -> Vec<Self> {
        let style = style();
        let mut plots = Vec::new();
        for section in html.split("<section").skip(1) {
            let drawings: Vec<_> =
                section.match_indices("<svg").filter_map(|(at, _)| Drawing::at(section, at)).collect();
            let (drawn, key): (Vec<_>, Vec<_>) = drawings.into_iter().partition(|drawing| drawing.label.is_some());
            for drawing in drawn {
                let label = drawing.label.unwrap_or_default().to_ascii_lowercase();
                let words = label.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
                let subject: String = words.flat_map(|word| "-".chars().chain(word.chars())).take(60).collect();
                let file_name = format!("{:02}{subject}.svg", plots.len() + 1);
                plots.extend(drawing.alone(&key, &style).map(|svg| Self { file_name, svg }));
            }
        }
        plots
    }

    /// Whether a file is one of these, and not the user's own work.
    pub fn is_ours(svg: &str) -> bool {
        svg.starts_with(START)
    }
}

/// An `<svg>` element in its section.
struct Drawing<'a> {
    before: &'a str,
    label: Option<&'a str>,
    view: &'a str,
    body: &'a str,
    after: &'a str,
}

impl<'a> Drawing<'a> {
    fn at(section: &'a str, start: usize) -> Option<Self> {
        let (before, rest) = section.split_at(start);
        let (tag, rest) = rest.split_once('>')?;
        let (body, after) = rest.split_once("</svg>")?;
        Some(Self { before, label: attribute(tag, "aria-label"), view: attribute(tag, "viewBox")?, body, after })
    }

    fn alone(&self, key: &[Drawing], style: &str) -> Option<String> {
        let view: Vec<f64> = self.view.split(' ').flat_map(str::parse).collect();
        let [left, top, width, height] = view[..] else { return None };
        let figure = self.before.rsplit_once("<figure")?.1;
        let classes = attribute(figure.split('>').next()?, "class")?;
        let subsection = self.before.rsplit("</h2>").next()?;
        let headings = [last(self.before, "h2"), last(subsection, "h3"), last(figure, "figcaption")];
        let headings: Vec<_> = headings.into_iter().flatten().map(text_of).collect();
        // A key's entry is a row of a table, or else a span.
        let end =
            |entry: &str| entry.find(if entry.split('<').nth(1)?.starts_with("/th") { "</tr>" } else { "</span>" });
        let entries: Vec<_> =
            key.iter().filter_map(|own| Some((own.body, text_of(&own.after[..end(own.after)?])))).collect();

        let lines = headings.iter().map(|line| (0.0, line)).chain(entries.iter().map(|(_, line)| (28.0, line)));
        let width =
            lines.map(|(indent, line)| 4.0 + indent + LETTER * line.chars().count() as f64).fold(width + 4.0, f64::max);
        let above = LINE * headings.len() as f64 + 3.0;
        let below = LINE * entries.len() as f64;
        let margin = left + 2.0;
        let first = top - above;
        let whole = above + height + below;
        let mut svg = format!(
            "{START} viewBox=\"{left} {first} {width:.0} {whole}\" width=\"{:.0}mm\" height=\"{:.0}mm\" \
             font-family=\"Helvetica, Arial, sans-serif\">\n<title>{}</title>\n<style>\n{style}</style>\n\
             <rect x=\"{left}\" y=\"{first}\" width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n<g class=\"{classes}\">{}\n",
            width * MM_A_UNIT,
            whole * MM_A_UNIT,
            self.label?,
            self.body
        );
        for (line, heading) in (1..).zip(&headings) {
            let y = first + LINE * f64::from(line);
            let weight = if line == 1 { "bold" } else { "normal" };
            writeln!(svg, "<text x=\"{margin}\" y=\"{y}\" font-weight=\"{weight}\">{heading}</text>").ok()?;
        }
        for (line, (stroke, name)) in (0..).zip(&entries) {
            let y = top + height + LINE * f64::from(line);
            writeln!(
                svg,
                "<g transform=\"translate({margin} {y})\">{stroke}<text x=\"27\" y=\"4.5\">{name}</text></g>"
            )
            .ok()?;
        }
        // XML, unlike HTML, allows no control characters.
        Some((svg + "</g>\n</svg>\n").replace(|letter: char| letter.is_control() && letter != '\n', " "))
    }
}

fn attribute<'a>(tag: &'a str, name: &str) -> Option<&'a str> {
    tag.split_once(&format!(" {name}=\""))?.1.split('"').next()
}

/// The content of the last such element.
fn last<'a>(html: &'a str, element: &str) -> Option<&'a str> {
    Some(html.rsplit_once(&format!("</{element}>"))?.0.rsplit_once(&format!("<{element}"))?.1.split_once('>')?.1)
}

/// The words without their tags, still escaped.
fn text_of(html: &str) -> String {
    let html = html.replace("</b> <span>", " · <span>").replace("<small>", "(").replace("</small>", ")");
    let texts = html.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text));
    texts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

/// The page's rules for plots, with its colours written out, as drawing programs know no CSS variables.
fn style() -> String {
    let is_for_plots = |rule: &&str| ["fill:", "stroke", "text {", ".cases {"].iter().any(|part| rule.contains(part));
    let is_plain = |rule: &&str| !["(.", ".slide", ".overlaid", "grid-"].iter().any(|part| rule.contains(part));
    let rules = STYLE.lines().filter(is_for_plots).filter(is_plain).fold(String::new(), |all, rule| all + rule + "\n");
    let colours = STYLE.lines().filter(|line| line.starts_with(":root")).flat_map(|line| line.split(['{', ';']));
    let colours = colours.filter_map(|colour| colour.trim().split_once(": "));
    colours.fold(rules, |rules, (name, colour)| rules.replace(&format!("var({name})"), colour))
}
