//! The files of `--out`. All are staged before any is put in place, so a failed run leaves the earlier ones.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use rayon::prelude::*;

use crate::files::{self, Staged};
use crate::model::advice::Advice;
use crate::model::profile::Profile;
use crate::model::time::Window;
use crate::report::chart::Chart;
use crate::report::chart::container::ContainerChart;
use crate::report::html::Entry;

#[derive(Args)]
pub struct FolderArgs {
    /// Also write files here: the result, charts, and an index.html that opens offline
    #[arg(long, env = "BOOTFIT_OUT", value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write each chart as PNG too
    #[arg(long, requires = "out")]
    png: bool,
}

pub struct Folder {
    path: PathBuf,
    png: bool,
    staged: Vec<Staged>,
}

impl FolderArgs {
    pub fn is_wanted(&self) -> bool {
        self.out.is_some()
    }

    pub fn create(&self) -> Result<Option<Folder>> {
        let create = |path: &PathBuf| {
            std::fs::create_dir_all(path.join("charts"))
                .with_context(|| format!("cannot create the folder {}: give --out another", path.display()))?;
            Ok(Folder { path: path.clone(), png: self.png, staged: Vec::new() })
        };
        self.out.as_ref().map(create).transpose()
    }
}

impl Folder {
    pub fn add(&mut self, name: &str, content: &str) -> Result<()> {
        self.staged.push(Staged::with(&self.path.join(name), content.as_bytes())?);
        Ok(())
    }

    fn stage_chart(&self, name: &str, chart: &impl Chart) -> Result<(String, Vec<Staged>)> {
        let path = |extension| self.path.join("charts").join(format!("{name}.{extension}"));
        let svg = chart.svg()?;
        let mut staged = vec![Staged::with(&path("svg"), svg.as_bytes())?];
        if self.png {
            staged.push(Staged::with(&path("png"), &chart.png()?)?);
        }
        Ok((svg, staged))
    }

    /// Writes each container's charts, and gives its part of the page.
    pub fn add_containers<'a>(&mut self, advised: &'a [(Advice, &Profile)], window: Window) -> Result<Vec<Entry<'a>>> {
        let container = |(advice, profile): &'a (Advice, &Profile)| {
            let charts = profile.trace.iter().flat_map(|trace| ContainerChart::both(advice, trace, window));
            let drawn =
                charts.map(|chart| self.stage_chart(&format!("{}_{}", file_stem(advice), chart.name()), &chart));
            let (svgs, staged): (Vec<String>, Vec<Vec<Staged>>) = drawn.collect::<Result<_>>()?;
            Ok((Entry::new(advice, &profile.starts, &svgs)?, staged))
        };
        let (entries, staged): (Vec<Entry>, Vec<_>) = advised.par_iter().map(container).collect::<Result<_>>()?;
        self.staged.extend(staged.into_iter().flatten().flatten());
        Ok(entries)
    }

    pub fn commit(self) -> Result<()> {
        files::commit(self.staged)?;
        crate::say(format_args!("wrote {}", Path::new(&self.path).join("index.html").display()));
        Ok(())
    }
}

fn file_stem(advice: &Advice) -> String {
    let parts = advice.cluster.iter().chain([&advice.namespace, &advice.kind, &advice.workload, &advice.container]);
    files::safe_name(&parts.map(String::as_str).collect::<Vec<_>>())
}
