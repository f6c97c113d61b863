//! What the audit needs to know about workloads and Helm values.

use std::collections::HashMap;

use serde_json::Value;

use super::helm::Values;
use super::object::Object;
use super::path::{Path, Step};
use super::pod::{BootProbe, Template};
use super::workspace::{Location, Workspace};
use crate::model::advice::{Advice, by_workload};
use crate::model::finding::{FindingId, Severity};
use crate::model::json::{amount, list, read_resources, text, word};
use crate::model::profile::{Phase, Start};
use crate::model::resources::{Resource, Resources};
use crate::model::time::readable_duration;
use crate::policy::admission::PodShape;
use crate::policy::audit::{AuditFinding, Pointer};
use crate::policy::headroom::Footprint;
use crate::policy::inventory::Source;

/// A probe should allow this multiple of the slowest boot measured.
const PROBE_MARGIN: f64 = 1.5;
/// CPU-seconds that make a boot heavy enough to slow its neighbours.
const HEAVY_BOOT: f64 = 5.0;

pub fn sources<'a>(workspace: &'a Workspace, objects: &[Object]) -> Vec<Source<'a>> {
    objects
        .iter()
        .map(|object| Source {
            name: object.name.clone(),
            namespace: object.namespace.clone(),
            value: object.value(workspace),
        })
        .collect()
}

pub fn locate(workspace: &Workspace, object: &Object, pointer: &Pointer) -> Location {
    let value = object.value(workspace);
    let path = match pointer {
        Pointer::Keys(keys) => Path(
            keys.iter()
                .map(|key| {
                    key.parse()
                        .map_or_else(|_| Step::Key(key.clone()), Step::Index)
                })
                .collect(),
        ),
        Pointer::Bound {
            per_pod,
            keys,
            resource,
        } => {
            let items = list(&value["spec"]["limits"])
                .iter()
                .enumerate()
                .filter(|(_, item)| (item["type"] == "Pod") == *per_pod);
            let mut paths = items.flat_map(|(index, _)| {
                keys.iter().map(move |key| {
                    Path::dotted(&format!("spec.limits.{index}.{key}.{}", resource.name()))
                })
            });
            paths
                .find(|path| path.find(&value).is_some())
                .unwrap_or_default()
        }
    };
    object.locate(workspace, &path)
}

/// `25%` of the replicas, or a number.
fn pods(setting: &Value, replicas: f64, round: fn(f64) -> f64) -> f64 {
    let written = text(setting).unwrap_or_else(|| "25%".to_owned());
    written
        .strip_suffix('%')
        .map_or(written.parse().ok(), |percent| {
            percent
                .parse()
                .ok()
                .map(|percent: f64| round(replicas * percent / 100.0))
        })
        .unwrap_or(0.0)
}

