//! An OOM kill hides the demand.

use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::profile::{Kill, Phase};
use crate::model::quantity::readable_memory as show;
use crate::model::resources::{Field, Resource};
use crate::model::stats;
use crate::model::units::Value;

/// For a container that dies before it is up, and so shows nothing of what it needs.
const NEVER_UP_MARGIN: f64 = 2.0;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    let kills = &facts.profile.kills;
    let mut bounds = limit_floors(facts);
    if facts.profile.kills_hidden {
    let reason = "no series gives the reasons for its exits, which may be OOM kills";
    bounds.extend([Field::MemoryRequest, Field::MemoryLimit].map(|field| Cause::Unknown.no_lowering(field, reason)));
}
let limit = |kill: &&Kill| Value::of(Field::MemoryLimit, kill.memory_limit_bytes);
    let today = Value::of(Field::MemoryLimit, facts.profile.held().memory_limit_bytes).min(facts.today()[Field::MemoryLimit]);
    let recent: Vec<&Kill> = kills.iter().filter(|kill| limit(kill) >= today).collect();
    if !recent.is_empty() {
        bounds.push(Cause::Kill.no_lowering(Field::MemoryLimit, "it was OOM-killed"));
    }
    if recent.iter().any(|kill| kill.phase == Phase::Steady || !kill.came_up) {
        bounds.push(Cause::Kill.no_lowering(Field::MemoryRequest, "it was OOM-killed"));
    }
    let in_steady_state = kills.iter().filter(|kill| kill.phase == Phase::Steady && facts.profile.leak.is_none());
    if let Some(used) = stats::max_known(in_steady_state.map(|kill| kill.memory_used_bytes)) {
        let least = Value::at_least(Resource::Memory, used);
        bounds.push(Cause::Kill.floor(Field::MemoryRequest, least, format!("the last use seen before an OOM kill = {least}")));
    }
    bounds
}

fn limit_floors(facts: &Facts) -> Vec<Bound> {
    let profile = facts.profile;
    let Some(killed_at) = stats::max_known(profile.kills.iter().map(|kill| kill.memory_limit_bytes)) else {
        return Vec::new();
    };
    let floor = |bytes: f64, sum: String| {
        let least = Value::at_least(Resource::Memory, bytes);
        Cause::Kill.floor(Field::MemoryLimit, least, format!("{sum} = {least}"))
    };
    let is_never_up = profile.kills.iter().any(|kill| {
        kill.phase == Phase::Startup && !kill.child && !kill.came_up && kill.memory_limit_bytes == Some(killed_at)
    });
    let reserves_memory = facts.pod.guaranteed || facts.pod.constraints.max_ratio(Resource::Memory).is_some();
    let was_raised = facts.current().memory_limit_bytes > Some(killed_at) && profile.steady.is_some();
    let (margin, when) = if is_never_up && !reserves_memory && !was_raised {
        (facts.sizing.oom_margin.max(NEVER_UP_MARGIN), " before it was up,")
    } else {
        (facts.sizing.oom_margin, "")
    };
    let mut floors = vec![floor(killed_at * margin, format!("OOM-killed{when} at {} × {margin}", show(killed_at)))];

    // The mark may be page cache, so this goes no higher than the limit that worked.
    let needs = profile.unkilled_peaks.iter().filter_map(|life| {
        let peak = life.sampled.max(life.high_water.unwrap_or(0.0));
        (peak > killed_at).then(|| (peak * facts.sizing.memory_limit_margin).min(life.limit.unwrap_or(f64::MAX)))
    });
    floors.extend(stats::max(needs).map(|bytes| floor(bytes, "what a life under a higher limit needed".to_owned())));
    floors
}
