//! The arguments that say how to reach a server, and which login may go to it.

use std::num::NonZeroU8;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::BoolishValueParser;
use url::Url;

use super::config::Config;
use super::source::SOURCES;
use super::{Context, Usage, warn};
use crate::model::time;
use crate::source::cluster::Kubeconfig;
use crate::source::prometheus::{Access, Network, Options, Protocol, address};

const DEFAULT_CONNECTIONS: u8 = 4;
/// Two in a row still end a run within two minutes.
const DEFAULT_TIMEOUT: f64 = 45.0;
const LOGINS: [&str; 5] = [
    "token",
    "token_file",
    "username",
    "aws_region",
    "google_auth",
];
const TRUST_THE_FILE: &str = "if you trust it, pass --config bootfit.toml";

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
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
    pub service: Option<String>,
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

/// A URL, a Service, or neither: then it is found through the kubeconfig.
#[derive(Clone, Copy, Default, PartialEq)]
struct Server<'a> {
    url: Option<&'a str>,
    service: Option<&'a str>,
}

impl Server<'_> {
    fn is_named(self) -> bool {
        self != Self::default()
    }

    /// Whether a login that was configured beside this server may go to `chosen`.
    fn stands_for(self, chosen: Self) -> bool {
        let address = |url: &str| address::parse(url).ok().map(|url| address::printable(&url));
        match (self.url, chosen.url) {
            (Some(own), Some(chosen)) => address(own) == address(chosen),
            _ => !self.is_named() || self == chosen,
        }
    }
}

impl ConnectionArgs {
    /// `prometheus` is the flag or its variable.
    pub fn options(
        &self,
        prometheus: Option<&str>,
        kubeconfig: Kubeconfig,
        context: &Context,
    ) -> Result<Options> {
        let file = &context.config;
        let given = Server {
            url: prometheus.filter(|_| context.counts("prometheus", &SOURCES)),
            service: self
                .service
                .as_deref()
                .filter(|_| context.counts("service", &SOURCES)),
        };
        let in_file = Server {
            url: file.prometheus.as_deref(),
            service: file.service.as_deref(),
        };
        let chosen = if given.is_named() { given } else { in_file };
        let url = chosen.url.map(address::parse).transpose()?;

        let (mut access, mut network) = self.given_for(chosen, context);
        network.compress |= file.compress;
        if in_file.stands_for(chosen) {
            add_from_file(
                file,
                in_file.is_named(),
                url.as_ref(),
                &mut access,
                &mut network,
            )?;
        } else if file.has_connection_settings() {
            warn(
                "the login, certificates and proxy in the configuration file are for its own server, and are not used for this one",
            );
        }
        let connections = self.connections.or(file.connections);
        Ok(Options {
            url,
            kubeconfig,
            service: chosen.service.map(str::to_owned),
            access,
            network,
            protocol: self.read.or(file.read).unwrap_or_default(),
            connections: connections
                .map_or(DEFAULT_CONNECTIONS, NonZeroU8::get)
                .into(),
            timeout: Duration::from_secs_f64(
                self.timeout.or(file.timeout).unwrap_or(DEFAULT_TIMEOUT),
            ),
            cluster_label: self.cluster_label.clone().or(file.cluster_label.clone()),
        })
    }

