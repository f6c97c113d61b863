//! What the API server does to a pod's resources: defaults them, then admits or rejects the pod.

use crate::model::kind::WorkloadKind;
use crate::model::policy::{Bounds, Policy, Quota, Rule, Scope};
use crate::model::resources::{Field, Qos, Resource, Resources, Role, pod_total};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodShape {
    /// Init containers in their declared order.
    pub containers: Vec<(Role, Resources)>,
    /// `spec.resources`.
    pub pod_level: Resources,
    pub priority_class: Option<String>,
    /// It sets `activeDeadlineSeconds`; from metrics, it may.
    pub terminating: bool,
    /// It comes from metrics, which show neither a priority class nor a deadline.
    pub from_metrics: bool,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{by} {reason}")]
pub struct Rejection {
    /// The object in the way.
    pub by: String,
    pub reason: String,
}

/// The API server compares in thousandths.
fn exceeds(value: f64, bound: f64) -> bool {
    (value * 1000.0).round() > (bound * 1000.0).round()
}

fn ensure(holds: bool, reason: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(reason()) }
}

impl PodShape {
    pub fn of(containers: impl IntoIterator<Item = (Role, Resources)>) -> Self {
        Self {
            containers: containers.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Metrics do not show the order of init containers, so sidecars are taken to come first, which charges the most.
    pub fn measured(
        kind: &WorkloadKind,
        containers: impl IntoIterator<Item = (Role, Resources)>,
    ) -> Self {
        let mut pod = Self::of(containers);
        pod.containers.sort_by_key(|container| container.0);
        Self {
            terminating: !kind.keeps_running(),
            from_metrics: true,
            ..pod
        }
    }

    /// `None` when nothing sets the field.
    pub fn total(&self, field: Field) -> Option<f64> {
        let any = self
            .containers
            .iter()
            .any(|(_, resources)| resources[field].is_some());
        self.pod_level[field].or_else(|| {
            any.then(|| {
                pod_total(
                    self.containers
                        .iter()
                        .map(|(role, resources)| (*role, resources[field])),
                )
            })
        })
    }

    pub fn has_pod_level(&self) -> bool {
        self.pod_level != Resources::default()
    }

    pub fn qos(&self) -> Qos {
        if self.has_pod_level() {
            Qos::of([self.pod_level])
        } else {
            Qos::of(self.containers.iter().map(|container| container.1))
        }
    }
}

/// The pod as it is stored, or why it is not.
pub fn admit(policy: &Policy, pod: &PodShape) -> Result<PodShape, Rejection> {
    let pod = with_defaults(policy, pod);
    let by = |by: String| move |reason| Rejection { by, reason };
    validate(&pod).map_err(by("the API server".to_owned()))?;
    for range in &policy.limit_ranges {
        range
            .bounds
            .iter()
            .try_for_each(|bounds| check_range(bounds, &pod))
            .map_err(by(format!("LimitRange {}", range.name)))?;
    }
    for rule in &policy.rules {
        check_rule(rule, &pod).map_err(by(rule.object.clone()))?;
    }
    for quota in policy.quotas.iter().filter(|quota| covers(quota, &pod)) {
        check_quota(quota, &pod).map_err(by(format!("ResourceQuota {}", quota.name)))?;
    }
    Ok(pod)
}

pub fn with_defaults(policy: &Policy, pod: &PodShape) -> PodShape {
    let mut pod = pod.clone();
    for (_, resources) in &mut pod.containers {
        for resource in Resource::ALL {
            resources[resource.request()] =
                resources[resource.request()].or(resources[resource.limit()]);
        }
        // Across LimitRanges the first default wins; within one, the last.
        let all = policy
            .limit_ranges
            .iter()
            .flat_map(|range| range.bounds.iter().rev());
        for bounds in all
            .filter(|bounds| !bounds.per_pod)
            .map(|bounds| bounds.completed())
        {
            let (request, limit) = (bounds.resource.request(), bounds.resource.limit());
            resources[limit] = resources[limit].or(bounds.default_limit);
            resources[request] = resources[request].or(bounds.default_request);
        }
    }
    pod
}

fn validate(pod: &PodShape) -> Result<(), String> {
    let containers = PodShape {
        pod_level: Resources::default(),
        ..pod.clone()
    };
    for resource in Resource::ALL {
        let (request, limit, show) = (resource.request(), resource.limit(), |value| {
            resource.readable(value)
        });
        for (_, resources) in &pod.containers {
            if let Some((request, limit)) = resources[request].zip(resources[limit]) {
                ensure(!exceeds(request, limit), || {
                    format!(
                        "refuses a {} request of {} above its limit of {}",
                        resource.title(),
                        show(request),
                        show(limit)
                    )
                })?;
            }
            if let Some((own, whole)) = resources[limit].zip(pod.pod_level[limit]) {
                ensure(!exceeds(own, whole), || {
                    format!(
                        "refuses a {} of {} above the pod-level {}",
                        limit.title(),
                        show(own),
                        show(whole)
                    )
                })?;
            }
        }
        if let Some((sum, whole)) = containers
            .total(request)
            .zip(pod.pod_level[request].or(pod.pod_level[limit]))
        {
            ensure(!exceeds(sum, whole), || {
                format!(
                    "refuses {}s of {} in all above the pod-level {}",
                    request.title(),
                    show(sum),
                    show(whole)
                )
            })?;
        }
    }
    Ok(())
}

fn check_range(bounds: &Bounds, pod: &PodShape) -> Result<(), String> {
    let (resource, show) = (bounds.resource, |value| bounds.resource.readable(value));
    let (name, unit) = (
        resource.title(),
        if bounds.per_pod { "pod" } else { "container" },
    );
    let subjects = match bounds.per_pod {
        true => vec![Resources::from_fn(|field| pod.total(field))],
        false => pod.containers.iter().map(|container| container.1).collect(),
    };
    for resources in subjects {
        let (request, limit) = (resources[resource.request()], resources[resource.limit()]);
        if let Some(min) = bounds.min {
            let holds = request.is_some_and(|request| !exceeds(min, request))
                && limit.is_none_or(|limit| !exceeds(min, limit));
            ensure(holds, || {
                format!("requires at least {} of {name} per {unit}", show(min))
            })?;
        }
        if let Some(max) = bounds.max {
            let holds = limit.is_some_and(|limit| !exceeds(limit, max))
                && request.is_none_or(|request| !exceeds(request, max));
            ensure(holds, || {
                format!(
                    "requires a {name} limit of at most {} per {unit}",
                    show(max)
                )
            })?;
        }
        if let Some(ratio) = bounds.max_ratio {
            ensure(within_ratio(request, limit, ratio), || {
                format!("requires a {name} limit of at most {ratio} times the request per {unit}")
            })?;
        }
    }
    Ok(())
}

fn within_ratio(request: Option<f64>, limit: Option<f64>, ratio: f64) -> bool {
    request.zip(limit).is_some_and(|(request, limit)| {
        request > 0.0 && limit > 0.0 && limit / request <= ratio + 1e-9
    })
}

fn check_rule(Rule { demands, .. }: &Rule, pod: &PodShape) -> Result<(), String> {
    for (_, resources) in &pod.containers {
        ensure(
            !demands.forbids_cpu_limit || resources.cpu_limit_cores.is_none(),
            || "forbids a CPU limit".to_owned(),
        )?;
        for field in Field::ALL {
            let (value, min, max) = (resources[field], demands.min[field], demands.max[field]);
            ensure(
                value.is_some() || !demands.required.contains(&field),
                || format!("requires a {}", field.title()),
            )?;
            ensure(
                !min.zip(value)
                    .is_some_and(|(min, value)| exceeds(min, value)),
                || {
                    format!(
                        "requires a {} of at least {}",
                        field.title(),
                        field.readable(min)
                    )
                },
            )?;
            ensure(
                !max.zip(value)
                    .is_some_and(|(max, value)| exceeds(value, max)),
                || {
                    format!(
                        "allows a {} of at most {}",
                        field.title(),
                        field.readable(max)
                    )
                },
            )?;
        }
        for (resource, ratio) in Resource::ALL
            .into_iter()
            .filter_map(|resource| Some((resource, demands.max_ratio(resource)?)))
        {
            let (request, limit) = (resources[resource.request()], resources[resource.limit()]);
            ensure(
                limit.is_none() || within_ratio(request, limit, ratio),
                || {
                    format!(
                        "allows a {} limit of at most {ratio} times the request",
                        resource.title()
                    )
                },
            )?;
        }
    }
    Ok(())
}

/// Where a scope cannot be judged, a pod counts as covered, unless the quota would have refused it.
pub fn covers(quota: &Quota, pod: &PodShape) -> bool {
    let could_be_covered = || {
        let mut counted = Field::ALL
            .into_iter()
            .filter(|field| quota.hard[*field].is_some());
        counted.all(|field| pod.containers.iter().all(|(_, own)| own[field].is_some()))
    };
    let matches = |scope: &Scope| {
        let is_listed = pod
            .priority_class
            .as_ref()
            .is_some_and(|class| scope.values.contains(class));
        match (scope.name.as_str(), scope.operator.as_str()) {
            ("PriorityClass", _) if pod.from_metrics => could_be_covered(),
            ("Terminating" | "NotTerminating", _) if pod.from_metrics && pod.terminating => {
                could_be_covered()
            }
            ("Terminating", _) => pod.terminating,
            ("NotTerminating", _) => !pod.terminating,
            ("BestEffort", _) => pod.qos() == Qos::BestEffort,
            ("NotBestEffort", _) => pod.qos() != Qos::BestEffort,
            ("PriorityClass", "In") => is_listed,
            ("PriorityClass", "NotIn") => !is_listed,
            ("PriorityClass", "DoesNotExist") => pod.priority_class.is_none(),
            ("PriorityClass", _) => pod.priority_class.is_some(),
            _ => false,
        }
    };
    quota.scopes.iter().all(matches)
}

/// The policy without the quotas that do not cover the pod.
pub fn for_pod(policy: &Policy, pod: &PodShape) -> Policy {
    let mut policy = policy.clone();
    policy.quotas.retain(|quota| covers(quota, pod));
    policy
}

fn check_quota(quota: &Quota, pod: &PodShape) -> Result<(), String> {
    for (field, hard) in Field::ALL
        .into_iter()
        .filter_map(|field| Some((field, quota.hard[field]?)))
    {
        let is_set = pod.has_pod_level()
            || pod
                .containers
                .iter()
                .all(|(_, resources)| resources[field].is_some());
        ensure(is_set, || {
            format!(
                "counts {}, so every container needs a {}",
                field.key(),
                field.title()
            )
        })?;
        let (wanted, used) = (
            pod.total(field).unwrap_or(0.0),
            quota.used[field].unwrap_or(0.0),
        );
        let show = |value| field.resource().readable(value);
        ensure(wanted == 0.0 || !exceeds(used + wanted, hard), || {
            format!(
                "has {} of {} left, and the pod needs {}",
                show((hard - used).max(0.0)),
                field.key(),
                show(wanted)
            )
        })?;
    }
    Ok(())
}
