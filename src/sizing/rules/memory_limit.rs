//! A memory limit reserves nothing. It rises to cover the peak, and comes down only where that frees something.
//!
//! With no target, the solver keeps today's limit unless a ratio or the Guaranteed class pulls it toward the request.

use super::{computed, distress, node};
use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::profile::Profile;
use crate::model::quantity::readable_memory as show;
use crate::model::resources::{Field, Resource};
use crate::model::settings::Sizing;
use crate::model::stats;
use crate::model::units::Value;
use crate::sizing::jvm;

const FIELD: Field = Field::MemoryLimit;
/// For a first limit from sampled peaks alone, which can miss most of a short spike.
const UNPROVEN_MARGIN: f64 = 1.5;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    let Some((least, sum)) = facts.least_limit() else {
        return vec![Cause::Unknown.no_lowering(FIELD, "no memory use was measured")];
    };
    if facts.today()[FIELD] == Value::Unlimited {
        return vec![first(facts, least, sum)];
    }
    let mut bounds = raises(facts);
    let unproven = (!facts.profile.memory.high_water_complete).then_some("there is no high-water mark, and samples can miss a spike");
    bounds.push(match reason_to_keep(facts.profile).or(unproven) {
        Some(reason) => Cause::Unknown.no_lowering(FIELD, reason),
        None => Cause::Runtime.hold(FIELD, least, format!("the least limit is {sum}")),
    });
    if facts.sizing.tighten_limits {
        bounds.extend(tightened(facts));
    } else {
        bounds.push(Cause::Usage.prefers_today(FIELD, "a lower limit would free nothing"));
    }
    bounds
}

/// For where a lower limit is worth having.
pub fn tightened(facts: &Facts) -> Option<Bound> {
    let (least, sum) = facts.least_limit()?;
    let today = facts.today()[FIELD];
    (least < today && today != Value::Unlimited).then(|| Cause::Usage.target(FIELD, least, sum))
}

/// The limit that a peak calls for, and the sum.
fn above(peak: f64, what: &str, sizing: &Sizing) -> (Value, String) {
    let (scaled, padded) = (peak * sizing.memory_limit_margin, peak + sizing.memory_limit_headroom);
    let rule = if scaled >= padded { format!("× {}", sizing.memory_limit_margin) } else { format!("+ {}", show(sizing.memory_limit_headroom)) };
    computed(Resource::Memory, scaled.max(padded), 0.0, &format!("{what} {} {rule}", show(peak)))
}

fn raises(facts: &Facts) -> Vec<Bound> {
    let (profile, today) = (facts.profile, facts.today()[FIELD]);
    let mut raises = Vec::new();
    // Only what cannot be reclaimed counts, and the mark includes page cache.
    let resident = profile.memory.resident.map(|resident| (resident.peak, "peak without page cache"));
    if let Some((peak, what)) = resident.or(profile.sampled_peak().map(|peak| (peak, "sampled peak"))) {
        let (limit, sum) = above(peak, what, facts.sizing);
        let fills = profile.memory.fills_limit || jvm::heap_fits(&facts.measured());
        if fills && profile.kills.is_empty() && limit > today {
            raises.push(Cause::Runtime.pin(FIELD, format!("{sum}, but its runtime fills whatever it gets")));
        } else {
            raises.push(Cause::Usage.floor(FIELD, limit, sum));
        }
    }
    let resized = Value::of(FIELD, profile.held().memory_limit_bytes);
    if let Some(peak) = stats::max_known([profile.memory.high_water, profile.sampled_peak()]).filter(|_| resized > today) {
        let (limit, sum) = above(peak, "peak", facts.sizing);
        raises.push(Cause::Usage.floor(FIELD, limit.min(resized), format!("{sum}, within the {resized} that its pod was resized to")));
    }
    raises
}

/// Why the limit must not come down, whatever the samples say.
fn reason_to_keep(profile: &Profile) -> Option<&'static str> {
    if profile.one_phase {
        Some("the end of a run is not sampled")
    } else if !profile.status_known {
        Some("OOM kills are not visible without kube-state-metrics")
    } else if profile.killed_earlier {
        Some("it was OOM-killed before the window")
    } else if profile.leak.is_some() {
        Some("it leaks, so its peak so far says nothing")
    } else if profile.memory.still_growing {
        Some("its memory is still growing")
    } else {
        None
    }
}

fn first(facts: &Facts, least: Value, sum: String) -> Bound {
    let profile = facts.profile;
    let (least, sum) = match profile.sampled_peak().filter(|_| is_unproven(facts)) {
        Some(peak) if Some(peak * UNPROVEN_MARGIN) > least.figure() => {
            let sum = format!("with no proof of its peak, sampled peak {} × {UNPROVEN_MARGIN}", show(peak));
            computed(Resource::Memory, peak * UNPROVEN_MARGIN, 0.0, &sum)
        }
        _ => (least, sum),
    };
    let too_large = node::room(facts, Resource::Memory).filter(|(room, _)| least > *room);
    let obstacle = reason_to_keep(profile)
        .or(distress::reason(facts))
        .map(str::to_owned)
        .or(too_large.map(|(_, node)| format!("the least limit is {least}, and {node}")));
    match obstacle.filter(|_| !facts.pod.guaranteed) {
        Some(reason) => Cause::Unknown.no_lowering(FIELD, reason),
        None => Cause::Usage.target(FIELD, least, sum),
    }
}

/// Whether a first limit would rest on too little.
pub fn is_unproven(facts: &Facts) -> bool {
    !facts.profile.memory.high_water_complete || reason_to_keep(facts.profile).is_some()
}
