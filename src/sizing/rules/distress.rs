//! What a container uses while it is in trouble is not what it needs, so nothing is lowered.

use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::resources::{Field, Resource};
use crate::model::quantity::readable_memory;
use crate::model::stats;
use crate::model::units::Value;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    let mut bounds = Vec::new();
    if let Some(reason) = reason(facts) {
        let reason = format!("nothing is lowered while {reason}");
        bounds.extend(Field::ALL.map(|field| Cause::Distress.no_lowering(field, &reason)));
    }
    if let Some(used) = evicted_at(facts) {
        let least = Value::at_least(Resource::Memory, used);
        let reason = format!("evicted above its request, using {} = {least}", readable_memory(used));
        bounds.push(Cause::Distress.floor(Field::MemoryRequest, least, reason));
    }
    bounds
}

/// The trouble that it is in under today's values.
pub fn reason(facts: &Facts) -> Option<&'static str> {
    let profile = facts.profile;
    let request = |resources: crate::model::resources::Resources| resources.memory_request_bytes;
    if let Some(doubt) = profile.doubt {
        Some(doubt.reason())
    } else if profile.exits.is_some() {
        Some("it keeps exiting")
    } else if profile.evictions.iter().any(|eviction| request(eviction.resources) >= request(facts.current())) {
        Some("its pods get evicted")
    } else {
        facts.pod.workload.stuck.then_some("its rollout is stuck")
    }
}

/// The most that it used when evicted above its request. A node short of memory evicts such pods first.
pub fn evicted_at(facts: &Facts) -> Option<f64> {
    let evictions = facts.profile.evictions.iter();
    stats::max(evictions.filter_map(|eviction| eviction.used.filter(|used| Some(*used) > eviction.resources.memory_request_bytes)))
}
