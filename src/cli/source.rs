//! The arguments that say where metrics come from.

use std::num::NonZeroU8;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::BoolishValueParser;

use super::{Context, Usage};
use crate::model::settings::Settings;
use crate::model::time::{self, DAY, MINUTE, Window};
use crate::source::cluster::Kubeconfig;
use crate::source::prometheus::{Access, Network, Options, Prometheus, Protocol, address};
use crate::source::snapshot::Snapshot;
use crate::source::{Selection, Source};

const DEFAULT_WINDOW: f64 = 7.0 * DAY;
const DEFAULT_CONNECTIONS: u8 = 4;
/// Two in a row still end a run within two minutes.
const DEFAULT_TIMEOUT: f64 = 45.0;
const SOURCES: [&str; 4] = ["prometheus", "from", "sample", "service"];
const LOGINS: [&str; 5] = [
    "token",
    "token_file",
    "username",
    "aws_region",
    "google_auth",
];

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
    /// Only this namespace; may be repeated [default: all]
    #[arg(short, long, env = "BOOTFIT_NAMESPACE", value_delimiter = ',')]
    namespace: Vec<String>,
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
#[command(next_help_heading = "Connection")]
struct ConnectionArgs {
    /// Bearer token; the variable keeps it out of the process list
    #[arg(long, env = "BOOTFIT_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// File that holds a bearer token
    #[arg(long, env = "BOOTFIT_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// User for basic authentication
    #[arg(long, env = "BOOTFIT_USERNAME", hide_env_values = true)]
    username: Option<String>,
    /// Its password; the variable keeps it out of the process list
    #[arg(long, env = "BOOTFIT_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// Extra header, as 'Name: value'; may be repeated
    #[arg(
        short = 'H',
        long,
        env = "BOOTFIT_HEADER",
        hide_env_values = true,
        value_delimiter = '\n'
    )]
    header: Vec<String>,
    /// Tenant, for Mimir, Cortex or Thanos
    #[arg(long, env = "BOOTFIT_TENANT")]
    tenant: Option<String>,
    /// Sign requests for Amazon Managed Prometheus in this region
    #[arg(long, env = "BOOTFIT_AWS_REGION", value_name = "REGION")]
    aws_region: Option<String>,
    /// Use Google's application default credentials
    #[arg(long, env = "BOOTFIT_GOOGLE_AUTH", value_parser = BoolishValueParser::new())]
    google_auth: bool,
    /// PEM file with certificate authorities to trust as well
    #[arg(long, env = "BOOTFIT_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// PEM client certificate
    #[arg(long, env = "BOOTFIT_CLIENT_CERT", value_name = "FILE")]
    client_cert: Option<PathBuf>,
    /// Its PEM key, unless in the same file
    #[arg(long, env = "BOOTFIT_CLIENT_KEY", value_name = "FILE")]
    client_key: Option<PathBuf>,
    /// HTTP proxy [default: from HTTPS_PROXY, HTTP_PROXY and NO_PROXY]
    #[arg(
        long,
        env = "BOOTFIT_PROXY",
        hide_env_values = true,
        value_name = "URL"
    )]
    proxy: Option<String>,
    /// Reach this Service through the API server, as NAMESPACE/NAME:PORT[/PREFIX]
    #[arg(long, env = "BOOTFIT_SERVICE")]
    service: Option<String>,
    /// The label that names a cluster [default: any of the usual ones]
    #[arg(long, env = "BOOTFIT_CLUSTER_LABEL", value_name = "LABEL")]
    cluster_label: Option<String>,
    /// How to read [default: auto]
    #[arg(long, env = "BOOTFIT_READ", value_name = "HOW", ignore_case = true)]
    read: Option<Protocol>,
    /// Requests in flight at once [default: 4]
    #[arg(long, env = "BOOTFIT_CONNECTIONS", value_name = "N")]
    connections: Option<NonZeroU8>,
    /// How long the server may stay silent [default: 45s]
    #[arg(long, env = "BOOTFIT_TIMEOUT", value_name = "DURATION", value_parser = time::parse_duration)]
    timeout: Option<f64>,
    /// Ask for gzip: less traffic on a slow link, for more server CPU
    #[arg(long, env = "BOOTFIT_COMPRESS", value_parser = BoolishValueParser::new())]
    compress: bool,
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
    fn counts(&self, id: &str, rivals: &[&str]) -> bool {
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
        let namespaces = if self.namespace.is_empty() {
            &context.config.namespaces
        } else {
            &self.namespace
        };
        Selection {
            cluster: self.cluster.clone().or(context.config.cluster.clone()),
            namespaces: namespaces
                .iter()
                .map(|name| name.trim().to_owned())
                .filter(|name| !name.is_empty())
                .collect(),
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
            _ => return Ok(Choice::Server(Box::new(self.options(context)?))),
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

    fn options(&self, context: &Context) -> Result<Options> {
        let (args, file) = (&self.connection, &context.config);
        let mut url = self
            .prometheus
            .clone()
            .filter(|_| context.counts("prometheus", &SOURCES));
        let mut service = args
            .service
            .clone()
            .filter(|_| context.counts("service", &SOURCES));
        if url.is_none() && service.is_none() {
            (url, service) = (file.prometheus.clone(), file.service.clone());
        }
        let counts = |id| context.counts(id, &LOGINS);
        let mut access = Access {
            token: args
                .token
                .clone()
                .filter(|token| counts("token") && !token.is_empty()),
            token_file: args.token_file.clone().filter(|_| counts("token_file")),
            username: args.username.clone().filter(|_| counts("username")),
            password: args.password.clone().filter(|_| counts("username")),
            aws_region: args.aws_region.clone().filter(|_| counts("aws_region")),
            google: args.google_auth && counts("google_auth"),
            headers: args.header.clone(),
            tenant: args.tenant.clone().or(file.tenant.clone()),
        };
        if !access.has_login() {
            (access.token_file, access.username) = (file.token_file.clone(), file.username.clone());
            (access.aws_region, access.google) = (file.aws_region.clone(), file.google_auth);
        }
        Ok(Options {
            url: url.as_deref().map(address::parse).transpose()?,
            kubeconfig: self.kube.kubeconfig(),
            service,
            access,
            network: Network {
                ca_file: args.ca_file.clone().or(file.ca_file.clone()),
                client_cert: args.client_cert.clone().or(file.client_cert.clone()),
                client_key: args.client_key.clone().or(file.client_key.clone()),
                proxy: args.proxy.clone().or(file.proxy.clone()),
                compress: args.compress || file.compress,
            },
            protocol: args.read.or(file.read).unwrap_or_default(),
            connections: args
                .connections
                .or(file.connections)
                .map_or(DEFAULT_CONNECTIONS, NonZeroU8::get)
                .into(),
            timeout: Duration::from_secs_f64(
                args.timeout.or(file.timeout).unwrap_or(DEFAULT_TIMEOUT),
            ),
            cluster_label: args.cluster_label.clone().or(file.cluster_label.clone()),
        })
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
