//! Listing namespaces, and packing their workloads into batches that are read together.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join_all;

use super::layout::{A_SCRAPE, Layout, Place};
use super::queries;
use crate::model::time::{HOUR, MINUTE, Window};
use crate::source::prometheus::assemble::owners::{self, PodEntry, Workloads};
use crate::source::prometheus::assemble::state::State;
use crate::source::prometheus::http::client::Client;
use crate::source::prometheus::wire::selector::Query;
use crate::source::prometheus::wire::series::{Labels, Series};

/// Enough to keep requests few, and small enough that a shard is some tens of megabytes.
const PODS_PER_SHARD: usize = 200;
/// Small namespaces share a batch up to this many pods.
const PODS_PER_BATCH: usize = 300;
/// Namespaces are listed in groups of about this many pods.
const PODS_PER_LISTING: usize = 900;
/// The times in a window at which autoscalers' targets are looked at.
const TARGET_POINTS: f64 = 168.0;
/// Keeps a listing's URL short.
const MOST_NAMESPACES: usize = 150;

/// Whole workloads of one namespace, which will be one shard.
pub struct Part {
    pub place: usize,
    pub state: Arc<State>,
    pub workloads: Workloads,
    /// How much of the whole read is done once this one is.
    pub progress: f64,
}

impl Part {
    pub fn pods(&self) -> impl Iterator<Item = &PodEntry> {
        self.workloads.iter().flat_map(|(_, pods)| pods)
    }
}

/// Goes through the places, listing as many at a time as their size so far allows.
pub struct Lister {
    next: usize,
    at_a_time: usize,
}

impl Lister {
    pub fn new() -> Self {
        Self {
            next: 0,
            at_a_time: 2,
        }
    }

    /// The batches of the next few namespaces; `None` at the end. `cuts` are times to look at their policies too.
    pub async fn next(
        &mut self,
        client: &Client,
        layout: &Layout,
        cuts: &[f64],
    ) -> Result<Option<Vec<Vec<Part>>>> {
        let is_alike = |a: &Place, b: &Place| a.cadvisor == b.cadvisor && a.state == b.state;
        let rest = &layout.places[self.next..];
        let Some(first) = rest.first() else {
            return Ok(None);
        };
        let count = rest
            .iter()
            .take(self.at_a_time)
            .take_while(|place| Arc::ptr_eq(&place.cluster, &first.cluster))
            .count();
        let mut groups: Vec<Vec<&Place>> = Vec::new();
        for place in &rest[..count] {
            match groups.iter_mut().find(|group| is_alike(group[0], place)) {
                Some(group) => group.push(place),
                None => groups.push(vec![place]),
            }
        }
        let each: Vec<_> = groups
            .iter()
            .map(|group| list(client, layout, group, cuts))
            .collect();
        let mut found: HashMap<&str, (Workloads, State)> =
            try_join_all(each).await?.into_iter().flatten().collect();

        let mut parts = Vec::new();
        for (place, own) in (self.next..).zip(&rest[..count]) {
            let (workloads, state) = found.remove(own.namespace.as_str()).unwrap_or_default();
            let (shards, state) = (shards(workloads), Arc::new(state));
            let share = 1.0 / shards.len() as f64;
            parts.extend(shards.into_iter().zip(1..).map(|(workloads, number)| Part {
                place,
                state: state.clone(),
                workloads,
                progress: (place as f64 + share * f64::from(number)) / layout.places.len() as f64,
            }));
        }
        let pods: usize = parts.iter().map(|part| part.pods().count()).sum();
        self.next += count;
        self.at_a_time = (PODS_PER_LISTING * count / pods.max(1))
            .clamp(1, MOST_NAMESPACES.min(16 * self.at_a_time));
        Ok(Some(pack(
            parts,
            |part| part.pods().count(),
            PODS_PER_BATCH,
        )))
    }
}

/// In order, each group as full as `most` allows.
fn pack<T>(items: Vec<T>, size: impl Fn(&T) -> usize, most: usize) -> Vec<Vec<T>> {
    let (mut groups, mut filled) = (Vec::<Vec<T>>::new(), 0);
    for item in items {
        filled += size(&item);
        match groups.last_mut().filter(|_| filled <= most) {
            Some(group) => group.push(item),
            None => {
                filled = size(&item);
                groups.push(vec![item]);
            }
        }
    }
    groups
}

/// Of about equal size.
fn shards(workloads: Workloads) -> Vec<Workloads> {
    let pods: usize = workloads.iter().map(|(_, pods)| pods.len()).sum();
    let even_share = pods.div_ceil(pods.div_ceil(PODS_PER_SHARD).max(1));
    pack(
        workloads,
        |(_, pods)| pods.len(),
        even_share + even_share / 8,
    )
}

fn by_namespace<T>(items: Vec<T>, labels: impl Fn(&T) -> &Labels) -> BTreeMap<String, Vec<T>> {
    let mut groups: BTreeMap<String, Vec<T>> = BTreeMap::new();
    for item in items {
        groups
            .entry(labels(&item).subject()[0].to_owned())
            .or_default()
            .push(item);
    }
    groups
}

