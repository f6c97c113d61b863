//! No replica is averaged away.

use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::profile::{Profile, Replica};
use crate::model::resources::Resource;
use crate::model::units::Value;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    let hold = |resource: Resource| {
        let (replica, p95) = busiest(facts.profile, resource)?;
        let reason = format!("{} has a p95 of {} over a day or more", replica.pod, resource.readable(p95));
        Some(Cause::Replica.hold(resource.request(), Value::at_least(resource, p95), reason))
    };
    Resource::ALL.into_iter().filter_map(hold).collect()
}

pub fn busiest(profile: &Profile, resource: Resource) -> Option<(&Replica, f64)> {
    let each = profile.replicas.iter().filter_map(|replica| Some((replica, replica.p95[resource as usize]?)));
    each.max_by(|a, b| a.1.total_cmp(&b.1))
}
