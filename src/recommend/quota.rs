//! Keeping advice inside a namespace's quotas, through a rollout.

use super::{Group, cpu};
use crate::model::advice::{Advice, pod_charge};
use crate::model::finding::{FindingId, Severity};
use crate::model::policy::{Policy, Quota};
use crate::model::resources::Field;

/// One workload's call on one field of a quota.
#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    pub replicas: f64,
    pub surge: f64,
    /// What one pod is charged.
    pub pod: f64,
}

impl Claim {
    pub fn of(containers: &[&Advice], value: impl Fn(&Advice) -> Option<f64>) -> Self {
        let replicas = containers
            .iter()
            .map(|advice| advice.replicas)
            .max()
            .unwrap_or(0);
        let first = containers[0];
        // A CronJob between runs holds nothing, but its next run must fit like a surging pod.
        let surge = if replicas == 0 {
            u32::from(first.kind == "CronJob")
        } else {
            first.max_surge
        };
        Self {
            replicas: replicas.into(),
            surge: surge.into(),
            pod: pod_charge(containers.iter().copied(), value),
        }
    }

    pub fn at_rest(self) -> f64 {
        self.replicas * self.pod
    }

    pub fn surging(self) -> f64 {
        self.surge * self.pod
    }
}

/// The part of a quota that is not spent on pods which bootfit does not know.
pub fn capacity(quota: &Quota, field: Field, workloads: &[Vec<&Advice>]) -> Option<f64> {
    let known: f64 = workloads
        .iter()
        .map(|containers| Claim::of(containers, |advice| advice.held()[field]).at_rest())
        .sum();
    Some(quota.hard[field]? - (quota.used[field].unwrap_or(0.0) - known).max(0.0))
}

/// What new pods settle at if no advice is followed. Pods that were shrunk to about their advised size are taken
/// to have two phases; any other resize is undone by a rollout.
pub(super) fn after_a_rollout(advice: &Advice, field: Field) -> Option<f64> {
    let (created, held) = (advice.current[field], advice.held()[field]);
    let has_two_phases =
        held < created && held <= advice.outcome()[field].map(|advised| 1.5 * advised);
    if has_two_phases { held } else { created }
}

/// Every workload at rest, and the one with the largest surge rolling out.
pub fn peak(claims: &[Claim]) -> f64 {
    claims.iter().map(|claim| claim.at_rest()).sum::<f64>()
        + claims
            .iter()
            .map(|claim| claim.surging())
            .fold(0.0, f64::max)
}

pub(super) fn advice<'a>(group: &'a Group) -> Vec<&'a Advice> {
    group.cases.iter().map(|case| &case.advice).collect()
}

/// Grants raises worst first, and cuts those that would leave no room for a rollout.
pub(super) fn fit(groups: &mut [Group], policy: &Policy) {
    let mut order: Vec<(usize, usize)> = groups
        .iter()
        .enumerate()
        .flat_map(|(at, group)| (0..group.cases.len()).map(move |case| (at, case)))
        .collect();
    let urgency = |&(group, case): &(usize, usize)| {
        let advice = &groups[group].cases[case].advice;
        let throttled_seconds = advice
            .startup
            .filter(|_| cpu::boot_is_throttled(advice))
            .and_then(|startup| Some(startup.seconds? * startup.throttled_ratio?));
        (
            advice.leak.is_none().then_some(advice.kills.len()),
            throttled_seconds,
            advice.steady.and_then(|steady| steady.throttled_ratio),
        )
    };
    order.sort_by(|a, b| {
        urgency(b)
            .partial_cmp(&urgency(a))
            .expect("figures are finite")
    });
    // Limits first, since a request may have to follow its limit down.
    for field in Field::ALL.into_iter().rev() {
        for quota in &policy.quotas {
            if let Some(capacity) =
                capacity(quota, field, &groups.iter().map(advice).collect::<Vec<_>>())
            {
                fit_field(groups, &order, quota, field, capacity);
                mark_waiting(groups, &order, field, capacity);
            }
        }
    }
}

/// Changes roll out in any order, so a raise that counts on another workload's reduction must wait for it.
fn mark_waiting(groups: &mut [Group], order: &[(usize, usize)], field: Field, capacity: f64) {
    let mut claims: Vec<Claim> = groups
        .iter()
        .map(|group| Claim::of(&advice(group), |advice| after_a_rollout(advice, field)))
        .collect();
    for &(index, case) in order {
        let advice = &mut groups[index].cases[case].advice;
        let raise =
            advice.outcome()[field].unwrap_or(0.0) - after_a_rollout(advice, field).unwrap_or(0.0);
        if raise > 0.0 {
            claims[index].pod += raise;
            if peak(&claims) > capacity + 1e-6 {
                claims[index].pod -= raise;
                advice.awaiting_quota.push(field);
                advice.explain(
                    field,
                    "it fits the quota only once this namespace's reductions have rolled out",
                );
            }
        }
    }
}

fn fit_field(
    groups: &mut [Group],
    order: &[(usize, usize)],
    quota: &Quota,
    field: Field,
    capacity: f64,
) {
    let claim = |group: &Group| Claim::of(&advice(group), |advice| advice.outcome()[field]);
    if peak(&groups.iter().map(claim).collect::<Vec<_>>()) <= capacity {
        return;
    }
    let mut raises = Vec::new();
    for &(group, case) in order {
        let advice = &mut groups[group].cases[case].advice;
        if let (Some(current), Some(advised)) = (advice.current[field], advice.recommended.as_mut())
            && let Some(wanted) = advised[field].filter(|wanted| *wanted > current)
        {
            advised[field] = Some(current);
            raises.push((group, case, current, wanted));
        }
    }
    let mut claims: Vec<Claim> = groups.iter().map(claim).collect();
    for (index, case, current, wanted) in raises {
        let own = std::mem::take(&mut claims[index]);
        let others: f64 = claims.iter().map(|claim| claim.at_rest()).sum();
        let beside_a_rollout = (capacity - peak(&claims)) / own.replicas.max(f64::MIN_POSITIVE);
        let in_its_rollout =
            (capacity - others) / (own.replicas + own.surge).max(f64::MIN_POSITIVE);
        let room = (beside_a_rollout.min(in_its_rollout) - own.pod).max(0.0);
        let granted = wanted.min(field.resource().round_down(current + room).max(current));

        let group = &mut groups[index];
        let advice = &mut group.cases[case].advice;
        let advised = advice.recommended.get_or_insert_default();
        advised[field] = Some(granted);
        advised.cap_requests();
        if group.guaranteed {
            advised[field.resource().limit()] = Some(granted);
        }
        if granted < wanted {
            let show = |value| field.resource().readable(value);
            advice.explain(
                field,
                format!(
                    "held to {}, which is what ResourceQuota {} has room for",
                    show(granted),
                    quota.name
                ),
            );
            let message = format!(
                "The {} should be {}, but with a rollout under way ResourceQuota {} has room for only {}. Raise its {}.",
                field.title(),
                show(wanted),
                quota.name,
                show(granted),
                field.key()
            );
            advice.note(FindingId::QuotaRolloutHeadroom, Severity::Warning, message);
        }
        claims[index] = claim(group);
    }
}
