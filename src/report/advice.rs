//! An analysis as a table.

use super::document::Document;
use super::{Output, Records, or_dash};
use crate::model::advice::{Advice, Analysis, Confidence, request_totals};
use crate::model::finding::{Severity, count, word};
use crate::model::inventory::Status;
use crate::model::resources::{Field, Resource};
use crate::model::stats::rounded;
use crate::model::time::readable_duration;

/// In the order that people read them.
pub const FIELDS: [Field; 4] = [
    Field::CpuRequest,
    Field::CpuLimit,
    Field::MemoryRequest,
    Field::MemoryLimit,
];

/// `100m→20m`, or the value alone when it stays.
pub fn change(field: Field, from: Option<f64>, to: Option<f64>) -> String {
    if from == to {
        field.readable(from)
    } else {
        format!("{}→{}", field.readable(from), field.readable(to))
    }
}

/// What its pods hold, as the totals count it. Where they were resized, a second line gives the pod template.
pub fn advised_change(advice: &Advice, field: Field) -> String {
    let [held, written] = [
        (advice.held(), advice.held_with_advice()),
        (advice.current, advice.outcome()),
    ]
    .map(|(from, to)| change(field, from[field], to[field]));
    if held == written {
        held
    } else {
        format!("{held}\ntemplate {written}")
    }
}

/// What goes with the advised CPU request: the probe that it needs, and the request that two phases would allow.
pub fn request_notes(advice: &Advice) -> Vec<String> {
    let probe = advice
        .probe_to_check()
        .map(|seconds| format!("probe {seconds}s"));
    let size = advice.two_phase.filter(|size| size.freed_cpu_cores > 0.0);
    let steady = size.map(|size| {
        format!(
            "2-phase {}",
            Resource::Cpu.readable(size.steady_cpu_request_cores)
        )
    });
    probe.into_iter().chain(steady).collect()
}

/// What those notes mean, and what two phases would free in all.
pub fn legend<'a>(containers: impl Iterator<Item = &'a Advice> + Clone) -> Vec<String> {
    let probes = containers.clone().any(|advice| advice.probe_to_check().is_some()).then(|| {
        "probe: with that request a boot is slower on a busy node, and a startup probe must allow this long. patch sets both.".to_owned()
    });
    let freed: f64 = containers
        .filter_map(|advice| advice.two_phase)
        .map(|size| size.freed_cpu_cores)
        .sum();
    let two_phases = (freed > 0.0).then(|| {
        format!("2-phase: the request once the boot is over. Two phases would free {} more: patch --two-phase controller.", Resource::Cpu.readable_total(rounded(freed, 3)))
    });
    probes.into_iter().chain(two_phases).collect()
}

/// What calls for attention: findings above info, and why there are no pods or no advice.
pub fn flags(advice: &Advice) -> Vec<String> {
    let status = (!matches!(advice.status, Status::Running | Status::Idle))
        .then(|| format!("({})", word(&advice.status)));
    let findings = advice
        .findings
        .iter()
        .filter(|finding| finding.severity > Severity::Info)
        .map(|finding| word(&finding.id));
    let mut flags: Vec<String> = status
        .into_iter()
        .chain(
            advice
                .recommended
                .is_none()
                .then(|| "(no advice)".to_owned()),
        )
        .chain(findings)
        .collect();
    flags.dedup();
    flags
}

pub fn total_change(resource: Resource, (now, advised): (f64, f64)) -> String {
    let share = if now > 0.0 {
        format!(" ({:+.0}%)", 100.0 * (advised / now - 1.0))
    } else {
        String::new()
    };
    format!(
        "{} → {}{share}",
        resource.readable_total(now),
        resource.readable_total(advised)
    )
}

impl Output for Analysis {
    fn document(&self) -> Document {
        let row = |advice: &Advice| {
            let [cpu_request, cpu_limit, memory_request, memory_limit] =
                FIELDS.map(|field| advised_change(advice, field));
            let boot = or_dash(
                advice.startup.and_then(|startup| startup.seconds),
                readable_duration,
            );
            [
                advice.path(),
                boot,
                cpu_request
                    + &request_notes(advice)
                        .iter()
                        .map(|note| format!("\n{note}"))
                        .collect::<String>(),
                cpu_limit,
                memory_request,
                memory_limit,
                word(&advice.confidence),
                flags(advice).join("\n"),
            ]
        };
        let mut document = Document::default();
        document.table(
            [
                "Container",
                "Boot",
                "CPU req",
                "CPU limit",
                "Mem req",
                "Mem limit",
                "Conf",
                "Findings",
            ],
            self.containers.iter().map(row),
        );
        let [cpu, memory] = Resource::ALL
            .map(|resource| total_change(resource, request_totals(&self.containers, resource)));
        let window = self.window.map_or_default(|window| {
            format!(" over {} ({window})", readable_duration(window.seconds()))
        });
        let low = self
            .containers
            .iter()
            .filter(|advice| advice.confidence == Confidence::Low)
            .count();
        let totals = [
            format!("Total requests of running pods: CPU {cpu}, memory {memory}."),
            format!(
                "{}{window}; {low} with low confidence.",
                count(self.containers.len(), "container")
            ),
        ];
        document.list(totals.into_iter().chain(legend(self.containers.iter())));
        document
            .text("For the evidence and the arithmetic, run: bootfit explain NAMESPACE/WORKLOAD");
        document
    }

    fn records(&self) -> Records {
        let columns = "cluster namespace kind workload container role status replicas starts confidence \
            startup.seconds startup.ready_seconds startup.cpu_seconds startup.cpu_peak_cores startup.memory_peak_bytes \
            startup.throttled_ratio startup.oom_kills \
            steady.cpu_p95_cores steady.memory_p95_bytes steady.memory_max_bytes steady.throttled_ratio steady.oom_kills \
            current.cpu_request_cores current.cpu_limit_cores current.memory_request_bytes current.memory_limit_bytes \
            recommended.cpu_request_cores recommended.cpu_limit_cores recommended.memory_request_bytes \
            recommended.memory_limit_bytes findings.id \
            least_memory_limit_bytes busy_boot_seconds startup_probe_seconds two_phase.steady_cpu_request_cores";
        Records::of(&self.containers, columns)
    }
}
