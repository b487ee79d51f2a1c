//! Walks XML elements one by one, so that memory follows the vertices and not the markup.

use std::borrow::Cow;

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::region::MAX_NAME_LETTERS;
use super::{AnnotationProblem, damaged};

const MAX_DEPTH: usize = 32;

/// An opening tag.
pub(crate) struct XmlElement<'a>(BytesStart<'a>);

impl XmlElement<'_> {
    pub fn name(&self) -> &str {
        self.0.local_name().into_inner()
    }

    /// An attribute's value; empty if it is absent.
    pub fn text(&self, key: &str) -> Result<Cow<'_, str>, AnnotationProblem> {
        let Some(attribute) = self.0.try_get_attribute(key).map_err(damaged)? else { return Ok("".into()) };
        attribute.normalized_value(XmlVersion::Implicit1_0).map_err(damaged)
    }

    /// An attribute that names something, cut to the length that is kept.
    pub fn label(&self, key: &str) -> Result<String, AnnotationProblem> {
        Ok(self.text(key)?.trim().chars().take(MAX_NAME_LETTERS).collect())
    }

    /// ASAP writes numbers with the decimal comma of the user's language. Neither program groups thousands.
    pub fn number(&self, key: &str) -> Result<f64, AnnotationProblem> {
        let text = self.text(key)?;
        let number = text.trim().replacen(',', ".", 1).parse();
        number.map_err(|_| damaged(format!("{key}=\"{text:.40}\" of a {} is not a number", self.name())))
    }

    pub fn point(&self) -> Result<[f64; 2], AnnotationProblem> {
        Ok([self.number("X")?, self.number("Y")?])
    }
}

/// The name of the outermost element.
pub(super) fn root(text: &str) -> Option<String> {
    let mut reader = Reader::from_str(text);
    loop {
        match reader.read_event().ok()? {
            Event::Start(tag) | Event::Empty(tag) => return Some(XmlElement(tag).name().into()),
            Event::Eof => return None,
            _ => {}
        }
    }
}

/// Calls `visit` for each element with its depth, which is 0 for the outermost. Damage is reported with its line.
pub(crate) fn walk(
    text: &str,
    mut visit: impl FnMut(&XmlElement, usize) -> Result<(), AnnotationProblem>,
) -> Result<(), AnnotationProblem> {
    let mut reader = Reader::from_str(text);
    let mut depth = 0;
    let mut read = || loop {
        match reader.read_event().map_err(damaged)? {
            Event::Start(_) if depth == MAX_DEPTH => {
                return Err(AnnotationProblem::TooLarge(format!("{MAX_DEPTH} levels of nesting")));
            }
            Event::Start(tag) => {
                visit(&XmlElement(tag), depth)?;
                depth += 1;
            }
            Event::Empty(tag) => visit(&XmlElement(tag), depth)?,
            Event::End(_) => depth -= 1,
            Event::Eof if depth > 0 => return Err(damaged("the file ends too soon")),
            Event::Eof => return Ok(()),
            _ => {}
        }
    };
    read().map_err(|problem| match problem {
        AnnotationProblem::Damaged(cause) => {
            let line = 1 + text.bytes().take(reader.buffer_position() as usize).filter(|&byte| byte == b'\n').count();
            damaged(format!("line {line}: {cause}"))
        }
        other => other,
    })
}
