use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use super::folder::{self, FolderArgs};
use super::pipeline::{self, Detail, Profiles};
use super::source::SourceArgs;
use super::{Context, Outcome, print};
use crate::model::finding::Severity;
use crate::model::settings::Settings;
use crate::model::time::Window;
use crate::report::html::{self, Page};
use crate::report::{Format, Output};
use crate::source::Source;
use crate::source::snapshot::Snapshot;
use crate::weekly::{self, Earlier, Figures, Thresholds, Verdict};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ReportFormat {
    Table,
    Json,
    Yaml,
    Csv,
    Markdown,
    Openmetrics,
    Html,
}

#[derive(Clone, Copy)]
enum Limit {
    Ratio(f64),
    Verdict(Verdict),
}

#[derive(Args)]
pub struct Report {
    /// An earlier report.json, or a snapshot, for trends beyond retention; may be repeated
    #[arg(long, value_name = "FILE", num_args = 1..)]
    history: Vec<PathBuf>,
    /// Output format [default: table]
    #[arg(
        short,
        long,
        env = "BOOTFIT_OUTPUT",
        value_name = "FORMAT",
        ignore_case = true
    )]
    output: Option<ReportFormat>,
    /// Exit with 1 if a ratio is above this number, or a verdict is at least loose, over-requested or at-risk
    #[arg(long, env = "BOOTFIT_FAIL_ON", value_name = "LIMIT", value_parser = limit)]
    fail_on: Option<Limit>,
    #[command(flatten)]
    folder: FolderArgs,
    #[command(flatten)]
    source: SourceArgs,
}

fn limit(text: &str) -> Result<Limit, String> {
    let text = text.trim().to_lowercase();
    let severity = <Severity as clap::ValueEnum>::from_str(&text, true)
        .ok()
        .map(Limit::from);
    let verdict = serde_json::from_value(text.as_str().into())
        .ok()
        .filter(|verdict| *verdict >= Verdict::Loose)
        .map(Limit::Verdict);
    let ratio = text
        .parse()
        .ok()
        .filter(|ratio: &f64| *ratio > 0.0)
        .map(Limit::Ratio);
    severity.or(verdict).or(ratio).ok_or_else(|| {
        "give a ratio such as 3, a severity, or loose, over-requested or at-risk".to_owned()
    })
}

impl From<Severity> for Limit {
    fn from(severity: Severity) -> Self {
        Self::Verdict([Verdict::NoUsage, Verdict::Loose, Verdict::OverRequested][severity as usize])
    }
}

impl Report {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let (settings, options) = (self.source.settings(context), &context.config.report);
        let mut earlier = Vec::new();
        for path in &self.history {
            earlier.extend(read_history(path, &settings, &options.thresholds)?);
        }
        let choice = self.source.choose(context)?;
        let asked = self.source.window(context, &choice)?;
        let mut source = choice.open(
            self.source.selection(context),
            Window::ending(asked.end, 2.0 * asked.seconds()),
        )?;
        let window = Window::ending(source.window().end, asked.seconds());
        let before = Window::ending(window.start, asked.seconds());

        let has_page = self.folder.is_wanted() || self.output == Some(ReportFormat::Html);
        let (mut now, mut then) = (Profiles::default(), Profiles::default());
        pipeline::each_shard(&mut source, &[window.start], |shard| {
            let (current, previous) = rayon::join(
                || {
                    now.add(
                        &shard.within(window)?,
                        &settings,
                        Detail {
                            traces: has_page,
                            usage: true,
                        },
                    )
                },
                || then.add(&shard.within(before)?, &settings, Detail::USAGE),
            );
            current.and(previous).map(drop)
        })?;
        anyhow::ensure!(
            !now.0.is_empty(),
            "no container ran from {window}: check --end, --window and --namespace"
        );
        earlier.extend(figures(&then, before, &options.thresholds));
        let advised = now.advise(&settings)?;
        let report = weekly::report(
            &now.0,
            &advised.iter().map(|(advice, _)| advice).collect::<Vec<_>>(),
            window,
            &earlier,
            options,
        );

        let (mut folder, threshold, mut page) = (
            self.folder.create()?,
            options.thresholds.over_requested_above,
            String::new(),
        );
        if has_page {
            let (overview, namespace_notes) = (
                Some(html::weekly::overview(&report, threshold)?),
                html::weekly::notes(&report, threshold)?,
            );
            page = Page {
                title: "bootfit namespace report",
                window,
                entries: folder::entries(folder.as_mut(), &advised, window)?,
                overview,
                namespace_notes,
            }
            .render();
        }
        if let Some(mut folder) = folder {
            folder.add_chart("ratios", &report.chart(threshold))?;
            for (name, format) in [
                ("report.json", Format::Json),
                ("report.csv", Format::Csv),
                ("report.md", Format::Markdown),
            ] {
                folder.add(name, &report.render(format)?)?;
            }
            folder.add("report.om", &report.open_metrics())?;
            folder.add("index.html", &page)?;
            folder.commit()?;
        }
        print(&match self.output {
            Some(ReportFormat::Html) => page,
            Some(ReportFormat::Openmetrics) => report.open_metrics(),
            chosen => report.render(super::common_format(chosen, context))?,
        })?;
        let trips =
            |figures: &Figures| match self.fail_on.or(context.config.fail_on.map(Limit::from)) {
                Some(Limit::Ratio(limit)) => figures.worst_ratio() > Some(limit),
                Some(Limit::Verdict(least)) => figures.verdict >= least,
                None => false,
            };
        Ok(
            if report
                .namespaces
                .iter()
                .any(|namespace| trips(&namespace.figures))
            {
                Outcome::GateTripped
            } else {
                Outcome::Done
            },
        )
    }
}

fn figures<'a>(
    profiles: &'a Profiles,
    window: Window,
    thresholds: &'a Thresholds,
) -> impl Iterator<Item = Earlier> + 'a {
    profiles.0.iter().filter_map(move |profile| {
        Some((
            profile.namespace.cluster.clone(),
            profile.namespace.name.clone(),
            Figures::new(profile, window, thresholds)?,
        ))
    })
}

/// A report brings its own history along.
fn read_history(path: &Path, settings: &Settings, thresholds: &Thresholds) -> Result<Vec<Earlier>> {
    if path
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("json"))
    {
        let report: weekly::Report =
            super::read_result(path, "a report from bootfit report -o json")?;
        let each = |own: weekly::NamespaceReport| {
            own.history
                .into_iter()
                .chain([own.figures])
                .map(move |figures| (own.cluster.clone(), own.namespace.clone(), figures))
        };
        return Ok(report.namespaces.into_iter().flat_map(each).collect());
    }
    let mut source = Source::Snapshot(Box::new(Snapshot::open(path)?));
    Ok(figures(
        &Profiles::read(&mut source, settings, Detail::USAGE)?,
        source.window(),
        thresholds,
    )
    .collect())
}
