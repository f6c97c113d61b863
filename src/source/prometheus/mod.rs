//! Reading shards from anything that speaks the Prometheus API.
//!
//! `plan` decides what to ask, `http` asks it in the forms of `wire`, and `assemble` turns the answers into shards.

mod assemble;
mod http;
mod plan;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use self::http::client::Client;
pub use self::http::client::Protocol;
use self::http::connection::Connection;
pub use self::http::connection::{Network, http_client, retry_after};
pub use self::http::credentials::Access;
use self::http::discovery;
pub use self::http::{address, credentials};
use self::plan::batches::{Lister, Part};
use self::plan::fetch::Fetch;
use self::plan::layout::Layout;
pub use self::plan::survey::survey;
use super::Selection;
use super::cluster::Kubeconfig;
use crate::model::exclusion::Exclusion;
use crate::model::node::Node;
use crate::model::shard::Shard;
use crate::model::time::Window;

/// Batches being read while another is analysed. Memory grows with this.
const BATCHES_IN_FLIGHT: usize = 3;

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
    pub(super) excluded: Vec<Exclusion>,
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
            excluded: selection.excluded.clone(),
        })
    }

    pub fn window(&self) -> Window {
        self.layout.window
    }

    fn clusters(&self) -> impl Iterator<Item = &plan::layout::Cluster> {
        let each = self
            .layout
            .places
            .chunk_by(|a, b| Arc::ptr_eq(&a.cluster, &b.cluster));
        each.map(|places| &*places[0].cluster)
    }

    pub fn nodes(&self) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        for cluster in self.clusters() {
            nodes.extend(
                self.runtime
                    .block_on(plan::nodes::read(&self.client, cluster))?,
            );
        }
        Ok(nodes)
    }

    pub fn labelled(&self, label: &str) -> Result<super::Labelled> {
        let mut found = super::Labelled::new();
        for cluster in self.clusters() {
            found.extend(self.runtime.block_on(plan::labels::read(
                &self.client,
                cluster,
                label,
                self.layout.window,
            ))?);
        }
        Ok(found)
    }

    /// Hands each shard, in order, to `consume` while the next ones are read.
    pub fn read(
        &self,
        cuts: &[f64],
        mut consume: impl FnMut(Shard, f64) -> Result<()>,
    ) -> Result<()> {
        let (sender, mut receiver) = mpsc::channel(1);
        let reading = self.runtime.spawn(read_all(
            self.client.clone(),
            self.layout.clone(),
            cuts.into(),
            sender,
        ));
        while let Some(shards) = receiver.blocking_recv() {
            shards
                .into_iter()
                .try_for_each(|(shard, progress)| consume(shard, progress))?;
        }
        self.runtime.block_on(reading)??;
        Ok(())
    }
}

/// Each with how much of the whole read is done with it.
type Shards = Vec<(Shard, f64)>;

/// Lists ahead of the reads, and reads ahead of the caller, so that the server stays busy.
async fn read_all(
    client: Arc<Client>,
    layout: Arc<Layout>,
    cuts: Arc<[f64]>,
    out: mpsc::Sender<Shards>,
) -> Result<()> {
    let (listed, mut batches) = mpsc::channel(BATCHES_IN_FLIGHT);
    let listing = async {
        let (mut lister, listed) = (Lister::new(), listed);
        while let Some(batches) = lister.next(&client, &layout, &cuts).await? {
            for batch in batches {
                listed
                    .send(batch)
                    .await
                    .map_err(|_| anyhow::anyhow!("the read was given up"))?;
            }
        }
        anyhow::Ok(())
    };
    let reading = async {
        let start = |parts| {
            tokio::spawn(read_batch(
                client.clone(),
                layout.clone(),
                cuts.clone(),
                parts,
            ))
        };
        let mut results = stream::poll_fn(|context| batches.poll_recv(context))
            .map(start)
            .buffered(BATCHES_IN_FLIGHT);
        while let Some(shards) = results.try_next().await? {
            out.send(shards?)
                .await
                .map_err(|_| anyhow::anyhow!("the read was given up"))?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(listing, reading).map(drop)
}

async fn read_batch(
    client: Arc<Client>,
    layout: Arc<Layout>,
    cuts: Arc<[f64]>,
    parts: Vec<Part>,
) -> Result<Shards> {
    let fetch = Fetch::new(&client, &layout, &parts, &cuts);
    let store = fetch.series().await?;
    let shard = |part: &Part| {
        let context = layout.context(&layout.places[part.place], fetch.step);
        Ok((
            assemble::shard(&context, &part.workloads, &store, &part.state)?,
            part.progress,
        ))
    };
    parts.iter().map(shard).collect()
}
