use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;

use super::folder::{self, Folder, FolderArgs};
use super::pipeline::{self, Detail, Profiles};
use super::send::SendArgs;
use super::source::SourceArgs;
use super::{Context, Outcome, history, print};
use crate::capacity::{self, Fleet};
use crate::console::warn;
use crate::model::advice::Advice;
use crate::model::finding::Severity;
use crate::model::profile::Profile;
use crate::model::settings::Settings;
use crate::model::time::Window;
use crate::report::html::{self, Entry, Page};
use crate::report::weekly::LINES_SHOWN;
use crate::report::{Format, Output};
use crate::source::Source;
use crate::weekly::{
    self, Figures, LEADERS, Member, Nodes, Reporter, Scope, TeamReport, Teams, Verdict,
};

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
    /// By the ratios alone, unless it is `Troubled`.
    Verdict(Verdict),
    Severity(Severity),
}

#[derive(Args)]
pub struct Report {
    /// An earlier report.json, or a snapshot, for trends beyond retention; may be repeated
    #[arg(long, value_name = "FILE", num_args = 1..)]
    history: Vec<PathBuf>,
    /// Carry on the history of the report that is in --out, if there is one
    #[arg(long, requires = "out")]
    keep_history: bool,
    /// Output format [default: table]
    #[arg(
        short,
        long,
        env = "BOOTFIT_OUTPUT",
        value_name = "FORMAT",
        ignore_case = true
    )]
    output: Option<ReportFormat>,
    /// Exit with 1 if a ratio is above this number, or a verdict is at least loose, over-requested, at-risk or troubled
    #[arg(long, env = "BOOTFIT_FAIL_ON", value_name = "LIMIT", value_parser = limit)]
    fail_on: Option<Limit>,
    #[command(flatten)]
    send: SendArgs,
    #[command(flatten)]
    folder: FolderArgs,
    #[command(flatten)]
    source: SourceArgs,
}

fn limit(text: &str) -> Result<Limit, String> {
    let text = text.trim().to_lowercase();
    let severity = <Severity as clap::ValueEnum>::from_str(&text, true)
        .ok()
        .map(Limit::Severity);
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
        "give a ratio such as 3, a severity, or loose, over-requested, at-risk or troubled"
            .to_owned()
    })
}

impl Limit {
    fn is_passed_by(self, figures: &Figures) -> bool {
        match self {
            Self::Ratio(limit) => figures.worst_ratio() > Some(limit),
            Self::Verdict(Verdict::Troubled) => figures.verdict == Verdict::Troubled,
            Self::Verdict(least) => figures.ratio_verdict >= Some(least),
            Self::Severity(severity) => {
                figures.verdict
                    >= [Verdict::NoUsage, Verdict::Loose, Verdict::OverRequested][severity as usize]
            }
        }
    }
}

/// The window and the one before.
struct Measured<'a> {
    source: Source,
    window: Window,
    now: Profiles,
    before: Profiles,
    teams: Teams<'a>,
}

impl Report {
    pub fn run(mut self, context: &Context) -> Result<Outcome> {
        let (settings, options) = (self.source.settings(context), &context.config.report);
        let webhooks = self.send.webhooks()?;
        let folder = self.folder.create("report")?;
        let kept = self.folder.path().map(|folder| folder.join("report.json"));
        self.history
            .extend(kept.filter(|path| self.keep_history && path.exists()));
        let files = history::read(&self.history, &settings, &options.thresholds)?;
        let measured = self.measure(context, &settings)?;
        let (window, advised) = (measured.window, measured.now.advise(&settings)?);

        let now = Member::all(&measured.now.0, advised.iter().map(|(advice, _)| advice));
        let before = Member::all(&measured.before.0, std::iter::empty());
        let (now, before) = (Vec::from_iter(&now), Vec::from_iter(&before));
        let history = history::merge(files, &weekly::by_namespace(&now).into_keys().collect());
        let reporter = Reporter {
            window,
            history: &history,
            options,
        };
        let mut report = reporter
            .report(&Scope::Fleet, &now, &before)
            .with_context(|| {
                format!("no container ran from {window}: check --end, --window and --namespace")
            })?;
        if self.source.selection(context).is_whole() {
            report.nodes = nodes(&measured, &advised, &report, context)?;
        }
        let (earlier, mut teams) = (measured.teams.divide(&before), Vec::new());
        for (team, members) in measured.teams.divide(&now) {
            let before = earlier.get(team).map_or_default(Vec::as_slice);
            if let Some(own) = reporter.report(&Scope::Team(team.to_owned()), &members, before) {
                report.teams.push(TeamReport {
                    team: team.to_owned(),
                    standing: own.total.clone(),
                });
                teams.push((team, own, members));
            }
        }

        let threshold = options.thresholds.over_requested_above;
        let entries = if self.has_page() {
            folder::entries(folder.as_ref(), &advised, window)?
        } else {
            Vec::new()
        };
        let fleet_page = |has_team_pages| {
            page(
                "bootfit report",
                &report,
                entries.iter().collect(),
                threshold,
                has_team_pages,
            )
        };
        if let Some(folder) = folder {
            for (team, own, members) in &teams {
                add_team(&folder, team, own, members, &entries, threshold)?;
            }
            folder.add_chart("ratios", &report.chart(threshold))?;
            for (name, format) in [
                ("report.json", Format::Json),
                ("report.csv", Format::Csv),
                ("report.md", Format::Markdown),
            ] {
                folder.add(name, report.render(format)?)?;
            }
            folder.add("report.om", report.open_metrics())?;
            folder.add("index.html", fleet_page(true)?)?;
            folder.commit()?;
        }
        print(&match self.output {
            _ if self.send.dry_run => String::new(),
            Some(ReportFormat::Html) => fleet_page(false)?,
            Some(ReportFormat::Openmetrics) => report.open_metrics(),
            chosen => report.render(super::common_format(chosen, context))?,
        })?;
        let of_teams = teams.iter().map(|(team, own, _)| (Some(*team), own));
        if !self.send.deliver(
            &webhooks,
            &Vec::from_iter([(None, &report)].into_iter().chain(of_teams)),
        )? {
            return Ok(Outcome::Partial);
        }
        let limit = self.fail_on.or(context.config.fail_on.map(Limit::Severity));
        let trips = limit.is_some_and(|limit| {
            report
                .namespaces
                .iter()
                .any(|own| limit.is_passed_by(&own.standing.figures))
        });
        Ok(if trips {
            Outcome::GateTripped
        } else {
            Outcome::Done
        })
    }

