//! Names for the files of a report's plots and tables.
//!
//! A name follows from what the file shows, and not from its place on the page, so a manuscript or a script can refer
//! to it from one run to the next.

use std::collections::HashMap;

/// File systems allow 255 bytes. This leaves room for a hash, an extension, and the marks of a file being written.
const LONGEST_NAME_BYTES: usize = 140;

/// A different file name for each subject, which is given as its headings from the outermost.
///
/// `["By patient", "ROC curve: ADC"]` is `by-patient_roc-curve-adc`. Subjects that differ only in what a name cannot
/// hold, such as "EGFR+" and "EGFR-", each gain a hash of their text. A subject that comes again gains its number.
pub(crate) fn file_names(subjects: &[&[String]], extension: &str) -> Vec<String> {
    let stems: Vec<String> = subjects.iter().map(|subject| stem(subject)).collect();
    let mut times_used = HashMap::new();
    let mut names = Vec::new();
    for (subject, stem) in subjects.iter().zip(&stems) {
        let is_ambiguous = subjects.iter().zip(&stems).any(|other| other.1 == stem && other.0 != subject);
        let stem = if is_ambiguous { format!("{stem}.{:08x}", hash(subject)) } else { stem.clone() };
        let times = times_used.entry(stem.clone()).or_insert(0);
        *times += 1;
        names.push(if *times == 1 { format!("{stem}.{extension}") } else { format!("{stem}.{times}.{extension}") });
    }
    names
}

fn stem(subject: &[String]) -> String {
    let hyphenated = |heading: &String| {
        let heading = heading.to_lowercase();
        let words = heading.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join("-")
    };
    let parts: Vec<String> = subject.iter().map(hyphenated).filter(|part| !part.is_empty()).collect();
    // Each part is shortened on its own, so that a long heading does not push out the title after it.
    let room = LONGEST_NAME_BYTES / parts.len().max(1);
    let shortened = |part: &String| {
        let letters = part.char_indices().take_while(|(start, letter)| start + letter.len_utf8() <= room);
        letters.map(|(_, letter)| letter).collect::<String>()
    };
    parts.iter().map(shortened).collect::<Vec<_>>().join("_")
}

/// FNV-1a. The standard library's hash may change between releases of Rust.
fn hash(subject: &[String]) -> u32 {
    subject.join("\n").bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(subjects: &[&[&str]]) -> Vec<String> {
        let owned: Vec<Vec<String>> =
            subjects.iter().map(|subject| subject.iter().map(|&part| part.into()).collect()).collect();
        file_names(&owned.iter().map(Vec::as_slice).collect::<Vec<_>>(), "svg")
    }

    #[test]
    fn a_name_is_its_headings_and_stays_in_its_folder() {
        let found = names(&[&["By patient", "ROC curve: ADC"], &["../..", "Рак / 肺"]]);
        assert_eq!(found, ["by-patient_roc-curve-adc.svg", "рак-肺.svg"]);
        let long = names(&[&[&"肺".repeat(300), "ROC curves"]]).remove(0);
        assert!(long.len() < LONGEST_NAME_BYTES && long.ends_with("_roc-curves.svg"), "{long}");
    }

    #[test]
    fn namesakes_are_told_apart_in_any_order() {
        let forwards = names(&[&["EGFR+"], &["EGFR-"]]);
        let backwards = names(&[&["EGFR-"], &["egfr"], &["EGFR+"]]);
        assert_ne!(forwards[0], forwards[1]);
        assert_eq!([&forwards[0], &forwards[1]], [&backwards[2], &backwards[0]]);
        assert_eq!(names(&[&["a"], &["a"]]), ["a.svg", "a.2.svg"]);
    }
}
