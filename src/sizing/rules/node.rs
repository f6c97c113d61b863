//! A request that no node can give would leave the pod Pending.

use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::resources::Resource;
use crate::model::units::Value;

/// DaemonSets take the rest of a node.
const NODE_SHARE: f64 = 0.9;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    let ceiling = |resource: Resource| {
        let node = facts.pod.namespace.largest_node[resource.request()]?;
        let reason = format!("the largest node has {}", resource.readable(node));
        Some(Cause::Node.ceiling(resource.request(), Value::at_most(resource, NODE_SHARE * node), reason))
    };
    Resource::ALL.into_iter().filter_map(ceiling).collect()
}
