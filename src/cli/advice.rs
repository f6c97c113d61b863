//! The arguments of a command that takes advice from a file, or makes it from metrics.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

use super::pipeline::Profiles;
use super::policies::PolicyArgs;
use super::source::SourceArgs;
use super::{Context, Usage};
use crate::model::advice::{Advice, Analysis};
use crate::model::policy::Policy;
use crate::model::resources::Field;
use crate::model::settings::Settings;
use crate::model::time::Window;
use crate::policy::inventory::Inventory;
use crate::source::Selection;

#[derive(Args)]
pub struct AdviceArgs {
    /// Advice from `analyze -o json`, in place of reading metrics
    #[arg(long, env = "BOOTFIT_ADVICE", value_name = "FILE")]
    advice: Option<PathBuf>,
    #[command(flatten)]
    pub policies: PolicyArgs,
    #[command(flatten)]
    pub source: SourceArgs,
}

pub struct Advised {
    pub containers: Vec<Advice>,
    pub window: Option<Window>,
    pub is_from_a_file: bool,
    /// What the metrics show, by namespace.
    policies: HashMap<String, Policy>,
}

impl Advised {
    /// What is known of a namespace, where an object in `inventory` takes the place of its namesake in the metrics.
    pub fn policy(&self, namespace: &str, inventory: &Inventory) -> Policy {
        let mut inventory = inventory.clone();
        inventory.entries.retain(|entry| entry.reaches(namespace));
        self.policies
            .get(namespace)
            .into_iter()
            .for_each(|policy| inventory.add(Inventory::from_metrics(namespace, policy)));
        inventory.policy(namespace)
    }
}

impl AdviceArgs {
    fn advice_file(&self, context: &Context) -> Option<&PathBuf> {
        self.advice
            .as_ref()
            .filter(|_| !self.source.is_typed(context))
    }

    pub fn read(
        &self,
        context: &Context,
        settings: &Settings,
        inventory: &Inventory,
    ) -> Result<Advised> {
        // What is excluded is read too, since it takes room in quotas.
        let selection = Selection {
            excluded: Vec::new(),
            ..self.source.selection(context)
        };
        if context.is_typed("advice") && self.source.is_typed(context) {
            return Err(Usage("give --advice or a source of metrics, not both".to_owned()).into());
        }
        let Some(path) = self.advice_file(context) else {
            let mut source = self.source.open(context, selection)?;
            let mut profiles = Profiles::read(&mut source, settings, Default::default())?;
            let policies = profiles
                .0
                .iter()
                .map(|own| (own.namespace.name.clone(), own.namespace.policy.clone()))
                .collect();
            self.policies.apply(inventory, &mut profiles)?;
            let containers = profiles
                .advise(settings)?
                .into_iter()
                .map(|(advice, _)| advice)
                .collect();
            return Ok(Advised {
                containers,
                window: Some(source.window()),
                is_from_a_file: false,
                policies,
            });
        };
        let Analysis {
            containers: mut advised,
            window,
            ..
        } = read_advice(path)?;
        super::overrides::check(settings, advised.iter())?;
        selection.check_cluster(advised.iter().map(|advice| advice.cluster.as_deref()))?;
        advised.retain(|advice| {
            selection.has_cluster(advice.cluster.as_deref())
                && selection.has_namespace(&advice.namespace)
        });
        ensure!(
            !advised.is_empty() || selection.namespaces.is_empty(),
            "{} has no advice for {}: check --namespace",
            path.display(),
            selection.namespaces.join(", ")
        );
        self.policies
            .check_clusters(advised.iter().map(|advice| &advice.cluster))?;

        Ok(Advised {
            containers: advised,
            window,
            is_from_a_file: true,
            policies: HashMap::new(),
        })
    }
}

fn read_advice(path: &Path) -> Result<Analysis> {
    let analysis: Analysis = super::read_result(path, "advice from bootfit analyze -o json")?;
    for advice in &analysis.containers {
        let is_sane = |field: Field| {
            advice.outcome()[field]
                .is_none_or(|value| (field.resource().unit()..1e15).contains(&value))
        };
        if let Some(field) = Field::ALL
            .into_iter()
            .find(|field| advice.recommended.is_some() && !is_sane(*field))
        {
            anyhow::bail!(
                "{}: the {} of {} is not a usable value: the units are cores and bytes",
                path.display(),
                field.title(),
                advice.path()
            );
        }
    }
    Ok(analysis)
}
