use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::pipeline::Profiles;
use super::source::SourceArgs;
use super::{Context, Gate, Outcome, policies, print, warn};
use crate::audit::rewrite::{Layer, State};
use crate::audit::{self, Audit as Report, Scope};
use crate::manifest::workspace::{self, Workspace};
use crate::model::finding::FindingId;
use crate::report::{Format, Output};
use crate::source::policies::Extent;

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
        let report = self.examine(context, &mut workspace)?;
        std::mem::forget(workspace);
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
            policies::listing(&self.source, context, Extent::AndWorkloads)?
        } else {
            Default::default()
        };
        let profiles = if has_metrics {
            Profiles::read(
                &mut self.source.open(context, selection.clone())?,
                &settings,
                Default::default(),
            )?
        } else {
            Profiles::default()
        };
        policies::ensure_one_cluster(profiles.0.iter().map(|profile| &profile.namespace.cluster))?;
        let scope = Scope {
            listing: &listing,
            profiles: profiles.0,
            namespaces: &selection.namespaces,
            settings: &settings,
            helm: &context.config.helm,
        };
        let (report, edits) = audit::examine(workspace, scope);
        if self.write {
            workspace::write(&edits)?;
        }
        Ok(Report {
            written: self.write,
            ..report
        })
    }
}
