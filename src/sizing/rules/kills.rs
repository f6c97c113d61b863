//! An OOM kill hides the demand.

use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::quantity::readable_memory as show;
use crate::model::resources::{Field, Resource};
use crate::model::stats;
use crate::model::units::Value;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    let Some(killed_at) = stats::max_known(facts.profile.kills.iter().map(|kill| kill.memory_limit_bytes)) else {
        return Vec::new();
    };
    let margin = facts.sizing.oom_margin;
    let least = Value::at_least(Resource::Memory, killed_at * margin);
    vec![Cause::Kill.floor(Field::MemoryLimit, least, format!("OOM-killed at {} × {margin} = {least}", show(killed_at)))]
}
