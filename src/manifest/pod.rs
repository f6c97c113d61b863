//! The pod that an object describes: its containers, their resources and probes.

use crate::model::kind::WorkloadKind;
use crate::sizing::quota::Pods;

use anyhow::Result;

use serde_json::{Value, json};

use super::path::{Change, Path, Step};
use crate::model::json::{amount, list, pod_template, read_resources, text, word};
use crate::model::resources::Qos;
use crate::model::resources::{Resources, Role};
use crate::model::schedule::{ANNOTATION_PREFIX, Schedule};
use crate::policy::admission::PodShape;

pub struct Template<'a> {
    object: &'a Value,
    /// To the mapping with the pod's `metadata` and `spec`.
    pub path: Path,
}

pub struct Container<'a> {
    pub name: String,
    pub role: Role,
    pub path: Path,
    pub value: &'a Value,
}

impl<'a> Template<'a> {
    pub fn of(object: &'a Value) -> Option<Self> {
        let template = Self {
            object,
            path: Path::dotted(&pod_template(word(&object["kind"])).join(".")),
        };
        (!template.containers().is_empty()).then_some(template)
    }

    pub fn metadata(&self) -> &'a Value {
        &self.path.of(self.object)["metadata"]
    }

    pub fn spec(&self) -> &'a Value {
        &self.path.of(self.object)["spec"]
    }

    /// Init containers first, in their order.
    pub fn containers(&self) -> Vec<Container<'a>> {
        let each = |key: &'static str| {
            list(&self.spec()[key]).iter().filter_map(move |value| {
                let role = match (key, word(&value["restartPolicy"])) {
                    ("containers", _) => Role::App,
                    (_, "Always") => Role::Sidecar,
                    _ => Role::Init,
                };
                let name = text(&value["name"])?;
                Some(Container {
                    path: self
                        .path
                        .key("spec")
                        .key(key)
                        .then(Step::Named(name.clone())),
                    name,
                    role,
                    value,
                })
            })
        };
        each("initContainers").chain(each("containers")).collect()
    }

    pub fn shape(&self) -> Result<PodShape> {
        let spec = self.spec();
        let containers = self.containers().into_iter().map(|container| {
            Ok((
                container.role,
                read_resources(&container.value["resources"])?,
            ))
        });
        Ok(PodShape {
            containers: containers.collect::<Result<_>>()?,
            pod_level: read_resources(&spec["resources"])?,
            priority_class: text(&spec["priorityClassName"]),
            terminating: !spec["activeDeadlineSeconds"].is_null(),
            from_metrics: false,
        })
    }

    pub fn is_guaranteed(&self) -> bool {
        self.shape().is_ok_and(|shape| {
            crate::policy::admission::with_defaults(&Default::default(), &shape).qos()
                == Qos::Guaranteed
        })
    }

    /// Its pods cannot go to another node.
    pub fn is_bound_to_its_node(&self) -> bool {
        let spec = self.spec();
        WorkloadKind::from(word(&self.object["kind"])).is_bound_to_its_node()
            || spec["nodeName"].is_string()
            || spec["nodeSelector"]["kubernetes.io/hostname"].is_string()
    }

    pub fn schedule_path(&self, container: &str) -> Path {
        self.path
            .join("metadata.annotations")
            .key(&format!("{ANNOTATION_PREFIX}{container}"))
    }

    pub fn schedule(&self, container: &str) -> Result<Option<Schedule>> {
        self.schedule_path(container)
            .of(self.object)
            .as_str()
            .map(Schedule::parse)
            .transpose()
    }

    /// What a container has once any two-phase schedule has shrunk it.
    pub fn settled(&self, container: &str, written: Resources) -> Resources {
        self.schedule(container)
            .ok()
            .flatten()
            .map_or(written, |schedule| {
                schedule.apply(written, false, self.is_guaranteed())
            })
    }
}