/// The workloads and the state of namespaces whose series are named alike.
async fn list<'a>(
    client: &Client,
    layout: &Layout,
    places: &[&'a Place],
    cuts: &[f64],
) -> Result<Vec<(&'a str, (Workloads, State))>> {
    let (first, window) = (places[0], layout.window);
    let names: Vec<String> = places.iter().map(|place| place.namespace.clone()).collect();
    let ownership = async {
        match &first.state {
            Some(scope) => {
                client
                    .label_sets(scope.of_namespaces(&queries::OWNERSHIP, names.clone(), window))
                    .await
            }
            None => Ok(Vec::new()),
        }
    };
    let containers = client.label_sets(first.cadvisor.of_namespaces(
        &queries::CPU,
        names.clone(),
        window,
    ));
    let (containers, ownership, states) = tokio::try_join!(
        containers,
        ownership,
        states(client, layout, first, &names, cuts)
    )?;
    let [containers, ownership] =
        [containers, ownership].map(|sets| by_namespace(sets, |labels| labels));
    let each = places.iter().zip(states).map(|(place, state)| {
        let [containers, ownership] = [&containers, &ownership]
            .map(|sets| sets.get(&place.namespace).map_or_default(Vec::as_slice));
        (
            place.namespace.as_str(),
            (
                owners::group(&place.namespace, containers, ownership),
                state,
            ),
        )
    });
    Ok(each.collect())
}

/// One for each of `names`, which are named like `like`.
async fn states(
    client: &Client,
    layout: &Layout,
    like: &Place,
    names: &[String],
    cuts: &[f64],
) -> Result<Vec<State>> {
    let look = async |query: &Query,
                      names: Vec<String>,
                      window: Window|
           -> Result<BTreeMap<String, Vec<Series>>> {
        let Some(scope) = like.state.as_ref().filter(|_| !names.is_empty()) else {
            return Ok(BTreeMap::new());
        };
        Ok(by_namespace(
            client
                .raw(scope.of_namespaces(query, names, window))
                .await?,
            |series| &series.labels,
        ))
    };
    let (query, end) = (&queries::NAMESPACE_STATE, like.cluster.state_end);
    let (mut now, mut stuck) = tokio::try_join!(
        look(query, names.to_vec(), Window::ending(end, A_SCRAPE)),
        look(
            &queries::STUCK_ROLLOUTS,
            names.to_vec(),
            Window::ending(end, A_SCRAPE)
        )
    )?;
    // One shard of kube-state-metrics may be down just now, and what it last said still holds.
    let silent = |now: &BTreeMap<String, _>| {
        names
            .iter()
            .filter(|name| !now.contains_key(*name))
            .cloned()
            .collect()
    };
    now.extend(look(query, silent(&now), Window::ending(end, HOUR)).await?);
    let long_ago = look(
        query,
        silent(&now),
        Window::ending(end - layout.window.seconds() / 8.0, A_SCRAPE),
    )
    .await?;
    let mut earlier = Vec::new();
    for &cut in cuts {
        earlier.push((
            cut,
            look(query, names.to_vec(), Window::ending(cut, A_SCRAPE)).await?,
        ));
    }
    earlier.sort_by(|a, b| a.0.total_cmp(&b.0));

    let is_target = |series: &Series| {
        queries::TARGET_HISTORY
            .names
            .contains(&series.labels.name())
    };
    let scaled = Vec::from_iter(
        now.iter()
            .filter(|(_, series)| series.iter().any(is_target))
            .map(|own| own.0.clone()),
    );
    let (mut targets, step) = (
        BTreeMap::new(),
        (layout.window.seconds() / TARGET_POINTS).ceil().max(MINUTE),
    );
    if let Some(scope) = like.state.as_ref().filter(|_| !scaled.is_empty()) {
        let read = scope.of_namespaces(&queries::TARGET_HISTORY, scaled, layout.window);
        targets = by_namespace(
            client.evaluate(|selector| selector, read, step).await?,
            |series| &series.labels,
        );
    }

    let may_be_hidden = layout.is_filtered()
        && !(layout.has("kube_resourcequota") && layout.has("kube_limitrange"));
    let state = |name: &String| {
        let series = now
            .remove(name)
            .into_iter()
            .chain(stuck.remove(name))
            .flatten()
            .collect();
        let mut state = State::of(series, &layout.names);
        state.read_target_history(&targets.remove(name).unwrap_or_default(), step);
        let is_blind = may_be_hidden || like.state.is_none();
        state.policy.incomplete = is_blind || long_ago.contains_key(name);
        for (cut, then) in &mut earlier {
            if let Some(series) = then.remove(name) {
                let then = state
                    .earlier
                    .push_mut((*cut, State::of(series, &layout.names)));
                then.1.policy.incomplete = is_blind;
            }
        }
        state
    };
    Ok(names.iter().map(state).collect())
}
