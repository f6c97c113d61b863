//! Requests for the boot, for pods that are resized once it is over.

use super::draft::{Draft, PodDraft};
use super::quota::Ledger;
use super::rules::harm;
use super::rules::{cpu_limit, distress, guaranteed, node};
use super::share;
use super::solve::solve;
use crate::model::advice::TwoPhase;
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::measured::SHORTEST_BOOT_SECONDS;
use crate::model::quantity::MI;
use crate::model::resources::{Field, Resource, Resources};
use crate::model::stats;
use crate::model::units::Value;

/// A boot is worth a size of its own at this multiple of the steady request, and this much above it.
const WORTHWHILE: [(Resource, f64, f64); 2] = [
    (Resource::Cpu, 2.0, 0.1),
    (Resource::Memory, 1.25, 128.0 * MI),
];
/// Added to the slowest boot before shrinking.
const SETTLING_MARGIN: f64 = 1.2;

pub fn offer(pods: &mut [PodDraft], ledgers: &[Ledger]) {
    for draft in pods.iter_mut().flat_map(|pod| &mut pod.containers) {
        draft.two_phase = size(draft).filter(|_| harm::to_undo(draft.facts.profile).is_none());
    }
    for ledger in ledgers {
        let in_the_end = share::with(ledger, pods, Draft::outcome);
        // Changes roll out in any order, so each workload may still hold the larger of its two sizes.
        let mut meanwhile = in_the_end.clone();
        for (index, pod) in pods.iter().enumerate() {
            meanwhile.charge_at_least(index, &pod.shape(Draft::after_a_rollout));
        }
        for (index, pod) in pods.iter_mut().enumerate() {
            let guaranteed = pod.facts.guaranteed;
            let booting = pod.shape(|draft| {
                draft.two_phase.map_or(draft.outcome(), |size| {
                    size.at_boot(draft.outcome(), guaranteed)
                })
            });
            for draft in &mut pod.containers {
                if !in_the_end.fits_boot(index, &booting) && draft.two_phase.take().is_some() {
                    draft.no_room_to_boot = Some((ledger.quota.clone(), ledger.field));
                }
                if let Some(size) = &mut draft.two_phase {
                    size.awaiting_quota |= !meanwhile.fits_boot(index, &booting);
                }
            }
        }
    }
}

/// The bounds that still hold once the boot has a size of its own.
pub fn after_boot(bounds: &[Bound]) -> Vec<Bound> {
    bounds
        .iter()
        .filter(|bound| bound.cause != Cause::Boot)
        .cloned()
        .collect()
}

/// What the container is shrunk to.
fn steady_size(draft: &Draft) -> Option<Resources> {
    let facts = draft.facts;
    let mut bounds = after_boot(draft.bounds());
    if facts.pod.guaranteed {
        bounds.retain(|bound| {
            bound.field != Field::CpuLimit || !matches!(bound.demand, Demand::Target(_))
        });
        let (cores, sum) = cpu_limit::for_steady_state(&facts.measured())?;
        let cores = (2.0 * Resource::Cpu.round_up(cores / 2.0)).max(facts.sizing.cpu_request_floor);
        let value =
            Value::at_least(Resource::Cpu, cores).min(draft.solution().size[Field::CpuLimit]);
        bounds.push(Cause::Usage.target(Field::CpuLimit, value, sum));
    }
    Some(solve(facts.today(), &bounds).size.into())
}

fn size(draft: &Draft) -> Option<TwoPhase> {
    let (facts, advised) = (draft.facts, draft.outcome());
    let (profile, guaranteed) = (facts.profile, facts.pod.guaranteed);
    let startup = profile.startup?;
    let slowest = startup
        .slowest_seconds
        .filter(|seconds| *seconds >= SHORTEST_BOOT_SECONDS)?;
    // Other pods would take the room that its next boot needs.
    let is_bound_to_its_node = facts.pod.workload.owner.kind.is_bound_to_its_node();
    let has_both_phases = profile.steady.is_some() && profile.finished_starts().next().is_some();
    if !draft.is_advised()
        || !has_both_phases
        || is_bound_to_its_node
        || distress::reason(&facts).is_some()
    {
        return None;
    }
    let cores = facts.measured().boot_cores()?;
    let wanted = [
        if guaranteed::may_be_pinned(&facts) {
            cores.ceil()
        } else {
            cores
        },
        startup.memory_peak_bytes.unwrap_or(0.0),
    ];
    let mut after = [
        steady_size(draft)?.cpu_request_cores?,
        advised.memory_request_bytes?,
    ];
    let mut boot = after;
    for (index, (resource, multiple, amount)) in WORTHWHILE.into_iter().enumerate() {
        // A Guaranteed pod's CPU limit moves with its request, so only the policy caps it.
        let own_limit =
            advised[resource.limit()].filter(|_| !(guaranteed && resource == Resource::Cpu));
        let allowed = facts
            .pod
            .constraints
            .max(resource.request())
            .as_ref()
            .map(|max| max.0);
        let on_node = node::room(&facts, resource).and_then(|(most, _)| most.figure());
        let ceiling =
            stats::min(own_limit.into_iter().chain(allowed).chain(on_node)).unwrap_or(f64::MAX);
        let value = resource
            .round_up(wanted[index])
            .min(ceiling)
            .max(advised[resource.request()]?);
        if value >= multiple * after[index] && value - after[index] >= amount {
            boot[index] = value;
        }
    }
    let settling = (slowest * SETTLING_MARGIN).ceil();
    let replicas = f64::from(if profile.removed {
        0
    } else {
        facts.pod.workload.replicas
    });
    let single = advised.cpu_request_cores?;
    // Where only memory has two sizes, the one CPU request must still carry the boot.

    if boot[0] == after[0] {
        (boot[0], after[0]) = (single, single);
    }
    (boot != after).then(|| TwoPhase {
        freed_cpu_cores: stats::rounded(replicas * (single - after[0]), 3),
        cpu_request_cores: boot[0],
        memory_request_bytes: boot[1] as u64,
        steady_cpu_request_cores: after[0],
        seconds: settling,
        seconds_after_ready: (settling - startup.ready_seconds.unwrap_or(0.0))
            .max(0.0)
            .ceil(),
        saved_cpu_cores: stats::rounded(replicas * (boot[0] - after[0]), 3),
        saved_memory_bytes: (replicas * (boot[1] - after[1])) as u64,
        awaiting_quota: false,
    })
}
