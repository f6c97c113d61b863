use crate::model::time::{DAY, Window};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::Args;

use super::pipeline::Profiles;
use super::policies::PolicyArgs;
use super::source::SourceArgs;
use super::{Context, FormatArg, Outcome, Usage, print, warn};
use crate::manifest::patch::{self, Index, Mode, Options, standalone};
use crate::manifest::workspace::{self, Workspace};
use crate::manifest::{object, yaml};
use crate::model::advice::{Advice, Analysis, Confidence, SCHEMA};
use crate::model::resources::Field;
use crate::model::settings::Settings;
use crate::policy::inventory::Inventory;
use crate::report::Format;
use crate::report::patch::PatchReport;

const DEFAULT_THRESHOLD: f64 = 0.1;
const OLDEST_ADVICE_SECONDS: f64 = 30.0 * DAY;

#[derive(Args)]
pub struct Patch {
    /// Files or folders of manifests, kustomizations and Helm values
    #[arg(value_name = "PATH", required_unless_present = "patches")]
    paths: Vec<PathBuf>,
    /// Advice from `analyze -o json`, in place of reading metrics
    #[arg(long, env = "BOOTFIT_ADVICE", value_name = "FILE")]
    advice: Option<PathBuf>,
    /// Change the files, instead of printing a diff
    #[arg(long)]
    write: bool,
    /// Exit with 1 if anything would change
    #[arg(long, conflicts_with = "write")]
    check: bool,
    /// Advice below this confidence only raises values [default: medium]
    #[arg(
        long,
        env = "BOOTFIT_MIN_CONFIDENCE",
        value_name = "LEVEL",
        ignore_case = true
    )]
    min_confidence: Option<Confidence>,
    /// Remove CPU limits without having read the cluster's admission rules
    #[arg(long)]
    remove_cpu_limits: bool,
    /// Give more memory to containers that leak
    #[arg(long)]
    feed_leaks: bool,
    /// Hold a CPU request up, instead of widening or adding a startup probe
    #[arg(long)]
    keep_probes: bool,
    /// Leave a container alone unless a value moves by this much [default: 10%]
    #[arg(long, env = "BOOTFIT_THRESHOLD", value_name = "PERCENT", value_parser = super::config::percentage)]
    threshold: Option<f64>,
    /// Also size the boot, where that is worth it
    #[arg(
        long,
        env = "BOOTFIT_TWO_PHASE",
        value_name = "MODE",
        ignore_case = true
    )]
    two_phase: Option<Mode>,
    /// Make stand-alone kustomize patches in this folder, instead of editing a tree
    #[arg(long, value_name = "DIR", conflicts_with_all = ["paths", "two_phase"])]
    patches: Option<PathBuf>,
    /// How to spell those patches
    #[arg(long, value_name = "STYLE", default_value = "yaml", ignore_case = true)]
    patch_style: yaml::Style,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    policies: PolicyArgs,
    #[command(flatten)]
    source: SourceArgs,
}

impl Patch {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let (settings, file) = (self.source.settings(context), &context.config.patch);
        let mut options = Options {
            keep_probes: self.keep_probes,
            too_old: None,
            min_confidence: self
                .min_confidence
                .or(file.min_confidence)
                .unwrap_or(Confidence::Medium),
            remove_cpu_limits: self.remove_cpu_limits || file.remove_cpu_limits,
            policies_were_read: self.policies.live,
            feed_leaks: self.feed_leaks,
            threshold: self
                .threshold
                .or(file.threshold)
                .unwrap_or(DEFAULT_THRESHOLD),
            two_phase: self.two_phase,
            settings: &settings,
        };
        let mut workspace = Workspace::open(&self.paths)?;
        let mut index = Index::new(&mut workspace, &context.config.helm);
        let mut inventory = self.policies.read(&self.source, context)?;
        inventory.entries.extend(
            Inventory::of(&object::sources(&workspace, &index.objects), &[], false).entries,
        );
        let (advised, window) = self.advice(context, &settings, &inventory)?;
        let age = window.map_or(0.0, |window| {
            chrono::Utc::now().timestamp() as f64 - window.end
        });
        options.too_old = (age > OLDEST_ADVICE_SECONDS)
            .then(|| format!("the advice is {:.0} days old", age / DAY));

        let policy_of = |namespace: &str| inventory.policy(namespace);
        let plan = match &self.patches {
            Some(folder) => {
                standalone::plan(folder, self.patch_style, &advised, &options, &policy_of)
            }
            None => patch::plan(&mut workspace, &mut index, &advised, &options, &policy_of),
        };
        if self.write {
            self.patches.iter().try_for_each(|folder| {
                std::fs::create_dir_all(folder)
                    .with_context(|| format!("cannot create {}", folder.display()))
            })?;
            workspace::write(&plan.edits)?;
        }
        let report = PatchReport {
            schema: SCHEMA,
            written: self.write,
            plan,
        };
        if self.format.format(context) == Format::Table {
            print(&if self.write {
                String::new()
            } else {
                workspace::diff(&report.plan.edits)
            })?;
            crate::console::say(report.notes().to_terminal().trim_end());
        } else {
            self.format.print(context, &report)?;
        }
        if self.format.format(context) == Format::Csv {
            let unapplied = report.plan.skipped.iter().filter(|skipped| skipped.refused);
            unapplied.for_each(|skipped| warn(&crate::report::patch::skip_line(skipped)));
        }
        // Freeing thousands of parsed files would take longer than editing them.
        std::mem::forget(workspace);
        Ok(match &report.plan {
            plan if plan.skipped.iter().any(|skipped| skipped.refused) => Outcome::Partial,
            plan if self.check && !plan.edits.is_empty() => Outcome::GateTripped,
            _ => Outcome::Done,
        })
    }

    /// With the window, if it comes from a file.
    fn advice(
        &self,
        context: &Context,
        settings: &Settings,
        inventory: &Inventory,
    ) -> Result<(Vec<Advice>, Option<Window>)> {
        let selection = self.source.selection(context);
        if context.is_typed("advice") && self.source.is_typed(context) {
            return Err(Usage("give --advice or a source of metrics, not both".to_owned()).into());
        }
        let Some(path) = self
            .advice
            .as_ref()
            .filter(|_| !self.source.is_typed(context))
        else {
            let mut profiles = Profiles::read(
                &mut self.source.open(context, selection)?,
                settings,
                Default::default(),
            )?;
            self.policies.apply(inventory, &mut profiles)?;
            let advised = profiles.advise(settings)?.into_iter();
            return Ok((advised.map(|(advice, _)| advice).collect(), None));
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

        Ok((advised, window))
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
