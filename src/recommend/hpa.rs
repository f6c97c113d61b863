//! A utilisation target is a share of the request, so a new request needs a new target.

use super::Group;
use crate::model::advice::{Advice, HpaRetune};
use crate::model::finding::{FindingId, Severity};
use crate::model::profile::WorkloadProfile;
use crate::model::resources::{Resource, Resources, Role};
use crate::model::stats;

/// An autoscaler acts at 1.1 times its target, and takes time to.
const REACH: f64 = 1.25;

/// The target that scales at the same usage. Rounded down, so that scaling comes no later than today.
pub fn same_scaling_point(percent: f64, old_requests: f64, new_requests: f64) -> f64 {
    (percent * old_requests / new_requests + 1e-6).floor().max(1.0)
}

/// Whether a target counts this container's request.
pub fn counts(target_container: Option<&str>, name: &str, role: Role) -> bool {
    role != Role::Init && target_container.is_none_or(|wanted| wanted == name)
}

/// The least limit under which usage can still pass the scaling point. A limit that is lower today stays.
pub fn least_limit(resource: Resource, percent: f64, now: &Resources) -> Option<f64> {
    let least = resource.round_up(REACH * percent / 100.0 * now[resource.request()]?);
    Some(least.min(now[resource.limit()].unwrap_or(least)))
}

pub(super) fn reachable_limit(advice: &Advice, workload: &WorkloadProfile, resource: Resource) -> Option<f64> {
    let targets = workload.hpa_targets.iter().filter(|target| {
        target.resource == resource && counts(target.container.as_deref(), &advice.container, advice.role)
    });
    stats::max_known(targets.map(|target| least_limit(resource, target.percent, &advice.held())))
}

/// A pod that is throttled or killed below the scaling point would never be scaled out.
pub(super) fn keep_reachable(group: &mut Group) {
    for advice in group.cases.iter_mut().map(|case| &mut case.advice) {
        for resource in Resource::ALL {
            let least = reachable_limit(advice, group.workload, resource);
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
                && advice.status != crate::model::inventory::Status::Deleted
                && !advice.has(FindingId::SignalMissing)
        };
        let counted = || group.cases.iter().map(|case| &case.advice).filter(|advice| is_counted(advice));
        // The autoscaler reads live pods, so what counts is the request after any resize.
        let old: Option<f64> = counted().map(|advice| advice.held()[field]).sum();
        let new: Option<f64> = counted().map(|advice| advice.recommended.unwrap_or(advice.held())[field]).sum();
        let Some((old, new)) = old.zip(new).filter(|(old, new)| *old > 0.0 && *new > 0.0) else { continue };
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
        for advice in group.cases.iter_mut().map(|case| &mut case.advice).filter(|advice| is_counted(advice)) {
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
