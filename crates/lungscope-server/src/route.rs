//! The API of `docs/api.md`: what each address means, and which call of the review answers it.

use std::collections::BTreeMap;

use hyper::{Method, StatusCode};
use lungscope::{Context, Error};
use lungscope_ct::Plane;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::reply::{HTML, Reply};
use crate::review::{Review, ReviewedCase};
use crate::watch::Watch;

const JPEG: &str = "image/jpeg";

macro_rules! built {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/page/", $name))
    };
}

pub(crate) enum Route {
    Page(&'static str, &'static [u8]),
    /// With the name of the reader who asks, which a blind review needs.
    Cases(String),
    Room,
    Export {
        folder: String,
        reference: Option<String>,
    },
    /// A case's key is only ever looked up in the review, and never joined to a path.
    Case {
        key: String,
        wanted: CaseRoute,
        reader: String,
    },
}

pub(crate) enum CaseRoute {
    Description,
    Evidence,
    Dropped,
    Report,
    Descriptor,
    Tile { level: u32, at: [u32; 2] },
    Square { origin: [u32; 2], side: u32 },
    Section(Plane, f64),
    Answer,
    Diagnosis,
    Series,
    Verdict,
}

impl Route {
    pub fn of(method: &Method, path: &str, query: &str) -> Result<Self, Reply> {
        let parameter =
            |name| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into());
        let route = match path.split('/').collect::<Vec<_>>()[..] {
            [""] => Self::Page(HTML, built!("index.html")),
            ["viewer.js"] => Self::Page("text/javascript; charset=utf-8", built!("viewer.js")),
            ["viewer.css"] => Self::Page("text/css; charset=utf-8", built!("viewer.css")),
            ["api", "cases"] => Self::Cases(parameter("reader").unwrap_or_default()),
            ["api", "room"] => Self::Room,
            ["api", "readers.csv"] => {
                Self::Export { folder: parameter("folder").unwrap_or_default(), reference: parameter("labels") }
            }
            ["api", "cases", key, ref rest @ ..] => Self::Case {
                key: percent_decode_str(key).decode_utf8_lossy().into(),
                wanted: CaseRoute::of(rest).ok_or_else(|| Reply::not_found("address"))?,
                reader: parameter("reader").unwrap_or_default(),
            },
            _ => return Err(Reply::not_found("address")),
        };
        let wanted = if matches!(
            route,
            Self::Case {
                wanted: CaseRoute::Answer | CaseRoute::Diagnosis | CaseRoute::Series | CaseRoute::Verdict,
                ..
            }
        ) {
            Method::POST
        } else {
            Method::GET
        };
        if *method == wanted || (method == Method::HEAD && wanted == Method::GET) {
            return Ok(route);
        }
        Err(Reply::error(StatusCode::METHOD_NOT_ALLOWED, format_args!("this address takes {wanted}")))
    }
}

impl CaseRoute {
    /// Whether its reply would give the model's answer away.
    fn reveals_answer(&self) -> bool {
        matches!(self, Self::Dropped | Self::Report | Self::Answer | Self::Diagnosis)
    }

    fn of(path: &[&str]) -> Option<Self> {
        Some(match path {
            [] => Self::Description,
            ["evidence"] => Self::Evidence,
            ["dropped"] => Self::Dropped,
            ["report.html"] => Self::Report,
            ["slide.dzi"] => Self::Descriptor,
            ["slide_files", level, name] => Self::Tile { level: level.parse().ok()?, at: numbers(name)? },
            ["squares", name] => numbers(name).map(|[x, y, side]| Self::Square { origin: [x, y], side })?,
            ["sections", plane, position] => Self::Section(
                serde_json::from_value((*plane).into()).ok()?,
                position.parse().ok().filter(|position: &f64| position.is_finite())?,
            ),
            ["answer"] => Self::Answer,
            ["diagnosis"] => Self::Diagnosis,
            ["series"] => Self::Series,
            ["verdict"] => Self::Verdict,
            _ => return None,
        })
    }
}

