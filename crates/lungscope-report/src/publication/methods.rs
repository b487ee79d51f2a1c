//! A methods section: paragraphs with numbered references.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Plain text that can be pasted into a paper. Its [`Display`](fmt::Display) is the whole text with its references.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Methods {
    /// They cite `references` as `[1]`.
    pub paragraphs: Vec<String>,
    /// Each work's authors and title, in the order of first citation.
    pub references: Vec<String>,
}

impl Methods {
    /// Starts a paragraph with this sentence.
    pub fn begin_paragraph(&mut self, sentence: impl Into<String>) {
        self.paragraphs.push(sentence.into());
    }

    /// Adds a sentence to the last paragraph.
    pub fn add(&mut self, sentence: impl AsRef<str>) {
        match self.paragraphs.last_mut() {
            Some(paragraph) => *paragraph += &format!(" {}", sentence.as_ref()),
            None => self.begin_paragraph(sentence.as_ref()),
        }
    }

    /// The mark by which a sentence cites this work. A work keeps its number however often it is cited.
    pub fn cite(&mut self, reference: &str) -> String {
        let index = self.references.iter().position(|known| known == reference).unwrap_or(self.references.len());
        if index == self.references.len() {
            self.references.push(reference.into());
        }
        format!("[{}]", index + 1)
    }
}

impl fmt::Display for Methods {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for paragraph in &self.paragraphs {
            writeln!(out, "{paragraph}\n")?;
        }
        for (number, reference) in (1..).zip(&self.references) {
            writeln!(out, "[{number}] {reference}")?;
        }
        Ok(())
    }
}
