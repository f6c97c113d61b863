//! What to do with a pod now. Everything comes from the pod itself, so the controller keeps no state.

use serde_json::{Value, json};

use super::pod::{Container, ContainerStatus, Pod, Terminated};
use crate::model::resources::Qos;
use crate::model::resources::{Field, Resource, Resources, Role};
use crate::model::schedule::{ANNOTATION_PREFIX, Schedule};
use crate::policy::admission::PodShape;

/// A container still not Ready this long after it should have settled gets a warning.
const PATIENCE_SECONDS: f64 = 600.0;
/// Readiness lost within this time of a start was lost to the restart.
const RESTART_SECONDS: f64 = 5.0;

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub resizes: Vec<Resize>,
    /// Seconds until the answer changes even if the pod does not.
    pub look_again: Option<f64>,
    /// An Event's reason and text.
    pub warning: Option<(&'static str, String)>,
}

#[derive(Debug, PartialEq)]
pub struct Resize {
    pub container: String,
    pub is_sidecar: bool,
    pub grows: bool,
    pub from: Resources,
    pub to: Resources,
}

impl Decision {
    fn leave(reason: &'static str, text: String) -> Self {
        Self {
            warning: Some((reason, text)),
            ..Self::default()
        }
    }

    fn look_again_in(&mut self, seconds: f64) {
        self.look_again = Some(
            self.look_again
                .map_or(seconds, |sooner| sooner.min(seconds)),
        );
    }

    /// The pod should have been shrunk by now, or cannot be.
    pub fn is_overdue(&self) -> bool {
        let is_left = self
            .warning
            .as_ref()
            .is_some_and(|(reason, _)| !reason.starts_with("Resize"));
        is_left || self.resizes.iter().any(|resize| !resize.grows)
    }

    /// A strategic merge patch that applies only to the version of the pod that was judged.
    pub fn patch(&self, pod: &Pod) -> Value {
        let mut spec = json!({});
        for (key, is_sidecar) in [("containers", false), ("initContainers", true)] {
            let item = |resize: &Resize| {
                let changed = Resources::from_fn(|field| {
                    resize.to[field].filter(|_| resize.to[field] != resize.from[field])
                });
                json!({"name": resize.container, "resources": crate::model::json::resources_block(&changed)})
            };
            let items: Vec<Value> = self
                .resizes
                .iter()
                .filter(|resize| resize.is_sidecar == is_sidecar)
                .map(item)
                .collect();
            if !items.is_empty() {
                spec[key] = items.into();
            }
        }
        json!({"metadata": {"resourceVersion": pod.metadata.resource_version}, "spec": spec})
    }
}