/// The numbers in a name such as `3_4.jpeg`.
fn numbers<const N: usize>(name: &str) -> Option<[u32; N]> {
    let numbers = name.strip_suffix(".jpeg")?.split('_').map(|number| number.parse().ok());
    numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Change {
    Markers(BTreeMap<String, Value>),
    Seed([f64; 3]),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Seed {
    /// A slide has none.
    seed: Option<[f64; 3]>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Series {
    series: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Verdict {
    reader: String,
    /// It must be there, so that no verdict is taken back by an oversight.
    #[serde(deserialize_with = "Option::deserialize")]
    label: Option<String>,
    /// That of the case which the reader saw.
    content: Option<String>,
    /// Whether the page showed the answer, as it does under the name of a reader who has given theirs.
    #[serde(default)]
    saw_answer: bool,
}

/// All that a reply is made from.
pub(crate) struct AppState<'a> {
    pub review: &'a Review,
    pub watch: Option<&'a Watch>,
    pub context: &'a Context<'a>,
}

impl AppState<'_> {
    pub fn answer(&self, route: Route, body: &[u8]) -> Result<Reply, Reply> {
        let Self { review, watch, context } = self;
        Ok(match route {
            Route::Page(kind, bytes) => Reply::new(kind, bytes),
            Route::Cases(reader) => Reply::json(review.case_list(&reader, watch.is_some(), context)?),
            Route::Room => {
                let unwatched =
                    || Reply::error(StatusCode::NOT_FOUND, "no folder is watched. Give --model and --watch");
                Reply::json(watch.ok_or_else(unwatched)?.describe(review, context)?)
            }
            Route::Export { .. } if review.is_blind() => return Err(hidden("Export it from a server without --blind")),
            Route::Export { folder, reference } => {
                Reply::new("text/csv; charset=utf-8", review.export(&folder, reference.as_deref())?)
            }
            Route::Case { key, wanted, reader } => {
                let case = review.case(&key).ok_or_else(|| Reply::not_found("case"))?;
                let case = match wanted {
                    CaseRoute::Verdict => case.seen_by(&parse::<Verdict>(body)?.reader)?,
                    CaseRoute::Descriptor
                    | CaseRoute::Tile { .. }
                    | CaseRoute::Square { .. }
                    | CaseRoute::Section(..) => case,
                    _ => case.seen_by(&reader)?,
                };
                if case.is_hidden() && wanted.reveals_answer() {
                    return Err(hidden("Give your verdict first"));
                }
                self.of_case(&case, wanted, body)?
            }
        })
    }

    fn of_case(&self, case: &ReviewedCase, wanted: CaseRoute, body: &[u8]) -> Result<Reply, Reply> {
        let picture =
            |jpeg: Option<Vec<u8>>| jpeg.map(|jpeg| Reply::new(JPEG, jpeg)).ok_or_else(|| Reply::not_found("tile"));
        Ok(match wanted {
            CaseRoute::Description => Reply::json(case.describe(self.context)?),
            CaseRoute::Evidence => Reply::json(case.evidence(self.context)),
            CaseRoute::Dropped => Reply::json(case.dropped_tiles(self.context)?),
            CaseRoute::Report if !case.shows_report() => {
                return Err(hidden("A cohort's report gives the labels of other cases"));
            }
            CaseRoute::Report => Reply::report(case.stored().report()?),
            CaseRoute::Descriptor => Reply::new("application/xml", case.slide()?.descriptor()),
            CaseRoute::Tile { level, at } => picture(case.slide()?.tile(level, at).map_err(Error::from)?)?,
            CaseRoute::Square { origin, side } => picture(case.slide()?.square(origin, side).map_err(Error::from)?)?,
            CaseRoute::Section(plane, position) => Reply::json(case.section(plane, position)?),
            CaseRoute::Answer => Reply::json(match parse(body)? {
                Change::Seed(point) => case.answer_at(point, self.context)?,
                Change::Markers(markers) => {
                    let typed = markers.into_iter().map(|(name, value)| match value {
                        Value::Null => (name, String::new()),
                        Value::String(text) => (name, text),
                        value => (name, value.to_string()),
                    });
                    case.answer_with(&typed.collect(), self.context)?
                }
            }),
            CaseRoute::Diagnosis => {
                let key = match parse::<Seed>(body)?.seed {
                    Some(seed) => case.diagnose_at(seed, self.context)?,
                    None => case.diagnose_slide(self.context)?,
                };
                Reply::json(json!({ "key": key }))
            }
            CaseRoute::Series => {
                case.choose_series(parse::<Series>(body)?.series)?;
                Reply::json(json!({}))
            }
            CaseRoute::Verdict => {
                let Verdict { reader, label, content, saw_answer } = parse(body)?;
                if let Some(content) = &content {
                    case.check_content(content)?;
                }
                Reply::json(
                    json!({ "readers": case.record_verdict(&reader, label.as_deref(), saw_answer, self.context)? }),
                )
            }
        })
    }
}

fn hidden(remedy: &str) -> Reply {
    Reply::error(StatusCode::FORBIDDEN, format_args!("this is hidden in a blind reading. {remedy}"))
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Reply> {
    serde_json::from_slice(body)
        .map_err(|cause| Reply::error(StatusCode::BAD_REQUEST, format_args!("the body is not as expected: {cause}")))
}
