//! Telling apart the clusters that share a store.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::layout::{A_SCRAPE, Layout, Scope};
use super::queries;
use crate::model::time::Window;
use crate::source::prometheus::http::client::Client;
use crate::source::prometheus::wire::series::{PodKey, Series, Timeline};

/// Labels that name a cluster in the common stacks. Any other with "cluster" in its name is tried after them.
const USUAL: [&str; 4] = ["cluster", "cluster_name", "k8s_cluster_name", "k8s_cluster"];
/// Labels that exporters and scrapers give to the series of one cluster.
const ORDINARY: [&str; 14] = [
    "__name__",
    "container",
    "cpu",
    "endpoint",
    "id",
    "image",
    "instance",
    "job",
    "metrics_path",
    "name",
    "namespace",
    "node",
    "pod",
    "service",
];
/// Two copies of one counter agree at least this well.
const SAME_COUNTER: f64 = 0.2;

/// Each cluster's name and series.
pub async fn find(
    client: &Client,
    layout: &Layout,
    everywhere: &Scope,
    given: Option<&str>,
) -> Result<Vec<(Option<String>, Scope)>> {
    let labels = || layout.cadvisor_labels.iter().map(String::as_str);
    if let Some(label) = given.filter(|label| !layout.cadvisor_labels.contains(*label)) {
        bail!(
            "container series have no label {label:?}: give --cluster-label one of {}",
            labels().collect::<Vec<_>>().join(", ")
        );
    }
    let mut by_name: Vec<&str> = labels()
        .filter(|label| given.map_or(names_a_cluster(label), |given| given == *label))
        .collect();
    by_name.sort_by_key(|label| {
        USUAL
            .iter()
            .position(|usual| usual == label)
            .unwrap_or(USUAL.len())
    });
    let mut only = None;
    for label in by_name {
        let found = split(client, everywhere, label, layout.window).await?;
        if found.len() > 1 {
            return Ok(found);
        }
        only = only.or(found.into_iter().find_map(|(name, _)| name));
    }
    if given.is_none()
        && let Some(label) = from_the_data(client, layout, everywhere).await?
    {
        tracing::debug!("the label {label} tells clusters apart");
        return split(client, everywhere, label, layout.window).await;
    }
    // One cluster needs no matcher, so it does not matter whether other exporters carry the label.
    Ok(vec![(only, everywhere.clone())])
}

/// Not the node labels that some scrapers copy, as in `cluster_autoscaler_kubernetes_io_scale_down`.
fn names_a_cluster(label: &str) -> bool {
    let label = label.to_lowercase().replace(['_', '.'], "");
    let rest = label
        .trim_prefix("k8s")
        .trim_prefix("kubernetes")
        .strip_prefix("cluster");
    rest.is_some_and(|rest| ["", "name", "id", "uid", "arn"].contains(&rest))
}

async fn split(
    client: &Client,
    everywhere: &Scope,
    label: &str,
    window: Window,
) -> Result<Vec<(Option<String>, Scope)>> {
    let unlabelled = everywhere.with(label, "");
    let values = client
        .labels(Some(label), &everywhere.read(&[&queries::CPU], window))
        .await?;
    let mut found: Vec<_> = values
        .into_iter()
        .map(|value| (Some(value.clone()), everywhere.with(label, &value)))
        .collect();
    if !client
        .labels(None, &unlabelled.read(&[&queries::CPU], window))
        .await?
        .is_empty()
    {
        found.push((None, unlabelled));
    }
    Ok(found)
}

async fn from_the_data<'a>(
    client: &Client,
    layout: &'a Layout,
    everywhere: &Scope,
) -> Result<Option<&'a str>> {
    let recent = |query| everywhere.read(&[query], Window::ending(layout.window.end, A_SCRAPE));
    let is_on_both =
        |label: &&String| layout.state_labels.is_empty() || layout.state_labels.contains(*label);
    let mut candidates = Vec::new();
    for label in layout
        .cadvisor_labels
        .iter()
        .filter(is_on_both)
        .map(String::as_str)
    {
        let is_ordinary =
            ORDINARY.contains(&label.trim_prefix("exported_")) || label.contains("replica");
        if !is_ordinary
            && client
                .labels(Some(label), &recent(&queries::CPU))
                .await?
                .len()
                > 1
        {
            candidates.push(label);
        }
    }
    if candidates.is_empty() {
        return Ok(None);
    }
    let (usage, state, nodes) = tokio::try_join!(
        client.raw(recent(&queries::CPU)),
        client.raw(recent(everywhere.state_exporter())),
        client.raw(recent(&queries::NODE_SIZE))
    )?;
    // A region holds several clusters, so the finest label counts.
    let dividing = candidates
        .into_iter()
        .filter(|label| divides_clusters(label, &usage, &state, &nodes));
    Ok(dividing.max_by_key(|label| values(label, &usage).len()))
}

fn values<'a>(label: &str, series: impl IntoIterator<Item = &'a Series>) -> BTreeSet<&'a str> {
    series
        .into_iter()
        .map(|series| series.labels.get(label))
        .collect()
}

fn by_pod(series: &[Series]) -> BTreeMap<PodKey, Vec<&Series>> {
    let mut pods: BTreeMap<_, Vec<_>> = BTreeMap::new();
    series
        .iter()
        .for_each(|series| pods.entry(series.labels.pod()).or_default().push(series));
    pods
}

/// Whether the label's values are clusters, and not replicas of a scraper, zones of one cluster, or teams.
fn divides_clusters(label: &str, usage: &[Series], state: &[Series], nodes: &[Series]) -> bool {
    let (used, listed) = (by_pod(usage), by_pod(state));
    // A container of one name under two values is either one container scraped twice, or two containers.
    let (mut copies, mut namesakes) = (0, 0);
    for all in used.values() {
        let first = all[0];
        let is_twin = |other: &&&Series| {
            other.labels.get(label) != first.labels.get(label)
                && other.labels.subject() == first.labels.subject()
        };
        if let Some((twin, &(time, count))) = all.iter().find(is_twin).zip(first.samples.last()) {
            let agrees = twin
                .samples
                .interpolate(time)
                .is_some_and(|other| (other - count).abs() <= SAME_COUNTER * count);
            let is_copy = agrees && twin.labels.get("id") == first.labels.get("id");
            *(if is_copy { &mut copies } else { &mut namesakes }) += 1;
        }
    }
    if copies + namesakes > 0 && copies >= namesakes {
        return false;
    }
    if state.is_empty() {
        return namesakes > 0;
    }
    // Each cluster has a kube-state-metrics and nodes of its own, which carry the same value as its pods.
    let agreement: Vec<bool> = used
        .iter()
        .filter_map(|(pod, own)| {
            Some(
                values(label, own.iter().copied())
                    == values(label, listed.get(pod)?.iter().copied()),
            )
        })
        .collect();
    let mostly_agree =
        10 * agreement.iter().filter(|agrees| **agrees).count() >= 9 * agreement.len();
    mostly_agree
        && values(label, state).len() > 1
        && (nodes.is_empty() || values(label, nodes).len() > 1)
}
