//! Requests for the boot, for pods that are resized once it is over.

use super::quota::{self, Claim};
use super::{Case, Group, cpu, hpa};
use crate::model::advice::{Advice, TwoPhase};
use crate::model::policy::Policy;
use crate::model::quantity::MI;
use crate::model::resources::{Field, Resource};
use crate::model::stats;
use crate::policy::constraints::Constraints;
use crate::policy::headroom;

/// A boot is worth a size of its own at this multiple of the steady request, and this much above it.
const WORTHWHILE: [(Resource, f64, f64); 2] = [
    (Resource::Cpu, 2.0, 0.1),
    (Resource::Memory, 1.25, 128.0 * MI),
];
/// Added to the slowest boot before shrinking.
const SETTLING_MARGIN: f64 = 1.2;

pub(super) fn offer(groups: &mut [Group], policy: &Policy, constraints: &Constraints) {
    for group in groups.iter_mut() {
        for ([least_cpu_limit, _], case) in
            hpa::least_limits(group).into_iter().zip(&mut group.cases)
        {
            case.advice.two_phase = size(case, least_cpu_limit, constraints, group.guaranteed);
        }
    }
    for quota in &policy.quotas {
        for field in Field::ALL {
            let workloads: Vec<_> = groups.iter().map(quota::advice).collect();
            let Some(capacity) = quota::capacity(quota, field, &workloads) else {
                continue;
            };
            let steady: Vec<Claim> = workloads
                .iter()
                .map(|containers| Claim::of(containers, |advice| advice.outcome()[field]))
                .collect();
            let today: Vec<Claim> = workloads
                .iter()
                .map(|containers| {
                    Claim::of(containers, |advice| quota::after_a_rollout(advice, field))
                })
                .collect();
            // Changes roll out in any order, so each workload may still hold the larger of its two sizes.
            let larger =
                |(now, then): (&Claim, &Claim)| if now.pod > then.pod { *now } else { *then };
            let meanwhile: Vec<Claim> = today.iter().zip(&steady).map(larger).collect();
            let at_rest = [&steady, &meanwhile]
                .map(|claims| claims.iter().map(|claim| claim.at_rest()).sum::<f64>());
            for (index, group) in groups.iter_mut().enumerate() {
                let booting = Claim::of(&quota::advice(group), |advice| {
                    advice.at_boot(group.guaranteed)[field]
                })
                .pod;
                let fits = |at_rest: f64, own: Claim| {
                    booting <= own.pod
                        || at_rest - own.at_rest() + rollout_peak(own, booting) <= capacity
                };
                let (in_the_end, now) = (
                    fits(at_rest[0], steady[index]),
                    fits(at_rest[1], meanwhile[index]),
                );
                for advice in group.cases.iter_mut().map(|case| &mut case.advice) {
                    if !in_the_end && advice.two_phase.take().is_some() {
                        let reason = format!(
                            "no startup size: a rollout with it would not fit ResourceQuota {}",
                            quota.name
                        );
                        advice.explain(field, reason);
                    }
                    advice
                        .two_phase
                        .iter_mut()
                        .for_each(|size| size.awaiting_quota |= !now);
                }
            }
        }
    }
}

fn rollout_peak(steady: Claim, booting_pod: f64) -> f64 {
    let unavailable = headroom::usual_unavailable(steady.replicas, steady.surge);
    headroom::rollout_peak(
        steady.replicas,
        steady.surge,
        unavailable,
        steady.pod,
        booting_pod,
    )
}

fn size(
    case: &Case,
    least_cpu_limit: Option<f64>,
    constraints: &Constraints,
    guaranteed: bool,
) -> Option<TwoPhase> {
    let advice: &Advice = &case.advice;
    let (startup, steady, advised) = (advice.startup?, advice.steady?, advice.recommended?);
    let slowest = startup.slowest_seconds?;
    if case.profile.finished_starts().next().is_none()
        || case.profile.doubt.is_some()
        || slowest < cpu::SHORTEST_BOOT_SECONDS
    {
        return None;
    }
    let wanted = [
        cpu::boot_cores(advice)?,
        startup.memory_peak_bytes.unwrap_or(0.0),
    ];
    let mut after = [advised.cpu_request_cores?, advised.memory_request_bytes?];
    if guaranteed {
        let least = constraints
            .min(Field::CpuRequest)
            .as_ref()
            .map_or(0.0, |min| min.0)
            .max(case.sizing.cpu_request_floor);
        let least = least.max(least_cpu_limit.unwrap_or(0.0));
        after[0] = after[0].min(
            Resource::Cpu
                .round_up(2.0 * Resource::Cpu.round_up(steady.cpu_peak_cores?))
                .max(least),
        );
    }
    let mut boot = after;
    for (index, (resource, multiple, amount)) in WORTHWHILE.into_iter().enumerate() {
        // A Guaranteed pod's CPU limit moves with its request, so only the policy caps it.
        let own_limit =
            advised[resource.limit()].filter(|_| !(guaranteed && resource == Resource::Cpu));
        let ceiling = stats::min(
            own_limit.into_iter().chain(
                constraints
                    .max(resource.request())
                    .as_ref()
                    .map(|max| max.0),
            ),
        );
        let at_least = if guaranteed {
            advised[resource.request()]?
        } else {
            0.0
        };
        let value = resource
            .round_up(wanted[index])
            .max(at_least)
            .min(ceiling.unwrap_or(f64::MAX));
        if value >= multiple * after[index] && value - after[index] >= amount {
            boot[index] = value;
        }
    }
    let settling = (slowest * SETTLING_MARGIN).ceil();
    let replicas = f64::from(advice.replicas);
    (boot != after).then(|| TwoPhase {
        cpu_request_cores: boot[0],
        memory_request_bytes: boot[1] as u64,
        steady_cpu_request_cores: after[0],
        seconds: settling,
        seconds_after_ready: (settling - startup.ready_seconds.unwrap_or(0.0))
            .max(0.0)
            .ceil(),
        saved_cpu_cores: stats::rounded(replicas * (boot[0] - after[0]), 3),
        saved_memory_bytes: (replicas * (boot[1] - after[1])) as u64,
        awaiting_quota: false,
    })
}
