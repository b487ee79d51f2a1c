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
        let last = self.steps.last().filter(|_| self.steps.len() > 1);
        let mut leaders = Vec::from_iter(last.iter().flat_map(|(_, last)| self.classes.iter().zip(last).enumerate()));
        leaders.sort_by(|(_, a), (_, b)| b.1.total_cmp(a.1));
        let span = last.map_or(1, |(read, _)| *read).max(1);
        let line = |&(class, (name, _)): &(usize, (&String, &f64))| {
            let point = |(read, all): &(usize, Vec<f64>)| {
                let own = all.get(class).filter(|own| own.is_finite())?;
                Some([100.0 * *read as f64 / span as f64, 100.0 - 100.0 * own])
            };
            context! { name => name.as_str(), points => Serde(Vec::from_iter(self.steps.iter().filter_map(point))) }
        };
        context! {
            read => self.read,
            tiles => self.tiles,
            span,
            lines => Vec::from_iter(leaders.iter().take(LEADERS).map(line)),
        }
    }
}
