//! The mean and the deviation of red, green and blue that a network expects, on a scale of 0 to 1.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Normalisation {
    pub mean: [f32; 3],
    pub std: [f32; 3],
}

pub(super) const NONE: Normalisation = Normalisation { mean: [0.0; 3], std: [1.0; 3] };
pub(super) const HALF: Normalisation = Normalisation { mean: [0.5; 3], std: [0.5; 3] };
pub(super) const IMAGENET: Normalisation = Normalisation { mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225] };
const CLIP: Normalisation =
    Normalisation { mean: [0.481_454_66, 0.457_827_5, 0.408_210_73], std: [0.268_629_54, 0.261_302_6, 0.275_777_1] };

pub(super) const REMEDY: &str =
    "Set encoder.normalisation to imagenet, clip, half, or three means and three deviations on a scale of 0 to 1";

impl Normalisation {
    /// From a name, or from six numbers in any brackets. Fails with the cause and the remedy.
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_separator = |letter: char| letter.is_whitespace() || ",;[]()\"".contains(letter);
        let text = text.to_lowercase();
        let words: Vec<_> = text.split(is_separator).filter(|word| !word.is_empty()).collect();
        let numbers: Option<Vec<f32>> = words.iter().map(|word| word.parse().ok()).collect();
        match (&words[..], numbers.as_deref().map(<[f32]>::as_chunks)) {
            (["imagenet"], _) => Ok(IMAGENET),
            (["clip"], _) => Ok(CLIP),
            (["half"], _) => Ok(HALF),
            (_, Some((&[mean, std], []))) => Ok(Self { mean, std }),
            _ => Err(format!("{text} is not a normalisation. {REMEDY}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_are_read_as_people_write_them() {
        for text in
            ["\"Half\"", "0.5,0.5,0.5,0.5,0.5,0.5", "(0.5, 0.5, 0.5), (.5, .5, .5)", "[[0.5,0.5,0.5],[0.5,0.5,0.5]]"]
        {
            assert_eq!(Normalisation::parse(text), Ok(HALF), "{text}");
        }
        for text in ["", "halve", "0.5, 0.5", "0,5 0,5 0,5 0,5 0,5 0,5"] {
            assert!(Normalisation::parse(text).is_err(), "{text}");
        }
    }
}
