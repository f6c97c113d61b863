//! A Guaranteed pod stays Guaranteed, unless configuration asks for the other class.

use super::{Case, Group, cpu};
use crate::model::finding::{FindingId, Severity};
use crate::model::resources::{Field, Resource};
use crate::model::settings::QosChoice;
use crate::policy::constraints::Constraints;

pub fn apply(group: &mut Group, constraints: &Constraints) {
    let live = || {
        group
            .cases
            .iter()
            .filter(|case| !case.profile.removed && case.profile.current.is_some())
    };
    // The class is the pod's, so any of its containers can ask.
    group.guaranteed = match live()
        .map(|case| case.sizing.qos)
        .find(|qos| *qos != QosChoice::Keep)
    {
        Some(choice) => choice == QosChoice::Guaranteed,
        None => live().next().is_some() && live().all(|case| case.advice.current.is_guaranteed()),
    };
    for case in group
        .cases
        .iter_mut()
        .filter(|case| group.guaranteed && case.advice.recommended.is_some())
    {
        let burstable = case.advice.outcome();
        cpu_limit(case, constraints);
        if case.value(Field::MemoryLimit).is_none() {
            let peak = case
                .advice
                .startup
                .and_then(|startup| startup.memory_peak_bytes)
                .or(case.profile.sampled_peak());
            let limit = crate::model::stats::max_known([
                peak.map(|peak| 2.0 * peak),
                case.value(Field::MemoryRequest),
            ]);
            case.set(
                Field::MemoryLimit,
                limit.map(|limit| Resource::Memory.round_up(limit)),
                "Guaranteed needs a limit: twice the peak",
            );
            case.advice.note(
                FindingId::MemoryLimitUnproven,
                Severity::Warning,
                "Guaranteed needs a memory limit, and nothing proves this one. Try it on one replica first.",
            );
        }
        for resource in Resource::ALL {
            let limit = case
                .value(resource.limit())
                .or(case.value(resource.request()));
            case.set(
                resource.request(),
                limit,
                format!(
                    "Guaranteed, so equal to the limit: {}",
                    resource.request().readable(limit)
                ),
            );
        }
        let saving = |resource: Resource| {
            let saved = case.value(resource.request()).unwrap_or(0.0)
                - burstable[resource.request()].unwrap_or(0.0);
            resource.readable(saved.max(0.0))
        };
        let message = format!(
            "The pod is Guaranteed, so its requests equal its limits. As Burstable (qos = \"burstable\") each replica would reserve {} less CPU and {} less memory.",
            saving(Resource::Cpu),
            saving(Resource::Memory)
        );
        case.advice
            .note(FindingId::GuaranteedKept, Severity::Info, message);
    }
}

fn cpu_limit(case: &mut Case, constraints: &Constraints) {
    let profile = case.profile;
    let current = case.advice.current.cpu_limit_cores;
    case.advice
        .arithmetic
        .retain(|step| step.field != Field::CpuLimit);
    let reason_to_keep = if profile.one_phase {
        Some("a job's limits are never lowered")
    } else if let Some(doubt) = profile.doubt {
        Some(doubt.reason())
    } else if profile.finished_starts().next().is_none() {
        Some("no whole boot was measured")
    } else if cpu::boot_is_throttled(&case.advice) || cpu::steady_is_throttled(&case.advice) {
        Some("it is throttled already")
    } else {
        constraints
            .forces_cpu_limit()
            .then_some("a forced limit is never lowered")
    };
    match (cpu::wanted(&case.advice, case.sizing), reason_to_keep) {
        (Some((cores, _)), Some(reason)) if Some(cores) < current => {
            case.keep(Field::CpuLimit, reason)
        }
        (Some((cores, sum)), _) => case.set(Field::CpuLimit, Some(cores), sum),
        (None, _) => case.keep(Field::CpuLimit, "no CPU use was measured"),
    }
}
