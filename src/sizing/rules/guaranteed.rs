//! A Guaranteed pod stays Guaranteed, unless its settings ask for the other class.

use super::cpu_limit;
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::resources::{Field, Resource};
use crate::model::units::Value;
use crate::sizing::facts::Facts;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    if !facts.pod.guaranteed {
        return Vec::new();
    }
    let mut bounds = links();
    bounds.extend(cpu(facts));
    bounds
}

pub fn links() -> Vec<Bound> {
    let link = |resource: Resource| {
        [
            Cause::Qos.ratio(resource, 1.0, "the pod is Guaranteed, so request and limit are equal"),
            Cause::Qos.demands(resource.limit(), Demand::Required, "a Guaranteed pod has both limits"),
        ]
    };
    Resource::ALL.into_iter().flat_map(link).collect()
}

fn cpu(facts: &Facts) -> Vec<Bound> {
    let (profile, measured, field) = (facts.profile, facts.measured(), Field::CpuLimit);
    let Some((cores, sum)) = cpu_limit::wanted(&measured, facts.sizing) else {
        return vec![Cause::Unknown.no_lowering(field, "no CPU use was measured")];
    };
    let mut bounds = vec![Cause::Usage.target(field, Value::at_least(Resource::Cpu, cores), sum)];
    let reason_to_keep = if profile.one_phase {
        "a job's limits are never lowered"
    } else if profile.finished_starts().next().is_none() {
        "no whole boot was measured"
    } else if measured.is_throttled() {
        "it is throttled already"
    } else if facts.pod.constraints.forces_cpu_limit() {
        "a forced limit is never lowered"
    } else {
        return bounds;
    };
    let has_limit = facts.current().cpu_limit_cores.is_some();
    bounds.extend(has_limit.then(|| Cause::Boot.no_lowering(field, reason_to_keep)));
    bounds
}
