//! What holds a value up, and what lifting that would free.

use crate::model::bound::Cause;
use crate::model::finding::Severity::Info;
use crate::model::finding::{Finding, FindingId};
use crate::model::quantity::cpu;
use crate::model::resources::{Field, Resource};
use crate::model::stats;
use crate::model::units::Size;
use crate::sizing::draft::Draft;
use crate::sizing::rules::replicas;
use crate::sizing::solve::solve;

/// A replica with this multiple of the others' p95, and this much more by `Resource`, is a case of its own.
const UNEVEN: (f64, [f64; 2]) = (2.0, [0.05, 64.0 * crate::model::quantity::MI]);

/// The values if nothing of this cause bound them.
fn without(draft: &Draft, cause: Cause) -> Size {
    let mut bounds = draft.bounds().to_vec();
    bounds.retain(|bound| bound.cause != cause);
    solve(draft.facts.today(), &bounds).size
}

fn is_decided_by(draft: &Draft, field: Field, cause: Cause) -> bool {
    draft
        .solution()
        .decided(field)
        .by
        .as_ref()
        .is_some_and(|by| by.cause == cause)
}

pub fn guaranteed(draft: &Draft) -> Option<Finding> {
    if !draft.facts.pod.guaranteed || !draft.is_advised() {
        return None;
    }
    let burstable = without(draft, Cause::Qos);
    let [cores, bytes] = Resource::ALL.map(|resource| {
        let [now, then] = [draft.solution().size, burstable]
            .map(|size| size[resource.request()].figure().unwrap_or(0.0));
        resource.readable((now - then).max(0.0))
    });
    let size = draft.two_phase.filter(|size| size.freed_cpu_cores > 0.0);
    let two_phases = size.map_or_default(|size| {
        format!(
            " With two phases it would run with {} of CPU after its boot.",
            cpu(size.steady_cpu_request_cores)
        )
    });
    let message = format!(
        "The pod is Guaranteed, so its requests equal its limits. As Burstable (qos = \"burstable\") each replica would reserve {cores} less CPU and {bytes} less memory.{two_phases}"
    );
    Some(FindingId::GuaranteedKept.with(Info, message))
}

pub fn held_by_boot(draft: &Draft) -> Option<Finding> {
    let size = draft
        .two_phase
        .filter(|size| size.freed_cpu_cores > 0.0 && !draft.facts.pod.guaranteed)?;
    let message = format!(
        "Its boot holds the CPU request at {}, and steady state needs {}. Two phases would free {} more over its replicas: run patch --two-phase controller.",
        draft.solution().size[Field::CpuRequest],
        cpu(size.steady_cpu_request_cores),
        cpu(size.freed_cpu_cores)
    );
    Some(FindingId::BootHoldsRequest.with(Info, message))
}

pub fn held_by_autoscaler(draft: &Draft) -> Option<Finding> {
    let field = Field::CpuRequest;
    is_decided_by(draft, field, Cause::Autoscaler).then_some(())?;
    let (held, free) = (
        draft.solution().size[field],
        without(draft, Cause::Autoscaler)[field],
    );
    let freed = (held.figure()? - free.figure()?) * f64::from(draft.facts.pod.workload.replicas);
    let message = format!(
        "Its autoscaler's scaling point holds the CPU request at {held}. Scaling at a lower load would allow {free}, and free {} over today's replicas.",
        cpu(stats::rounded(freed, 3))
    );
    (freed > 0.0).then(|| FindingId::HpaHoldsRequest.with(Info, message))
}

pub fn uneven_replicas(draft: &Draft) -> Option<Finding> {
    let profile = draft.facts.profile;
    let gap = |resource: Resource| {
        let (busiest, most) = replicas::busiest(profile, resource)?;
        let others = || {
            profile
                .replicas
                .iter()
                .filter(|own| own.is_running && own.pod != busiest.pod)
                .filter_map(|own| own.p95[resource as usize])
        };
        let usual = stats::median(others())?;
        let freed: f64 = others().map(|own| most - own).sum();
        (busiest.is_running && most >= (UNEVEN.0 * usual).max(usual + UNEVEN.1[resource as usize]))
            .then(|| {
                format!(
                    "{} uses {} of {} against the others' {}, and sizing it apart would free {}.",
                    busiest.pod,
                    resource.readable(most),
                    resource.title(),
                    resource.readable(usual),
                    resource.readable_total(freed)
                )
            })
    };
    let gaps: Vec<String> = Resource::ALL.into_iter().filter_map(gap).collect();
    (!gaps.is_empty()).then(|| FindingId::UnevenReplicas.with(Info, gaps.join(" ")))
}

/// Where a lower limit would free something, and only evidence is missing.
pub fn memory_limit_kept(draft: &Draft) -> Option<Finding> {
    let (field, facts) = (Field::MemoryLimit, draft.facts);
    let (today, (least, _)) = (facts.today()[field], facts.least_limit()?);
    let doubt = draft
        .bounds()
        .iter()
        .find(|bound| bound.field == field && bound.cause == Cause::Unknown)?;
    let would_fall =
        today.amount().is_some() && least < today && without(draft, Cause::Unknown)[field] < today;
    let message = format!(
        "The memory limit stays at {today}, although samples would allow {least}: {}.",
        doubt.reason
    );
    would_fall.then(|| FindingId::MemoryLimitKept.with(Info, message))
}
