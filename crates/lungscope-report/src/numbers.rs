//! How numbers are written on a page. An undefined one is a dash.

fn or_dash(number: Option<f64>, write: impl Fn(f64) -> String) -> String {
    number.filter(|number| number.is_finite()).map_or_else(|| "–".to_owned(), |number| write(number).replace('-', "−"))
}

/// A whole number with its thousands marked: 12,345.
pub(crate) fn count(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}

/// Rounding must not make a near miss look perfect.
fn short_of_one(number: f64) -> f64 {
    if number < 1.0 - 1e-12 { number.min(0.999) } else { number }
}

/// An AUC, F1 or kappa: 0.963.
pub(crate) fn decimal(number: Option<f64>) -> String {
    or_dash(number, |number| format!("{:.3}", short_of_one(number)))
}

/// A difference, with its sign: +0.0214.
pub(crate) fn signed(number: Option<f64>) -> String {
    or_dash(number, |number| if number == 0.0 { "0".to_owned() } else { format!("{number:+.4}") })
}

/// A share of cases, out of 100 and without the sign: 96.3.
pub(crate) fn percent(share: Option<f64>) -> String {
    or_dash(share, |share| format!("{:.1}", 100.0 * short_of_one(share)))
}

/// A model's probability, which is never shown as certainty. It is rounded down, so that one just short of the
/// threshold for a confident call does not appear to reach it.
pub(crate) fn probability(probability: Option<f64>) -> String {
    or_dash(probability, |probability| match 100.0 * probability + 1e-4 {
        ..1.0 => "<1%".to_owned(),
        99.5.. => ">99%".to_owned(),
        percent => format!("{}%", percent.floor()),
    })
}

/// A whole statement: p = 0.012.
pub(crate) fn p_value(p: Option<f64>) -> String {
    or_dash(p, |p| if p < 0.001 { "p\u{a0}<\u{a0}0.001".to_owned() } else { format!("p\u{a0}=\u{a0}{p:.3}") })
}

/// A measurement to four significant figures, or all its whole digits, without trailing zeros: 4.77, 5902.
pub(crate) fn measured(number: Option<f64>) -> String {
    or_dash(number, |number| {
        let decimals = (3.0 - number.abs().log10().floor()).clamp(0.0, 9.0) as usize;
        let text = format!("{number:.decimals$}");
        if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_without_overstating_them() {
        assert_eq!([0, 999, 1000, 12_034_005].map(count), ["0", "999", "1,000", "12,034,005"]);
        assert_eq!([Some(0.9999), Some(1.0), Some(-0.25), None].map(decimal), ["0.999", "1.000", "−0.250", "–"]);
        assert_eq!([0.99999, 1.0, f64::NAN].map(Some).map(percent), ["99.9", "100.0", "–"]);
        assert_eq!([0.0, 0.29, 0.899, 1.0].map(Some).map(probability), ["<1%", "29%", "89%", ">99%"]);
        assert_eq!([0.0, 0.012, 4.77, 100.0, 59020.4].map(Some).map(measured), ["0", "0.012", "4.77", "100", "59020"]);
    }
}
