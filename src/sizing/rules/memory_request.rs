//! The memory request covers the plateau, or all of a job's run.

use super::computed;
use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::quantity::readable_memory as show;
use crate::model::resources::{Field, Resource};
use crate::model::stats;
use crate::model::units::Value;

const FIELD: Field = Field::MemoryRequest;
/// A shorter run may not have been sampled twice.
const SHORTEST_RUN_SECONDS: f64 = 20.0;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    let (profile, margin) = (facts.profile, facts.sizing.memory_request_margin);
    // Page cache raises nothing, but a request that covers it today goes on doing so.
let targets = |bytes: f64, what: &str, resident: Option<f64>| {
    let sized = |bytes: f64, what: &str| {
        let sum = format!("{what} {} × {margin}", show(bytes));
        computed(Resource::Memory, bytes * margin, facts.sizing.memory_request_floor, &sum)
    };
    let (value, sum) = sized(bytes, what);
    match resident.filter(|resident| *resident < bytes) {
        Some(resident) => {
            let (least, without_cache) = sized(resident, &format!("{what} without page cache"));
            vec![Cause::Usage.target(FIELD, least, without_cache), Cause::Usage.hold(FIELD, value, format!("with page cache, {sum}"))]
        }
        None => vec![Cause::Usage.target(FIELD, value, sum)],
    }
};
let resident = profile.memory.resident;
if let Some(p95) = profile.steady.and_then(|steady| steady.memory_p95_bytes) {
    return targets(p95, "steady p95", resident.and_then(|resident| resident.p95));
}
let Some(peak) = profile.sampled_peak().filter(|_| profile.one_phase) else {
        return vec![Cause::Unknown.no_lowering(FIELD, "no steady memory use was measured")];
    };
    let mut bounds = targets(peak, "worst peak", resident.map(|resident| resident.peak));
    let longest = stats::max_known(profile.finished_starts().map(|run| run.seconds)).unwrap_or(0.0);
    if !profile.kills.is_empty() {
        bounds.push(Cause::Kill.no_lowering(FIELD, "a run was OOM-killed"));
    } else if profile.spacing.is_none() || longest < SHORTEST_RUN_SECONDS {
        bounds.push(Cause::Unknown.no_lowering(FIELD, "its runs are too short to have been sampled twice"));
    } else if let Some(mark) = profile.memory.high_water.filter(|mark| *mark > peak) {
        let least = Value::at_least(Resource::Memory, mark * margin);
        bounds.push(Cause::Usage.hold(FIELD, least, format!("the high-water mark {} × {margin}", show(mark))));
    }
    bounds
}
