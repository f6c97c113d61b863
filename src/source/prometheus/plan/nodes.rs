//! A cluster's nodes in full, for the command that packs them.

use anyhow::Result;

use super::layout::{A_SCRAPE, Cluster};
use super::queries::{NODE_FACTS, NODE_POD_LIMIT};
use crate::model::node::{Node, label_key};
use crate::model::time::Window;
use crate::source::prometheus::http::client::Client;

pub async fn read(client: &Client, cluster: &Cluster) -> Result<Vec<Node>> {
    let now = Window::ending(cluster.state_end, A_SCRAPE);
    let (limits, facts) = tokio::try_join!(
        client.raw(cluster.scope.read(&[&NODE_POD_LIMIT], now)),
        client.raw(cluster.scope.read(&[&NODE_FACTS], now))
    )?;
    let sized = cluster.nodes.iter().filter(|(_, size)| {
        size.cpu_request_cores.is_some() && size.memory_request_bytes.is_some()
    });
    let mut nodes = Vec::from_iter(sized.map(|(name, size)| Node {
        cluster: cluster.name.clone(),
        name: name.clone(),
        size: *size,
        ..Node::default()
    }));
    for series in limits.iter().chain(&facts) {
        let labels = &series.labels;
        let Ok(index) =
            nodes.binary_search_by(|node| node.name.as_str().cmp(labels.exported("node")))
        else {
            continue;
        };
        let node = &mut nodes[index];
        match labels.name() {
            "kube_node_status_allocatable" => {
                node.max_pods = series.samples.last().map(|sample| sample.1 as u32)
            }
            "kube_node_role" => {
                node.is_control_plane |= ["control-plane", "master"].contains(&labels.get("role"))
            }
            _ => node.labels.extend(
                labels
                    .iter()
                    .filter(|(name, _)| name.starts_with("label_"))
                    .map(|(name, value)| (label_key(name), value.to_owned())),
            ),
        }
    }
    Ok(nodes)
}
