//! Whether steady pods and booting pods fit a quota together.

use schemars::JsonSchema;
use serde::Serialize;

use super::admission::{self, PodShape};
use crate::model::policy::Quota;
use crate::model::resources::Field;

/// A workload, as a quota sees it.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// The index of its object among the files'.
    pub origin: Option<usize>,
    pub namespace: Option<String>,
    pub kind: String,
    pub name: String,
    pub replicas: f64,
    pub surge: f64,
    pub unavailable: f64,
    pub steady: PodShape,
    pub booting: PodShape,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Headroom {
    #[serde(skip)]
    pub origin: Option<usize>,
    pub quota: String,
    pub kind: String,
    pub workload: String,
    /// The key of the quota that leaves least room.
    pub field: Field,
    pub hard: f64,
    /// The namespace's use at the height of this workload's rollout.
    pub rollout_peak: f64,
    /// The namespace's use if all its pods boot at once.
    pub cold_start_peak: f64,
    pub max_surge: u32,
    /// `null` when even a rollout with no surge does not fit.
    pub largest_safe_max_surge: Option<u32>,
}

/// `(N − V) × steady + (S + V) × startup`, for N replicas, a surge of S and V unavailable.
pub fn rollout_peak(replicas: f64, surge: f64, unavailable: f64, steady: f64, booting: f64) -> f64 {
    (replicas - unavailable) * steady + (surge + unavailable) * booting
}

/// By default, a workload that surges takes a quarter of its pods down; any other, one.
pub fn usual_unavailable(replicas: f64, surge: f64) -> f64 {
    if surge > 0.0 {
        (replicas / 4.0).floor()
    } else {
        replicas.min(1.0)
    }
}

/// One row for each workload that the quota covers and charges.
pub fn assess(object: &str, quota: &Quota, footprints: &[Footprint]) -> Vec<Headroom> {
    let covered: Vec<&Footprint> = footprints
        .iter()
        .filter(|footprint| {
            footprint.replicas > 0.0 && admission::covers(quota, &footprint.booting)
        })
        .collect();
    let charge = |pod: &PodShape, field| pod.total(field).unwrap_or(0.0);
    let totals = Field::ALL.map(|field| {
        let sum = |pod: fn(&Footprint) -> &PodShape| {
            covered
                .iter()
                .map(|footprint| footprint.replicas * charge(pod(footprint), field))
                .sum::<f64>()
        };
        let (known, cold) = (
            sum(|footprint| &footprint.steady),
            sum(|footprint| &footprint.booting),
        );
        let at_rest = known.max(quota.used[field].unwrap_or(0.0));
        (at_rest, at_rest - known + cold)
    });
    let row = |footprint: &Footprint, field: Field| {
        let (hard, (at_rest, cold_start_peak)) = (quota.hard[field]?, totals[field as usize]);
        let (steady, booting) = (
            charge(&footprint.steady, field),
            Some(charge(&footprint.booting, field)).filter(|booting| *booting > 0.0)?,
        );
        let peak = |surge| {
            at_rest - footprint.replicas * steady
                + rollout_peak(
                    footprint.replicas,
                    surge,
                    footprint.unavailable,
                    steady,
                    booting,
                )
        };
        let room = ((hard - peak(0.0)) / booting + 1e-9).floor();
        Some(Headroom {
            origin: footprint.origin,
            quota: object.to_owned(),
            kind: footprint.kind.clone(),
            workload: footprint.name.clone(),
            field,
            hard,
            rollout_peak: crate::model::stats::rounded(peak(footprint.surge), 3),
            cold_start_peak: crate::model::stats::rounded(cold_start_peak, 3),
            max_surge: footprint.surge as u32,
            largest_safe_max_surge: (room >= 0.0).then_some(room as u32),
        })
    };
    let tightest = |footprint: &&Footprint| {
        let rows = Field::ALL
            .into_iter()
            .filter_map(|field| row(footprint, field));
        rows.min_by_key(|row| (row.cold_start_peak <= row.hard, row.largest_safe_max_surge))
    };
    covered.iter().filter_map(tightest).collect()
}
