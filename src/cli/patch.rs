use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;

use super::advice::{AdviceArgs, Advised};
use super::policies::ensure_its_cluster;
use super::{Context, FormatArg, Outcome, Usage, print, warn};
use crate::manifest::helm::{Charts, Helm};
use crate::manifest::kustomize::{self, selector};
use crate::manifest::patch::steps::{Direction, Only, Steps};
use crate::manifest::patch::{self, Index, Mode, Options, standalone};
use crate::manifest::workspace::{self, Workspace};
use crate::manifest::{object, yaml};
use crate::model::advice::{Advice, Confidence, SCHEMA};
use crate::model::settings::Settings;
use crate::model::time::DAY;
use crate::policy::inventory::{Inventory, Listing};
use crate::report::Format;
use crate::report::patch::PatchReport;
use crate::source::policies::Extent;

const OLDEST_ADVICE_SECONDS: f64 = 30.0 * DAY;

#[derive(Args)]
pub struct Patch {
    /// Files or folders of manifests, kustomizations and Helm values
    #[arg(value_name = "PATH", required_unless_present = "patches")]
    paths: Vec<PathBuf>,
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
        env = "BOOTFIT_TWO_PHASE", value_name = "MODE", ignore_case = true, conflicts_with_all = ["resource", "direction", "max_step"]
    )]
    two_phase: Option<Mode>,
    /// Make stand-alone kustomize patches in this folder, instead of editing a tree
    #[arg(long, value_name = "DIR", conflicts_with_all = ["paths", "two_phase"])]
    patches: Option<PathBuf>,
    /// How to spell those patches
    #[arg(long, value_name = "STYLE", default_value = "yaml", ignore_case = true)]
    patch_style: yaml::Style,
    /// Only undo the changes that made things worse, and record a bootfit/floor for each
    #[arg(long, conflicts_with_all = ["patches", "two_phase", "resource", "direction", "max_step"])]
    revert: bool,
    #[command(flatten)]
    charts: ChartArgs,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    advice: AdviceArgs,
    #[command(flatten)]
    steps: StepArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Rolling out in steps")]
struct StepArgs {
    /// Change only this resource
    #[arg(long, ignore_case = true)]
    resource: Option<Only>,
    /// Only raise values, or only lower them
    #[arg(long, ignore_case = true)]
    direction: Option<Direction>,
    /// Only workloads with these labels, as for kubectl
    #[arg(short = 'l', long, value_parser = label_selector, conflicts_with = "patches")]
    selector: Option<String>,
    /// Only the N workloads that matter most: those in trouble, then those whose requests move most
    #[arg(long, value_name = "N", conflicts_with = "patches")]
    top: Option<NonZeroUsize>,
    /// Move no value by more than this from what the measured pods had
    #[arg(long, value_name = "PERCENT", value_parser = step)]
    max_step: Option<f64>,
}

#[derive(Args)]
pub struct ChartArgs {
    /// Look for Helm charts, as folders or .tgz files, in this folder; may be repeated
    #[arg(long, env = "BOOTFIT_CHARTS", value_name = "DIR")]
    charts: Vec<PathBuf>,
    /// Download the charts that are not at hand, with `helm pull`, into the cache
    #[arg(long)]
    pull_charts: bool,
}

impl ChartArgs {
    pub fn helm(&self, context: &Context) -> Result<Helm> {
        Ok(Helm::new(Charts::new(
            &[&self.charts[..], &context.config.patch.charts].concat(),
            self.pull_charts,
        )?))
    }
}

fn label_selector(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() || !selector::is_label_selector(text) {
        return Err("it is no label selector: write it like team=shop or 'tier in (web, api)'");
    }
    Ok(text.to_owned())
}

fn step(text: &str) -> Result<f64, String> {
    let share = super::config::percentage(text)?;
    if share == 0.0 {
        Err("a step of nothing would change nothing: write it like 25%".to_owned())
    } else {
        Ok(share)
    }
}