pub fn decide(pod: &Pod, now: f64) -> Decision {
    let mut decision = Decision::default();
    if pod.metadata.deletion_timestamp.is_some()
        || matches!(pod.status.phase.as_str(), "Succeeded" | "Failed")
    {
        return decision;
    }
    let inits = pod.spec.init_containers.iter().map(|container| {
        (
            if container.restart_policy == "Always" {
                Role::Sidecar
            } else {
                Role::Init
            },
            container,
        )
    });
    let containers: Vec<(Role, &Container)> = inits
        .chain(
            pod.spec
                .containers
                .iter()
                .map(|container| (Role::App, container)),
        )
        .collect();
    let before = PodShape {
        pod_level: pod.spec.resources,
        ..PodShape::of(
            containers
                .iter()
                .map(|(role, container)| (*role, container.resources)),
        )
    };
    let mut after = before.clone();

    for (key, text) in pod.metadata.annotations.iter().flatten() {
        let Some(name) = key.strip_prefix(ANNOTATION_PREFIX) else {
            continue;
        };
        let Some(index) = containers
            .iter()
            .position(|(role, container)| container.name == name && *role != Role::Init)
        else {
            return Decision::leave(
                "MalformedAnnotation",
                format!("{key} names no running container of this pod, which is left alone"),
            );
        };
        let schedule = match Schedule::parse(text) {
            Ok(schedule) => schedule,
            Err(error) => {
                return Decision::leave(
                    "MalformedAnnotation",
                    format!("{key} cannot be read, so the pod is left alone: {error:#}"),
                );
            }
        };
        let (role, container) = containers[index];
        let status = pod
            .status
            .container_statuses
            .iter()
            .chain(&pod.status.init_container_statuses)
            .find(|status| status.name == name);
        let is_done = |status: &&ContainerStatus| {
            let restarts = |exit: &Terminated| {
                pod.spec.restart_policy != "Never"
                    && (pod.spec.restart_policy != "OnFailure" || exit.exit_code != 0)
            };
            role == Role::App
                && status
                    .state
                    .terminated
                    .as_ref()
                    .is_some_and(|exit| !restarts(exit))
        };
        let Some(grows) = status
            .filter(|status| !is_done(status))
            .and_then(|status| is_booting(pod, status, &schedule, now, &mut decision))
        else {
            continue;
        };
        let to = toward(container, &schedule, grows, before.qos() == Qos::Guaranteed);
        if to != container.resources {
            after.containers[index].1 = to;
            decision.resizes.push(Resize {
                container: name.to_owned(),
                is_sidecar: role == Role::Sidecar,
                grows,
                from: container.resources,
                to,
            });
        }
    }
    if after.qos() != before.qos() {
        return Decision::leave(
            "QosWouldChange",
            "the annotated sizes would change the pod's QoS class, so it is left alone".to_owned(),
        );
    }
    // Shrinking goes first and alone, since a quota can refuse growth. The changed pod is then judged again.
    if decision.resizes.iter().any(|resize| !resize.grows) {
        decision.resizes.retain(|resize| !resize.grows);
    }
    let pending = pod
        .status
        .conditions
        .iter()
        .find(|condition| condition.r#type == "PodResizePending" && condition.status == "True");
    decision.warning = decision.warning.take().or(pending.filter(|_| decision.resizes.is_empty()).map(|condition| {
        match condition.reason.as_str() {
            "Infeasible" => (
                "ResizeInfeasible",
                "the node can never fit the startup size, so the container boots at the size it has".to_owned(),
            ),
            _ => (
                "ResizeDeferred",
                "the node has no room for the startup size now; the kubelet will try again".to_owned(),
            ),
        }
    }));
    decision
}

/// `None` when the container should stay as it is.
fn is_booting(
    pod: &Pod,
    status: &ContainerStatus,
    schedule: &Schedule,
    now: f64,
    decision: &mut Decision,
) -> Option<bool> {
    // Between lives: grow now, so that the next boot has the room from its first moment.
    let Some(running) = &status.state.running else {
        return Some(true);
    };
    let started = running.started_at?.timestamp() as f64;
    let remaining = started + schedule.settle - now;
    if remaining > 0.0 {
        decision.look_again_in(remaining);
        return Some(true);
    } else if status.ready {
        return Some(false);
    }
    let ready = pod
        .status
        .conditions
        .iter()
        .find(|condition| condition.r#type == "Ready");
    let unready_since = ready
        .and_then(|condition| condition.last_transition_time)
        .map(|time| time.timestamp() as f64);
    // It has been Ready in this life, so this is a failing check and not a boot.
    if unready_since.is_some_and(|since| since > started + RESTART_SECONDS) {
        return None;
    }
    if remaining + PATIENCE_SECONDS > 0.0 {
        decision.look_again_in(remaining + PATIENCE_SECONDS);
    } else {
        decision.warning = Some((
            "NeverReady",
            format!(
                "{} has not turned Ready, so it keeps its startup size",
                status.name
            ),
        ));
    }
    (status.restart_count > 0).then_some(true)
}

/// Moves values only in the one direction, and none whose resize policy would restart the container.
fn toward(container: &Container, schedule: &Schedule, grows: bool, guaranteed: bool) -> Resources {
    let (now, target) = (
        container.resources,
        schedule.apply(container.resources, grows, guaranteed),
    );
    let would_restart = |resource: Resource| {
        container.resize_policy.iter().any(|policy| {
            policy.resource_name == resource.name() && policy.restart_policy == "RestartContainer"
        })
    };
    let moves = |field: Field| {
        now[field].is_some()
            && (target[field] > now[field]) == grows
            && !would_restart(field.resource())
    };
    Resources::from_fn(|field| {
        if moves(field) {
            target[field]
        } else {
            now[field]
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::quantity::MI;

    const SCHEDULE: &str = "settle=30s startup.cpu=1 steady.cpu=20m startup.memory=900Mi steady.memory=400Mi peak.cpu=25m";

    /// The container started at time 1000.
    fn pod(requests: [&str; 2], limits: Value, status: Value) -> Pod {
        let mut status = json!({"containerStatuses": [{"name": "app", "ready": true, "state": {"running": {"startedAt": "1970-01-01T00:16:40Z"}}}], "changes": status});
        let changes = status["changes"].take();
        json_patch::merge(&mut status["containerStatuses"][0], &changes);
        status["conditions"] = changes.get("conditions").cloned().unwrap_or(json!([]));
        let container = json!({"name": "app", "resources": {"requests": {"cpu": requests[0], "memory": requests[1]}, "limits": limits}});
        serde_json::from_value(json!({"metadata": {"annotations": {"two-phase.bootfit/app": SCHEDULE}}, "spec": {"containers": [container]}, "status": status})).unwrap()
    }

    fn cpu_after(pod: &Pod, now: f64) -> Option<f64> {
        decide(pod, now)
            .resizes
            .first()
            .and_then(|resize| resize.to.cpu_request_cores)
    }

    #[test]
    fn it_shrinks_only_once_ready_and_settled() {
        let large = |status| pod(["1", "900Mi"], json!({"memory": "1Gi"}), status);
        assert_eq!(
            decide(&large(json!({})), 1029.0),
            Decision {
                look_again: Some(1.0),
                ..Decision::default()
            }
        );
        assert_eq!(cpu_after(&large(json!({})), 1030.0), Some(0.02));
        assert_eq!(
            [1029.0, 1030.0].map(|now| decide(&large(json!({})), now).is_overdue()),
            [false, true]
        );
        assert_eq!(cpu_after(&large(json!({"ready": false})), 1100.0), None);
        assert_eq!(
            decide(&large(json!({"ready": false})), 1630.0)
                .warning
                .unwrap()
                .0,
            "NeverReady"
        );
    }

    #[test]
    fn a_restart_grows_it_but_a_failing_readiness_check_does_not() {
        let small = |status| pod(["20m", "400Mi"], json!({"memory": "1Gi"}), status);
        let unready_since = |time| json!({"ready": false, "restartCount": 1, "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": time}]});
        assert_eq!(
            cpu_after(
                &small(json!({"state": {"running": null, "waiting": {}}})),
                5000.0
            ),
            Some(1.0)
        );
        assert_eq!(
            cpu_after(&small(json!({"restartCount": 1})), 1010.0),
            Some(1.0)
        );
        assert_eq!(
            cpu_after(&small(unready_since("1970-01-01T00:16:39Z")), 1100.0),
            Some(1.0)
        );
        assert_eq!(
            cpu_after(&small(unready_since("1970-01-01T00:18:00Z")), 1100.0),
            None
        );
    }

    #[test]
    fn only_a_container_that_will_restart_is_grown() {
        for (policy, code, grows) in [
            ("Always", 0, true),
            ("OnFailure", 1, true),
            ("OnFailure", 0, false),
            ("Never", 1, false),
        ] {
            let mut ended = pod(
                ["20m", "400Mi"],
                json!({}),
                json!({"state": {"running": null, "terminated": {"exitCode": code}}}),
            );
            ended.spec.restart_policy = policy.to_owned();
            assert_eq!(
                cpu_after(&ended, 2000.0).is_some(),
                grows,
                "{policy} {code}"
            );
        }
    }

    #[test]
    fn a_shrink_does_not_wait_on_another_containers_growth() {
        let (mut both, mut other) = (
            pod(["1", "900Mi"], json!({}), json!({})),
            pod(
                ["20m", "400Mi"],
                json!({}),
                json!({"state": {"running": null}}),
            ),
        );
        (
            other.spec.containers[0].name,
            other.status.container_statuses[0].name,
        ) = ("other".into(), "other".into());
        both.spec.containers.append(&mut other.spec.containers);
        both.status
            .container_statuses
            .append(&mut other.status.container_statuses);
        both.metadata
            .annotations
            .as_mut()
            .unwrap()
            .insert("two-phase.bootfit/other".into(), SCHEDULE.into());
        let resizes = decide(&both, 2000.0).resizes;
        assert_eq!((resizes.len(), resizes[0].container.as_str()), (1, "app"));
    }

    #[test]
    fn an_infeasible_growth_is_reported_and_then_withdrawn() {
        let stuck = pod(
            ["1", "900Mi"],
            json!({}),
            json!({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}),
        );
        assert_eq!(
            decide(&stuck, 1010.0).warning.unwrap().0,
            "ResizeInfeasible"
        );
        assert_eq!(cpu_after(&stuck, 1030.0), Some(0.02));
    }

    #[test]
    fn nothing_that_would_restart_it_or_change_its_class() {
        let mut restarting = pod(["1", "900Mi"], json!({}), json!({}));
        restarting.spec.containers[0].resize_policy = serde_json::from_value(
            json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]),
        )
        .unwrap();
        assert_eq!(
            decide(&restarting, 2000.0).patch(&restarting)["spec"]["containers"][0]["resources"],
            json!({"requests": {"cpu": "20m"}})
        );
        let grown = decide(
            &pod(
                ["20m", "400Mi"],
                json!({"cpu": "1", "memory": "900Mi"}),
                json!({}),
            ),
            1000.0,
        );
        assert_eq!(
            (grown.resizes.len(), grown.warning.unwrap().0),
            (0, "QosWouldChange")
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn its_promises_hold_for_any_pod(cpu in 1u32..3000, memory in 1u32..2000, guaranteed: bool, ready: bool, now in 1000.0f64..1100.0) {
            let requests = [format!("{cpu}m"), format!("{memory}Mi")];
            let limits = if guaranteed { json!({"cpu": requests[0], "memory": requests[1]}) } else { json!({"cpu": "3", "memory": "2000Mi"}) };
            let mut pod = pod([&requests[0], &requests[1]], limits, json!({"ready": ready, "restartCount": 1}));
            for Resize { from, to, .. } in decide(&pod, now).resizes {
                prop_assert_eq!((to.memory_limit_bytes, to.is_guaranteed()), (from.memory_limit_bytes, guaranteed));
                prop_assert!(to.cpu_request_cores <= from.cpu_request_cores || to.cpu_request_cores <= Some(1.0));
                prop_assert!(to.memory_request_bytes <= from.memory_request_bytes || to.memory_request_bytes <= Some(900.0 * MI));
                prop_assert!(to.cpu_limit_cores >= Some(0.05));
                pod.spec.containers[0].resources = to;
            }
            prop_assert_eq!(decide(&pod, now).resizes, []);
        }
    }
}
