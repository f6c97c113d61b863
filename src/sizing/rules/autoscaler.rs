//! A pod that is throttled or killed below its autoscaler's scaling point would never be scaled out.

use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::resources::Resource;
use crate::model::units::Value;
use crate::sizing::hpa;

/// An autoscaler acts at 1.1 times its target, and takes time to.
const REACH: f64 = 1.25;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    let (profile, workload) = (facts.profile, facts.pod.workload);
    let pod = workload.containers.iter().filter(|own| !own.removed);
    let pod = pod.map(|own| (own.name.as_str(), own.role, own.held()));
    let targets = workload.hpa_targets.iter();
    targets
        .filter(|target| hpa::counts(target.container.as_deref(), &profile.name, profile.role))
        .flat_map(|target| {
            let requests = hpa::requests(pod.clone(), target.container.as_deref(), target.resource);
            reachable(target.resource, target.percent, requests)
        })
        .collect()
}

/// For a target that is `percent` of `requests`. One container alone must be able to take its pod past that.
pub fn reachable(resource: Resource, percent: f64, requests: f64) -> Vec<Bound> {
    let least = Value::at_least(resource, REACH * percent / 100.0 * requests);
    vec![Cause::Autoscaler.hold(resource.limit(), least, "usage must be able to pass its autoscaler's target")]
}
