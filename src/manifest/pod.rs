//! The pod that an object describes: its containers, their resources, probes and JVM options.

use crate::model::kind::WorkloadKind;
use crate::sizing::quota::Pods;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use serde_json::Value;

use super::path::{Path, Step};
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

/// The probe that kills a container which boots too slowly.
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

/// What a manifest says about a JVM's heap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JvmOptions {
    pub max_heap: Option<f64>,
    pub initial_heap: Option<f64>,
    /// Of the memory limit, from 0 to 1.
    pub max_share: Option<f64>,
    pub sets_processor_count: bool,
    /// Some options come from a ConfigMap or a Secret.
    pub is_partial: bool,
}

impl JvmOptions {
    /// From a container, or from the Helm values around a `resources` block. `None` when nothing says JVM.
    pub fn of(settings: &Value) -> Option<Self> {
        static OPTION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?:^|[\s'\x22=])(?:-(Xmx|Xms|XX:MaxHeapSize=|XX:MaxRAMPercentage=)([0-9.]+)([kKmMgGtT]?)|-XX:([+-]?\w+)|-(jar|javaagent)\b)").expect("the pattern is valid")
        });
        let is_for_jvm = |variable: &&Value| {
            ["JAVA_", "JVM_", "JDK_", "CATALINA_"]
                .iter()
                .any(|part| word(&variable["name"]).contains(part))
        };
        let variables = || list(&settings["env"]).iter();
        // Later options win: the JVM reads JAVA_TOOL_OPTIONS, then its command line, then _JAVA_OPTIONS.
        let mut texts: Vec<(u8, &str)> = variables()
            .map(|variable| {
                (
                    match word(&variable["name"]) {
                        "JAVA_TOOL_OPTIONS" => 0,
                        "_JAVA_OPTIONS" => 3,
                        _ => 1,
                    },
                    word(&variable["value"]),
                )
            })
            .collect();
        let others = settings
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| *key != "name" && *key != "image");
        texts.extend(
            others
                .flat_map(|(_, value)| {
                    [value]
                        .into_iter()
                        .chain(list(value))
                        .chain(value.as_object().into_iter().flat_map(|map| map.values()))
                })
                .filter_map(Value::as_str)
                .map(|text| (2, text)),
        );
        texts.sort_by_key(|text| text.0);

        let runs_java = list(&settings["command"])
            .iter()
            .any(|part| word(part).rsplit('/').next() == Some("java"));
        let mut found =
            (runs_java || variables().any(|variable| is_for_jvm(&variable))).then(Self::default);
        for option in texts
            .iter()
            .flat_map(|(_, text)| OPTION.captures_iter(text))
        {
            let (found, part) = (found.get_or_insert_default(), |index| {
                option.get(index).map_or_default(|part| part.as_str())
            });
            let number = part(2).parse::<f64>().ok();
            let power = part(3)
                .chars()
                .next()
                .and_then(|unit| "kmgt".find(unit.to_ascii_lowercase()))
                .map_or(0, |index| index as i32 + 1);
            match part(1) {
                "Xmx" | "XX:MaxHeapSize=" => {
                    found.max_heap = number.map(|number| number * 1024f64.powi(power))
                }
                "Xms" => found.initial_heap = number.map(|number| number * 1024f64.powi(power)),
                "XX:MaxRAMPercentage=" => found.max_share = number.map(|percent| percent / 100.0),
                _ => found.sets_processor_count |= part(4) == "ActiveProcessorCount",
            }
        }
        found.map(|options| Self {
            is_partial: variables()
                .filter(is_for_jvm)
                .any(|variable| variable["value"].is_null()),
            ..options
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::quantity::{GI, MI};

    #[test]
    fn the_command_line_beats_java_tool_options() {
        let container = json!({
            "command": ["java", "-Xmx2G", "-jar", "app.jar"],
            "env": [{"name": "JAVA_TOOL_OPTIONS", "value": "-Xms256m -Xmx512m -XX:MaxRAMPercentage=62.5 -XX:ActiveProcessorCount=2"}],
        });
        let expected = JvmOptions {
            max_heap: Some(2.0 * GI),
            initial_heap: Some(256.0 * MI),
            max_share: Some(0.625),
            sets_processor_count: true,
            is_partial: false,
        };
        assert_eq!(JvmOptions::of(&container), Some(expected));
        assert_eq!(
            JvmOptions::of(&json!({"esJavaOpts": "-Xmx1g"}))
                .unwrap()
                .max_heap,
            Some(GI)
        );
        assert_eq!(
            JvmOptions::of(&json!({"command": ["node", "--max-old-space-size=512"]})),
            None
        );
    }
}
