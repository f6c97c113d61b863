use std::net::SocketAddr;

use anyhow::Result;
use clap::Args;

use super::Outcome;
use super::source::{KubeArgs, NamespaceArgs};
use crate::controller::{self, Options};

#[derive(Args)]
pub struct Controller {
    #[command(flatten)]
    namespaces: NamespaceArgs,
    /// Log what would be resized, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Serve /healthz, /readyz and /metrics here, as in 0.0.0.0:8080
    #[arg(long, env = "BOOTFIT_LISTEN", value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    kube: KubeArgs,
}

impl Controller {
    pub fn run(self, context: &super::Context) -> Result<Outcome> {
        let namespaces = self.namespaces.chosen(context);
        controller::run(Options {
            kubeconfig: self.kube.kubeconfig(),
            namespaces,
            dry_run: self.dry_run,
            listen: self.listen,
        })?;
        Ok(Outcome::Done)
    }
}
