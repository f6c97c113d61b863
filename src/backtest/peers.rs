//! Emulations of Robusta KRR's `simple` strategy and of the Vertical Pod Autoscaler's recommender, with their defaults.

use crate::model::profile::{Profile, WorkloadProfile};
use crate::model::quantity::MI;
use crate::model::resources::{Resource, Resources, Role};
use crate::model::stats;
use crate::model::time::DAY;
use crate::model::usage::Moment;

const KRR_STEP_SECONDS: f64 = 75.0;
const KRR_LEAST_POINTS: f64 = 100.0;
const MARGIN: f64 = 1.15;
const VPA_BUCKET_GROWTH: f64 = 1.05;
const VPA_BUCKETS: usize = 176;

/// The highest p95 of any pod, and the peak with a margin. `None` where KRR gives no advice.
pub fn krr(moments: &[Moment], profile: &Profile, workload: &WorkloadProfile) -> Option<Resources> {
    let points = moments.iter().map(|moment| moment.seconds).sum::<f64>() / KRR_STEP_SECONDS;
    (profile.role == Role::App && points >= KRR_LEAST_POINTS).then_some(())?;
    let mut rates: Vec<(usize, f32, f64)> = moments
        .iter()
        .filter_map(|moment| Some((moment.pod, moment.cpu?, moment.seconds)))
        .collect();
    rates.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let p95 = |pod: &[(usize, f32, f64)]| {
        percentile(pod.iter().map(|rate| rate.2), 0.95).map(|index| f64::from(pod[index].1))
    };
    let cores = stats::max(rates.chunk_by(|a, b| a.0 == b.0).filter_map(p95))?;
    let bytes = Some(
        Resource::Memory.round_up(
            (MARGIN
                * stats::max(
                    moments
                        .iter()
                        .filter_map(|moment| moment.memory_max.map(f64::from)),
                )?)
            .max(100.0 * MI),
        ),
    );
    let mut advised = Resources {
        cpu_request_cores: Some(Resource::Cpu.round_up(cores.max(0.01))),
        cpu_limit_cores: None,
        memory_request_bytes: bytes,
        memory_limit_bytes: bytes,
    };
    // It says nothing about a resource that an autoscaler targets.
    for field in workload
        .hpa_targets
        .iter()
        .flat_map(|target| [target.resource.request(), target.resource.limit()])
    {
        advised[field] = profile.current.and_then(|current| current[field]);
    }
    Some(advised)
}

/// The first index at which the weights reach a share of their sum.
fn percentile(weights: impl Iterator<Item = f64> + Clone, share: f64) -> Option<usize> {
    let (wanted, mut sum) = (
        Some(share * weights.clone().sum::<f64>()).filter(|wanted| *wanted > 0.0)?,
        0.0,
    );
    weights.into_iter().position(|weight| {
        sum += weight;
        sum >= wanted
    })
}

/// The p90 of a histogram whose weights halve each day, as the upper edge of its bucket.
fn decayed_p90(
    first_bucket: f64,
    samples: impl Iterator<Item = (f64, f64, f64)>,
    end: f64,
) -> Option<f64> {
    let mut weights = [0.0; VPA_BUCKETS];
    for (time, value, weight) in samples {
        let bucket = (value * (VPA_BUCKET_GROWTH - 1.0) / first_bucket + 1.0).log(VPA_BUCKET_GROWTH)
            as usize;
        weights[bucket.min(VPA_BUCKETS - 1)] += weight * ((time - end) / DAY).exp2();
    }
    let bucket = percentile(weights.into_iter(), 0.9)?;
    Some(
        first_bucket * (VPA_BUCKET_GROWTH.powi(bucket as i32 + 1) - 1.0)
            / (VPA_BUCKET_GROWTH - 1.0),
    )
}

/// The target requests, with limits that keep their ratio to them. `None` for init containers and sidecars.
pub fn vpa(
    moments: &[Moment],
    profile: &Profile,
    workload: &WorkloadProfile,
    end: f64,
) -> Option<Resources> {
    (profile.role == Role::App).then_some(())?;
    let current = profile.current.unwrap_or_default();
    let cores = decayed_p90(
        0.01,
        moments
            .iter()
            .filter_map(|moment| Some((moment.time, f64::from(moment.cpu?), moment.seconds))),
        end,
    )?;

    // One peak for each pod and day, stamped at the day's end.
    let day_of = |time: f64| ((end - time) / DAY) as i32;
    let mut peaks: std::collections::BTreeMap<(i32, usize), f64> = Default::default();
    for (moment, bytes) in moments
        .iter()
        .filter_map(|moment| Some((moment, f64::from(moment.memory_max?))))
    {
        let peak = peaks.entry((day_of(moment.time), moment.pod)).or_default();
        *peak = peak.max(bytes);
    }
    let unkilled = peaks.clone();
    for kill in profile.kills.iter().filter(|kill| !kill.child) {
        let nearest = moments.iter().min_by(|a, b| {
            (a.time - kill.time)
                .abs()
                .total_cmp(&(b.time - kill.time).abs())
        })?;
        let key = (day_of(kill.time), nearest.pod);
        let used = unkilled
            .get(&key)
            .copied()
            .unwrap_or(0.0)
            .max(current.memory_request_bytes.unwrap_or(0.0));
        peaks.insert(key, (used * 1.2).max(used + 100.0 * MI));
    }
    let bytes = decayed_p90(
        1e7,
        peaks
            .into_iter()
            .filter(|(key, _)| key.0 < 8)
            .map(|((day, _), peak)| (end - f64::from(day) * DAY, peak, 1.0)),
        end,
    )?;

    let apps = workload
        .containers
        .iter()
        .filter(|other| other.role == Role::App)
        .count() as f64;
    let mut advised = Resources {
        cpu_request_cores: Some((MARGIN * cores).max(0.025 / apps)),
        memory_request_bytes: Some((MARGIN * bytes).max(250.0 * MI / apps)),
        ..current
    };
    for resource in Resource::ALL {
        let spread = current[resource.limit()]
            .map(|limit| limit / current[resource.request()].unwrap_or(limit));
        advised[resource.limit()] = spread
            .zip(advised[resource.request()])
            .map(|(spread, request)| spread * request);
    }
    Some(advised)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vpa_emulation_gives_the_upstream_check_values() {
        let workload = WorkloadProfile {
            containers: vec![Profile::default()],
            ..WorkloadProfile::default()
        };
        for (flat, expected) in [(0.1, 126.8), (0.2, 248.2), (1.0, 1168.7)] {
            let moments: Vec<Moment> = (0..600)
                .map(|minute| Moment {
                    pod: 0,
                    time: 60.0 * f64::from(minute),
                    seconds: 60.0,
                    cpu: Some(flat),
                    memory_max: Some(1e6),
                })
                .collect();
            let advised = vpa(&moments, &workload.containers[0], &workload, 36_000.0).unwrap();
            assert_eq!(
                (
                    stats::rounded(advised.cpu_request_cores.unwrap() * 1000.0, 1),
                    advised.memory_request_bytes
                ),
                (expected, Some(250.0 * MI))
            );
        }
    }
}
