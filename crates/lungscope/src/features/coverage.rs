//! How much of a slide's tissue a bag stands for.

use super::bag::Bag;

impl Bag {
    /// How many of the slide's tiles there was no time to read.
    pub fn unread(&self) -> usize {
        self.origin.as_ref().map_or(0, |origin| origin.slide.unread)
    }

    /// Whether so much tissue was not read that a tumour could lie in it.
    pub fn is_partly_read(&self) -> bool {
        self.unread() > 0
    }

    /// In a sentence, why the bag has too few tiles for an answer. `needed` is the fewest that the model accepts.
    pub fn why_inadequate(&self, needed: usize) -> String {
        if self.unread() > 0 {
            "Too little tissue was read in the time.".into()
        } else if self.tiles == 0 {
            "No tissue was found.".into()
        } else {
            format!("It has {}, and the model needs {needed}.", crate::counted(self.tiles, "usable tile"))
        }
    }
}
