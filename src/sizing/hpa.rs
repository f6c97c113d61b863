//! A utilisation target is a share of the request, so a new request needs a new target.

use super::draft::{Draft, PodDraft};
use super::rules::harm;
use crate::model::advice::{HpaRetune, held_with_advice};
use crate::model::finding::{Finding, FindingId, Severity};
use crate::model::inventory::HpaTarget;
use crate::model::resources::{Resource, Resources, Role};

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

/// What an autoscaler divides by: the requests of the containers that its target counts.
pub fn requests<'a>(
    pod: impl IntoIterator<Item = (&'a str, Role, Resources)>,
    target_container: Option<&str>,
    resource: Resource,
) -> f64 {
    pod.into_iter()
        .filter(|(name, role, _)| counts(target_container, name, *role))
        .filter_map(|(.., resources)| resources[resource.request()])
        .sum()
}

/// The new value of each target that counts the container, and a finding where that is a change.
pub(super) fn retune(pod: &PodDraft, draft: &Draft) -> (Vec<HpaRetune>, Vec<Finding>) {
    let (mut retunes, mut findings) = (Vec::new(), Vec::new());
    for target in pod
        .facts
        .workload
        .hpa_targets
        .iter()
        .filter(|target| is_counted(target, draft))
    {
        let Some((old, new)) = before_and_after(pod, target) else {
            continue;
        };
        let undone = pod
            .containers
            .iter()
            .filter_map(|own| harm::to_undo(own.facts.profile));
        let earlier = undone
            .filter_map(|change| change.target_before(target.resource, target.container.as_deref()))
            .next();
        let percent = earlier.unwrap_or(same_scaling_point(target.percent, old, new));
        retunes.push(HpaRetune {
            name: target.name.clone(),
            resource: target.resource,
            container: target.container.clone(),
            current_percent: target.percent,
            recommended_percent: percent,
        });
        if percent != target.percent && earlier.is_some() {
            let message = format!(
                "HorizontalPodAutoscaler {} had a target of {percent}% with the values that worked. Set it back in the same change.",
                target.name
            );
            findings.push(FindingId::HpaRetune.with(Severity::Warning, message));
        } else if percent != target.percent && draft.is_advised() {
            let message = format!(
                "HorizontalPodAutoscaler {0} scales at {1}% of the {2}. To scale at the same load, set its target to {1}% × {3} ÷ {4} = {percent}% in the same change.",
                target.name,
                target.percent,
                target.resource.request().title(),
                target.resource.readable(old),
                target.resource.readable(new)
            );
            findings.push(FindingId::HpaRetune.with(Severity::Warning, message));
        }
    }
    (retunes, findings)
}

fn is_counted(target: &HpaTarget, draft: &Draft) -> bool {
    let profile = draft.facts.profile;
    counts(target.container.as_deref(), &profile.name, profile.role)
        && !profile.removed
        && profile.status_known
}

/// The autoscaler reads live pods, so what counts is the request after any resize.
fn before_and_after(pod: &PodDraft, target: &HpaTarget) -> Option<(f64, f64)> {
    let field = target.resource.request();
    let (mut old, mut new) = (0.0, 0.0);
    for draft in pod
        .containers
        .iter()
        .filter(|draft| is_counted(target, draft))
    {
        let (profile, advised) = (
            draft.facts.profile,
            draft.is_advised().then(|| draft.outcome()),
        );
        old += profile.held()[field]?;
        new += held_with_advice(draft.facts.current(), profile.resized, advised, None)[field]?;
    }
    (old > 0.0 && new > 0.0).then_some((old, new))
}
