//! What a store holds, and how it names it: metrics, clusters, namespaces and nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::ends::{self, Ends};
use super::{clusters, queries};
use crate::model::resources::{Resource, Resources};
use crate::model::stats;
use crate::model::time::{MINUTE, Window};
use crate::source::Selection;
use crate::source::prometheus::assemble::Context;
use crate::source::prometheus::http::client::{Client, SHORT_LISTING_SECONDS};
use crate::source::prometheus::wire::selector::{Matcher, Naming, Operator, Query, Read};
use crate::source::prometheus::wire::series::{PodKey, Series, Timeline};

/// The scrape interval assumed when no series has two samples.
const FALLBACK_SPACING: f64 = 60.0;
const PLAIN: Naming = Naming::Labels {
    namespace: "namespace",
    pod: "pod",
};
const OPEN_TELEMETRY: Naming = Naming::Labels {
    namespace: "k8s_namespace_name",
    pod: "k8s_pod_name",
};
/// Long enough to hold a scrape of kube-state-metrics.
pub const A_SCRAPE: f64 = 3.0 * MINUTE;

/// Where one exporter's series are.
#[derive(Clone, Debug)]
pub struct Scope {
    matchers: Vec<Matcher>,
    naming: Naming,
    /// The metrics that the store has.
    names: Arc<BTreeSet<String>>,
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        self.naming == other.naming && self.matchers == other.matchers
    }
}

impl Scope {
    /// Of all pods. The queries must have the same matchers. Leaves out the metrics that the store does not have.
    pub fn read(&self, queries: &[&Query], window: Window) -> Read {
        let names = queries.iter().flat_map(|query| query.names).copied();
        let is_here = |name: &&str| {
            self.names.contains(*name)
                && name.starts_with("k8s_") == (self.naming == OPEN_TELEMETRY)
        };
        Read {
            names: names.filter(is_here).collect(),
            scope: queries[0].matchers().chain(self.matchers.clone()).collect(),
            naming: self.naming,
            namespaces: Vec::new(),
            pods: Vec::new(),
            window,
        }
    }

    pub fn of_pods(&self, queries: &[&Query], pods: Vec<PodKey>, window: Window) -> Read {
        Read {
            pods,
            ..self.read(queries, window)
        }
    }

    pub fn of_namespaces(&self, query: &Query, namespaces: Vec<String>, window: Window) -> Read {
        Read {
            namespaces,
            ..self.read(&[query], window)
        }
    }

    pub fn with(&self, label: &str, value: &str) -> Self {
        let mut scope = self.clone();
        scope
            .matchers
            .push(Matcher::new(label, Operator::Equal, value));
        scope
    }

    /// A series that kube-state-metrics has for nearly every container.
    pub fn state_exporter(&self) -> &'static Query {
        let has_restarts = self.names.contains(queries::STATE_EXPORTER.names[0]);
        if has_restarts {
            &queries::STATE_EXPORTER
        } else {
            &queries::THIN_STATE_EXPORTER
        }
    }

    fn named(&self, naming: Naming) -> Self {
        Self {
            naming,
            ..self.clone()
        }
    }
}

#[derive(Debug)]
pub struct Cluster {
    pub name: Option<String>,
    /// All its series, by the usual labels.
    pub scope: Scope,
    pub coroot: Scope,
    /// What each node can give, as requests.
    pub nodes: BTreeMap<String, Resources>,
    pub largest_node: Resources,
    /// The last time, up to the window's end, at which kube-state-metrics reported.
    pub state_end: f64,
}

