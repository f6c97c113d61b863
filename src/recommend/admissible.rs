//! Bringing advice inside a namespace's LimitRanges and admission rules.

use super::Group;
use crate::model::advice::Advice;
use crate::model::finding::{FindingId, Severity};
use crate::model::policy::Policy;
use crate::model::resources::{Field, Resource, Resources};
use crate::policy::admission::{self, PodShape};
use crate::policy::constraints::Constraints;

/// DaemonSets take the rest of a node.
const NODE_SHARE: f64 = 0.9;

/// With `guaranteed`, requests stay equal to limits.
pub fn fit(advice: &mut Advice, constraints: &Constraints, guaranteed: bool) {
    if advice.recommended.is_none() {
        return;
    }
    for field in Field::ALL {
        let Some(value) = advice.outcome()[field] else {
            continue;
        };
        let show = |value| field.resource().readable(value);
        if let Some((min, object)) = constraints
            .min(field)
            .as_ref()
            .filter(|(min, _)| value < *min)
        {
            advice.set(
                field,
                Some(*min),
                format!("raised to {}, the least that {object} allows", show(*min)),
            );
        }
        if let Some((max, object)) = constraints
            .max(field)
            .as_ref()
            .filter(|(max, _)| value > *max)
        {
            // What runs today above the maximum is not cut down to it: that could break it.
            let held = max.max(advice.current[field].unwrap_or(0.0)).min(value);
            advice.set(
                field,
                Some(held),
                format!(
                    "held to {}: {object} allows at most {}",
                    show(held),
                    show(*max)
                ),
            );
            let message = format!(
                "The {} should be {}, but {object} allows at most {}. Raise that maximum.",
                field.title(),
                show(value),
                show(*max)
            );
            advice.note(FindingId::AdviceConstrained, Severity::Warning, message);
        }
    }
    for resource in Resource::ALL {
        let (Some(request), Some(limit)) = (
            advice.outcome()[resource.request()],
            advice.outcome()[resource.limit()],
        ) else {
            continue;
        };
        if request > limit || (guaranteed && request != limit) {
            advice.set(
                resource.request(),
                Some(limit),
                format!("set to the limit of {}", resource.readable(limit)),
            );
        } else if let Some((ratio, object)) = constraints
            .max_ratio(resource)
            .as_ref()
            .filter(|(ratio, _)| limit / request > ratio + 1e-9)
        {
            let raised = resource.round_up(limit / ratio).min(limit);
            advice.set(
                resource.request(),
                Some(raised),
                format!(
                    "limit {} ÷ {ratio}, the ratio that {object} allows = {}",
                    resource.readable(limit),
                    resource.readable(raised)
                ),
            );
            let message = format!(
                "The {} could be {}, but {object} allows a limit of only {ratio} times the request.",
                resource.request().title(),
                resource.readable(request)
            );
            advice.note(FindingId::AdviceConstrained, Severity::Warning, message);
        }
    }
}

/// A request that no node can give would leave the pod Pending.
pub(super) fn fit_node(advice: &mut Advice, largest_node: &Resources, guaranteed: bool) {
    for resource in Resource::ALL {
        let field = resource.request();
        let Some((wanted, node)) = advice.outcome()[field].zip(largest_node[field]) else {
            continue;
        };
        let most = resource
            .round_down(NODE_SHARE * node)
            .max(advice.current[field].unwrap_or(0.0));
        if wanted > most {
            let [wanted, node] = [wanted, node].map(|value| resource.readable(value));
            for field in [field, resource.limit()]
                .into_iter()
                .take(1 + usize::from(guaranteed))
            {
                advice.set(
                    field,
                    Some(most),
                    format!(
                        "held to {}: the largest node has {node}",
                        resource.readable(most)
                    ),
                );
            }
            let message = format!(
                "The {} should be {wanted}, but the largest node has {node}. Add a larger node, or more replicas.",
                field.title()
            );
            advice.note(FindingId::AdviceConstrained, Severity::Warning, message);
        }
    }
}

/// Where a request did not get the raise that a ratio needed, the limit's raise gives way.
pub(super) fn follow_requests(advice: &mut Advice, constraints: &Constraints) {
    for resource in Resource::ALL {
        let (advised, field) = (advice.outcome(), resource.limit());
        let Some(((ratio, object), request)) = constraints
            .max_ratio(resource)
            .as_ref()
            .zip(advised[resource.request()])
        else {
            continue;
        };
        let most = resource
            .round_down(ratio * request)
            .max(advice.current[field].unwrap_or(0.0));
        if advised[field] > Some(most) {
            advice.set(
                field,
                Some(most),
                format!(
                    "held to {}, the {ratio} times the request that {object} allows",
                    resource.readable(most)
                ),
            );
        }
    }
}

/// Puts the whole pod through admission, for the rules that no single container can be fitted to.
pub(super) fn check_pod(group: &mut Group, policy: &Policy) {
    let policy = policy.with_empty_quotas();
    let mut containers: Vec<_> = group
        .cases
        .iter()
        .filter(|case| !case.profile.removed)
        .map(|case| (case.advice.role, case.advice.outcome()))
        .collect();
    containers.sort_by_key(|container| container.0);
    if let Err(rejection) = admission::admit(&policy, &PodShape::of(containers)) {
        for case in group
            .cases
            .iter_mut()
            .filter(|case| case.advice.recommended.is_some())
        {
            case.advice.note(
                FindingId::AdviceConstrained,
                Severity::Warning,
                format!("A pod with this advice would be rejected: {rejection}."),
            );
        }
    }
}
