//! Reading shards from anything that speaks the Prometheus API.

pub mod address;
mod api;
mod catalog;
mod chunk;
mod client;
mod connection;
pub mod credentials;
mod discovery;
mod failure;
mod fetch;
mod follow_up;
mod layout;
mod lives;
mod pods;
mod query;
mod remote_read;
mod rows;
mod series;
mod state;
mod store;
mod survey;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;

pub use self::client::Protocol;
pub use self::connection::Network;
pub use self::credentials::Access;
pub use self::survey::survey;
use self::{
    catalog::Workloads, client::Client, connection::Connection, fetch::Fetch, layout::Layout,
    state::State,
};
use super::Selection;
use super::cluster::Kubeconfig;
use crate::model::inventory::{Namespace, Workload};
use crate::model::shard::Shard;
use crate::model::time::Window;

/// Shards being read while another is analysed. Memory grows with this.
const SHARDS_IN_FLIGHT: usize = 3;

pub struct Options {
    /// `None` finds a server through the kubeconfig.
    pub url: Option<url::Url>,
    pub kubeconfig: Kubeconfig,
    /// `NAMESPACE/NAME[:PORT][/PREFIX]` of a Service to reach through the API server.
    pub service: Option<String>,
    pub access: Access,
    pub network: Network,
    pub protocol: Protocol,
    pub connections: usize,
    pub timeout: Duration,
    pub cluster_label: Option<String>,
}

impl Options {
    async fn connect(&self) -> Result<Client> {
        let connection = match &self.url {
            Some(url) => {
                Connection::direct(url.clone(), &self.access, &self.network, self.timeout).await?
            }
            None => discovery::connect(self).await?,
        };
        Ok(Client::new(connection, self.protocol, self.connections))
    }
}

pub struct Prometheus {
    runtime: Runtime,
    client: Arc<Client>,
    layout: Arc<Layout>,
}

/// A shard that is yet to be read.
struct Job {
    place: usize,
    state: Arc<State>,
    workloads: Workloads,
    /// How much of the whole read is done once this one is.
    progress: f64,
}

impl Prometheus {
    pub fn open(options: &Options, selection: &Selection, window: Window) -> Result<Self> {
        let runtime = super::runtime()?;
        let client = runtime.block_on(options.connect())?;
        let layout = runtime.block_on(Layout::discover(
            &client,
            selection,
            window,
            options.cluster_label.as_deref(),
        ))?;
        Ok(Self {
            runtime,
            client: Arc::new(client),
            layout: Arc::new(layout),
        })
    }

    pub fn window(&self) -> Window {
        self.layout.window
    }

    /// Hands each shard, in order, to `consume` while the next ones are read.
    pub fn read(
        &self,
        cuts: &[f64],
        mut consume: impl FnMut(Shard, f64) -> Result<()>,
    ) -> Result<()> {
        let cuts: Arc<[f64]> = cuts.into();
        let shared = || (self.client.clone(), self.layout.clone());
        let (client, layout) = shared();
        let jobs = stream::iter(0..layout.places.len())
            .map(move |place| tokio::spawn(plan(client.clone(), layout.clone(), place)))
            .buffered(2)
            .map(|planned| anyhow::Ok(stream::iter(planned??).map(anyhow::Ok)))
            .try_flatten();
        let (client, layout) = shared();
        let shards = jobs.map_ok(move |job| {
            let task = tokio::spawn(read_shard(
                client.clone(),
                layout.clone(),
                cuts.clone(),
                job,
            ));
            async { task.await? }
        });
        let mut shards = shards.try_buffered(SHARDS_IN_FLIGHT).boxed();
        while let Some((shard, progress)) = self.runtime.block_on(shards.try_next())? {
            consume(shard, progress)?;
        }
        Ok(())
    }
}

async fn plan(client: Arc<Client>, layout: Arc<Layout>, place: usize) -> Result<Vec<Job>> {
    let found = &layout.places[place];
    let (shards, state) = tokio::try_join!(
        catalog::read(&client, found, layout.window),
        State::read(&client, &layout, found)
    )?;
    let (state, count) = (Arc::new(state), shards.len() as f64);
    let job = |(index, workloads): (usize, Workloads)| {
        let progress = (place as f64 + (index + 1) as f64 / count) / layout.places.len() as f64;
        Job {
            place,
            state: state.clone(),
            workloads,
            progress,
        }
    };
    Ok(shards.into_iter().enumerate().map(job).collect())
}

async fn read_shard(
    client: Arc<Client>,
    layout: Arc<Layout>,
    cuts: Arc<[f64]>,
    job: Job,
) -> Result<(Shard, f64)> {
    let (place, window) = (&layout.places[job.place], layout.window);
    let fetch = Fetch {
        client: &client,
        layout: &layout,
        place,
        cuts: &cuts,
    };
    let entries: Vec<_> = job.workloads.iter().flat_map(|(_, pods)| pods).collect();
    let (mut store, step) = fetch.shard(&entries).await?;

    let mut assembler = pods::Assembler::new(&store, &layout, step);
    let mut workloads = Vec::new();
    for (owner, entries) in &job.workloads {
        let mut pods = Vec::new();
        for entry in entries {
            pods.extend(
                store
                    .pods
                    .remove(&entry.name)
                    .into_iter()
                    .flat_map(|series| assembler.pods(entry, owner, &series)),
            );
        }
        if !pods.is_empty() {
            workloads.push(job.state.workload(owner.clone(), pods, window.end));
        }
    }
    let originals = fetch.original_resources(&workloads).await?;
    prepend_originals(&mut workloads, &originals);
    let namespace = Namespace {
        cluster: place.cluster.clone(),
        name: place.namespace.clone(),
        policy: job.state.policy.clone(),
        largest_node: place.largest_node,
        earlier_policies: Vec::new(),
    };
    Ok((
        Shard {
            namespace,
            window,
            workloads,
            rows: assembler.rows.finish()?,
        },
        job.progress,
    ))
}

/// A pod older than the window may have been resized before it.
fn prepend_originals(workloads: &mut [Workload], originals: &store::Store) {
    for pod in workloads.iter_mut().flat_map(|workload| &mut workload.pods) {
        let share = Window::new(pod.created, pod.active.start);
        for container in &mut pod.containers {
            let series = originals
                .pods
                .get(&pod.name)
                .and_then(|series| series.get(&container.name));
            let tracks = series.into_iter().flat_map(|series| series.states.values());
            let original = tracks.filter_map(|track| {
                pods::specs(&lives::StatusSeries {
                    track: Some(track),
                    share,
                })
                .first()
                .copied()
            });
            if let Some(original) = original
                .max_by(|a, b| a.0.total_cmp(&b.0))
                .filter(|original| container.spec_at(f64::MIN) != Some(original.1))
            {
                container.specs.insert(0, original);
            }
        }
    }
}
