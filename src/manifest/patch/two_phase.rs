//! The manifests that give a container one size to boot with and another to run with.

use serde_json::{Value, json};

use super::decision::differs;
use crate::manifest::path::{Change, Path, Step};
use crate::manifest::pod::{Container, Template};
use crate::model::advice::{Advice, TwoPhase};
use crate::model::json::list;
use crate::model::quantity;
use crate::model::resources::{Resource, Resources, Role};
use crate::model::schedule::{LABEL, Schedule};

/// A StartupCPUBoost's clock starts at scheduling, so it must cover the image pull too.
const IMAGE_PULL_SECONDS: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Mode {
    /// Startup values in the template, shrunk in place by `bootfit controller`
    Controller,
    /// Steady values, and a VerticalPodAutoscaler with startupBoost
    Vpa,
    /// Steady values, and a StartupCPUBoost for kube-startup-cpu-boost
    CpuBoost,
}

/// The schedule for a container that will settle at `steady`. One that exists stays, even when no start was
/// measured this week, and stays as it is unless something moves past the threshold.
pub fn schedule(
    advice: &Advice,
    container: &Value,
    steady: &Resources,
    old: Option<Schedule>,
    guaranteed: bool,
    threshold: f64,
) -> Option<Schedule> {
    let offered = advice
        .startup_size()
        .map(|size| [size.cpu_request_cores, size.memory_request_bytes as f64]);
    let pair = |resource: Resource| {
        let (index, request) = (resource as usize, steady[resource.request()]?);
        let earlier = old.and_then(|old| old.requests[index]).map(|pair| pair.0);
        let is_offered =
            |value: &f64| Some(*value) > advice.after_boot(guaranteed)[resource.request()];
        let startup = match (
            offered.map(|offered| offered[index]).filter(is_offered),
            earlier,
        ) {
            (Some(offered), Some(earlier)) if !differs(resource, earlier, offered, threshold) => {
                earlier
            }
            (offered, earlier) => offered.or(earlier)?,
        };
        // Just under the limit: requests equal to limits would make the pod Guaranteed, which no resize may undo.
        let ceiling = steady[resource.limit()]
            .filter(|_| !guaranteed)
            .map_or(f64::MAX, |limit| {
                if resource == Resource::Cpu {
                    resource.round_down(limit - 0.001)
                } else {
                    limit
                }
            });
        Some((startup.min(ceiling), request))
            .filter(|(startup, steady)| {
                startup > steady && !(guaranteed && resource == Resource::Memory)
            })
            .filter(|_| !restarts_on_resize(container, resource))
    };
    let requests = Resource::ALL.map(pair);
    let settle = advice.startup_size().map(|size| size.seconds);
    if let Some(old) = old.filter(|old| {
        old.requests == requests
            && settle.is_none_or(|settle| {
                (settle - old.settle).abs() <= (2.0 * threshold * old.settle).max(5.0)
            })
    }) {
        return Some(old);
    }
    let cpu_peak = advice
        .steady
        .and_then(|steady| steady.cpu_peak_cores)
        .map(|peak| Resource::Cpu.round_up(peak))
        .filter(|_| guaranteed);
    (requests != [None; 2]).then_some(Schedule {
        settle: settle.or(old.map(|old| old.settle))?,
        requests,
        cpu_peak,
    })
}

/// Whether the container's manifest asks for a restart when this resource is resized.
pub fn restarts_on_resize(container: &Value, resource: Resource) -> bool {
    let mut policies = list(&container["resizePolicy"]).iter();
    policies.any(|policy| {
        policy["resourceName"] == resource.name() && policy["restartPolicy"] == "RestartContainer"
    })
}

/// The label, annotation and resize policy that hand a container to the controller. A policy of its own stays.
pub fn for_controller(
    template: &Template,
    container: &Container,
    schedule: Option<Schedule>,
) -> Vec<Change> {
    let annotation = (
        template.schedule_path(&container.name),
        schedule.map(|schedule| schedule.to_string().into()),
    );
    if schedule.is_none() {
        return vec![annotation];
    }
    let mut changes = vec![
        (
            template.path.join("metadata.labels").key(LABEL),
            Some("true".into()),
        ),
        annotation,
    ];
    if container.value["resizePolicy"].is_null() {
        let policy = |resource: Resource| json!({"resourceName": resource.name(), "restartPolicy": "NotRequired"});
        changes.push((
            container.path.key("resizePolicy"),
            Some(Resource::ALL.map(policy).to_vec().into()),
        ));
    }
    changes
}

/// A container that gets more CPU while it boots.
pub struct Boost<'a> {
    pub advice: &'a Advice,
    pub size: TwoPhase,
    pub steady_cores: f64,
    pub startup_cores: f64,
}

