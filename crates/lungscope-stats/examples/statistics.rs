//! Answers one JSON request on standard input with this crate's results, for `reference/test_statistics.py`.

use std::error::Error;
use std::io;

use lungscope_stats::{
    Agreement, Balance, Conformal, Discrimination, KruskalWallis, Outcomes, PairedAucs, Quartiles, Readings,
    Reliability, ShrunkGaussian, SiteTest, Summary, fit_temperature,
};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Summary(Outcomes),
    Pairs(Vec<Outcomes>),
    Readers { classes: Vec<String>, truth: Vec<Option<usize>>, readers: Vec<(String, Vec<Option<usize>>)> },
    Reliability(Outcomes),
    Conformal { classes: usize, truth: Vec<usize>, probabilities: Vec<f64>, patient: Vec<usize>, error_rate: f64 },
    BalanceOfValues(Vec<Vec<f64>>),
    BalanceOfCounts(Vec<Vec<usize>>),
    Sites(Vec<Vec<usize>>),
    Temperature { logits: Vec<f64>, classes: usize, truth: Vec<usize>, weights: Vec<f64> },
    Quartiles(Vec<f64>),
    KruskalWallis(Vec<Vec<f64>>),
    Discrimination { scores: Vec<f64>, positive: Vec<bool>, patients: Vec<usize> },

    Distances { fitted: Vec<f32>, width: usize, rows: Vec<f32> },
}

fn main() -> Result<(), Box<dyn Error>> {
    let answer = match serde_json::from_str(&io::read_to_string(io::stdin())?)? {
        Request::Summary(outcomes) => json!(Summary::of(&outcomes, 0)),
        Request::Pairs(runs) => json!(PairedAucs::among(&runs)),
        Request::Readers { classes, truth, readers } => {
            json!(Agreement::of(&Readings { classes, patient: (0..truth.len()).collect(), truth, readers }, 0))
        }
        Request::Reliability(outcomes) => json!(Reliability::of(&outcomes, 0)),
        Request::Conformal { classes, truth, probabilities, patient, error_rate } => {
            json!(Conformal::fit(classes, &truth, &probabilities, &patient, error_rate))
        }
        Request::BalanceOfValues(groups) => json!(Balance::of_values(&groups)),
        Request::BalanceOfCounts(patients) => json!(Balance::of_counts(&patients, 0)),
        Request::Sites(patients) => json!(SiteTest::of(&patients, 0)),
        Request::Temperature { logits, classes, truth, weights } => {
            json!(fit_temperature(&logits, classes, &truth, &weights))
        }
        Request::KruskalWallis(groups) => json!(KruskalWallis::of(&groups)),
        Request::Discrimination { scores, positive, patients } => {
            json!(Discrimination::of(&scores, &positive, &patients, 0, 0))
        }

        Request::Quartiles(values) => json!(Quartiles::of(&values)),
        Request::Distances { fitted, width, rows } => json!(ShrunkGaussian::fit(&fitted, width)?.distances(&rows)),
    };
    println!("{answer}");
    Ok(())
}
