use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::source::SourceArgs;
use super::{Context, Outcome, pipeline};
use crate::files::{self, Staged};
use crate::model::finding::count;
use crate::model::time::DAY;
use crate::source::Source;
use crate::source::snapshot::{self, Writer};

#[derive(Args)]
pub struct Snapshot {
    /// Where to save it
    file: PathBuf,
    #[command(flatten)]
    source: SourceArgs,
}

impl Snapshot {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let is_other_file = self
            .file
            .metadata()
            .is_ok_and(|file| file.is_file() && file.len() > 0)
            && snapshot::Snapshot::open(&self.file).is_err();
        ensure!(
            !is_other_file,
            "{} exists and is no snapshot that this bootfit reads: give another name, or remove it first",
            self.file.display()
        );
        let selection = self.source.selection(context);
        let is_whole = selection.is_whole();
        let mut source = self.source.open(context, selection)?;
        let window = source.window();
        // Where `backtest` and `report` will cut it: in half, and at whole weeks from the end.
        let weeks = (1..=(window.seconds() / (7.0 * DAY)) as u32)
            .map(|week| window.end - f64::from(week) * 7.0 * DAY);
        let cuts: Vec<f64> = weeks.chain([window.halves()[0].end]).collect();

        let (staged, file) = Staged::create(&self.file)?;
        let mut writer = Writer::new(
            BufWriter::new(file),
            crate::model::survey::Survey {
                window,
                ..source.survey()
            },
        );
        match source.nodes() {
            Ok(nodes) if is_whole => writer.add_nodes(nodes),
            // A snapshot of a snapshot lacks what that one lacks.
            Err(error) if !matches!(source, Source::Snapshot(_)) => return Err(error),
            _ => {}
        }
        let mut workloads = 0;
        pipeline::each_shard(&mut source, &cuts, |shard| {
            workloads += shard.workloads.len();
            writer.add(shard)
        })?;
        writer.finish()?.into_inner()?.sync_all()?;
        files::commit([staged])?;
        crate::console::say(&format!(
            "wrote {}: {}, {window}",
            self.file.display(),
            count(workloads, "workload")
        ));
        Ok(Outcome::Done)
    }
}
