//! The values of one Kubernetes label, on namespaces and on pods.

use anyhow::Result;

use super::layout::Cluster;
use super::queries::OBJECT_LABELS;
use crate::model::node::label_key;
use crate::model::time::Window;
use crate::source::Labelled;
use crate::source::prometheus::http::client::Client;
use crate::source::prometheus::wire::selector::{Matcher, Operator};

pub async fn read(
    client: &Client,
    cluster: &Cluster,
    label: &str,
    window: Window,
) -> Result<Labelled> {
    let (label, mut found) = (format!("label_{}", label_key(label)), Labelled::new());
    // The end comes last, so that a label that has changed counts with today's value.
    for window in [
        window,
        Window::ending(cluster.state_end, super::layout::A_SCRAPE),
    ] {
        let mut read = cluster.scope.read(&[&OBJECT_LABELS], window);
        read.scope
            .push(Matcher::new(&label, Operator::NotEqual, ""));
        if read.names.is_empty() {
            break;
        }
        for labels in client.label_sets(read).await? {
            // A namespace's series can carry the exporter's own pod as a target label.
            let pod = if labels.name() == "kube_pod_labels" {
                labels.exported("pod")
            } else {
                ""
            };
            let namespace = (
                cluster.name.clone(),
                labels.exported("namespace").to_owned(),
            );
            found
                .entry(namespace)
                .or_default()
                .insert(pod.to_owned(), labels.get(&label).to_owned());
        }
    }
    Ok(found)
}
