//! The arguments that add a cluster's or a tree's policies to what metrics show.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;

use super::Context;
use super::pipeline::Profiles;
use super::source::SourceArgs;
use crate::manifest::workspace::Workspace;
use crate::manifest::{kustomize, object, patch};
use crate::policy::inventory::{Inventory, Listing};
use crate::source::policies;

#[derive(Args)]
pub struct PolicyArgs {
    /// Read the cluster's quotas, LimitRanges and admission rules through the kubeconfig
    #[arg(long, env = "BOOTFIT_LIVE", value_parser = clap::builder::BoolishValueParser::new())]
    pub live: bool,
    /// Also respect the policies in these files or folders; may be repeated
    #[arg(long, value_name = "PATH")]
    policies: Vec<PathBuf>,
}

pub fn listing(source: &SourceArgs, context: &Context, workloads: bool) -> Result<Listing> {
    policies::read(
        &source.kube.kubeconfig(),
        &source.selection(context).namespaces,
        workloads,
    )
}

/// One cluster's policies say nothing about another's.
pub fn ensure_one_cluster<'a>(clusters: impl Iterator<Item = &'a Option<String>>) -> Result<()> {
    let names = Vec::from_iter(
        clusters
            .flatten()
            .map(String::as_str)
            .collect::<BTreeSet<_>>(),
    );
    ensure!(
        names.len() <= 1,
        "policies belong to one cluster, and the data holds several ({}): choose it with --cluster",
        names.join(", ")
    );
    Ok(())
}

impl PolicyArgs {
    /// Policies that cannot all be read are an error, since advice would take their absence for permission.
    pub fn read(&self, source: &SourceArgs, context: &Context) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        if self.live {
            let listing = listing(source, context, false)?;
            if !listing.forbidden.is_empty() {
                bail!(
                    "RBAC forbids listing {}: grant list on them, or run without --live",
                    listing.forbidden.join(", ")
                );
            }
            inventory = listing.inventory();
        }
        if !self.policies.is_empty() {
            let mut workspace = Workspace::open(&self.policies)?;
            let objects = kustomize::objects(&mut workspace);
            if let Some((_, problem)) = patch::problems(&workspace).next() {
                bail!("{}: {}", problem.location, problem.reason);
            }
            inventory
                .entries
                .extend(Inventory::of(&object::sources(&workspace, &objects), &[], false).entries);
        }
        Ok(inventory)
    }

    pub fn check_clusters<'a>(
        &self,
        clusters: impl Iterator<Item = &'a Option<String>>,
    ) -> Result<()> {
        if self.live {
            ensure_one_cluster(clusters)
        } else {
            Ok(())
        }
    }

    pub fn apply(&self, inventory: &Inventory, profiles: &mut Profiles) -> Result<()> {
        self.check_clusters(profiles.0.iter().map(|profile| &profile.namespace.cluster))?;
        for namespace in profiles.0.iter_mut().map(|profile| &mut profile.namespace) {
            inventory.extend_policy(&namespace.name, &mut namespace.policy, self.live);
        }
        Ok(())
    }
}