/// How a workload replaces its pods, if it has a number of them. `running` beats the manifest's replicas.
pub fn rollout(object: &Value, running: Option<u32>) -> Option<Pods> {
    let (spec, strategy) = (&object["spec"], &object["spec"]["strategy"]);
    let written = || Some(amount(&spec["replicas"]).ok()?? as u32);
    let replicas = running.or_else(written).unwrap_or(1);
    let rolling = strategy.get("canary").unwrap_or(&strategy["rollingUpdate"]);
    // A number, or a share of the replicas.
    let pods = |key: &str, round: fn(f64) -> f64| {
        let setting = text(&rolling[key]).unwrap_or_else(|| "25%".to_owned());
        match setting.strip_suffix('%').map(str::parse::<f64>) {
            Some(percent) => round(f64::from(replicas) * percent.unwrap_or(0.0) / 100.0) as u32,
            None => setting.parse().unwrap_or(0),
        }
    };
    let (surge, unavailable) = match WorkloadKind::from(word(&object["kind"])) {
        WorkloadKind::StatefulSet => (0, 1),
        WorkloadKind::Deployment | WorkloadKind::Rollout => match word(&strategy["type"]) {
            "Recreate" => (0, replicas),
            _ if strategy["blueGreen"].is_object() => (replicas, 0),
            _ => (
                pods("maxSurge", f64::ceil),
                pods("maxUnavailable", f64::floor),
            ),
        },
        _ => return None,
    };
    Some(Pods {
        replicas,
        surge,
        unavailable: unavailable.min(replicas),
    })
}

pub const STARTUP_PROBE: &str = "startupProbe";

/// The probe that kills a container which boots too slowly.
#[derive(Clone, Copy)]
pub struct BootProbe {
    /// `startupProbe`, or without one `livenessProbe`.
    pub key: &'static str,
    delay: f64,
    period: f64,
    failures: f64,
}

impl BootProbe {
    pub fn of(container: &Value) -> Option<Self> {
        let key = ["startupProbe", "livenessProbe"]
            .into_iter()
            .find(|key| container[key].is_object())?;
        let setting = |name: &str, default| {
            amount(&container[key][name])
                .ok()
                .flatten()
                .filter(|value| *value > 0.0)
                .unwrap_or(default)
        };
        Some(Self {
            key,
            delay: setting("initialDelaySeconds", 0.0),
            period: setting("periodSeconds", 10.0),
            failures: setting("failureThreshold", 3.0),
        })
    }

    pub fn budget(&self) -> f64 {
        self.delay + self.failures * self.period
    }

    /// The `failureThreshold` of a startup probe that allows this long. The last failure does not wait out its period.
    fn failures_for(&self, seconds: f64) -> f64 {
        let delay = if self.key == STARTUP_PROBE {
            self.delay
        } else {
            0.0
        };
        ((seconds - delay) / self.period).ceil() + 1.0
    }

    /// A change to `container` that lets a boot of this length through: a wider startup probe, or one ahead of
    /// its liveness probe.
    pub fn widened(&self, container: &Value, seconds: f64) -> Change {
        let (path, failures) = (
            Path::dotted(STARTUP_PROBE),
            json!(self.failures_for(seconds) as u32),
        );
        if self.key == STARTUP_PROBE {
            return (path.key("failureThreshold"), Some(failures));
        }
        let mut probe = json!({});
        for key in ["httpGet", "tcpSocket", "grpc", "exec", "timeoutSeconds"] {
            if let Some(value) = container[self.key].get(key) {
                probe[key] = value.clone();
            }
        }
        probe["periodSeconds"] = json!(self.period as u32);
        probe["failureThreshold"] = failures;
        (path, Some(probe))
    }

    /// The change that would let a boot of this length through.
    pub fn remedy(&self, seconds: f64) -> String {
        match self.key {
            "startupProbe" => format!(
                "Set its failureThreshold to {}.",
                ((seconds - self.delay) / self.period).ceil()
            ),
            _ => format!(
                "Add a startupProbe with periodSeconds {} and failureThreshold {}.",
                self.period,
                (seconds / self.period).ceil()
            ),
        }
    }
}
