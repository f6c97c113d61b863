use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use super::advice::{AdviceArgs, Advised};
use super::base::Base;
use super::config::{Config, DEFAULT_FILE};
use super::patch::ChartArgs;
use super::{Context, Outcome, common_format, print};
use crate::manifest::helm::Mapping;
use crate::manifest::patch::survey::survey;
use crate::manifest::patch::{self, Extent, Index, Options};
use crate::manifest::workspace::Workspace;
use crate::manifest::{kustomize, object};
use crate::policy::inventory::Inventory;
use crate::report::Output;
use crate::review::{self, Verdict};

#[derive(Args)]
pub struct Review {
    /// Files or folders of manifests, kustomizations and Helm values, as they are after the change
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// What they were before: a Git revision, or a folder. bootfit.toml is read from there.
    #[arg(long, env = "BOOTFIT_BASE", value_name = "REF|DIR")]
    base: String,
    /// Output format [default: table]
    #[arg(
        short,
        long,
        env = "BOOTFIT_OUTPUT",
        value_name = "FORMAT",
        ignore_case = true
    )]
    output: Option<Format>,
    #[command(flatten)]
    charts: ChartArgs,
    #[command(flatten)]
    advice: AdviceArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    #[value(alias = "yml")]
    Yaml,
    Csv,
    #[value(alias = "md")]
    Markdown,
    Sarif,
}

impl Review {
    /// A change must not set the rules that it is judged by, nor say where a login goes.
    pub fn run(self, config: Option<&Path>, typed: Vec<String>) -> Result<Outcome> {
        let base = Base::open(&self.base, &self.paths)?;
        let named = config.unwrap_or(Path::new(DEFAULT_FILE));
        let context = &Context {
            config: Config::load_as(&base.of(named), named, config.is_none())?,
            typed,
        };
        let (settings, helm) = (
            self.advice.source.settings(context),
            self.charts.helm(context)?,
        );

        let mut head = Workspace::open(&self.paths)?;
        let objects = kustomize::objects(&mut head);
        let mut inventory = self.advice.policies.read(&self.advice.source, context)?;
        inventory
            .entries
            .extend(Inventory::of(&object::sources(&head, &objects), &[], false).entries);
        let advised = self.advice.read(context, &settings, &inventory)?;
        let Advised {
            containers, window, ..
        } = &advised;
        let options = Options::new(&settings);
        let policy_of = |namespace: &str| advised.policy(namespace, &inventory);

        let mut index = Index::new(
            &mut head,
            objects,
            (containers, Extent::EveryRelease),
            &helm,
            &context.config.helm,
        );
        let after = survey(&mut head, &mut index, containers, &options, &policy_of);
        let mut earlier = Workspace::open_what_exists(&Vec::from_iter(
            self.paths.iter().map(|path| base.of(path)),
        ))?;
        let mappings = Vec::from_iter(context.config.helm.iter().map(|own| Mapping {
            file: base.of(&own.file),
            ..own.clone()
        }));
        let objects = kustomize::objects(&mut earlier);
        let mut earlier_index = Index::new(
            &mut earlier,
            objects,
            (containers, Extent::EveryRelease),
            &helm,
            &mappings,
        );

        let before = survey(
            &mut earlier,
            &mut earlier_index,
            containers,
            &options,
            &policy_of,
        );

        let mut result = review::Review::new(
            [&before.said, &after.said],
            containers,
            &settings,
            context.config.report.prices.as_ref(),
        );
        let is_edited = |problem: &patch::Problem| {
            std::fs::read(base.of(problem.location.file.as_ref())).ok()
                != std::fs::read(&problem.location.file).ok()
        };
        let unread = patch::problems(&head)
            .map(|(_, problem)| problem)
            .filter(is_edited);
        let is_new = |problem: &patch::Problem| {
            before
                .problems
                .iter()
                .all(|earlier| earlier.reason != problem.reason)
        };
        let unread = Vec::from_iter(unread.chain(after.problems.into_iter().filter(is_new)));
        let is_partial = !unread.is_empty();
        let unrendered = patch::unrendered(&head, &index)
            .into_iter()
            .filter(is_edited);
        (result.window, result.problems) =
            (*window, unread.into_iter().chain(unrendered).collect());

        let selection = self.advice.source.selection(context);
        result.changes.retain(|own| {
            !selection.excludes(&own.key.namespace, &own.key.workload)
                && (own.key.namespace.is_empty() || selection.has_namespace(&own.key.namespace))
        });
        print(&match self.output {
            Some(Format::Sarif) => serde_json::to_string_pretty(&result.sarif())? + "\n",
            other => result.render(common_format(other, context))?,
        })?;
        Ok(match result.count(Verdict::Unsafe) {
            1.. => Outcome::GateTripped,
            _ if is_partial => Outcome::Partial,
            _ => Outcome::Done,
        })
    }
}
