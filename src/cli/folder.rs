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
            std::fs::create_dir_all(path.join("charts")).with_context(|| {
                format!(
                    "cannot create the folder {}: give --out another",
                    path.display()
                )
            })?;
            Ok(Folder {
                path: path.clone(),
                png: self.png,
                staged: Vec::new(),
            })
        };
        self.out.as_ref().map(create).transpose()
    }
}

impl Folder {
    pub fn add(&mut self, name: &str, content: &str) -> Result<()> {
        self.staged
            .push(Staged::with(&self.path.join(name), content.as_bytes())?);
        Ok(())
    }

    /// Gives the chart's SVG.
    pub fn add_chart(&mut self, name: &str, chart: &impl Chart) -> Result<String> {
        let (svg, staged) = draw(Some(self), name, chart)?;
        self.staged.extend(staged);
        Ok(svg)
    }

    pub fn commit(self) -> Result<()> {
        files::commit(self.staged)?;
        crate::console::say(&format!(
            "wrote {}",
            Path::new(&self.path).join("index.html").display()
        ));
        Ok(())
    }
}

/// The chart as SVG, and its files if there is a folder for them.
fn draw(folder: Option<&Folder>, name: &str, chart: &impl Chart) -> Result<(String, Vec<Staged>)> {
    let (svg, mut staged) = (chart.svg()?, Vec::new());
    if let Some(folder) = folder {
        let path = |extension| {
            folder
                .path
                .join("charts")
                .join(format!("{name}.{extension}"))
        };
        staged.push(Staged::with(&path("svg"), svg.as_bytes())?);
        if folder.png {
            staged.push(Staged::with(&path("png"), &chart.png()?)?);
        }
    }
    Ok((svg, staged))
}

/// Each container's part of the page. Its charts also go into the folder, if there is one.
pub fn entries<'a>(
    folder: Option<&mut Folder>,
    advised: &'a [(Advice, &Profile)],
    window: Window,
) -> Result<Vec<Entry<'a>>> {
    let container = |(advice, profile): &'a (Advice, &Profile)| {
        let charts = profile
            .trace
            .iter()
            .flat_map(|trace| ContainerChart::both(advice, trace, window));
        let drawn = charts.map(|chart| {
            draw(
                folder.as_deref(),
                &format!("{}_{}", file_stem(advice), chart.name()),
                &chart,
            )
        });
        let (svgs, staged): (Vec<String>, Vec<Vec<Staged>>) = drawn.collect::<Result<_>>()?;
        Ok((Entry::new(advice, &profile.starts, &svgs)?, staged))
    };
    let (entries, staged): (Vec<Entry>, Vec<_>) =
        advised.par_iter().map(container).collect::<Result<_>>()?;
    if let Some(folder) = folder {
        folder.staged.extend(staged.into_iter().flatten().flatten());
    }
    Ok(entries)
}

pub fn file_stem(advice: &Advice) -> String {
    let parts = advice.cluster.as_deref().into_iter().chain([
        &advice.namespace,
        advice.kind.as_str(),
        &advice.workload,
        &advice.container,
    ]);
    files::safe_name(&parts.collect::<Vec<_>>())
}
