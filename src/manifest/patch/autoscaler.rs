//! The utilisation targets that must move with a request.

use serde_json::{Value, json};

use crate::manifest::path::{Change, Path, Step};
use crate::model::json::{amount, list, text, word};
use crate::model::resources::Resource;

/// What Kubernetes gives an autoscaler that names no metric.
const DEFAULT_CPU_PERCENT: f64 = 80.0;

pub struct Target {
    pub object: usize,
    pub resource: Resource,
    pub container: Option<String>,
    pub percent: f64,
    pub path: Path,
    spelling: Spelling,
}

enum Spelling {
    Number,
    Text,
    /// The whole `metrics` list has to be written.
    Implied,
}

impl Target {
    fn at(
        object: usize,
        value: &Value,
        path: Path,
        resource: &str,
        container: &Value,
    ) -> Option<Self> {
        let (percent, spelling) = (
            amount(path.of(value)).ok()??,
            if path.of(value).is_string() {
                Spelling::Text
            } else {
                Spelling::Number
            },
        );
        Some(Self {
            object,
            resource: Resource::named(resource)?,
            container: text(container),
            percent,
            path,
            spelling,
        })
    }

    /// Those of a HorizontalPodAutoscaler of any version, or of a KEDA ScaledObject.
    pub fn of_autoscaler(object: usize, value: &Value) -> Vec<Self> {
        let each = |key: &'static str| {
            list(&value["spec"][key])
                .iter()
                .enumerate()
                .map(move |(index, item)| {
                    (Path::dotted("spec").key(key).then(Step::Index(index)), item)
                })
        };
        let mut targets = Vec::new();
        for (path, metric) in each("metrics") {
            for (source, key) in ["resource", "containerResource"]
                .into_iter()
                .flat_map(|source| {
                    ["target.averageUtilization", "targetAverageUtilization"]
                        .map(|key| (source, key))
                })
            {
                targets.extend(Self::at(
                    object,
                    value,
                    path.key(source).join(key),
                    word(&metric[source]["name"]),
                    &metric[source]["container"],
                ));
            }
        }
        for (path, trigger) in each("triggers").filter(|(_, trigger)| {
            trigger["metricType"] == "Utilization" || trigger["metadata"]["type"] == "Utilization"
        }) {
            targets.extend(Self::at(
                object,
                value,
                path.join("metadata.value"),
                word(&trigger["type"]),
                &trigger["metadata"]["containerName"],
            ));
        }
        if value["kind"] == "HorizontalPodAutoscaler" && list(&value["spec"]["metrics"]).is_empty()
        {
            let first_version = Path::dotted("spec.targetCPUUtilizationPercentage");
            let (path, spelling) = if value["apiVersion"] == "autoscaling/v1" {
                (first_version.clone(), Spelling::Number)
            } else {
                (Path::dotted("spec.metrics"), Spelling::Implied)
            };
            let implied = Self {
                object,
                resource: Resource::Cpu,
                container: None,
                percent: DEFAULT_CPU_PERCENT,
                path,
                spelling,
            };
            targets.push(
                Self::at(object, value, first_version, "cpu", &Value::Null).unwrap_or(implied),
            );
        }
        targets
    }

    /// Those beside a `resources` block in Helm values, as `helm create` and Bitnami's charts spell them.
    /// A target that the values turn on but leave to the chart is `Err` with its resource.
    pub fn of_values(
        object: usize,
        value: &Value,
        block: &Path,
        defaults: &Value,
    ) -> Vec<Result<Self, Resource>> {
        let path = block.parent().key("autoscaling");
        let setting = |key: &str| {
            Some(&path.of(value)[key])
                .filter(|own| !own.is_null())
                .unwrap_or(&defaults["autoscaling"][key])
        };
        if *setting("enabled") != true {
            return Vec::new();
        }
        let keys = [
            ("cpu", "targetCPUUtilizationPercentage"),
            ("cpu", "targetCPU"),
            ("memory", "targetMemoryUtilizationPercentage"),
            ("memory", "targetMemory"),
        ];
        let target = |(resource, key): (&str, &str)| {
            Some(Ok(Self {
                object,
                resource: Resource::named(resource)?,
                container: None,
                percent: amount(setting(key)).ok()??,
                path: path.key(key),
                spelling: Spelling::Number,
            }))
        };
        let found: Vec<_> = keys.into_iter().filter_map(target).collect();
        if found.is_empty() {
            vec![Err(Resource::Cpu)]
        } else {
            found
        }
    }

    pub fn change(&self, percent: f64) -> Change {
        let whole = percent as i64;
        let value = match self.spelling {
            Spelling::Number => json!(whole),
            Spelling::Text => json!(whole.to_string()),
            Spelling::Implied => {
                json!([{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": whole}}}])
            }
        };
        (self.path.clone(), Some(value))
    }
}
