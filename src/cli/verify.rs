use std::collections::HashMap;

use anyhow::{Result, ensure};
use clap::Args;

use super::folder::{self, FolderArgs};
use super::pipeline::{Detail, Profiles};
use super::source::SourceArgs;
use super::{Context, FormatArg, Outcome, Usage};
use crate::model::change::Verdict;
use crate::model::time::{self, timestamp};
use crate::report::chart::container::ContainerChart;
use crate::verify::Verification;

#[derive(Args)]
pub struct Verify {
    /// Only changes from this time on, or from this long before the window's end; what came before is still the baseline
    #[arg(long, env = "BOOTFIT_SINCE", value_name = "TIME|DURATION", value_parser = since)]
    since: Option<Since>,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    folder: FolderArgs,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy)]
enum Since {
    Time(f64),
    Ago(f64),
}

fn since(text: &str) -> Result<Since> {
    time::parse_time(text).map(Since::Time).or_else(|error| {
        time::parse_duration(text)
            .map(Since::Ago)
            .map_err(|_| error)
    })
}

impl Verify {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let settings = self.source.settings(context);
        let mut source = self.source.open(context, self.source.selection(context))?;
        let window = source.window();
        let since = self.since.map(|since| match since {
            Since::Time(time) => time,
            Since::Ago(seconds) => window.end - seconds,
        });
        if let Some(since) = since.filter(|since| !window.contains(*since)) {
            return Err(Usage(format!("--since {} is outside the data from {window}: give a longer --window, or ask again later", timestamp(since))).into());
        }
        let profiles = Profiles::read(
            &mut source,
            &settings,
            Detail {
                traces: self.folder.is_wanted(),
                usage: false,
            },
        )?;
        // Finding no change would pass the gate.
        let sees_values = profiles
            .0
            .iter()
            .flat_map(|namespace| namespace.containers())
            .any(|(_, profile)| profile.status_known);
        ensure!(
            sees_values,
            "changes cannot be seen without kube-state-metrics: bootfit doctor says how to get it"
        );
        let result = Verification::new(&profiles.0, window, since);

        if let Some(folder) = self.folder.create("verify")? {
            let advised = profiles.advise(&settings)?;
            let by_key: HashMap<_, _> = advised
                .iter()
                .map(|(advice, profile)| (advice.key(), (advice, profile)))
                .collect();
            let mut svgs = Vec::new();
            for own in &result.changes {
                let (advice, profile) = by_key[&own.key];
                let chart =
                    ContainerChart::around(&own.change, advice, profile.trace.as_ref(), window);
                svgs.push(folder.add_chart(
                    &format!("{}_change-{}", folder::file_stem(advice), own.change.time),
                    &chart,
                )?);
            }
            folder.commit_with(&result, &svgs)?;
        }
        self.format.print(context, &result)?;
        Ok(if result.count(Verdict::Worse) > 0 {
            Outcome::GateTripped
        } else {
            Outcome::Done
        })
    }
}
