//! How much of a slide was read, and how the answer moved meanwhile.

use minijinja::value::Serde;
use minijinja::{Value, context};

/// How many classes the plot follows.
const LEADERS: usize = 3;

/// How much of a slide was read, where that may not be all of it.
#[derive(Clone, Debug, Default)]
pub struct ReadProgress {
    /// How many tiles were read.
    pub read: usize,
    /// How many there were to read.
    pub tiles: usize,
    /// The classes' names.
    pub classes: Vec<String>,
    /// The tiles read so far and each class's probability then, in order. Fewer than two steps give no plot.
    pub steps: Vec<(usize, Vec<f64>)>,
}

impl ReadProgress {
    /// The plot's points are placed on a square of 100 units.
    pub(crate) fn view(&self) -> Value {
        let (span, latest) = match &self.steps[..] {
            [_, .., (read, probabilities)] => ((*read).max(1), &probabilities[..]),
            _ => (1, &[][..]),
        };
        let mut leaders = Vec::from_iter(0..latest.len().min(self.classes.len()));
        leaders.sort_by(|&a, &b| latest[b].total_cmp(&latest[a]));
        let line = |&class: &usize| {
            let point = |(read, probabilities): &(usize, Vec<f64>)| {
                let probability = probabilities.get(class).filter(|probability| probability.is_finite())?;
                Some([100.0 * *read as f64 / span as f64, 100.0 - 100.0 * probability])
            };
            let points = Vec::from_iter(self.steps.iter().filter_map(point));
            context! { name => self.classes[class].as_str(), points => Serde(points) }
        };
        context! {
            read => self.read,
            tiles => self.tiles,
            span,
            lines => Vec::from_iter(leaders.iter().take(LEADERS).map(line)),
        }
    }
}
