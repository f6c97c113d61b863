//! The files of `--out`. All are staged before any is put in place, so a failed run leaves the earlier ones.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use clap::Args;
use rayon::prelude::*;

use super::ledger::{Ledger, Written};
use crate::files::{self, Staged};
use crate::model::advice::Advice;
use crate::model::profile::Profile;
use crate::model::time::Window;
use crate::report::chart::Chart;
use crate::report::chart::bars::Bars;
use crate::report::chart::container::ContainerChart;
use crate::report::html::{Entry, plain_page};
use crate::report::{Format, Output};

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
    command: &'static str,
    png: bool,
    earlier: Ledger,
    /// Each with its name and checksum.
    staged: Mutex<Vec<(String, u32, Staged)>>,
}

impl FolderArgs {
    pub fn path(&self) -> Option<&Path> {
        self.out.as_deref()
    }

    pub fn is_wanted(&self) -> bool {
        self.out.is_some()
    }

    /// What `command` wrote there before, and does not write again, is removed.
    pub fn create(&self, command: &'static str) -> Result<Option<Folder>> {
        let create = |path: &PathBuf| {
            let folder = Folder {
                path: path.clone(),
                command,
                png: self.png,
                earlier: Ledger::of(path)?,
                staged: Mutex::default(),
            };
            folder.claim("index.html")?;
            Ok(folder)
        };
        self.out.as_ref().map(create).transpose()
    }
}

impl Folder {
    /// Gives the file's path, if it may be written.
    fn claim(&self, name: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        ensure!(
            self.earlier.0.contains_key(name) || path.symlink_metadata().is_err(),
            "{} is not as bootfit wrote it, and would be lost: move it, or give --out another folder",
            path.display()
        );
        let folder = path.parent().unwrap_or(&self.path);
        std::fs::create_dir_all(folder).with_context(|| {
            format!(
                "cannot create the folder {}: give --out another",
                folder.display()
            )
        })?;
        Ok(path)
    }

    pub fn add(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let content = content.as_ref();
        let file = (
            name.to_owned(),
            crc32c::crc32c(content),
            Staged::with(&self.claim(name)?, content)?,
        );
        self.staged.lock().expect("no holder panics").push(file);
        Ok(())
    }

    /// Gives the chart's SVG.
    pub fn add_chart(&self, name: &str, chart: &impl Chart) -> Result<String> {
        let svg = chart.svg()?;
        self.add(&format!("charts/{name}.svg"), &svg)?;
        if self.png {
            self.add(&format!("charts/{name}.png"), chart.png()?)?;
        }
        Ok(svg)
    }

    /// Gives an SVG for each panel, which a page can lay out for any width.
    pub fn add_bars(&self, charts: &[(impl AsRef<str>, Bars)]) -> Result<Vec<String>> {
        let mut svgs = Vec::new();
        for (name, chart) in charts {
            self.add_chart(name.as_ref(), chart)?;
            svgs.extend(chart.panel_svgs()?);
        }
        Ok(svgs)
    }

    /// Writes a result as JSON and as a page with these charts, and commits.
    pub fn commit_with(self, result: &impl Output, svgs: &[String]) -> Result<()> {
        let title = format!("bootfit {}", self.command);
        self.add(
            &format!("{}.json", self.command),
            result.render(Format::Json)?,
        )?;
        self.add("index.html", plain_page(&title, svgs, &result.document()))?;
        self.commit()
    }

    pub fn commit(self) -> Result<()> {
        let (mut ledger, staged) = (
            self.earlier,
            self.staged.into_inner().expect("no holder panics"),
        );
        let mut stale = BTreeSet::from_iter(
            ledger
                .0
                .iter()
                .filter(|(_, own)| own.command == self.command)
                .map(|(name, _)| name.clone()),
        );
        let written = |checksums| Written {
            command: self.command.to_owned(),
            checksums,
        };
        // The ledger knows both versions first, so that a crash in between leaves no file that it does not know.
        for (name, checksum, _) in &staged {
            ledger
                .0
                .entry(name.clone())
                .or_insert(written(Vec::new()))
                .checksums
                .push(*checksum);
            stale.remove(name);
        }
        let mut files = vec![ledger.stage(&self.path)?];
        for (name, checksum, file) in staged {
            ledger.0.insert(name, written(vec![checksum]));
            files.push(file);
        }
        files::commit(files)?;
        for name in stale {
            if std::fs::remove_file(self.path.join(&name)).is_ok() {
                ledger.0.remove(&name);
            }
        }
        files::commit([ledger.stage(&self.path)?])?;
        crate::console::say(&format!("wrote {}", self.path.join("index.html").display()));
        Ok(())
    }
}

/// Each container's part of the page. Its charts also go into the folder, if there is one.
pub fn entries<'a>(
    folder: Option<&Folder>,
    advised: &'a [(Advice, &Profile)],
    window: Window,
) -> Result<Vec<Entry<'a>>> {
    let container = |(advice, profile): &'a (Advice, &Profile)| {
        let charts = profile
            .trace
            .iter()
            .flat_map(|trace| ContainerChart::both(advice, trace, window));
        let svgs = charts.map(|chart| match folder {
            Some(folder) => {
                folder.add_chart(&format!("{}_{}", file_stem(advice), chart.name()), &chart)
            }
            None => chart.svg(),
        });
        Entry::new(advice, &profile.starts, &svgs.collect::<Result<Vec<_>>>()?)
    };
    advised.par_iter().map(container).collect()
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