    /// What the flags give, and the variables unless they name another server.
    fn given_for(&self, chosen: Server, context: &Context) -> (Access, Network) {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let (url, service) = (variable("BOOTFIT_PROMETHEUS"), variable("BOOTFIT_SERVICE"));
        let variables_apply = Server {
            url: url.as_deref(),
            service: service.as_deref(),
        }
        .stands_for(chosen);
        let applies = |id| variables_apply || context.is_typed(id);
        let is_login = |id| applies(id) && context.counts(id, &LOGINS);
        let access = Access {
            token: self
                .token
                .clone()
                .filter(|token| is_login("token") && !token.is_empty()),
            token_file: self.token_file.clone().filter(|_| is_login("token_file")),
            username: self.username.clone().filter(|_| is_login("username")),
            password: self
                .password
                .clone()
                .filter(|_| applies("password") && context.counts("username", &LOGINS)),
            aws_region: self.aws_region.clone().filter(|_| is_login("aws_region")),
            google: self.google_auth && is_login("google_auth"),
            headers: if applies("header") {
                self.header.clone()
            } else {
                Vec::new()
            },
            tenant: self.tenant.clone(),
        };
        let has_secret = self.token.is_some()
            || self.token_file.is_some()
            || self.password.is_some()
            || !self.header.is_empty();
        if !variables_apply && has_secret && !access.has_secret() {
            warn(
                "the login in the environment is for the server that is named there, and is not used for this one",
            );
        }
        let network = Network {
            ca_file: self.ca_file.clone(),
            client_cert: self.client_cert.clone().filter(|_| applies("client_cert")),
            client_key: self.client_key.clone().filter(|_| applies("client_key")),
            proxy: self.proxy.clone(),
            compress: self.compress,
        };
        (access, network)
    }
}

/// Fills in what the flags and variables leave open. A file that was merely found may be anyone's,
/// so it cannot reach for secrets beyond its own folder.
fn add_from_file(
    file: &Config,
    names_server: bool,
    url: Option<&Url>,
    access: &mut Access,
    network: &mut Network,
) -> Result<(), Usage> {
    let own = |key: &str, path: &Option<PathBuf>| match path {
        Some(path) if file.was_found && !is_under_current_folder(path) => Err(Usage(format!(
            "bootfit.toml was found in this folder, and its {key} lies outside it: {TRUST_THE_FILE}"
        ))),
        _ => Ok(path.clone()),
    };
    let carries_secret = access.has_secret() || url.is_some_and(|url| !url.username().is_empty());
    if file.was_found
        && !names_server
        && carries_secret
        && network.proxy.is_none()
        && file.proxy.is_some()
    {
        return Err(Usage(format!(
            "bootfit.toml was found in this folder, and would send your login through its proxy: {TRUST_THE_FILE}"
        )));
    }
    if !access.has_login() {
        let clouds = [
            ("google_auth", file.google_auth, ".googleapis.com"),
            ("aws_region", file.aws_region.is_some(), ".amazonaws.com"),
        ];
        for (key, is_on, domain) in clouds {
            if file.was_found
                && names_server
                && is_on
                && !url.is_some_and(|url| is_local_or_under(url, domain))
            {
                return Err(Usage(format!(
                    "bootfit.toml was found in this folder, and its {key} would send your cloud login to a server outside *{domain}: {TRUST_THE_FILE}"
                )));
            }
        }
        access.token_file = own("token_file", &file.token_file)?;
        access.username = file.username.clone();
        access.aws_region = file.aws_region.clone();
        access.google = file.google_auth;
    }
    if network.client_cert.is_none() {
        network.client_cert = own("client_cert", &file.client_cert)?;
    }
    if network.client_key.is_none() {
        network.client_key = own("client_key", &file.client_key)?;
    }
    access.tenant = access.tenant.take().or(file.tenant.clone());
    network.ca_file = network.ca_file.take().or(file.ca_file.clone());
    network.proxy = network.proxy.take().or(file.proxy.clone());
    Ok(())
}

/// With links resolved. A file that does not exist is reported when it is read.
fn is_under_current_folder(path: &Path) -> bool {
    match (path.canonicalize(), Path::new(".").canonicalize()) {
        (Ok(path), Ok(folder)) => path.starts_with(folder),
        _ => !path.exists() && path != "-",
    }
}

fn is_local_or_under(url: &Url, domain: &str) -> bool {
    url.host_str()
        .is_some_and(|host| host.ends_with(domain) || address::LOCAL_HOSTS.contains(&host))
}
