//! A utilisation target is a share of the request, so a new request needs a new target.

use super::Group;
use crate::model::advice::{Advice, HpaRetune};
use crate::model::finding::{FindingId, Severity};
use crate::model::inventory::Status;
use crate::model::resources::{Resource, Role};
use crate::model::stats;

/// An autoscaler acts at 1.1 times its target, and takes time to.
const REACH: f64 = 1.25;

/// The target that scales at the same usage. Rounded down, so that scaling comes no later than today.
pub fn same_scaling_point(percent: f64, old_requests: f64, new_requests: f64) -> f64 {
    (percent * old_requests / new_requests + 1e-6)
        .floor()
        .max(1.0)
}

/// Whether a target counts this container's request.
pub fn counts(target_container: Option<&str>, name: &str, role: Role) -> bool {
    role != Role::Init && target_container.is_none_or(|wanted| wanted == name)
}

/// The least limit under which one container alone can take its pod past the scaling point, a share of `requests`.
/// A limit that is lower today stays.
pub fn least_limit(resource: Resource, percent: f64, requests: f64, limit: Option<f64>) -> f64 {
    resource
        .round_up(REACH * percent / 100.0 * requests)
        .min(limit.unwrap_or(f64::MAX))
}

/// What the autoscaler divides by: the requests that live pods hold, of the containers that its target counts.
pub fn held_requests<'a>(
    pod: impl IntoIterator<Item = &'a Advice>,
    container: Option<&str>,
    resource: Resource,
) -> f64 {
    let counted = pod
        .into_iter()
        .filter(|own| own.status != Status::Deleted && counts(container, &own.container, own.role));
    counted
        .filter_map(|own| own.held()[resource.request()])
        .sum()
}

/// For each container of the group, by [`Resource`].
pub(super) fn least_limits(group: &Group) -> Vec<[Option<f64>; 2]> {
    let pod = super::quota::advice(group);
    let least = |advice: &Advice, resource: Resource| {
        let targets = group.workload.hpa_targets.iter().filter(|target| {
            target.resource == resource
                && counts(target.container.as_deref(), &advice.container, advice.role)
        });
        stats::max(targets.map(|target| {
            let requests =
                held_requests(pod.iter().copied(), target.container.as_deref(), resource);
            least_limit(
                resource,
                target.percent,
                requests,
                advice.held()[resource.limit()],
            )
        }))
    };
    pod.iter()
        .map(|advice| Resource::ALL.map(|resource| least(advice, resource)))
        .collect()
}

/// A pod that is throttled or killed below the scaling point would never be scaled out.
pub(super) fn keep_reachable(group: &mut Group) {
    for (least, advice) in least_limits(group)
        .into_iter()
        .zip(group.cases.iter_mut().map(|case| &mut case.advice))
    {
        for (resource, least) in Resource::ALL.into_iter().zip(least) {
            if advice.outcome()[resource.limit()].is_some_and(|limit| Some(limit) < least) {
                let reason = format!(
                    "raised to {}, so that usage can pass its autoscaler's target",
                    resource.limit().readable(least)
                );
                advice.set(resource.limit(), least, reason);
            }
        }
    }
}

pub(super) fn retune(group: &mut Group) {
    for target in &group.workload.hpa_targets {
        let field = target.resource.request();
        let is_counted = |advice: &Advice| {
            counts(target.container.as_deref(), &advice.container, advice.role)
                && advice.status != Status::Deleted
                && !advice.has(FindingId::SignalMissing)
        };
        let counted = || {
            group
                .cases
                .iter()
                .map(|case| &case.advice)
                .filter(|advice| is_counted(advice))
        };
        // The autoscaler reads live pods, so what counts is the request after any resize.
        let old: Option<f64> = counted().map(|advice| advice.held()[field]).sum();
        let new: Option<f64> = counted()
            .map(|advice| advice.held_with_advice()[field])
            .sum();
        let Some((old, new)) = old.zip(new).filter(|(old, new)| *old > 0.0 && *new > 0.0) else {
            continue;
        };
        let percent = same_scaling_point(target.percent, old, new);
        let show = |value| target.resource.readable(value);
        let message = format!(
            "HorizontalPodAutoscaler {} scales at {}% of the {}. To scale at the same load, set its target to {}% × {} ÷ {} = {percent}% in the same change.",
            target.name,
            target.percent,
            field.title(),
            target.percent,
            show(old),
            show(new)
        );
        for advice in group
            .cases
            .iter_mut()
            .map(|case| &mut case.advice)
            .filter(|advice| is_counted(advice))
        {
            let (name, container) = (target.name.clone(), target.container.clone());
            advice.hpa.push(HpaRetune {
                name,
                resource: target.resource,
                container,
                current_percent: target.percent,
                recommended_percent: percent,
            });
            if percent != target.percent && advice.recommended.is_some() {
                advice.note(FindingId::HpaRetune, Severity::Warning, &message);
            }
        }
    }
}