/// One namespace of one cluster.
#[derive(Clone, Debug)]
pub struct Place {
    pub cluster: Arc<Cluster>,
    pub namespace: String,
    pub cadvisor: Scope,
    /// kube-state-metrics or its like, if that covers this namespace.
    pub state: Option<Scope>,
    pub jvm: Option<Scope>,
    /// The kubelet's probe counts are scraped for it.
    pub has_probes: bool,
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
    /// Judges the whole store before it applies `selection`, so that a namespace reads the same alone.
    pub async fn discover(
        client: &Client,
        selection: &Selection,
        asked: Window,
        cluster_label: Option<&str>,
    ) -> Result<Self> {
        let everywhere = everywhere(client, asked).await?;
        let [containers, pods] = [&queries::CPU, everywhere.state_exporter()]
            .map(|query| everywhere.read(&[query], asked));
        let (cadvisor_labels, state_labels) =
            tokio::try_join!(client.labels(None, &containers), client.labels(None, &pods))?;
        ensure!(!cadvisor_labels.is_empty(), no_data(client, asked));
        let store_ends = ends::find(client, &everywhere, asked).await?;
        let window = store_ends
            .trim(asked)
            .ok_or_else(|| anyhow::anyhow!(no_data(client, asked)))?;
        let mut layout = Self {
            names: everywhere.names.clone(),
            cadvisor_labels,
            state_labels,
            places: Vec::new(),
            window,
            spacing: FALLBACK_SPACING,
        };

        let clusters = clusters::find(client, &layout, &everywhere, cluster_label).await?;
        selection.check_cluster(clusters.iter().map(|(name, _)| name.as_deref()))?;
        let (mut probes, mut spacings) = (Vec::new(), Vec::new());
        for (name, scope) in clusters {
            let ends = if scope == everywhere {
                store_ends.clone()
            } else {
                ends::find(client, &scope, window).await?
            };
            let recent = match ends.recent_read(&scope) {
                Some(read) => Some((client.raw(read.clone()).await?, read)),
                None => None,
            };
            spacings.extend(
                recent
                    .iter()
                    .flat_map(|(series, _)| series)
                    .filter_map(|series| series.samples.spacing()),
            );
            if selection.has_cluster(name.as_deref()) {
                let one_pod = |(series, read): (Vec<Series>, Read)| {
                    let first = series.first()?;
                    Some(Read {
                        pods: vec![PodKey::new(
                            first.labels.get("namespace"),
                            first.labels.get("pod"),
                        )],
                        ..read
                    })
                };
                probes.extend(recent.and_then(one_pod));
                let places = layout
                    .places(client, cluster(client, name, scope, &ends, window).await?)
                    .await?;
                layout.places.extend(places);
            }
        }
        layout.spacing = stats::median(spacings).unwrap_or(FALLBACK_SPACING);
        selection.check_namespaces(
            layout.places.iter().map(|place| place.namespace.as_str()),
            asked,
        )?;
        layout
            .places
            .retain(|place| selection.has_namespace(&place.namespace));
        client.choose_protocol(&probes).await?;
        Ok(layout)
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// An allow-list drops series that every exporter has, so the absence of others proves nothing.
    pub fn is_filtered(&self) -> bool {
        !self.has("container_start_time_seconds")
            || !self.has("kube_pod_container_status_ready")
            || !(self.has("container_memory_max_usage_bytes")
                || self.has("container_oom_events_total"))
    }

    pub fn context<'a>(&'a self, place: &'a Place, step: f64) -> Context<'a> {
        Context {
            cluster: place.cluster.name.as_deref(),
            namespace: &place.namespace,
            window: self.window,
            step,
            spacing: self.spacing,
            names: &self.names,
            has_probes: place.has_probes,
            nodes: &place.cluster.nodes,
            largest_node: place.cluster.largest_node,
        }
    }

    async fn places(&self, client: &Client, cluster: Cluster) -> Result<Vec<Place>> {
        let (scope, no_labels) = (&cluster.scope, BTreeSet::new());
        let open_telemetry = scope.named(OPEN_TELEMETRY);
        let (cadvisor, state, otel, jvm, probes) = tokio::try_join!(
            self.exporter(client, scope, &queries::CPU, &self.cadvisor_labels),
            self.exporter(client, scope, scope.state_exporter(), &self.state_labels),
            self.exporter(client, &open_telemetry, &queries::OTEL_EXPORTER, &no_labels),
            self.exporter(client, scope, &queries::JVM_USED, &no_labels),
            self.exporter(client, scope, &queries::PROBES, &no_labels),
        )?;
        let cluster = Arc::new(cluster);
        let place = |namespace: &String| Place {
            cluster: cluster.clone(),
            namespace: namespace.clone(),
            cadvisor: cadvisor.get(namespace).unwrap_or(&cluster.scope).clone(),
            state: state.get(namespace).or(otel.get(namespace)).cloned(),
            jvm: jvm.get(namespace).cloned(),
            has_probes: probes.contains_key(namespace),
        };
        Ok(BTreeSet::from_iter(cadvisor.keys().chain(state.keys()))
            .into_iter()
            .map(place)
            .collect())
    }

    /// The namespaces that an exporter covers. Scraped without `honor_labels`, it names them `exported_namespace`.
    async fn exporter(
        &self,
        client: &Client,
        scope: &Scope,
        query: &Query,
        labels: &BTreeSet<String>,
    ) -> Result<BTreeMap<String, Scope>> {
        let mut scopes = vec![scope.clone()];
        if labels.contains("exported_namespace") {
            let pod = if labels.contains("exported_pod") {
                "exported_pod"
            } else {
                "pod"
            };
            scopes = vec![
                scope.with("exported_namespace", ""),
                scope.named(Naming::Labels {
                    namespace: "exported_namespace",
                    pod,
                }),
            ];
        }
        let mut found = BTreeMap::new();
        for scope in scopes {
            if let Naming::Labels { namespace, .. } = scope.naming {
                let namespaces = client
                    .labels(Some(namespace), &scope.read(&[query], self.window))
                    .await?;
                found.extend(
                    namespaces
                        .into_iter()
                        .map(|namespace| (namespace, scope.clone())),
                );
            }
        }
        Ok(found)
    }
}

/// The scope of the whole store, after learning how this server must be asked.
async fn everywhere(client: &Client, window: Window) -> Result<Scope> {
    let scope = |names| Scope {
        matchers: Vec::new(),
        naming: PLAIN,
        names: Arc::new(names),
    };
    let everywhere = scope(client.metric_names(window).await?);
    // Matches no series, and is refused by a server that takes one name at a time.
    let two_names = everywhere
        .with("namespace", "-")
        .read(&[&queries::USAGE], Window::ending(window.end, 1.0));
    client.raw(two_names).await?;
    if window.seconds() <= SHORT_LISTING_SECONDS {
        return Ok(everywhere);
    }
    if client.can.one_name_at_a_time.is_set()
        || lists_only_the_end(client, &everywhere, window).await?
    {
        client
            .can
            .short_listings
            .set("listing series twelve hours at a time");
        return Ok(scope(client.metric_names(window).await?));
    }
    Ok(everywhere)
}

/// Whether a part of the window has a pod that the whole of it lacks.
async fn lists_only_the_end(client: &Client, scope: &Scope, window: Window) -> Result<bool> {
    let part = |from: f64| Window::new(from, window.end.min(from + SHORT_LISTING_SECONDS));
    let [whole, first, middle] = [window, part(window.start), part(window.halves()[0].end)]
        .map(|window| scope.read(&[&queries::CPU], window));
    let pods = |read| client.labels(Some("pod"), read);
    let (whole, first, middle) = tokio::try_join!(pods(&whole), pods(&first), pods(&middle))?;
    Ok(!first.is_subset(&whole) || !middle.is_subset(&whole))
}

async fn cluster(
    client: &Client,
    name: Option<String>,
    scope: Scope,
    ends: &Ends,
    window: Window,
) -> Result<Cluster> {
    let state_end = ends.state_end(window);
    let mut nodes: BTreeMap<String, Resources> = BTreeMap::new();
    for node in client
        .raw(scope.read(&[&queries::NODE_SIZE], Window::ending(state_end, A_SCRAPE)))
        .await?
    {
        if let Some(resource) = Resource::named(node.labels.get("resource")) {
            let size = nodes
                .entry(node.labels.exported("node").to_owned())
                .or_default();
            size[resource.request()] = node.samples.last().map(|sample| sample.1);
        }
    }
    Ok(Cluster {
        name,
        coroot: scope.named(Naming::Path),
        scope,
        largest_node: Resources::from_fn(|field| {
            stats::max_known(nodes.values().map(|size| size[field]))
        }),
        nodes,
        state_end,
    })
}

fn no_data(client: &Client, window: Window) -> String {
    format!(
        "{} has no container_cpu_usage_seconds_total samples with a container label from {window}: \
         check --end and --window, or run bootfit doctor",
        client.name()
    )
}