/// From manifests where there are any, otherwise from metrics. Metrics know the replicas better.
pub fn footprints(sources: &[Source], from_files: usize, advised: &[Advice]) -> Vec<Footprint> {
    let mut found: indexmap::IndexMap<(Option<String>, String, String), Footprint> =
        Default::default();
    for (index, source) in sources
        .iter()
        .enumerate()
        .filter(|(_, source)| matches!(source.kind(), "Deployment" | "StatefulSet" | "Rollout"))
    {
        let Some((template, booting)) = Template::of(&source.value)
            .and_then(|template| template.shape().ok().map(|shape| (template, shape)))
        else {
            continue;
        };
        let mut steady = booting.clone();
        template
            .containers()
            .iter()
            .zip(&mut steady.containers)
            .for_each(|(container, own)| own.1 = template.settled(&container.name, own.1));
        let measured = advised.iter().find(|advice| {
            advice.workload == source.name
                && advice.kind == source.kind()
                && source
                    .namespace
                    .as_ref()
                    .is_none_or(|own| *own == advice.namespace)
        });
        let (spec, namespace) = (
            &source.value["spec"],
            source
                .namespace
                .clone()
                .or(measured.map(|advice| advice.namespace.clone())),
        );
        let replicas = measured
            .map(|advice| advice.replicas.into())
            .or(amount(&spec["replicas"]).ok().flatten())
            .unwrap_or(1.0);
        let rolling = spec["strategy"]
            .get("canary")
            .unwrap_or(&spec["strategy"]["rollingUpdate"]);
        let (surge, unavailable) = match (source.kind(), word(&spec["strategy"]["type"])) {
            ("StatefulSet", _) => (0.0, replicas.min(1.0)),
            (_, "Recreate") => (0.0, replicas),
            _ if spec["strategy"]["blueGreen"].is_object() => (replicas, 0.0),
            _ => (
                pods(&rolling["maxSurge"], replicas, f64::ceil),
                pods(&rolling["maxUnavailable"], replicas, f64::floor).min(replicas),
            ),
        };
        let (kind, name) = (source.kind().to_owned(), source.name.clone());
        found
            .entry((namespace.clone(), kind.clone(), name.clone()))
            .or_insert(Footprint {
                origin: (index < from_files).then_some(index),
                namespace,
                kind,
                name,
                replicas,
                surge,
                unavailable,
                steady,
                booting,
            });
    }
    for containers in by_workload(advised.iter().filter(|advice| advice.replicas > 0)) {
        let Advice {
            namespace,
            kind,
            workload,
            replicas,
            max_surge,
            ..
        } = containers[0];
        let shape = |resources: fn(&Advice) -> Resources| {
            PodShape::of(
                containers
                    .iter()
                    .map(|advice| (advice.role, resources(advice))),
            )
        };
        let (replicas, surge) = (f64::from(*replicas), f64::from(*max_surge));
        found
            .entry((Some(namespace.clone()), kind.clone(), workload.clone()))
            .or_insert_with(|| Footprint {
                origin: None,
                namespace: Some(namespace.clone()),
                kind: kind.clone(),
                name: workload.clone(),
                replicas,
                surge,
                unavailable: crate::policy::headroom::usual_unavailable(replicas, surge),
                steady: shape(Advice::held),
                booting: shape(|advice| advice.current),
            });
    }
    found.into_values().collect()
}

/// Probes that a measured boot would not get through, and a budget for slow boots whose manifest is unknown.
pub fn probes(sources: &[Source], from_files: usize, advised: &[Advice]) -> Vec<AuditFinding> {
    let mut by_name: HashMap<(&str, &str), Vec<(usize, &Source)>> = HashMap::new();
    sources.iter().enumerate().for_each(|(index, source)| {
        by_name
            .entry((source.kind(), &source.name))
            .or_default()
            .push((index, source))
    });
    let finding = |advice: &Advice| {
        let startup = advice
            .startup
            .filter(|_| !advice.one_phase && advice.steady.is_some())?;
        let mut known = by_name
            .get(&(advice.kind.as_str(), advice.workload.as_str()))
            .into_iter()
            .flatten();
        let (object, new) = (
            format!("{} {}", advice.kind, advice.workload_path()),
            AuditFinding::new,
        );
        let Some((index, source)) = known.find(|(_, source)| {
            source
                .namespace
                .as_ref()
                .is_none_or(|own| *own == advice.namespace)
        }) else {
            let slowest = startup
                .slowest_ready_seconds
                .filter(|seconds| *seconds > 30.0)?;
            let message = format!(
                "{} took up to {} to turn Ready, which default probe settings do not allow.",
                advice.path(),
                readable_duration(slowest)
            );
            return Some(new(
                FindingId::StartupProbeTight,
                Severity::Info,
                object,
                message,
                format!(
                    "Check that its startupProbe allows at least {}.",
                    readable_duration(PROBE_MARGIN * slowest)
                ),
            ));
        };
        let container = Template::of(&source.value)?
            .containers()
            .into_iter()
            .find(|container| container.name == advice.container)?;
        let probe = BootProbe::of(container.value)?;
        // Warm-up that goes on after a real readiness check has passed trips no probe.
        let is_checked =
            container.value["readinessProbe"].is_object() || probe.key == "startupProbe";
        let slowest = startup
            .slowest_ready_seconds
            .filter(|_| is_checked)
            .or(startup.slowest_seconds)
            .filter(|slowest| PROBE_MARGIN * slowest > probe.budget())?;
        let id = if probe.key == "startupProbe" {
            FindingId::StartupProbeTight
        } else {
            FindingId::LivenessKillsBoot
        };
        let message = format!(
            "The slowest boot of {} took {}, and its {} kills it after {}.",
            advice.path(),
            readable_duration(slowest),
            probe.key,
            readable_duration(probe.budget())
        );
        let pointer = Pointer::dotted(
            &container
                .path
                .key(probe.key)
                .pointer(&source.value)
                .replace('/', "."),
        );
        Some(AuditFinding {
            origin: (*index < from_files).then_some((*index, pointer)),
            ..new(
                id,
                Severity::Warning,
                object,
                message,
                probe.remedy(PROBE_MARGIN * slowest),
            )
        })
    };
    advised.iter().filter_map(finding).collect()
}

