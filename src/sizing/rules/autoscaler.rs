//! A pod that is throttled or killed below its autoscaler's scaling point would never be scaled out.

use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::resources::{Resource, Resources};
use crate::model::settings::Sizing;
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
            reachable(target.resource, target.percent, requests, profile.held(), facts.sizing)
        })
        .collect()
}

/// For a target that is `percent` of `requests`, of which this container holds `own`.
pub fn reachable(resource: Resource, percent: f64, requests: f64, own: Resources, sizing: &Sizing) -> Vec<Bound> {
    // One container alone must be able to take its pod past the scaling point.
    let least = Value::at_least(resource, REACH * percent / 100.0 * requests);
    let mut bounds = vec![Cause::Autoscaler.hold(resource.limit(), least, "usage must be able to pass its autoscaler's target")];
    // On a busy node a pod cannot pass its CPU request.
    if let (Resource::Cpu, Some(cores)) = (resource, own.cpu_request_cores) {
        let most = sizing.hpa_max_target;
        let reason = format!("its autoscaler's target of {percent}% may rise to {most}% at most, or a busy node would keep it out of reach");
        bounds.push(Cause::Autoscaler.hold(resource.request(), Value::at_least(resource, cores * percent / most), reason));
    }
    bounds
}
