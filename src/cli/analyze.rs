use anyhow::Result;
use clap::Args;

use super::folder::{self, FolderArgs};
use super::pipeline::{self, Detail, Profiles};
use super::policies::PolicyArgs;
use super::source::SourceArgs;
use super::{Context, FormatArg, Gate, Outcome};
use crate::model::advice::Advice;
use crate::model::inventory::Status;
use crate::report::html::Page;
use crate::report::{Format, Output};

#[derive(Args)]
pub struct Analyze {
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    folder: FolderArgs,
    #[command(flatten)]
    gate: Gate,
    #[command(flatten)]
    policies: PolicyArgs,
    #[command(flatten)]
    source: SourceArgs,
}

impl Analyze {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let settings = self.source.settings(context);
        let mut source = self.source.open(context, self.source.selection(context))?;
        let mut profiles = Profiles::read(
            &mut source,
            &settings,
            Detail {
                traces: self.folder.is_wanted(),
                usage: false,
            },
        )?;
        self.policies
            .apply(&self.policies.read(&self.source, context)?, &mut profiles)?;
        let (advised, window) = (profiles.advise(&settings)?, source.window());
        let analysis = pipeline::analysis(&advised, window);
        if let Some(folder) = self.folder.create("analyze")? {
            let entries = folder::entries(Some(&folder), &advised, window)?;
            folder.add("advice.json", &analysis.render(Format::Json)?)?;
            folder.add("advice.csv", &analysis.render(Format::Csv)?)?;
            folder.add(
                "index.html",
                &Page {
                    title: "bootfit advice",
                    window,
                    entries: entries.iter().collect(),
                    overview: None,
                    namespace_notes: Vec::new(),
                }
                .render()?,
            )?;
            folder.commit()?;
        }
        self.format.print(context, &analysis)?;
        let counts =
            |advice: &&Advice| advice.status != Status::Deleted && !settings.of(advice).ignore;
        Ok(self.gate.judge(
            context,
            analysis
                .containers
                .iter()
                .filter(counts)
                .filter_map(Advice::severity)
                .max(),
        ))
    }
}
