//! Findings about workloads and Helm values: probes, crowded boots and default CPU limits.

use std::collections::{HashMap, HashSet};

use super::finding::{AuditFinding, Pointer};
use crate::manifest::helm::{Release, Values, blocks};
use crate::manifest::object::Object;
use crate::manifest::path::Path;
use crate::manifest::pod::{BootProbe, Template};
use crate::manifest::workspace::Workspace;
use crate::model::advice::Advice;
use crate::model::finding::{FindingId, Severity};
use crate::model::json::read_resources;
use crate::model::profile::{Phase, Start};
use crate::model::resources::Resource;
use crate::model::time::readable_duration;
use crate::policy::inventory::Source;

/// A probe should allow this multiple of the slowest boot measured.
const PROBE_MARGIN: f64 = 1.5;
/// CPU-seconds that make a boot heavy enough to slow its neighbours.
const HEAVY_BOOT: f64 = 5.0;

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
    releases: &[Release],
) -> Vec<AuditFinding> {
    let (mut findings, mut seen) = (Vec::new(), HashSet::new());
    for release in releases {
        for values in &release.layers {
            let layers = &objects[values.object].layers;
            let is_given = layers
                .iter()
                .any(|layer| workspace.files[layer.place.file].under.is_some());
            if is_given
                && seen.insert((
                    Vec::from_iter(layers.iter().map(|layer| &layer.place)),
                    &values.root,
                ))
            {
                let name = if values.is_charts_own {
                    &release.chart.name
                } else {
                    &release.name
                };
                findings.extend(default_limits(workspace, objects, values, name));
            }
        }
    }
    findings
}

fn default_limits(
    workspace: &Workspace,
    objects: &[Object],
    values: &Values,
    name: &str,
) -> Vec<AuditFinding> {
    let value = objects[values.object].value(workspace);
    let finding = |block: &Path| {
        let path = Path([&values.root.0[..], &block.0].concat());
        let cores = read_resources(path.of(&value)).ok()?.cpu_limit_cores?;
        let object = format!("Helm values {name}");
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
    blocks::all_in(values.root.of(&value))
        .iter()
        .filter_map(|block| finding(&block.path))
        .collect()
}