impl Patch {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let AdviceArgs {
            source, policies, ..
        } = &self.advice;
        let settings = source.settings(context);
        let mut workspace = Workspace::open(&self.paths)?;
        let helm = self.charts.helm(context)?;
        let objects = kustomize::objects(&mut workspace);
        let (mut inventory, listing) =
            policies.read_with(source, context, Extent::AndAutoscalers)?;
        inventory
            .entries
            .extend(Inventory::of(&object::sources(&workspace, &objects), &[], false).entries);
        let advice = self.advice.read(context, &settings, &inventory)?;
        let (advised, window) = (&advice.containers, advice.window);
        if policies.live {
            ensure_its_cluster(&listing, advised, source)?;
        }
        let options = self.options(context, &settings, &advice, listing)?;

        let plan = match &self.patches {
            Some(folder) => {
                standalone::plan(folder, self.patch_style, advised, &options, &|namespace| {
                    inventory.policy(namespace)
                })
            }
            None => {
                let mut index = Index::new(
                    &mut workspace,
                    objects,
                    (advised, patch::Extent::AdvisedNamespaces),
                    &helm,
                    &context.config.helm,
                );
                inventory.entries.extend(
                    Inventory::of(
                        &object::sources(&workspace, index.deployed_by_charts()),
                        &[],
                        false,
                    )
                    .entries,
                );
                patch::plan(
                    &mut workspace,
                    &mut index,
                    &helm,
                    advised,
                    &options,
                    &|namespace| inventory.policy(namespace),
                )
            }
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
            window,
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

    fn options<'a>(
        &self,
        context: &Context,
        settings: &'a Settings,
        advice: &Advised,
        listing: Listing,
    ) -> Result<Options<'a>> {
        let (
            file,
            StepArgs {
                resource,
                direction,
                selector,
                top,
                max_step,
            },
        ) = (&context.config.patch, &self.steps);
        // A snapshot is chosen by name, and may be as old as its user likes.
        let advised = &advice.containers;
        let age = advice
            .window
            .filter(|_| advice.is_from_a_file)
            .map_or(0.0, |window| super::source::now() - window.end);
        let excluded = self.advice.source.selection(context).excluded;
        for exclusion in excluded
            .iter()
            .filter(|own| !advised.iter().any(|advice| own.touches(&advice.namespace)))
        {
            if let Some(Advice {
                namespace,
                workload,
                ..
            }) = advised
                .iter()
                .find(|advice| advice.workload == exclusion.namespace)
            {
                return Err(Usage(format!("--exclude {workload} names a workload and no namespace: write {namespace}/{workload}")).into());
            }
        }
        Ok(Options {
            keep_probes: self.keep_probes,
            too_old: (age > OLDEST_ADVICE_SECONDS)
                .then(|| format!("the advice is {:.0} days old", age / DAY)),
            min_confidence: self
                .min_confidence
                .or(file.min_confidence)
                .unwrap_or(Confidence::Medium),
            remove_cpu_limits: self.remove_cpu_limits || file.remove_cpu_limits,
            policies_were_read: self.advice.policies.live,
            feed_leaks: self.feed_leaks,
            // A step that is under the threshold would never be taken.
            threshold: self
                .threshold
                .or(file.threshold)
                .unwrap_or(patch::DEFAULT_THRESHOLD)
                .min(max_step.unwrap_or(2.0) / 2.0),
            two_phase: self.two_phase,
            revert: self.revert,
            steps: Steps {
                resource: *resource,
                direction: *direction,
                selector: selector.clone(),
                top: top.map(NonZeroUsize::get),
                max_step: *max_step,
            },
            excluded,
            live_autoscalers: listing
                .objects
                .into_iter()
                .filter(|own| own["kind"] == "VerticalPodAutoscaler")
                .collect(),
            settings,
        })
    }
}
