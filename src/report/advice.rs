//! An analysis as a table.

use super::document::Document;
use super::{Output, Records, or_dash};
use crate::model::advice::{Advice, Analysis, Confidence, request_totals};
use crate::model::finding::{Severity, count, word};
use crate::model::inventory::Status;
use crate::model::resources::{Field, Resource};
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

pub fn advised_change(advice: &Advice, field: Field) -> String {
    change(field, advice.current[field], advice.outcome()[field])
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
                cpu_request,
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
        document.list([
            format!("Total requests of running pods: CPU {cpu}, memory {memory}."),
            format!(
                "{}{window}; {low} with low confidence.",
                count(self.containers.len(), "container")
            ),
        ]);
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
            recommended.memory_limit_bytes findings.id";
        Records::of(&self.containers, columns)
    }
}
