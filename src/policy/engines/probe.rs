//! Learns what a rule demands by asking it about made-up pods.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::model::json::{pod_template, resources_block};
use crate::model::policy::Demands;
use crate::model::quantity::{self, GI, MI};
use crate::model::resources::{Field, Resource, Resources};
use crate::model::stats;

/// The kinds that a rule can be probed with, and their plurals and groups.
pub const KINDS: [(&str, &str, &str); 7] = [
    ("Pod", "pods", "v1"),
    ("Deployment", "deployments", "apps/v1"),
    ("StatefulSet", "statefulsets", "apps/v1"),
    ("DaemonSet", "daemonsets", "apps/v1"),
    ("ReplicaSet", "replicasets", "apps/v1"),
    ("Job", "jobs", "batch/v1"),
    ("CronJob", "cronjobs", "batch/v1"),
];
/// By [`Resource`]: a value that no one would allow.
const HUGE: [f64; 2] = [4096.0, 16384.0 * GI];

/// Whether the rule admits an object; `Err` when it cannot be evaluated at all.
pub type Verdict = Result<bool, String>;

struct Prober<'a> {
    kind: &'a str,
    admits: &'a dyn Fn(&Value) -> Verdict,
}

fn object(kind: &str, resources: &Resources) -> Value {
    let mut block = resources_block(resources);
    // Other resources are given, so that a rule about them does not reject every probe.
    for section in ["requests", "limits"] {
        block[section]["ephemeral-storage"] = "1Gi".into();
    }
    let metadata = json!({"name": "probe", "namespace": "probe", "labels": {}, "annotations": {}});
    let one = |name| json!([{"name": name, "image": "registry.example/app:1", "resources": block}]);
    let pod = json!({"metadata": metadata, "spec": {"containers": one("app"), "initContainers": one("init")}});
    let mut object = pod_template(kind)
        .iter()
        .rev()
        .fold(pod, |inner, key| json!({*key: inner}));
    let version = KINDS
        .iter()
        .find(|known| known.0 == kind)
        .map_or("v1", |known| known.2);
    (object["kind"], object["apiVersion"], object["metadata"]) =
        (kind.into(), version.into(), metadata);
    object
}

/// `text` is the rule with its parameters: the quantities in it are where an admitted pod is likeliest.
pub fn demands(
    kind: &str,
    text: &str,
    admits: &dyn Fn(&Value) -> Verdict,
) -> Result<Demands, String> {
    let prober = Prober { kind, admits };
    let base = prober.baseline(text)?;
    let mut demands = Demands::default();
    for field in Field::ALL
        .into_iter()
        .filter(|field| base[*field].is_some())
    {
        demands
            .required
            .extend((!prober.asks(&base, &[(field, None)])?).then_some(field));
    }
    demands.forbids_cpu_limit = base.cpu_limit_cores.is_none();
    for resource in Resource::ALL {
        prober.bounds(&base, resource, &mut demands)?;
    }
    if demands == Demands::default() && (text.contains("cpu") || text.contains("memory")) {
        return Err(
            "it mentions CPU or memory but admits every probe pod, so it depends on something else"
                .to_owned(),
        );
    }
    static CPU_LIMIT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"limits[^a-z]{1,6}cpu|cpu[^a-z]+in [\w.]*limits|limits\)?":\{[^}]*cpu"#)
            .expect("the pattern is valid")
    });
    let bounds_it = demands
        .min
        .cpu_limit_cores
        .or(demands.max.cpu_limit_cores)
        .or(demands.max_cpu_ratio)
        .is_some();
    if CPU_LIMIT.is_match(text)
        && !(bounds_it || demands.forbids_cpu_limit || demands.required.contains(&Field::CpuLimit))
    {
        return Err(
            "it mentions a CPU limit that no probe pod needs, so it depends on something else"
                .to_owned(),
        );
    }
    Ok(demands)
}

