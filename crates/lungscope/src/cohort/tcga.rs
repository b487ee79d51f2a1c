//! What a TCGA barcode says, as in `TCGA-05-4244-01Z-00-DX1`: site 05, patient 4244, sample type 01, slide DX1.

/// The parts of a barcode in a file's name. Those that a shorter barcode lacks are `None`.
#[derive(Debug, PartialEq)]
pub(crate) struct Barcode {
    pub patient: String,
    pub site: String,
    /// "tumour" or "normal".
    pub tissue: Option<&'static str>,
    /// "fixed" or "frozen".
    pub preparation: Option<&'static str>,
}

impl Barcode {
    pub fn within(name: &str) -> Option<Self> {
        let start = name.as_bytes().windows(5).position(|start| start.eq_ignore_ascii_case(b"TCGA-"))?;
        let barcode = name[start..].split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-').next()?;
        let barcode = barcode.to_ascii_uppercase();
        let mut parts = barcode.split('-').skip(1);
        let site = parts.next().filter(|site| site.len() == 2)?;
        let patient = parts.next().filter(|patient| patient.len() == 4)?;
        let tissue = match parts.next().and_then(|sample| sample.get(..2)?.parse().ok()) {
            Some(1..=9) => Some("tumour"),
            Some(10..=19) => Some("normal"),
            _ => None,
        };
        // Diagnostic slides are from paraffin blocks. The top, middle and bottom sections are cut from frozen tissue.
        let preparation = match parts.nth(1).and_then(|slide| slide.get(..2)) {
            Some("DX") => Some("fixed"),
            Some("TS" | "MS" | "BS") => Some("frozen"),
            _ => None,
        };
        Some(Self { patient: format!("TCGA-{site}-{patient}"), site: site.into(), tissue, preparation })
    }
}

#[cfg(test)]
mod tests {
    use super::Barcode;

    #[test]
    fn a_barcode_gives_as_much_as_it_has() {
        for (name, tissue, preparation) in [
            ("TCGA-05-4244-01Z-00-DX1.d4ff32cd-38cf", Some("tumour"), Some("fixed")),
            ("é_tcga-05-4244-11A-01-BSA", Some("normal"), Some("frozen")),
            ("TCGA-05-4244_left", None, None),
        ] {
            let expected = Barcode { patient: "TCGA-05-4244".into(), site: "05".into(), tissue, preparation };
            assert_eq!(Barcode::within(name), Some(expected));
        }
        assert!(["TCGA-LUAD-0001", "TCGA-05", "05-4244"].iter().all(|name| Barcode::within(name).is_none()));
    }
}
