//! The memory limit covers the peak.

use super::computed;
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
    let profile = facts.profile;
    let Some(peak) = stats::max_known([profile.memory.high_water, profile.sampled_peak()]) else {
        return vec![Cause::Unknown.no_lowering(FIELD, "no memory use was measured")];
    };
    match facts.current().memory_limit_bytes {
        Some(current) => adjusted(facts, current, peak),
        None => vec![first(facts, peak)],
    }
}

/// The limit that a peak calls for, and the sum.
fn above(peak: f64, what: &str, sizing: &Sizing) -> (Value, String) {
    let (scaled, padded) = (peak * sizing.memory_limit_margin, peak + sizing.memory_limit_headroom);
    let rule = if scaled >= padded { format!("× {}", sizing.memory_limit_margin) } else { format!("+ {}", show(sizing.memory_limit_headroom)) };
    computed(Resource::Memory, scaled.max(padded), 0.0, &format!("{what} {} {rule}", show(peak)))
}

/// The sampled peak less the page cache in it, which the kernel would reclaim before it killed.
fn peak_without_cache(profile: &Profile) -> Option<f64> {
    let peak = profile.sampled_peak()?;
    match profile.memory.cache.zip(profile.memory.rss_max) {
        Some((cache, rss)) if cache > 0.1 * peak => Some((peak - cache).max(rss)),
        _ => Some(peak),
    }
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

fn adjusted(facts: &Facts, current: f64, peak: f64) -> Vec<Bound> {
    let (profile, today) = (facts.profile, facts.today()[FIELD]);
    let needed = peak_without_cache(profile).map(|peak| above(peak, "sampled peak", facts.sizing));
    if let Some((limit, sum)) = needed.filter(|(limit, _)| *limit > today) {
        return vec![Cause::Usage.target(FIELD, limit, sum)];
    }
    let (limit, sum) = above(peak, "peak", facts.sizing);
    let resized = Value::of(FIELD, profile.held().memory_limit_bytes.or(Some(current)));
    if limit > today && resized > today {
        return vec![Cause::Usage.target(FIELD, limit.min(resized), format!("{sum}, within the {resized} that its pod was resized to"))];
    }
    if limit >= today {
        return vec![Cause::Usage.no_lowering(FIELD, format!("{sum}, but that peak may be page cache, which is no reason to raise it"))];
    }
    let unproven = (!profile.memory.high_water_complete).then_some("there is no high-water mark, and samples can miss a spike");
    let hold = match reason_to_keep(profile).or(unproven).map_or_else(|| jvm::lowest_limit(facts, current), Err) {
        Ok(floor) => floor.map(|(floor, reason)| Cause::Runtime.hold(FIELD, Value::at_least(Resource::Memory, floor), reason)),
        Err(reason) => Some(Cause::Unknown.no_lowering(FIELD, reason)),
    };
    hold.into_iter().chain([Cause::Usage.target(FIELD, limit, sum)]).collect()
}

fn first(facts: &Facts, peak: f64) -> Bound {
    let profile = facts.profile;
    let obstacle = reason_to_keep(profile)
        .or((!profile.kills.is_empty()).then_some("it was OOM-killed with no limit, so its demand is unknown"))
        .or(jvm::is_jvm(facts).then_some("a first limit would change the heap that a JVM chooses"));
    let proven = above(peak, "peak", facts.sizing);
    let (value, sum) = match (obstacle, profile.sampled_peak()) {
        (Some(_), _) if facts.pod.guaranteed => computed(Resource::Memory, 2.0 * peak, 0.0, "Guaranteed needs a limit: twice the peak"),
        (Some(reason), _) => return Cause::Unknown.no_lowering(FIELD, reason),
        (None, Some(sampled)) if !profile.memory.high_water_complete => {
            let sum = format!("with no high-water mark, sampled peak {} × {UNPROVEN_MARGIN}", show(sampled));
            computed(Resource::Memory, sampled * UNPROVEN_MARGIN, proven.0.figure().unwrap_or(0.0), &sum)
        }
        (None, _) => proven,
    };
    Cause::Usage.target(FIELD, value, sum)
}

/// Whether a first limit would rest on too little.
pub fn is_unproven(facts: &Facts) -> bool {
    let profile = facts.profile;
    !profile.memory.high_water_complete || reason_to_keep(profile).is_some() || !profile.kills.is_empty() || jvm::is_jvm(facts)
}
