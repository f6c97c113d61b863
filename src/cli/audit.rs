use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::pipeline::Profiles;
use super::source::SourceArgs;
use super::{Context, Gate, Outcome, policies, print, warn};
use crate::manifest::rewrite::{self, Layer, State};
use crate::manifest::workspace::{self, Workspace};
use crate::manifest::{helm, inspect, kustomize, patch};
use crate::model::advice::{Advice, SCHEMA};
use crate::model::finding::{FindingId, Severity};
use crate::model::settings::Settings;
use crate::policy::admission;
use crate::policy::audit::{self, AuditFinding, Pointer};
use crate::policy::headroom::{self, Footprint, Headroom};
use crate::policy::inventory::{Content, Inventory, Source};
use crate::report::audit::{Audit as Report, Listed, Unlocked};
use crate::report::{Format, Output};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum AuditFormat {
    Table,
    Json,
    Yaml,
    Csv,
    Markdown,
    Sarif,
}

#[derive(Args)]
pub struct Audit {
    /// Files or folders of policies and manifests [default: the live cluster, unless metrics are given]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Change the files, instead of printing a diff
    #[arg(long, requires = "paths")]
    write: bool,
    /// Read the cluster's policies too, through the kubeconfig
    #[arg(long, env = "BOOTFIT_LIVE", value_parser = clap::builder::BoolishValueParser::new())]
    live: bool,
    /// Output format [default: table]
    #[arg(
        short,
        long,
        env = "BOOTFIT_OUTPUT",
        value_name = "FORMAT",
        ignore_case = true
    )]
    output: Option<AuditFormat>,
    #[command(flatten)]
    gate: Gate,
    #[command(flatten)]
    source: SourceArgs,
}