impl Prober<'_> {
    fn asks(&self, base: &Resources, changes: &[(Field, Option<f64>)]) -> Verdict {
        let mut resources = *base;
        changes
            .iter()
            .for_each(|(field, value)| resources[*field] = *value);
        (self.admits)(&object(self.kind, &resources))
    }

    /// An admitted pod; with a CPU limit unless none is admitted with one.
    fn baseline(&self, text: &str) -> Result<Resources, String> {
        static QUANTITY: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\b[0-9]+(\.[0-9]+)?(m|[KMG]i|[MG])?\b").expect("the pattern is valid")
        });
        let mentioned: indexmap::IndexSet<&str> = QUANTITY
            .find_iter(text)
            .map(|found| found.as_str())
            .collect();
        let (cores, bytes): (Vec<f64>, Vec<f64>) = mentioned
            .iter()
            .filter_map(|text| quantity::parse(text).ok())
            .filter(|value| *value > 0.0)
            .partition(|value| *value < MI);
        let cores: Vec<f64> = [0.2, 1.0, 0.05]
            .into_iter()
            .chain(cores.into_iter().take(8))
            .collect();
        let bytes: Vec<f64> = [256.0 * MI, GI, 32.0 * MI]
            .into_iter()
            .chain(bytes.into_iter().take(8))
            .collect();
        for (cpu_ratio, memory_ratio) in [
            (Some(1.0), 1.0),
            (Some(2.0), 1.0),
            (Some(2.0), 2.0),
            (Some(5.0), 4.0),
            (None, 1.0),
            (None, 2.0),
        ] {
            for (cpu, memory) in cores
                .iter()
                .flat_map(|cpu| bytes.iter().map(move |memory| (*cpu, *memory)))
            {
                let pod = Resources {
                    cpu_request_cores: Some(cpu),
                    cpu_limit_cores: cpu_ratio.map(|ratio| ratio * cpu),
                    memory_request_bytes: Some(memory),
                    memory_limit_bytes: Some(memory_ratio * memory),
                };
                if self.asks(&pod, &[])? {
                    return Ok(pod);
                }
            }
        }
        Err(
            "it rejects every probe pod, so it depends on something besides CPU and memory"
                .to_owned(),
        )
    }

    /// The furthest admitted value from `from` toward `to`, or `None` when `to` itself is admitted.
    fn edge(
        &self,
        resource: Resource,
        from: f64,
        to: f64,
        admits: impl Fn(f64) -> Verdict,
    ) -> Result<Option<f64>, String> {
        if admits(to)? {
            return Ok(None);
        }
        let unit = resource.unit();
        let (mut good, mut bad) = ((from / unit).round(), (to / unit).round());
        while (good - bad).abs() > 1.0 {
            let middle = ((good + bad) / 2.0).floor();
            *(if admits(middle * unit)? {
                &mut good
            } else {
                &mut bad
            }) = middle;
        }
        Ok(Some(resource.round_up(good * unit)))
    }

    fn bounds(
        &self,
        base: &Resources,
        resource: Resource,
        demands: &mut Demands,
    ) -> Result<(), String> {
        let (request, limit, unit, huge) = (
            resource.request(),
            resource.limit(),
            resource.unit(),
            HUGE[resource as usize],
        );
        let (from, spread) = (
            base[request].unwrap_or(unit),
            base[limit]
                .zip(base[request])
                .map(|(limit, request)| limit / request),
        );
        let both = |value: f64| {
            self.asks(
                base,
                &[
                    (request, Some(value)),
                    (limit, spread.map(|spread| value * spread)),
                ],
            )
        };
        let (smallest, largest) = (
            self.edge(resource, from, unit, both)?,
            self.edge(resource, from, huge, both)?,
        );
        let (Some(own_limit), Some(spread)) = (base[limit], spread) else {
            (demands.min[request], demands.max[request]) = (smallest, largest);
            return Ok(());
        };
        // A ceiling on the limit that moves with the request is a ratio.
        let ceiling = |at: f64| {
            self.edge(resource, at * spread, 2.0 * huge, |value| {
                self.asks(base, &[(request, Some(at)), (limit, Some(value))])
            })
        };
        let (low, high) = (
            smallest.unwrap_or(0.0).max(resource.round_up(from / 4.0)),
            largest.unwrap_or(4.0 * from),
        );
        match (ceiling(low)?, ceiling(high)?) {
            (Some(at_low), Some(at_high)) if at_high > at_low => {
                let ratio = stats::rounded(at_low / low, if low / unit >= 50.0 { 2 } else { 1 });
                *demands.max_ratio_mut(resource) = Some(ratio);
                demands.max[limit] = largest.map(|_| at_high);
                demands.min[request] = smallest;
            }
            (_, at_high) => {
                demands.max[limit] = at_high;
                demands.min[request] = self.edge(resource, from, unit, |value| {
                    self.asks(base, &[(request, Some(value)), (limit, Some(own_limit))])
                })?;
            }
        }
        demands.max[request] = largest.filter(|largest| {
            demands.max[limit].is_none_or(|limit| (largest + unit) * spread <= limit)
        });
        demands.min[limit] = smallest
            .filter(|smallest| Some(*smallest) > demands.min[request])
            .map(|smallest| smallest * spread);
        Ok(())
    }
}
