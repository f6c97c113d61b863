//! The arguments that say where metrics come from.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::connection::ConnectionArgs;
use super::{Context, Usage};
use crate::model::exclusion::Exclusion;
use crate::model::settings::Settings;
use crate::model::time::{self, DAY, MINUTE, Window};
use crate::source::cluster::Kubeconfig;
use crate::source::prometheus::{Options, Prometheus};
use crate::source::snapshot::Snapshot;
use crate::source::{Selection, Source};

const DEFAULT_WINDOW: f64 = 7.0 * DAY;
pub const SOURCES: [&str; 4] = ["prometheus", "from", "sample", "service"];

#[derive(Args)]
#[command(next_help_heading = "Source")]
pub struct SourceArgs {
    /// Prometheus, Thanos, Mimir or VictoriaMetrics [default: found through the kubeconfig]
    #[arg(
        long,
        env = "BOOTFIT_PROMETHEUS",
        hide_env_values = true,
        value_name = "URL"
    )]
    prometheus: Option<String>,
    /// A file written by `bootfit snapshot`
    #[arg(long, env = "BOOTFIT_FROM", value_name = "SNAPSHOT")]
    from: Option<PathBuf>,
    /// The built-in recording: 40 minutes of a real cluster
    #[arg(long)]
    sample: bool,
    /// End of the window, as RFC 3339 or Unix seconds [default: now, or the snapshot's end]
    #[arg(long, env = "BOOTFIT_END", value_name = "TIME", value_parser = end)]
    end: Option<f64>,
    /// Length of the window [default: 7d, or the snapshot's]
    #[arg(long, env = "BOOTFIT_WINDOW", value_name = "DURATION", value_parser = time::parse_duration)]
    window: Option<f64>,
    #[command(flatten)]
    namespaces: NamespaceArgs,
    /// Leave out a namespace or a workload; * stands for any text; may be repeated
    #[arg(
        long,
        env = "BOOTFIT_EXCLUDE",
        value_name = "NAMESPACE[/WORKLOAD]",
        value_delimiter = ','
    )]
    exclude: Vec<Exclusion>,
    /// Only this cluster, in a store that holds several
    #[arg(long, env = "BOOTFIT_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
    /// The length of every startup, in place of detecting it
    #[arg(long, env = "BOOTFIT_STARTUP", value_name = "DURATION", value_parser = time::parse_duration)]
    startup: Option<f64>,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    pub kube: KubeArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubeArgs {
    /// Kubeconfig file [default: as kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Context in it
    #[arg(long, env = "BOOTFIT_CONTEXT")]
    context: Option<String>,
}

#[derive(Args)]
pub struct NamespaceArgs {
    /// Only this namespace; may be repeated [default: all]
    #[arg(short, long, env = "BOOTFIT_NAMESPACE", value_parser = namespace_list)]
    namespace: Vec<String>,
}

/// An empty name, as from an unset variable, must not come to mean all namespaces.
pub fn namespace_list(text: &str) -> Result<String, &'static str> {
    if names_in(text).next().is_none() {
        return Err("the namespace is empty: give a name, or leave it out to mean all namespaces");
    }
    Ok(text.to_owned())
}

fn names_in(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
}

impl NamespaceArgs {
    /// Empty for all.
    pub fn chosen(&self, context: &Context) -> Vec<String> {
        let lists = if self.namespace.is_empty() {
            &context.config.namespaces
        } else {
            &self.namespace
        };
        lists
            .iter()
            .flat_map(|list| names_in(list))
            .map(str::to_owned)
            .collect()
    }
}

impl KubeArgs {
    pub fn kubeconfig(&self) -> Kubeconfig {
        Kubeconfig {
            path: self.kubeconfig.clone(),
            context: self.context.clone(),
        }
    }
}

pub fn now() -> f64 {
    chrono::Utc::now().timestamp() as f64
}

fn end(text: &str) -> Result<f64> {
    if text.trim().eq_ignore_ascii_case("now") {
        Ok(now())
    } else {
        time::parse_time(text)
    }
}

pub enum Choice {
    Server(Box<Options>),
    Snapshot(Box<Snapshot>),
}

impl Context {
    /// Among options that exclude each other, a typed one hides those from the environment.
    pub fn counts(&self, id: &str, rivals: &[&str]) -> bool {
        self.is_typed(id) || !rivals.iter().any(|rival| self.is_typed(rival))
    }

    pub fn is_typed(&self, id: &str) -> bool {
        self.typed.iter().any(|typed| typed == id)
    }
}

impl SourceArgs {
    pub fn settings(&self, context: &Context) -> Settings {
        context.config.settings(self.startup)
    }

    pub fn selection(&self, context: &Context) -> Selection {
        Selection {
            cluster: self.cluster.clone().or(context.config.cluster.clone()),
            namespaces: self.namespaces.chosen(context),
            // A flag adds to the file's, so that it cannot bring back what the file keeps out.
            excluded: [&self.exclude[..], &context.config.exclude].concat(),
        }
    }

    pub fn is_typed(&self, context: &Context) -> bool {
        SOURCES.iter().any(|id| context.is_typed(id))
    }

    /// Whether a source is named anywhere, for the command that can do without.
    pub fn is_given(&self, context: &Context) -> bool {
        let servers = [
            &self.prometheus,
            &self.connection.service,
            &context.config.prometheus,
            &context.config.service,
        ];
        self.sample || self.from.is_some() || servers.iter().any(|server| server.is_some())
    }

    pub fn choose(&self, context: &Context) -> Result<Choice> {
        if SOURCES.iter().filter(|id| context.is_typed(id)).count() > 1 {
            return Err(Usage(
                "give only one of --prometheus, --from, --sample and --service".to_owned(),
            )
            .into());
        }
        let snapshot = match &self.from {
            _ if self.sample => Snapshot::sample()?,
            Some(path) if context.counts("from", &SOURCES) => Snapshot::open(path)?,
            _ => {
                return Ok(Choice::Server(Box::new(self.connection.options(
                    self.prometheus.as_deref(),
                    self.kube.kubeconfig(),
                    context,
                )?)));
            }
        };
        Ok(Choice::Snapshot(Box::new(snapshot)))
    }

    /// The window asked for; a snapshot's own range is the default.
    pub fn window(&self, context: &Context, choice: &Choice) -> Result<Window> {
        let (end, length) = match choice {
            Choice::Server(_) => (now(), context.config.window.unwrap_or(DEFAULT_WINDOW)),
            Choice::Snapshot(snapshot) => (snapshot.window.end, snapshot.window.seconds()),
        };
        let window = Window::ending(self.end.unwrap_or(end), self.window.unwrap_or(length));
        if window.seconds() < 2.0 * MINUTE {
            return Err(Usage(
                "the window is under two minutes: give a longer --window, such as 7d".to_owned(),
            )
            .into());
        }
        Ok(window)
    }

    pub fn open(&self, context: &Context, selection: Selection) -> Result<Source> {
        let choice = self.choose(context)?;
        let window = self.window(context, &choice)?;
        choice.open(selection, window)
    }
}

impl Choice {
    pub fn open(self, selection: Selection, window: Window) -> Result<Source> {
        Ok(match self {
            Self::Server(options) => {
                Source::Prometheus(Prometheus::open(&options, &selection, window)?)
            }
            Self::Snapshot(snapshot) => {
                Source::Snapshot(Box::new(snapshot.select(selection, window)?))
            }
        })
    }
}
