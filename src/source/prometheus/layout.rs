//! What a store holds, and how it names it: metrics, clusters, namespaces, and where the data ends.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::client::Client;
use super::query::{self, Matcher, PodLabel, Query, Read};
use super::series::{Series, Timeline};
use crate::model::resources::{Resource, Resources};
use crate::model::stats;
use crate::model::time::{MINUTE, Window, timestamp};
use crate::source::Selection;

/// Labels that name a cluster in the common stacks.
const CLUSTER_LABELS: [&str; 7] = [
    "cluster",
    "cluster_name",
    "k8s_cluster_name",
    "k8s_cluster",
    "kubernetes_cluster",
    "cluster_id",
    "clusterName",
];
/// The scrape interval assumed when no series has two samples.
const FALLBACK_SPACING: f64 = 60.0;

/// Where one exporter's series for a namespace are.
#[derive(Clone, Debug)]
pub struct Scope {
    matchers: Vec<Matcher>,
    pod_label: PodLabel,
    names: Arc<BTreeSet<String>>,
}

impl Scope {
    /// Leaves out the metrics that the store does not have.
    pub fn read(&self, query: &Query, pods: &[String], window: Window) -> Read {
        Read {
            names: query
                .names
                .iter()
                .filter(|name| self.names.contains(*name))
                .cloned()
                .collect(),
            scope: [&query.matchers[..], &self.matchers].concat(),
            pod_label: self.pod_label.clone(),
            pods: pods.to_vec(),
            window,
        }
    }

