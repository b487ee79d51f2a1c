//! The survival of patients above and below the training patients' median risk.

use itertools::{Itertools, izip};
use lungscope_report::{RiskCurve, RiskGroup, RiskGroups};
use lungscope_stats::{KaplanMeier, Loss, log_rank};

use crate::recipe::Marker;
use crate::results::added_value::Patients;

pub(super) fn of(patients: &Patients, markers: &[Marker]) -> RiskGroups {
    let groups = patients.scores.iter().map(|&risk| RiskGroup::of(risk)).collect_vec();
    let curve = |group: RiskGroup| {
        let responses = izip!(&groups, &patients.responses)
            .filter(|(of, _)| **of == group)
            .map(|(_, response)| *response)
            .collect_vec();
        RiskCurve {
            group,
            patients: responses.len(),
            events: responses.iter().filter(|response| !response.is_censored).count(),
            survival: KaplanMeier::of(&responses),
            times: responses.iter().map(|response| response.value).collect(),
        }
    };
    let numbers = groups.iter().map(|&group| usize::from(group == RiskGroup::High)).collect_vec();
    let is_high = numbers.iter().map(|&number| number as f64).collect_vec();
    RiskGroups {
        curves: [RiskGroup::Low, RiskGroup::High].into_iter().map(curve).filter(|curve| curve.patients > 0).collect(),
        log_rank_p_value: log_rank(&patients.responses, &numbers, patients.folds),
        hazard_ratio: patients.coefficient(Loss::Cox, &is_high, &[]),
        adjusted_hazard_ratio: patients
            .clinical(markers)
            .and_then(|clinical| patients.coefficient(Loss::Cox, &is_high, &[&clinical])),
    }
}
