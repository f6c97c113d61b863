//! Access to a cluster through a kubeconfig.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use kube::config::KubeConfigOptions;

#[derive(Clone, Debug, Default)]
pub struct Kubeconfig {
    pub path: Option<PathBuf>,
    pub context: Option<String>,
}

impl Kubeconfig {
    /// For a message.
    pub fn describe(&self) -> String {
        let file = || {
            self.path.as_ref().map_or_else(
                kube::config::Kubeconfig::read,
                kube::config::Kubeconfig::read_from,
            )
        };
        let name = self
            .context
            .clone()
            .or_else(|| file().ok()?.current_context);
        name.map_or("the cluster that bootfit runs in".to_owned(), |name| {
            format!("the cluster of context {name:?}")
        })
    }

    /// Errors quote nothing from the file, which holds credentials.
    pub async fn client(&self) -> Result<kube::Client> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..Default::default()
        };
        let config = match (&self.path, &self.context) {
            (Some(path), _) => {
                let file = kube::config::Kubeconfig::read_from(path).ok();
                let file = file.with_context(|| {
                    format!(
                        "{} cannot be read as a kubeconfig: check it with kubectl config view",
                        path.display()
                    )
                })?;
                kube::Config::from_custom_kubeconfig(file, &options)
                    .await
                    .ok()
            }
            (None, Some(_)) => kube::Config::from_kubeconfig(&options).await.ok(),
            (None, None) => kube::Config::infer().await.ok(),
        };
        let context = self
            .context
            .as_ref()
            .map_or("a current context".to_owned(), |name| {
                format!("the context {name:?}")
            });
        let config = config.with_context(|| {
            format!("found no kubeconfig with {context} (see --kubeconfig and --context)")
        })?;
        config.try_into().map_err(|_| {
            anyhow!(
                "the kubeconfig's credentials cannot be loaded: check them with kubectl version"
            )
        })
    }
}

/// A failed call, with its next step. An exec plug-in's output is left out, since it may hold a token.
pub fn explain(error: &kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(
            "the API server answered {} ({}): check the kubeconfig's credentials and RBAC",
            status.code,
            status.message
        ),
        kube::Error::Auth(_) => {
            anyhow!(
                "the kubeconfig's credentials cannot be loaded: check them with kubectl version"
            )
        }
        other => {
            let cause = std::iter::successors(Some(other as &dyn std::error::Error), |error| {
                error.source()
            })
            .last();
            anyhow!(
                "the API server cannot be reached ({}): check it with kubectl version",
                cause.map_or_default(ToString::to_string)
            )
        }
    }
}