impl Audit {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let mut workspace = Workspace::open(&self.paths)?;
        let mut report = self.examine(context, &mut workspace)?;
        std::mem::forget(workspace);
        report.findings.sort_by_key(|finding| {
            (
                std::cmp::Reverse(finding.severity),
                finding.hurts.is_empty(),
            )
        });
        let (format, is_sarif) = (
            super::common_format(self.output, context),
            self.output == Some(AuditFormat::Sarif),
        );
        print(&if is_sarif {
            serde_json::to_string_pretty(&report.sarif())? + "\n"
        } else {
            report.render(format)?
        })?;
        if is_sarif || format == Format::Csv {
            report
                .problems
                .iter()
                .for_each(|problem| warn(&format!("{}: {}", problem.location, problem.reason)));
            let stuck = report.fixes.iter().filter(|fix| fix.location.is_some());
            stuck
                .filter_map(|fix| Some(format!("{}: {}", fix.object, fix.reason.as_ref()?)))
                .for_each(|line| warn(&line));
        }
        if !self.live
            && report
                .fixes
                .iter()
                .any(|fix| fix.state == State::Edited && fix.layer == Layer::LimitRange)
        {
            warn(
                "policies in Helm templates or outside these files were not seen: check with --live before applying the LimitRange",
            );
        }
        // With no files there is nothing to rewrite, so nothing is held back.
        let is_held = !self.paths.is_empty()
            && report.fixes.iter().any(|fix| {
                fix.state == State::HeldBack && fix.location.is_some()
                    || (self.write && fix.state == State::ByHand && fix.enforced)
            });
        let is_blind = !report.problems.is_empty()
            || report
                .findings
                .iter()
                .any(|finding| finding.id == FindingId::PermissionMissing);
        Ok(if is_held || is_blind {
            Outcome::Partial
        } else {
            self.gate.judge(
                context,
                report.findings.iter().map(|finding| finding.severity).max(),
            )
        })
    }

    fn examine(&self, context: &Context, workspace: &mut Workspace) -> Result<Report> {
        let (settings, selection) = (
            self.source.settings(context),
            self.source.selection(context),
        );
        let has_metrics = self.source.is_given(context);
        let listing = if self.live || (self.paths.is_empty() && !has_metrics) {
            policies::listing(&self.source, context, true)?
        } else {
            Default::default()
        };
        let mut profiles = if has_metrics {
            Profiles::read(
                &mut self.source.open(context, selection.clone())?,
                &settings,
                Default::default(),
            )?
        } else {
            Profiles::default()
        };
        policies::ensure_one_cluster(profiles.0.iter().map(|profile| &profile.namespace.cluster))?;
        let mut objects = kustomize::objects(workspace);
        let in_files = objects.len();
        let values = helm::all(workspace, &mut objects, &context.config.helm);

        let mut sources = inspect::sources(workspace, &objects[..in_files]);
        sources.extend(listing.objects.iter().map(Source::live));
        let mut inventory = Inventory::of(&sources[..in_files], &sources[in_files..], true);
        inventory.add(policies::of_listing(&listing));
        profiles.0.iter().for_each(|profile| {
            inventory.add(Inventory::from_metrics(
                &profile.namespace.name,
                &profile.namespace.policy,
            ))
        });
        inventory.entries.retain(|entry| {
            selection.namespaces.is_empty()
                || selection
                    .namespaces
                    .iter()
                    .any(|namespace| entry.reaches(namespace))
        });

        let once_fixed = advise(&mut profiles, &rewrite::fixed(&inventory), &settings);
        let advised = advise(&mut profiles, &inventory, &settings);
        let headroom = headroom(
            &inventory,
            inspect::footprints(&sources, in_files, &advised),
        );
        let mut findings = audit::findings(&inventory, &advised);
        findings.extend(audit::headroom_findings(&headroom));
        findings.extend(inspect::probes(&sources, in_files, &advised));
        let measured = profiles
            .0
            .iter()
            .flat_map(|profile| &profile.workloads)
            .flat_map(|workload| &workload.containers);
        findings.extend(
            advised
                .iter()
                .zip(measured)
                .filter_map(|(advice, profile)| inspect::crowding(advice, &profile.starts)),
        );
        findings.extend(
            values
                .iter()
                .flat_map(|values| inspect::helm_defaults(workspace, &objects, values)),
        );
        findings.extend(listing.forbidden.iter().map(|resource| {
            let message =
                format!("RBAC forbids the verb list on {resource}, so those were not audited.");
            AuditFinding::new(
                FindingId::PermissionMissing,
                Severity::Critical,
                resource.clone(),
                message,
                format!("Grant list on {resource}."),
            )
        }));
        drop(sources);

        let locate = |origin: Option<&(usize, Pointer)>| {
            origin
                .map(|(object, pointer)| inspect::locate(workspace, &objects[*object], pointer))
                .map(|at| (at.file, at.line))
                .unzip()
        };
        findings
            .iter_mut()
            .for_each(|finding| (finding.file, finding.line) = locate(finding.origin.as_ref()));
        let listed = inventory.entries.iter().map(|entry| {
            let (file, line) = locate(
                entry
                    .origin
                    .map(|origin| (origin, Pointer::dotted(&entry.path)))
                    .as_ref(),
            );
            let demands = if let Content::Rule(demands) = &entry.content {
                Some(demands.clone())
            } else {
                None
            };
            Listed {
                object: entry.object(),
                file,
                line,
                enforced: entry.enforced,
                demands,
            }
        });
        let (policies, problems) = (
            listed.collect(),
            patch::problems(workspace)
                .map(|(_, problem)| problem)
                .collect::<Vec<_>>(),
        );
        // A file that cannot be read may hold a rule that demands a CPU limit.
        inventory.incomplete |= !problems.is_empty();
        let (fixes, edits) = rewrite::plan(workspace, &mut objects, &inventory);
        if self.write {
            workspace::write(&edits)?;
        }
        let unlocked = |(now, fixed): (&Advice, &Advice)| {
            Some(Unlocked {
                container: now.path(),
                now: now.recommended?,
                once_fixed: fixed.recommended?,
            })
            .filter(|row| row.now != row.once_fixed)
        };
        let advice_once_fixed = advised
            .iter()
            .zip(&once_fixed)
            .filter_map(unlocked)
            .collect();
        Ok(Report {
            schema: SCHEMA,
            findings,
            policies,
            headroom,
            fixes,
            advice_once_fixed,
            problems,
            diff: workspace::diff(&edits),
            written: self.write,
        })
    }
}

/// In the order of the profiles, under the inventory's policies in place of those from metrics.
fn advise(profiles: &mut Profiles, inventory: &Inventory, settings: &Settings) -> Vec<Advice> {
    let each = profiles.0.iter_mut().flat_map(|profile| {
        profile.namespace.policy = inventory.policy(&profile.namespace.name);
        crate::recommend::advise(profile, settings)
    });
    each.collect()
}

fn headroom(inventory: &Inventory, footprints: Vec<Footprint>) -> Vec<Headroom> {
    let mut by_namespace: std::collections::HashMap<Option<String>, Vec<Footprint>> =
        Default::default();
    footprints.into_iter().for_each(|footprint| {
        by_namespace
            .entry(footprint.namespace.clone())
            .or_default()
            .push(footprint)
    });
    let mut rows = Vec::new();
    for entry in &inventory.entries {
        let (Content::Quota(quota), Some(footprints)) =
            (&entry.content, by_namespace.get_mut(&entry.namespace))
        else {
            continue;
        };
        let policy = inventory.policy(entry.namespace.as_deref().unwrap_or_default());
        footprints
            .iter_mut()
            .flat_map(|footprint| [&mut footprint.steady, &mut footprint.booting])
            .for_each(|pod| *pod = admission::with_defaults(&policy, pod));
        rows.extend(headroom::assess(&entry.object(), quota, footprints));
    }
    rows.sort_by(|a, b| (b.rollout_peak / b.hard).total_cmp(&(a.rollout_peak / a.hard)));
    rows
}