impl<'a> Boost<'a> {
    /// `Err` says why this mode cannot boost it; `None` means that there is nothing to gain.
    pub fn new(
        advice: &'a Advice,
        steady: &Resources,
        mode: Mode,
        guaranteed: bool,
        limit_is_forced: bool,
    ) -> Option<Result<Self, &'static str>> {
        let (size, steady_cores) = (advice.startup_size()?, steady.cpu_request_cores?);
        let startup_cores = size.cpu_request_cores.min(
            steady
                .cpu_limit_cores
                .filter(|_| !guaranteed)
                .map_or(f64::MAX, |limit| limit - 0.001),
        );
        (guaranteed || startup_cores > steady_cores.max(size.steady_cpu_request_cores)).then_some(match () {
            () if guaranteed => {
                Err("a restarted container gets no boost, and in a Guaranteed pod would boot under the steady limit")
            }
            () if advice.role != Role::App => Err("it does not boost sidecars"),
            () if mode == Mode::CpuBoost && limit_is_forced => {
                Err("kube-startup-cpu-boost drops CPU limits during a boost, and this namespace requires one")
            }
            () => Ok(Self { advice, size, steady_cores, startup_cores }),
        })
    }
}

/// The boosting object as it would be created.
pub fn skeleton(mode: Mode, workload: &Value, name: &str, template: &Template) -> Value {
    match mode {
        Mode::CpuBoost => {
            let selector = Some(&workload["spec"]["selector"])
                .filter(|selector| selector["matchLabels"].is_object())
                .cloned();
            json!({"apiVersion": "autoscaling.x-k8s.io/v1alpha1", "kind": "StartupCPUBoost", "metadata": {}, "selector": selector.unwrap_or(json!({"matchLabels": template.metadata()["labels"]}))})
        }
        _ => json!({
            "apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": {},
            "spec": {"targetRef": {"apiVersion": workload["apiVersion"], "kind": workload["kind"], "name": name}, "updatePolicy": {"updateMode": "Off"}},
        }),
    }
}

/// A VPA passes over a container whose policy is off, boost and all.
pub fn is_turned_off(vpa: &Value, container: &str) -> bool {
    let policies = list(&vpa["spec"]["resourcePolicy"]["containerPolicies"]);
    let policy = [container, "*"].into_iter().find_map(|name| {
        policies
            .iter()
            .find(|policy| policy["containerName"] == name)
    });
    policy.is_some_and(|policy| policy["mode"] == "Off")
}

/// Fills the measured values into a boosting object, new or existing. `before_start` is what init containers take.
pub fn fill(
    mode: Mode,
    object: &Value,
    boosts: &[Boost],
    before_start: f64,
    threshold: f64,
) -> Vec<Change> {
    let policies = Path::dotted("spec.resourcePolicy.containerPolicies");
    let (existing, mut changes, mut added) = (list(policies.of(object)), Vec::new(), 0);
    let number = |path: &Path| crate::model::json::amount(path.of(object)).ok().flatten();
    let is_close = |path: &Path, seconds: f64| {
        number(path).is_some_and(|old| (seconds - old).abs() <= (2.0 * threshold * old).max(5.0))
    };
    for boost in boosts {
        let name = boost.advice.container.as_str();
        let position = existing.iter().position(|policy| {
            policy["containerName"] == name || policy["matchContainers"]["value"] == name
        });
        let policy = policies.then(Step::Index(position.unwrap_or(existing.len() + added)));
        added += usize::from(position.is_none());
        if mode == Mode::CpuBoost {
            let requests = policy.join("fixedResources.requests");
            changes.extend(position.is_none().then(|| {
                (
                    policy.key("matchContainers"),
                    Some(json!({"type": "ExactName", "value": name})),
                )
            }));
            if number(&requests).is_none_or(|old| {
                differs(Resource::Cpu, old, boost.startup_cores, threshold)
                    || old <= boost.steady_cores
            }) {
                changes.extend([
                    (requests, Some(quantity::cpu(boost.startup_cores).into())),
                    (policy.key("percentageIncrease"), None),
                ]);
            }
            continue;
        }
        if position.is_none() {
            // A container's policy replaces the wildcard's, so it starts as a copy of it.
            let mut own = existing
                .iter()
                .find(|policy| policy["containerName"] == "*")
                .cloned()
                .unwrap_or(json!({}));
            own["containerName"] = name.into();
            changes.push((policy.clone(), Some(own)));
        }
        // Otherwise the limit is multiplied too, past any LimitRange or quota.
        if policy.of(object)["controlledValues"] != "RequestsOnly" {
            changes.push((policy.key("controlledValues"), Some("RequestsOnly".into())));
        }
        let (cpu, extra, seconds) = (
            policy.join("startupBoost.cpu"),
            boost.startup_cores - boost.steady_cores,
            boost.size.seconds_after_ready,
        );
        if number(&cpu.key("quantity"))
            .is_none_or(|old| differs(Resource::Cpu, old, extra, threshold))
            || !is_close(&cpu.key("durationSeconds"), seconds)
        {
            changes.push((
                cpu,
                Some(json!({"type": "Quantity", "quantity": quantity::cpu(extra), "durationSeconds": seconds as i64})),
            ));
        }
    }
    let seconds = (IMAGE_PULL_SECONDS
        + before_start
        + boosts
            .iter()
            .map(|boost| boost.size.seconds)
            .fold(0.0, f64::max))
    .ceil();
    if mode == Mode::CpuBoost
        && !is_close(
            &Path::dotted("spec.durationPolicy.fixedDuration.value"),
            seconds,
        )
    {
        changes.push((
            Path::dotted("spec.durationPolicy"),
            Some(json!({"fixedDuration": {"unit": "Seconds", "value": seconds as i64}})),
        ));
    }
    changes
}