    fn with(&self, label: &str, value: &str) -> Self {
        Self {
            matchers: [&self.matchers[..], &[Matcher::equal(label, value)]].concat(),
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug)]
pub struct Place {
    pub cluster: Option<String>,
    pub namespace: String,
    pub cadvisor: Scope,
    /// kube-state-metrics, if it covers this namespace.
    pub state: Option<Scope>,
    pub jvm: Option<Scope>,
    pub coroot: Scope,
    /// Every series of its cluster.
    whole_cluster: Scope,
    /// The most of each resource that one node can give, as requests.
    pub largest_node: Resources,
}

#[derive(Debug)]
pub struct Layout {
    pub names: Arc<BTreeSet<String>>,
    pub cadvisor_labels: BTreeSet<String>,
    pub state_labels: BTreeSet<String>,
    pub places: Vec<Place>,
    /// The window asked for, less an empty end.
    pub window: Window,
    /// The time between cAdvisor samples.
    pub spacing: f64,
}

impl Layout {
    pub async fn discover(
        client: &Client,
        selection: &Selection,
        window: Window,
        cluster_label: Option<&str>,
    ) -> Result<Self> {
        let names = Arc::new(client.metric_names(window).await?);
        let everywhere = Scope {
            matchers: Vec::new(),
            pod_label: PodLabel::Named("pod"),
            names: names.clone(),
        };
        let containers = everywhere.read(&query::CPU_RATE, &[], window);
        let pods = everywhere.read(&query::POD_CONTAINERS, &[], window);
        let (cadvisor_labels, state_labels) =
            tokio::try_join!(client.labels(None, &containers), client.labels(None, &pods))?;
        ensure!(!cadvisor_labels.is_empty(), no_data(client, window));

        let mut layout = Self {
            names,
            cadvisor_labels,
            state_labels,
            places: Vec::new(),
            window,
            spacing: FALLBACK_SPACING,
        };
        for (cluster, scope) in layout
            .clusters(client, &everywhere, cluster_label, selection)
            .await?
        {
            let places = layout.namespaces(client, cluster, &scope).await?;
            layout.places.extend(places);
        }
        selection.check_namespaces(
            layout.places.iter().map(|place| place.namespace.as_str()),
            window,
        )?;
        layout
            .places
            .retain(|place| selection.has_namespace(&place.namespace));
        layout.find_end(client).await?;
        layout.measure_nodes(client).await?;
        Ok(layout)
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// An allow-list drops series that every exporter has, so the absence of others proves nothing.
    pub fn is_filtered(&self) -> bool {
        !self.has("container_start_time_seconds") || !self.has("kube_pod_container_status_ready")
    }

    async fn clusters(
        &self,
        client: &Client,
        everywhere: &Scope,
        label: Option<&str>,
        selection: &Selection,
    ) -> Result<Vec<(Option<String>, Scope)>> {
        let known = |label: &&str| self.cadvisor_labels.contains(*label);
        if let Some(label) = label.filter(|label| !known(label)) {
            bail!(
                "container series have no label {label:?}: give --cluster-label one of {}",
                join(&self.cadvisor_labels)
            );
        }
        let mut clusters = vec![(None, everywhere.clone())];
        for label in label
            .map_or(CLUSTER_LABELS.to_vec(), |label| vec![label])
            .into_iter()
            .filter(known)
        {
            let values = client
                .labels(
                    Some(label),
                    &everywhere.read(&query::CPU_RATE, &[], self.window),
                )
                .await?;
            let mut found: Vec<_> = values
                .iter()
                .map(|value| (Some(value.clone()), everywhere.with(label, value)))
                .collect();
            let unlabelled = everywhere.with(label, "");
            if !client
                .labels(None, &unlabelled.read(&query::CPU_RATE, &[], self.window))
                .await?
                .is_empty()
            {
                found.push((None, unlabelled));
            }
            if found.len() > 1 {
                clusters = found;
                break;
            }
            // One cluster needs no matcher, so it does not matter whether other exporters carry the label.
            clusters[0].0 = clusters[0].0.take().or(values.into_iter().next());
        }
        selection.check_cluster(clusters.iter().map(|(name, _)| name.as_deref()))?;
        clusters.retain(|(name, _)| selection.has_cluster(name.as_deref()));
        Ok(clusters)
    }

    async fn namespaces(
        &self,
        client: &Client,
        cluster: Option<String>,
        scope: &Scope,
    ) -> Result<Vec<Place>> {
        let (cadvisor, state, jvm) = tokio::try_join!(
            self.exporter(client, scope, &query::CPU_RATE, &self.cadvisor_labels),
            self.exporter(client, scope, &query::POD_CONTAINERS, &self.state_labels),
            async {
                self.exporter(client, scope, &query::JVM_PEAK, &BTreeSet::new())
                    .await
            },
        )?;
        let all: BTreeSet<&String> = cadvisor
            .iter()
            .chain(&state)
            .map(|(namespace, _)| namespace)
            .collect();
        let place = |namespace: &String| {
            let find = |found: &[(String, Scope)]| {
                found
                    .iter()
                    .find(|(name, _)| name == namespace)
                    .map(|(_, scope)| scope.clone())
            };
            Place {
                cluster: cluster.clone(),
                namespace: namespace.clone(),
                cadvisor: find(&cadvisor).unwrap_or_else(|| scope.with("namespace", namespace)),
                state: find(&state),
                jvm: find(&jvm),
                coroot: Scope {
                    pod_label: PodLabel::Path {
                        namespace: namespace.clone(),
                    },
                    ..scope.clone()
                },
                whole_cluster: scope.clone(),
                largest_node: Resources::default(),
            }
        };
        Ok(all.into_iter().map(place).collect())
    }

    /// The namespaces that an exporter covers. Scraped without `honor_labels`, it names them `exported_namespace`.
    async fn exporter(
        &self,
        client: &Client,
        scope: &Scope,
        query: &Query,
        labels: &BTreeSet<String>,
    ) -> Result<Vec<(String, Scope)>> {
        let mut namings = vec![("namespace", scope.clone())];
        if labels.contains("exported_namespace") {
            let pod_label = PodLabel::Named(if labels.contains("exported_pod") {
                "exported_pod"
            } else {
                "pod"
            });
            namings = vec![
                (
                    "exported_namespace",
                    Scope {
                        pod_label,
                        ..scope.clone()
                    },
                ),
                ("namespace", scope.with("exported_namespace", "")),
            ];
        }
        let mut found = Vec::new();
        for (label, scope) in namings {
            for read in scope.read(query, &[], self.window).by_name() {
                let namespaces = client.labels(Some(label), &read).await?;
                found.extend(
                    namespaces
                        .into_iter()
                        .map(|namespace| (namespace.clone(), scope.with(label, &namespace))),
                );
            }
        }
        Ok(found)
    }

    async fn measure_nodes(&mut self, client: &Client) -> Result<()> {
        let last_minutes = Window::ending(self.window.end, 3.0 * MINUTE);
        for cluster in self.places.chunk_by_mut(|a, b| a.cluster == b.cluster) {
            let mut largest = Resources::default();
            for node in client
                .raw(vec![cluster[0].whole_cluster.read(
                    &query::NODE_SIZE,
                    &[],
                    last_minutes,
                )])
                .await?
            {
                if let Some(field) =
                    Resource::named(node.labels.get("resource")).map(Resource::request)
                {
                    largest[field] = stats::max_known([
                        largest[field],
                        node.samples.last().map(|sample| sample.1),
                    ]);
                }
            }
            cluster
                .iter_mut()
                .for_each(|place| place.largest_node = largest);
        }
        Ok(())
    }

    /// Trims the window to the newest sample, measures the spacing there, and chooses the protocol.
    async fn find_end(&mut self, client: &Client) -> Result<()> {
        let asked = self.window;
        let mut recent = self.recent_samples(client, asked.end).await?;
        if recent.is_none() {
            let newest = self
                .newest_sample(client)
                .await?
                .with_context(|| no_data(client, asked))?;
            recent = self.recent_samples(client, newest + MINUTE).await?;
        }
        let (probe, series) = recent.with_context(|| no_data(client, asked))?;
        let newest = stats::max(
            series
                .iter()
                .filter_map(|series| Some(series.samples.last()?.0)),
        )
        .unwrap_or(asked.end);
        self.spacing = stats::median(series.iter().filter_map(|series| series.samples.spacing()))
            .unwrap_or(FALLBACK_SPACING);
        if asked.end - newest > self.spacing + MINUTE {
            crate::console::warn(&format!(
                "the newest sample is from {}; the window ends there",
                timestamp(newest)
            ));
            self.window.end = newest.ceil();
        }
        client.choose_protocol(&probe).await
    }

    /// Raw CPU samples from the five minutes before `end`, in the first namespace that has any.
    async fn recent_samples(
        &self,
        client: &Client,
        end: f64,
    ) -> Result<Option<(Read, Vec<Series>)>> {
        let window = Window::new(
            (end - 5.0 * MINUTE).max(self.window.start),
            end.min(self.window.end),
        );
        let mut best: Option<(Read, Vec<Series>)> = None;
        for place in &self.places {
            let read = place.cadvisor.read(&query::CPU_RATE, &[], window);
            let series = client.raw(vec![read.clone()]).await?;
            let last = |series: &[Series]| {
                stats::max(
                    series
                        .iter()
                        .filter_map(|series| Some(series.samples.last()?.0)),
                )
            };
            let is_live = last(&series).is_some_and(|last| last > window.end - MINUTE);
            if last(&series) > best.as_ref().and_then(|(_, series)| last(series)) {
                best = Some((read, series));
            }
            if is_live {
                break;
            }
        }
        Ok(best)
    }

    async fn newest_sample(&self, client: &Client) -> Result<Option<f64>> {
        // Under the five-minute look-back, so that no sample falls between steps.
        let step = 4.0 * MINUTE;
        let (mut end, mut length) = (self.window.end, 30.0 * MINUTE);
        while end > self.window.start {
            let slice = Window::new((end - length).max(self.window.start), end);
            let mut newest = None;
            for place in &self.places {
                let read = place.cadvisor.read(&query::NEWEST_SAMPLE, &[], slice);
                let found = client
                    .evaluate(&query::NEWEST_SAMPLE, None, read, step)
                    .await?;
                newest = stats::max(
                    found
                        .iter()
                        .flat_map(|series| &series.samples)
                        .map(|sample| sample.1)
                        .chain(newest),
                );
            }
            if newest.is_some() {
                return Ok(newest.filter(|newest| *newest >= self.window.start));
            }
            (end, length) = (slice.start, (length * 4.0).min(10_000.0 * step));
        }
        Ok(None)
    }
}

fn no_data(client: &Client, window: Window) -> String {
    format!(
        "{} has no container_cpu_usage_seconds_total samples with a container label from {window}: \
         check --end and --window, or run bootfit doctor",
        client.name()
    )
}

fn join(names: &BTreeSet<String>) -> String {
    names
        .iter()
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(", ")
}
