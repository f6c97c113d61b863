//! A request that its node cannot give would leave the pod Pending.

use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::kind::WorkloadKind;
use crate::model::resources::Resource;
use crate::model::units::Value;

/// DaemonSets take the rest of a node.
const NODE_SHARE: f64 = 0.9;
/// The pods that a node is there for take the rest.
const DAEMON_SHARE: f64 = 0.5;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    let ceiling = |resource: Resource| {
        let (most, reason) = room(facts, resource)?;
        Some(Cause::Node.ceiling(resource.request(), most, reason))
    };
    Resource::ALL.into_iter().filter_map(ceiling).collect()
}

/// The most that a node can give the container, and why.
pub fn room(facts: &Facts, resource: Resource) -> Option<(Value, String)> {
    let (workload, field) = (facts.pod.workload, resource.request());
    let smallest = workload.smallest_node[field].filter(|_| workload.owner.kind == WorkloadKind::DaemonSet);
    let (share, which, node) = match smallest {
        Some(node) => (DAEMON_SHARE, "its smallest", node),
        None => (NODE_SHARE, "the largest", facts.pod.namespace.largest_node[field]?),
    };
    Some((Value::at_most(resource, share * node), format!("{which} node has {}", resource.readable(node))))
}
