//! Where data comes from: Prometheus, a snapshot, or the cluster API. Metrics arrive as [`Shard`]s.

pub mod cluster;
pub mod policies;
pub mod prometheus;
pub mod snapshot;

use std::collections::BTreeSet;

use std::collections::HashMap;

use anyhow::{Result, bail};

use self::prometheus::Prometheus;
use self::snapshot::Snapshot;
use crate::model::exclusion::Exclusion;
use crate::model::node::Node;
use crate::model::shard::Shard;
use crate::model::survey::Survey;
use crate::model::time::Window;

/// A label's values: by cluster and namespace, and then by pod. The namespace's own is under no name.
pub type Labelled = HashMap<(Option<String>, String), HashMap<String, String>>;

pub enum Source {
    Prometheus(Prometheus),
    Snapshot(Box<Snapshot>),
}

impl Source {
    pub fn window(&self) -> Window {
        match self {
            Self::Prometheus(server) => server.window(),
            Self::Snapshot(snapshot) => snapshot.window,
        }
    }

    pub fn survey(&self) -> Survey {
        match self {
            Self::Prometheus(server) => server.survey(),
            Self::Snapshot(snapshot) => snapshot.survey(),
        }
    }

    /// The nodes that all its pods run on.
    pub fn nodes(&self) -> Result<Vec<Node>> {
        match self {
            Self::Prometheus(server) => server.nodes(),
            Self::Snapshot(snapshot) => snapshot.nodes(),
        }
    }

    /// A snapshot keeps no labels.
    pub fn labelled(&self, label: &str) -> Result<Labelled> {
        match self {
            Self::Prometheus(server) => server.labelled(label),
            Self::Snapshot(_) => Ok(Labelled::new()),
        }
    }

    /// Hands over each shard with the share of the work done. Those of a namespace come together.
    /// `cuts` are the times at which the caller will call [`Shard::within`].
    pub fn read(
        &mut self,
        cuts: &[f64],
        mut consume: impl FnMut(Shard, f64) -> Result<()>,
    ) -> Result<()> {
        let excluded = match self {
            Self::Prometheus(server) => server.excluded.clone(),
            Self::Snapshot(snapshot) => snapshot.selection.excluded.clone(),
        };
        let mut any = false;
        let consume = |shard: Shard, progress| {
            let shard = shard.without(&excluded)?;
            any |= !shard.workloads.is_empty();
            if shard.workloads.is_empty() {
                Ok(())
            } else {
                consume(shard, progress)
            }
        };
        match self {
            Self::Prometheus(server) => server.read(cuts, consume)?,
            Self::Snapshot(snapshot) => snapshot.read(consume)?,
        }
        anyhow::ensure!(
            any,
            "no container ran from {}: check --end, --window, --namespace and --exclude",
            self.window()
        );
        Ok(())
    }
}

/// Which part of a source to read.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub cluster: Option<String>,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub excluded: Vec<Exclusion>,
}

impl Selection {
    /// It leaves no pod of its clusters out.
    pub fn is_whole(&self) -> bool {
        self.namespaces.is_empty() && self.excluded.is_empty()
    }

    pub fn excludes(&self, namespace: &str, workload: &str) -> bool {
        self.excluded
            .iter()
            .any(|own| own.covers(namespace, workload))
    }

    pub fn has_namespace(&self, name: &str) -> bool {
        (self.namespaces.is_empty() || self.namespaces.iter().any(|wanted| wanted == name))
            && !self.excluded.iter().any(|own| own.covers_all_of(name))
    }

    pub fn has_cluster(&self, name: Option<&str>) -> bool {
        self.cluster.is_none() || self.cluster.as_deref() == name
    }

    pub fn check_cluster<'a>(&self, known: impl Iterator<Item = Option<&'a str>>) -> Result<()> {
        let known: BTreeSet<&str> = known.flatten().collect();
        match &self.cluster {
            Some(wanted) if known.is_empty() => bail!(
                "the data names no cluster, so not {wanted:?}: drop --cluster, or name the label with --cluster-label"
            ),
            Some(wanted) if !known.contains(wanted.as_str()) => {
                bail!("there is no cluster {wanted:?}: {}", suggest(wanted, known))
            }
            _ => Ok(()),
        }
    }

    pub fn check_namespaces<'a>(
        &self,
        known: impl Iterator<Item = &'a str>,
        window: Window,
    ) -> Result<()> {
        let known: BTreeSet<&str> = known.collect();
        let is_idle = |own: &&Exclusion| {
            self.namespaces.is_empty()
                && !own.namespace.contains('*')
                && !known.iter().any(|name| own.touches(name))
        };
        for Exclusion { namespace, .. } in self.excluded.iter().filter(is_idle) {
            crate::console::say(&format!(
                "warning: --exclude names no namespace with data: for a workload, write NAMESPACE/{namespace}"
            ));
        }
        match self
            .namespaces
            .iter()
            .find(|wanted| !known.contains(wanted.as_str()))
        {
            Some(wanted) => bail!(
                "namespace {wanted:?} has no data from {window}: {}",
                suggest(wanted, known)
            ),
            None => Ok(()),
        }
    }
}

/// The next step after a name that is not among `known`.
pub fn suggest<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let mut known: Vec<(f64, &str)> = known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&wanted.to_lowercase(), name), name))
        .collect();
    known.sort_by(|a, b| b.0.total_cmp(&a.0));
    match known.first() {
        None => "there are none".to_owned(),
        Some((likeness, name)) if *likeness > 0.8 => format!("did you mean {name}?"),
        _ => {
            let names: Vec<&str> = known.iter().take(12).map(|(_, name)| *name).collect();
            format!(
                "choose from {}{}",
                names.join(", "),
                if known.len() > names.len() {
                    ", …"
                } else {
                    ""
                }
            )
        }
    }
}

/// The runtime for network work, with TLS set up.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    // Fails only when it is installed already.
    #[allow(
        deprecated,
        reason = "ring builds in a fraction of aws-lc's time, and is kube's default too"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().min(4));
    Ok(tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()?)
}
