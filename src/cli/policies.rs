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
use crate::model::advice::Advice;
use crate::model::inventory::Status;
use crate::model::json::word;
use crate::policy::inventory::{Inventory, Listing};
use crate::source::policies::{self, Extent};

#[derive(Args)]
pub struct PolicyArgs {
    /// Read the cluster's quotas, LimitRanges and admission rules through the kubeconfig
    #[arg(long, env = "BOOTFIT_LIVE", value_parser = clap::builder::BoolishValueParser::new())]
    pub live: bool,
    /// Also respect the policies in these files or folders; may be repeated
    #[arg(long, value_name = "PATH")]
    policies: Vec<PathBuf>,
}

pub fn listing(source: &SourceArgs, context: &Context, extent: Extent) -> Result<Listing> {
    policies::read(
        &source.kube.kubeconfig(),
        &source.selection(context).namespaces,
        extent,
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

/// Another cluster's policies, or the lack of them, say nothing about the one that was measured.
pub fn ensure_its_cluster(
    listing: &Listing,
    advised: &[Advice],
    source: &SourceArgs,
) -> Result<()> {
    let there: BTreeSet<[&str; 3]> = listing
        .objects
        .iter()
        .map(|own| {
            [
                &own["kind"],
                &own["metadata"]["namespace"],
                &own["metadata"]["name"],
            ]
            .map(word)
        })
        .collect();
    // Every cluster has the same workloads in Kubernetes' own namespaces.
    let has_others = advised
        .iter()
        .any(|advice| !advice.namespace.starts_with("kube-"));
    let telling = Vec::from_iter(advised.iter().filter(|advice| {
        advice.status != Status::Deleted && !(has_others && advice.namespace.starts_with("kube-"))
    }));
    let listed = Vec::from_iter(
        telling
            .iter()
            .filter(|advice| policies::WORKLOADS.1.contains(&advice.kind.as_str())),
    );
    let is_there = |advice: &&&Advice| {
        there.contains(&[advice.kind.as_str(), &advice.namespace, &advice.workload])
    };
    let has_its_namespace =
        |advice: &&Advice| there.contains(&["Namespace", "", &advice.namespace]);
    let fits = if listed.is_empty() {
        telling.iter().any(has_its_namespace)
    } else {
        listed.iter().any(is_there)
    };
    match telling.first() {
        Some(advice) if !fits => bail!(
            "{} has none of the measured workloads, such as {}/{}: choose their cluster with --context, or run without --live",
            source.kube.kubeconfig().describe(),
            advice.namespace,
            advice.workload
        ),
        _ => Ok(()),
    }
}

impl PolicyArgs {
    pub fn read(&self, source: &SourceArgs, context: &Context) -> Result<Inventory> {
        Ok(self.read_with(source, context, Extent::Policies)?.0)
    }

    /// Policies that cannot all be read are an error, since advice would take their absence for permission.
    pub fn read_with(
        &self,
        source: &SourceArgs,
        context: &Context,
        extent: Extent,
    ) -> Result<(Inventory, Listing)> {
        let (mut inventory, mut listing) = (Inventory::default(), Listing::default());
        if self.live {
            listing = self::listing(source, context, extent)?;
            if listing
                .forbidden
                .extract_if(.., |name| name.starts_with("verticalpodautoscalers."))
                .count()
                > 0
            {
                super::warn(
                    "RBAC forbids listing verticalpodautoscalers, so only those in the given paths are respected: grant list on them",
                );
            }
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
        Ok((inventory, listing))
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