    fn has_page(&self) -> bool {
        self.folder.is_wanted() || self.output == Some(ReportFormat::Html)
    }

    fn measure<'a>(&self, context: &'a Context, settings: &Settings) -> Result<Measured<'a>> {
        let choice = self.source.choose(context)?;
        let asked = self.source.window(context, &choice)?;
        let mut source = choice.open(
            self.source.selection(context),
            Window::ending(asked.end, 2.0 * asked.seconds()),
        )?;
        let window = Window::ending(source.window().end, asked.seconds());
        let earlier = Window::ending(window.start, asked.seconds());
        let options = &context.config.report;
        let labelled = options
            .team_label
            .as_ref()
            .map(|label| source.labelled(label))
            .transpose()?
            .unwrap_or_default();
        if let Some(label) = options.team_label.as_ref().filter(|_| labelled.is_empty()) {
            warn(&format!(
                "no namespace or pod has the label {label}: read from Prometheus, and add it to kube-state-metrics' --metric-labels-allowlist"
            ));
        }
        let mut teams = Teams::new(&options.teams, labelled);
        let (mut now, mut before) = (Profiles::default(), Profiles::default());
        let detail = Detail {
            traces: self.has_page(),
            usage: true,
        };
        pipeline::each_shard(&mut source, &[window.start], |shard| {
            teams.note_pods(&shard);
            let (current, previous) = rayon::join(
                || now.add(&shard.within(window)?, settings, detail),
                || before.add(&shard.within(earlier)?, settings, Detail::USAGE),
            );
            current.and(previous).map(drop)
        })?;
        Ok(Measured {
            source,
            window,
            now,
            before,
            teams,
        })
    }
}

/// `None` where there are no node series.
fn nodes(
    measured: &Measured,
    advised: &[(Advice, &Profile)],
    report: &weekly::Report,
    context: &Context,
) -> Result<Option<Nodes>> {
    let nodes = match measured.source.nodes() {
        Err(_) if matches!(measured.source, Source::Snapshot(_)) => Vec::new(),
        other => other?,
    };
    if nodes.is_empty() {
        return Ok(None);
    }
    let advised = &Vec::from_iter(advised.iter().map(|own| own.0.clone()));
    let plan = |takes_advice: &dyn Fn(&Advice) -> bool| {
        let fleet = Fleet {
            nodes: &nodes,
            profiles: &measured.now.0,
            advised,
            takes_advice,
        };
        capacity::plan(&fleet, measured.window, &context.config.capacity, None).pools
    };
    let five = HashSet::<String>::from_iter(
        report
            .free_most
            .iter()
            .take(LEADERS)
            .map(weekly::Pick::path),
    );
    let (all, some) = (
        plan(&|_| true),
        plan(&|advice| five.contains(&advice.workload_path())),
    );
    Ok(Some(Nodes {
        today: nodes.len(),
        needed_today: all.iter().map(|pool| pool.nodes_needed_today).sum(),
        needed_with_top_five: some.iter().map(|pool| pool.nodes_needed).sum(),
        needed_with_advice: all.iter().map(|pool| pool.nodes_needed).sum(),
    }))
}

fn page<'a>(
    title: &'a str,
    report: &weekly::Report,
    entries: Vec<&'a Entry<'a>>,
    threshold: f64,
    has_team_pages: bool,
) -> Result<String> {
    let overview = Some(html::weekly::overview(report, threshold, has_team_pages)?);
    Page {
        title,
        window: report.window,
        entries,
        overview,
        namespace_notes: html::weekly::notes(report, threshold)?,
    }
    .render()
}

fn add_team(
    folder: &Folder,
    team: &str,
    report: &weekly::Report,
    members: &[&Member],
    entries: &[Entry],
    threshold: f64,
) -> Result<()> {
    let owned = HashSet::<_>::from_iter(
        members
            .iter()
            .flat_map(|own| &own.containers)
            .map(|advice| advice.workload_key()),
    );
    let entries = entries
        .iter()
        .filter(|entry| owned.contains(&entry.advice.workload_key()))
        .collect();
    folder.add(
        &html::weekly::team_file(team, "html"),
        page(
            &format!("bootfit report for {team}"),
            report,
            entries,
            threshold,
            false,
        )?,
    )?;
    folder.add(
        &html::weekly::team_file(team, "md"),
        report
            .digest(&format!("{team}, {}", report.window), LINES_SHOWN)
            .to_markdown(),
    )
}
