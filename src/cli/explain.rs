use anyhow::{Result, ensure};
use clap::Args;

use super::pipeline::Profiles;
use super::policies::PolicyArgs;
use super::source::SourceArgs;
use super::{Context, FormatArg, Outcome, Usage};
use crate::model::advice::SCHEMA;
use crate::report::explain::{Explained, Explanation};
use crate::source::{Selection, suggest};

#[derive(Args)]
pub struct Explain {
    /// The workload, or with /CONTAINER one of its containers
    #[arg(value_name = "NAMESPACE/WORKLOAD")]
    target: String,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    policies: PolicyArgs,
    #[command(flatten)]
    source: SourceArgs,
}

impl Explain {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let given = self.source.selection(context);
        let (cluster, path) = self
            .target
            .trim()
            .rsplit_once(':')
            .map_or((given.cluster, self.target.trim()), |(cluster, path)| {
                (Some(cluster.to_owned()), path)
            });
        let (namespace, workload, container) = match (
            &path.split('/').collect::<Vec<_>>()[..],
            &given.namespaces[..],
        ) {
            (&[workload], [namespace]) => (namespace.as_str(), workload, None),
            (&[namespace, workload], _) => (namespace, workload, None),
            (&[namespace, workload, container], _) => (namespace, workload, Some(container)),
            _ => {
                return Err(Usage(format!(
                    "{path:?} does not name a workload: write it like shop/checkout"
                ))
                .into());
            }
        };
        // The whole namespace, because its workloads share a quota.
        let mut source = self.source.open(
            context,
            Selection {
                cluster,
                namespaces: vec![namespace.to_owned()],
                excluded: Vec::new(),
            },
        )?;
        let settings = self.source.settings(context);
        let mut profiles = Profiles::read(&mut source, &settings, Default::default())?;
        self.policies
            .apply(&self.policies.read(&self.source, context)?, &mut profiles)?;
        let mut advised = profiles.advise(&settings)?;

        let names: std::collections::BTreeSet<&str> = advised
            .iter()
            .map(|(advice, _)| advice.workload.as_str())
            .collect();
        ensure!(
            names.contains(workload),
            "{namespace} has no workload {workload:?}: {}",
            suggest(workload, names)
        );
        advised.retain(|(advice, _)| advice.workload == workload);
        if let Some(container) = container {
            let names: Vec<&str> = advised
                .iter()
                .map(|(advice, _)| advice.container.as_str())
                .collect();
            ensure!(
                names.contains(&container),
                "{namespace}/{workload} has no container {container:?}: {}",
                suggest(container, names)
            );
            advised.retain(|(advice, _)| advice.container == container);
        }
        let containers = advised
            .into_iter()
            .map(|(advice, profile)| Explained {
                advice,
                each_start: profile.starts.clone(),
            })
            .collect();
        self.format.print(
            context,
            &Explanation {
                schema: SCHEMA,
                window: source.window(),
                containers,
            },
        )?;
        Ok(Outcome::Done)
    }
}