/// Where several of a container's heavy boots ran at once on one node.
pub fn crowding(advice: &Advice, starts: &[Start]) -> Option<AuditFinding> {
    let mut heavy: Vec<&Start> = starts
        .iter()
        .filter(|start| {
            start.cpu_seconds >= Some(HEAVY_BOOT) && start.node.is_some() && !advice.one_phase
        })
        .collect();
    heavy.sort_by(|a, b| a.node.cmp(&b.node).then(a.time.total_cmp(&b.time)));
    let together = heavy
        .chunk_by(|a, b| {
            a.node == b.node && a.pod != b.pod && b.time < a.time + a.seconds.unwrap_or(0.0) / 2.0
        })
        .max_by_key(|group| group.len())
        .filter(|group| group.len() > 1)?;
    let work: f64 = together.iter().filter_map(|start| start.cpu_seconds).sum();
    let message = format!(
        "{} replicas of {} booted together on {}, with {work:.0} CPU-seconds of work between them.",
        together.len(),
        advice.path(),
        together[0].node.as_deref()?
    );
    let step = "Spread them with a topologySpreadConstraint on kubernetes.io/hostname.";
    Some(AuditFinding::new(
        FindingId::BootsOnOneNode,
        Severity::Info,
        format!("{} {}", advice.kind, advice.workload_path()),
        message,
        step,
    ))
}

pub fn helm_defaults(
    workspace: &Workspace,
    objects: &[Object],
    values: &Values,
) -> Vec<AuditFinding> {
    let value = objects[values.object].value(workspace);
    let finding = |block: &Path| {
        let path = Path([&values.root.0[..], &block.0].concat());
        let cores = read_resources(path.of(&value)).ok()?.cpu_limit_cores?;
        let object = format!(
            "Helm values {}",
            values
                .release
                .clone()
                .or(values.chart.clone())
                .unwrap_or_default()
        );
        let message = format!(
            "{object} set a CPU limit of {} at {block}, which every release gets unless it says otherwise.",
            Resource::Cpu.readable(cores)
        );
        let origin = Some((
            values.object,
            Pointer::Keys(
                path.join("limits.cpu")
                    .0
                    .iter()
                    .map(|step| Path(vec![step.clone()]).to_string())
                    .collect(),
            ),
        ));
        let step = "Let bootfit patch --remove-cpu-limits take it out once no policy demands one.";
        Some(AuditFinding {
            origin,
            assumes: Some(Phase::Steady),
            ..AuditFinding::new(
                FindingId::HelmDefaultCpuLimit,
                Severity::Info,
                object,
                message,
                step,
            )
        })
    };
    values
        .blocks
        .iter()
        .filter_map(|block| finding(&block.path))
        .collect()
}
